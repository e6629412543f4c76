//! Every device of this host, with what is wrong with it and the cure.

use std::sync::Arc;

use serde::Serialize;
use tabmill_base::text::count;
use tabmill_base::{Context, Progress, Result};

use crate::cost::{self, Crossover, Timing};
use crate::gpu::{Gpu, Kind};
use crate::probe::{self, Adapter, Problem, SelfTest};
use crate::request::BackEnd;

/// Times every kernel on a GPU, and its twin on the CPU.
pub type Measure = fn(&Arc<Gpu>, &Context<'_>) -> Result<Vec<Timing>>;

/// A device, or a back end in which none was found.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Device {
    /// What to call it in a request.
    pub name: String,
    /// Its make, or for the CPU its threads and vector instructions.
    pub hardware: Option<String>,
    /// `cpu`, `discrete`, `integrated` or `software`.
    pub kind: Option<String>,
    /// Its bytes of memory, if the back end tells.
    pub memory: Option<u64>,
    /// Whether it opened and passed its self-test.
    pub usable: bool,
    /// Why not.
    pub problem: Option<String>,
    /// What to do about that.
    pub cure: Option<String>,
    /// What was measured of each kernel; nothing until the devices are measured.
    pub crossovers: Vec<Crossover>,
}

impl Device {
    fn unusable(self, Problem { cause, cure, .. }: Problem) -> Self {
        Self { problem: Some(cause), cure: Some(cure), ..self }
    }
}

/// Probes every back end. With `measure`, each usable GPU is timed, and the timings are cached.
pub fn devices(
    self_test: SelfTest,
    measure: Option<Measure>,
    context: &Context<'_>,
) -> Result<Vec<Device>> {
    let threads = count(context.threads(), "thread");
    let mut devices = vec![Device {
        name: "cpu".to_owned(),
        hardware: Some(format!("{threads}, SIMD {}", context.simd.name())),
        kind: Some("cpu".to_owned()),
        usable: true,
        ..Device::default()
    }];
    for back_end in BackEnd::ALL.into_iter().filter(|back_end| back_end.suits_system()) {
        match probe::adapters(back_end) {
            Ok(adapters) => {
                for adapter in adapters {
                    devices.push(describe(adapter, self_test, measure, context)?);
                }
            }
            Err(problem) => devices.push(
                Device { name: back_end.name().into(), ..Device::default() }.unusable(problem),
            ),
        }
    }
    Ok(devices)
}

fn describe(
    adapter: &Adapter,
    self_test: SelfTest,
    measure: Option<Measure>,
    context: &Context<'_>,
) -> Result<Device> {
    let kind = match adapter.found.kind {
        Kind::Discrete => "discrete",
        Kind::Integrated => "integrated",
        Kind::Software => "software",
    };
    let device = Device {
        name: adapter.name(),
        hardware: Some(adapter.found.model.clone()),
        kind: Some(kind.to_owned()),
        memory: adapter.found.memory.map(|bytes| bytes as u64),
        ..Device::default()
    };
    let gpu = match adapter.usable(self_test) {
        Ok(gpu) => gpu,
        Err(problem) => return Ok(device.unusable(problem)),
    };
    if let Some(measure) = measure {
        context.report(Progress::Stage(&format!("timing {}", device.name)));
        cost::remember(&gpu, measure(&gpu, context)?)?;
    }
    let crossovers = cost::timings(&gpu).into_iter().map(Timing::crossover).collect();
    Ok(Device { usable: true, crossovers, ..device })
}
