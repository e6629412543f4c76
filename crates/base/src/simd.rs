use std::sync::OnceLock;

use pulp::Arch;

use crate::{Error, Result};

/// The vector instructions that kernels may use, chosen at run time.
#[derive(Clone, Copy, Debug)]
pub struct Simd(Arch);

impl Simd {
    /// Only what every processor of the build's target has.
    pub const PORTABLE: Self = Self(Arch::Scalar);

    /// The best level of this processor, or the one named by `TABMILL_SIMD`. Read once a process.
    pub fn chosen() -> Result<Self> {
        static CHOSEN: OnceLock<Result<Simd>> = OnceLock::new();
        let choose = || {
            match std::env::var("TABMILL_SIMD").unwrap_or_default().as_str() {
            "" | "auto" => Ok(Self(Arch::new())),
            name => Self::supported().into_iter().find(|level| level.name() == name).ok_or_else(|| {
                let names: Vec<_> = Self::supported().into_iter().map(Self::name).collect();
                let names = names.join(", ");
                Error::parameter(format!(
                    "TABMILL_SIMD is {name:?}. On this processor, set it to one of auto, {names}"
                ))
            }),
        }
        };
        CHOSEN.get_or_init(choose).clone()
    }

    /// Every level that this processor can run.
    pub fn supported() -> Vec<Self> {
        let levels = [
            Some(Arch::Scalar),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Arch::V3),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Arch::V4),
        ];
        levels.into_iter().flatten().map(Self).collect()
    }

    /// The level's name in `TABMILL_SIMD`.
    pub fn name(self) -> &'static str {
        match self.0 {
            Arch::Scalar => "off",
            #[cfg(target_arch = "x86_64")]
            Arch::V3(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Arch::V4(_) => "avx512",
            _ => "auto",
        }
    }

    /// Runs `kernel` compiled for this level. The closure, and all that it calls in its loops,
    /// must be `#[inline(always)]`: code that is not inlined stays portable.
    #[inline(always)]
    pub fn run<T>(self, kernel: impl FnOnce() -> T) -> T {
        self.0.dispatch(kernel)
    }

    /// Proof that AVX2 may be used, for kernels that the compiler cannot vectorise by itself.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn avx2(self) -> Option<pulp::x86::V3> {
        match self.0 {
            Arch::V3(level) => Some(level),
            Arch::V4(level) => Some(*level),
            _ => None,
        }
    }

    /// Proof that AVX-512 may be used.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn avx512(self) -> Option<pulp::x86::V4> {
        if let Arch::V4(level) = self.0 { Some(level) } else { None }
    }
}

/// Prefetches `items[index]` into the first-level cache. With `FAR`, it goes to the second level,
/// which can have more lines in flight. An index out of range is harmless.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub fn prefetch<const FAR: bool>(items: &[impl Sized], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults on any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let address = items.as_ptr().wrapping_add(index).cast();
        if FAR {
            _mm_prefetch::<_MM_HINT_T1>(address)
        } else {
            _mm_prefetch::<_MM_HINT_T0>(address)
        }
    }
}
