use serde_json::json;
use tabmill::internal::memory::size;
use tabmill::internal::text::{grouped, printable};
use tabmill::{Device, Result, devices, measure_devices};

use crate::arguments::Devices;
use crate::console::Console;
use crate::layout::grid;

pub fn run(arguments: &Devices, console: &Console) -> Result<()> {
    let found = if arguments.measure { measure_devices(console)? } else { devices()? };
    let line = |device: &Device| {
        let memory = device.memory.map(|bytes| size(bytes as usize));
        let state = if device.usable { "yes" } else { "no" };
        let facts =
            [device.kind.clone(), memory, device.hardware.clone()].map(Option::unwrap_or_default);
        [device.name.clone(), state.to_owned()].into_iter().chain(facts).collect()
    };
    let header = ["device", "usable", "kind", "memory", "hardware"].map(String::from).to_vec();
    let mut text = grid([header].into_iter().chain(found.iter().map(line)));
    text.extend(found.iter().filter(|device| device.name != "cpu").map(details));
    console.finish(&[], &json!(found), &text)
}

fn details(device: &Device) -> String {
    let Device { name, problem, cure, failed_self_tests, .. } = device;
    if let (Some(problem), Some(cure)) = (problem, cure) {
        return format!("\n{name}: {}. {cure}.\n", printable(problem));
    }
    let failed = failed_self_tests
        .values()
        .map(|cause| format!("\n{name}: {}. Other families can use it.\n", printable(cause)));
    failed.chain([timings(device)]).collect()
}

fn timings(Device { name, crossovers, .. }: &Device) -> String {
    if crossovers.is_empty() {
        return format!(
            "\n{name} has not been timed, so auto goes by estimates. --measure times it.\n"
        );
    }
    let lines = crossovers.iter().map(|own| {
        let from = own.from.map(|from| format!("from {} {}", grouped(from as usize), own.unit));
        vec![format!("  {}", own.kernel), from.unwrap_or("never".to_owned())]
    });
    format!("\n{name} is quicker than the CPU at:\n{}", grid(lines))
}
