//! The device that the user asks for, parsed from its name.

use std::fmt;
use std::str::FromStr;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackEnd {
    Cuda,
    Metal,
    Vulkan,
}

impl BackEnd {
    /// In the order in which `gpu` and `auto` try them.
    pub const ALL: [Self; 3] = [Self::Cuda, Self::Metal, Self::Vulkan];

    pub fn name(self) -> &'static str {
        ["cuda", "metal", "vulkan"][self as usize]
    }

    /// Whether this operating system can have the back end at all.
    pub fn exists_on_this_system(self) -> bool {
        (self == Self::Metal) == cfg!(target_vendor = "apple")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Cpu,
    Auto,
    AnyGpu,
    Gpu(BackEnd, Option<usize>),
}

impl Request {
    pub fn allows(self, back_end: BackEnd, index: usize) -> bool {
        match self {
            Self::Cpu => false,
            Self::Auto | Self::AnyGpu => true,
            Self::Gpu(requested, number) => {
                requested == back_end && number.is_none_or(|requested| requested == index)
            }
        }
    }
}

impl FromStr for Request {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let (kind, index) = name.split_once(':').map_or((name, None), |(k, i)| (k, Some(i)));
        let back_end = BackEnd::ALL.into_iter().find(|back_end| back_end.name() == kind);
        match (name, back_end, index.map(str::parse).transpose()) {
            ("cpu", ..) => Ok(Self::Cpu),
            ("auto", ..) => Ok(Self::Auto),
            ("gpu", ..) => Ok(Self::AnyGpu),
            (_, Some(back_end), Ok(index)) => Ok(Self::Gpu(back_end, index)),
            _ => Err(Error::parameter(format!(
                "there is no device called {}. Choose cpu, auto, gpu, cuda[:N], metal[:N] or \
                 vulkan[:N]",
                quoted(name)
            ))),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(formatter, "cpu"),
            Self::Auto => write!(formatter, "auto"),
            Self::AnyGpu => write!(formatter, "gpu"),
            Self::Gpu(back_end, None) => write!(formatter, "{}", back_end.name()),
            Self::Gpu(back_end, Some(index)) => write!(formatter, "{}:{index}", back_end.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_survives_parsing_and_a_misspelt_one_is_refused() {
        for name in ["cpu", "auto", "gpu", "cuda", "cuda:1", "metal:0", "vulkan"] {
            assert_eq!(name.parse::<Request>().unwrap().to_string(), name);
        }
        for name in ["", "tpu", "cuda:", "cuda:-1", "cpu:0", "gpu:0"] {
            assert!(name.parse::<Request>().is_err(), "{name}");
        }
    }
}
