//! Lists and times this host's devices, and chooses the one that a model predicts on.

use tabmill_base::{Context, Note, Observer, Result, Silent, catch_panic};
use tabmill_device::{Device, KernelSet, Policy};
use tabmill_learn::Family;
use tabmill_table::Features;

use crate::Model;
use crate::families::FAMILIES;

/// Lists the CPU, every GPU that was found, and each back end that has no GPU. It loads the GPU
/// drivers, and runs each GPU's self-test once per process.
///
/// # Errors
/// If a `TABMILL_*` environment variable has an invalid value.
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
    let kernels = kernel_sets(FAMILIES.iter().copied());
    catch_panic(|| tabmill_device::devices(&kernels, measure, &Context::new(None, observer)?))
}

/// The distinct GPU kernel sets of `families`.
pub(crate) fn kernel_sets(
    families: impl IntoIterator<Item = &'static dyn Family>,
) -> Vec<&'static KernelSet> {
    let mut sets = Vec::new();
    for kernels in families.into_iter().filter_map(Family::kernels) {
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
        self.to_device_or_default(Some(device))
    }

    /// Like [`Self::to`], but `None` stands for `TABMILL_DEVICE`.
    #[doc(hidden)]
    pub fn to_device_or_default(&self, device: Option<&str>) -> Result<Self> {
        // An ensemble matches no family here. Its members' kernels are tested when they predict.
        let kernels = kernel_sets(
            FAMILIES.iter().copied().filter(|family| family.name() == self.manifest.family),
        );
        Ok(Self { policy: catch_panic(|| Policy::new(device, &kernels))?, ..self.clone() })
    }

    /// Where it predicts tables: `cpu`, `auto`, or a GPU such as `cuda:0`.
    pub fn device(&self) -> String {
        self.policy.device()
    }

    /// Predicts the raw scores of all rows on the model's device, without adding the baseline.
    pub(crate) fn raw_scores(
        &self,
        features: &Features<'_>,
        notes: &mut Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        // One row on one thread is a server's usual request. Its own path skips the set-up of a
        // batch, and gives the same bits.
        let is_one_row = features.len() == 1 && features.binned().is_none();
        if is_one_row
            && context.threads() == 1
            && !self.encoder.needs_table()
            && self.device() == "cpu"
        {
            let value = |feature| features.read(feature, features.rows(), &mut [0.0])[0];
            let mut scores = vec![0.0; self.manifest.target.outputs()];
            self.predictor
                .predict_row(&Vec::from_iter((0..features.width()).map(value)), &mut scores);
            return Ok(scores);
        }
        let estimate = self.predictor.estimate_resources(features);
        let (_, device) = self.policy.place(&self.manifest.family, &estimate, context)?;
        let scores = self.predictor.predict(features, features.rows(), &device, context)?;
        notes.extend(device.notes());
        Ok(scores)
    }
}
