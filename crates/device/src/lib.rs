//! Where a learner runs: the user's request, the policy that answers it, and the resulting plan.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, ErrorKind, Result};

const NO_BACK_END: &str = "this build of tabmill has no GPU back end";
const GPU_BACK_ENDS: [&str; 3] = ["cuda", "metal", "vulkan"];

#[derive(Clone, Debug, PartialEq, Eq)]
enum Request {
    Cpu,
    Auto,
    Gpu(String),
}

impl FromStr for Request {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let is_gpu = match name.split_once(':') {
            Some((kind, index)) => GPU_BACK_ENDS.contains(&kind) && index.parse::<u32>().is_ok(),
            None => name == "gpu" || GPU_BACK_ENDS.contains(&name),
        };
        match name {
            "cpu" => Ok(Self::Cpu),
            "auto" => Ok(Self::Auto),
            _ if is_gpu => Ok(Self::Gpu(name.to_owned())),
            _ => Err(Error::parameter(format!(
                "there is no device called {}. Choose cpu, auto, gpu, cuda[:N], metal[:N] or \
                 vulkan[:N]",
                quoted(name)
            ))),
        }
    }
}

/// A request that this host can serve.
#[derive(Clone, Debug)]
pub struct Policy {
    reason: String,
}

impl Policy {
    /// Accepts or refuses `device`, else `TABMILL_DEVICE`, else `cpu`. Call it before reading data.
    pub fn new(device: Option<&str>) -> Result<Self> {
        let variable = std::env::var("TABMILL_DEVICE").ok().filter(|name| !name.is_empty());
        match (device, variable) {
            (Some(name), _) => Self::answer(name.parse()?),
            (None, Some(name)) => {
                name.parse().and_then(Self::answer).map_err(|error| error.within("TABMILL_DEVICE"))
            }
            (None, None) => Ok(Self { reason: "the default device".to_owned() }),
        }
    }

    fn answer(request: Request) -> Result<Self> {
        match request {
            Request::Cpu => Ok(Self { reason: "as requested".to_owned() }),
            Request::Auto => Ok(Self { reason: format!("chosen by auto: {NO_BACK_END}") }),
            Request::Gpu(name) => Err(Error::new(
                ErrorKind::Device,
                format!("cannot use the device {name}: {NO_BACK_END}. Choose cpu or auto"),
            )),
        }
    }

    /// Decides where one learner runs.
    pub fn place(&self, learner: &str, context: &Context<'_>) -> Placement {
        Placement {
            name: learner.to_owned(),
            device: "cpu".to_owned(),
            reason: self.reason.clone(),
            threads: context.threads(),
            simd: context.simd.name().to_owned(),
        }
    }
}

/// One line of a plan: where a learner ran, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The learner.
    pub name: String,
    /// The device that it ran on.
    pub device: String,
    /// Why that device.
    pub reason: String,
    /// The number of host threads.
    pub threads: usize,
    /// The host's vector instructions, as `TABMILL_SIMD` spells them.
    pub simd: String,
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, device, reason, threads, simd } = self;
        let threads = count(*threads, "thread");
        write!(formatter, "{name} on {device}, {threads}, SIMD {simd} ({reason})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(name: &str) -> ErrorKind {
        Policy::new(Some(name)).unwrap_err().kind()
    }

    #[test]
    fn a_gpu_request_is_refused_and_a_misspelt_one_is_bad_usage() {
        for name in ["gpu", "cuda", "cuda:1", "metal:0", "vulkan"] {
            assert_eq!(refusal(name), ErrorKind::Device, "{name}");
        }
        for name in ["", "tpu", "cuda:", "cuda:-1", "cpu:0", "gpu:0"] {
            assert_eq!(refusal(name), ErrorKind::Parameter, "{name}");
        }
    }

    #[test]
    fn auto_says_why_it_took_the_cpu() {
        let context = Context::new(Some(3), &tabmill_base::Silent).unwrap();
        let placement = Policy::new(Some("auto")).unwrap().place("boost", &context);
        assert_eq!((placement.device.as_str(), placement.threads), ("cpu", 3));
        assert!(placement.reason.contains("no GPU back end"));
    }
}
