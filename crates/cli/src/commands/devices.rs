//! `tabmill devices`: lists the CPU and the GPUs.

use clap::Args;
use serde_json::json;
use tabmill::internal::memory::format_size;
use tabmill::internal::text::{grouped, printable};
use tabmill::{Device, Result, devices, measure_devices};

use crate::output::console::Console;
use crate::output::text::grid;

#[derive(Args)]
pub struct DevicesArgs {
    /// Time each kernel on each GPU, and keep the timings for --device auto
    #[arg(long)]
    measure: bool,
}

pub fn run(arguments: &DevicesArgs, console: &Console) -> Result<()> {
    let listed = if arguments.measure { measure_devices(console)? } else { devices()? };
    let row = |device: &Device| {
        let memory = device.memory.map(|bytes| format_size(bytes as usize));
        let state = if device.usable { "yes" } else { "no" };
        let cells =
            [device.kind.clone(), memory, device.hardware.clone()].map(Option::unwrap_or_default);
        [device.name.clone(), state.to_owned()].into_iter().chain(cells).collect()
    };
    let header = ["device", "usable", "kind", "memory", "hardware"].map(String::from).to_vec();
    let mut text = grid([header].into_iter().chain(listed.iter().map(row)));
    text.extend(listed.iter().filter(|device| device.name != "cpu").map(details));
    console.finish(&[], &json!(listed), &text)
}

fn details(device: &Device) -> String {
    let Device { name, problem, cure: hint, failed_self_tests, .. } = device;
    if let (Some(problem), Some(hint)) = (problem, hint) {
        return format!("\n{name}: {}. {hint}.\n", printable(problem));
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
    let rows = crossovers.iter().map(|crossover| {
        let from = crossover
            .from
            .map(|from| format!("from {} {}", grouped(from as usize), crossover.unit));
        vec![format!("  {}", crossover.kernel), from.unwrap_or("never".to_owned())]
    });
    format!("\n{name} is quicker than the CPU at:\n{}", grid(rows))
}
