//! The record of where a learner ran, which is shown to the user and stored with the model.

use std::fmt;

use serde::{Deserialize, Serialize};
use tabmill_base::Note;
use tabmill_base::memory::format_size;
use tabmill_base::text::count;

/// One line of a plan: where a learner ran, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The learner.
    pub name: String,
    /// The device that it ran on, such as `cpu` or `cuda:0`.
    pub device: String,
    /// The model of a GPU.
    #[serde(default)]
    pub hardware: Option<String>,
    /// Why that device was chosen.
    pub reason: String,
    /// The bytes that it was estimated to need there, besides the table.
    #[serde(default)]
    pub memory: u64,
    /// The number of host threads.
    pub threads: usize,
    /// The host's vector instructions, as `TABMILL_SIMD` names them.
    pub simd: String,
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, device, hardware, reason, memory, threads, simd } = self;
        let hardware = hardware.as_ref().map(|model| format!(", {model}")).unwrap_or_default();
        let memory = format_size(*memory as usize);
        let threads = count(*threads, "thread");
        write!(
            formatter,
            "{name} on {device}{hardware}, about {memory}, {threads}, SIMD {simd} ({reason})"
        )
    }
}

/// Where an external model has chosen to run.
#[derive(Clone, Deserialize)]
pub struct ExternalPlacement {
    /// The device as that model's library names it, or `cpu`.
    pub device: String,
    /// Why that device was chosen.
    pub reason: String,
    /// The notes to add to the fitted model.
    pub notes: Vec<Note>,
}
