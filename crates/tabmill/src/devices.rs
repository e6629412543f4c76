//! The devices of this host, tested and timed with the kernels of every family.

use tabmill_base::{Context, Note, Observer, Result, Silent, catch_panic};
use tabmill_device::{Device, KernelSet, Policy};
use tabmill_learn::Family;
use tabmill_table::Features;

use crate::Model;
use crate::families::FAMILIES;

/// The CPU, every GPU that was found, and each back end in which none was. It loads their drivers,
/// and tests each GPU once in a process.
///
/// # Errors
/// If an environment variable of tabmill's is wrong.
pub fn devices() -> Result<Vec<Device>> {
    list(false, &Silent)
}

/// [`devices`] after timing each kernel on each usable GPU. The timings are cached for `auto`.
///
/// # Errors
/// Also if a GPU fails, the cache cannot be written, or `observer` interrupts.
pub fn measure_devices(observer: &dyn Observer) -> Result<Vec<Device>> {
    list(true, observer)
}

fn list(measure: bool, observer: &dyn Observer) -> Result<Vec<Device>> {
    let all = kernel_sets(FAMILIES);
    catch_panic(|| tabmill_device::devices(&all, measure, &Context::new(None, observer)?))
}

/// The GPU kernels of some families, each set once.
pub(crate) fn kernel_sets<'a>(
    families: impl IntoIterator<Item = &'a Family>,
) -> Vec<&'static KernelSet> {
    let mut sets = Vec::new();
    for kernels in families.into_iter().filter_map(|family| family.kernels) {
        if !sets.contains(&kernels) {
            sets.push(kernels);
        }
    }
    sets
}

impl Model {
    /// The same model, predicting tables on `device`: `cpu`, `auto`, `gpu`, `cuda[:N]`, `metal[:N]`
    /// or `vulkan[:N]`. The two share their memory. A model that was just trained or loaded is on
    /// the CPU, and one row is always predicted there. A model keeps its GPU open.
    ///
    /// # Errors
    /// If the device is refused.
    pub fn to(&self, device: &str) -> Result<Self> {
        self.to_chosen(Some(device))
    }

    /// [`Self::to`] with `TABMILL_DEVICE` as the default.
    #[doc(hidden)]
    pub fn to_chosen(&self, device: Option<&str>) -> Result<Self> {
        // The members of an ensemble are tested when they predict.
        let wanted =
            kernel_sets(FAMILIES.into_iter().filter(|family| family.name == self.manifest.family));
        Ok(Self { policy: catch_panic(|| Policy::new(device, &wanted))?, ..self.clone() })
    }

    /// Where it predicts tables: `cpu`, `auto`, or a GPU such as `cuda:0`.
    pub fn device(&self) -> String {
        self.policy.device()
    }

    /// The raw scores of all rows of `features`, without their baseline.
    pub(crate) fn scores(
        &self,
        features: &Features<'_>,
        notes: &mut Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let demand = self.predictor.demand(features);
        let (_, seat) = self.policy.place(&self.manifest.family, &demand, context)?;
        let scores = self.predictor.predict(features, features.rows(), &seat, context)?;
        notes.extend(seat.notes());
        Ok(scores)
    }
}
