//! The outcome of planning: what is told and stored, and what a learner works with.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tabmill_base::memory::size;
use tabmill_base::text::count;
use tabmill_base::{ErrorKind, Note, Result};

use crate::adapter::FailedSelfTests;
use crate::{Gpu, KernelSet};

/// One line of a plan: where a learner ran, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The learner.
    pub name: String,
    /// The device that it ran on, such as `cpu` or `cuda:0`.
    pub device: String,
    /// The make of a GPU.
    #[serde(default)]
    pub hardware: Option<String>,
    /// Why that device.
    pub reason: String,
    /// The bytes that it was estimated to need there, besides the table.
    #[serde(default)]
    pub memory: u64,
    /// The number of host threads.
    pub threads: usize,
    /// The host's vector instructions, as `TABMILL_SIMD` spells them.
    pub simd: String,
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, device, hardware, reason, memory, threads, simd } = self;
        let hardware = hardware.as_ref().map(|model| format!(", {model}")).unwrap_or_default();
        let memory = size(*memory as usize);
        let threads = count(*threads, "thread");
        write!(
            formatter,
            "{name} on {device}{hardware}, about {memory}, {threads}, SIMD {simd} ({reason})"
        )
    }
}

/// Where a learner of another library has chosen to run.
#[derive(Clone, Deserialize)]
pub struct Berth {
    /// As that library calls it, or `cpu`.
    pub device: String,
    /// Why there.
    pub reason: String,
    /// What the model is to say of it.
    pub notes: Vec<Note>,
}

/// The GPU that a job was given, if any, and what happens if it fails. The default is the CPU.
#[derive(Default)]
pub struct Seat {
    gpu: Option<Arc<Gpu>>,
    may_leave: bool,
    pub(crate) request: Option<String>,
    left_because: OnceLock<String>,
    /// The job's kernels that the GPU cannot run.
    pub(crate) failed_self_tests: FailedSelfTests,
}

impl Seat {
    /// On `gpu`, where a failure is an error.
    pub fn on(gpu: &Arc<Gpu>) -> Self {
        Self { gpu: Some(gpu.clone()), ..Self::default() }
    }

    /// On `gpu` until it fails, and then on the CPU.
    pub fn trying(gpu: &Arc<Gpu>) -> Self {
        Self { may_leave: true, ..Self::on(gpu) }
    }

    /// The device as the user asked for it, for those that find their own.
    pub fn request(&self) -> &str {
        self.request.as_deref().unwrap_or("cpu")
    }

    /// The GPU, unless the job has left it.
    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.gpu.as_ref().filter(|_| self.left_because.get().is_none())
    }

    /// Whether the part of the job that needs these `kernels` must be done on the CPU.
    pub fn excludes(&self, kernels: &KernelSet) -> bool {
        self.failed_self_tests.iter().any(|(failed, _)| *failed == kernels)
    }

    /// Whether any of the job may run on the CPU, so that the host must keep its data.
    pub fn may_use_cpu(&self) -> bool {
        self.gpu.is_none() || self.may_leave
    }

    /// Runs `work` on the GPU. `None` means that it is for the CPU to do, as is all later work.
    pub fn attempt<T>(&self, work: impl FnOnce(&Arc<Gpu>) -> Result<T>) -> Result<Option<T>> {
        match self.gpu().map(work).transpose() {
            Err(error) if self.may_leave && error.kind() == ErrorKind::Device => {
                self.left_because.get_or_init(|| error.to_string());
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// Says what was meant for a GPU and done on the CPU.
    pub fn notes(&self) -> Vec<Note> {
        let failed = self.failed_self_tests.iter().map(|(_, problem)| {
            let message = format!("the CPU did some of the GPU's work, as {problem}");
            Note::new("self_test_failed", message)
        });
        let lost = self.left_because.get().map(|error| {
            let cause = error.rsplit_once(". ").map_or(&**error, |(cause, _)| cause);
            Note::new("device_lost", format!("{cause}, so the work went on on the CPU"))
        });
        failed.chain(lost).collect()
    }
}
