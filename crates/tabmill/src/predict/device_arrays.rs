//! Bins and predicts arrays that another library holds on a CUDA device, without copying them.

use tabmill_base::{Context, Observer, Result, catch_panic};
use tabmill_device::CudaArray;
use tabmill_table::bins::Binned;
use tabmill_table::{Features, Rows, Schema};
use tabmill_trees::{Answer, BinArray, CudaBins, CudaValues};

use crate::data::read_plan::ReadSettings;
use crate::{Binning, Model};

/// The values, if they are on the `device` that was asked for.
fn values_on(device: &str, array: BinArray) -> Result<Option<CudaValues>> {
    Ok(Some(CudaValues::borrow(array)?).filter(|values| values.device() == device))
}

#[doc(hidden)]
impl Model {
    /// Whether the bins of its binning are all that the model needs to predict.
    pub fn takes_bins(&self) -> bool {
        self.predictor.trees().is_some_and(|trees| trees.takes_bins())
    }

    /// Whether it can predict bits that are only on a GPU.
    pub fn takes_bits(&self) -> bool {
        self.predictor.takes_bits()
    }

    /// Writes an `answer` for each row of `bins` to `output`, a row-major matrix of 64-bit items on
    /// their device. Returns false, and writes nothing, if the host is needed.
    pub fn predict_on_device(
        &self,
        bins: &Binned,
        (answer, threshold): (Answer, Option<f64>),
        output: BinArray,
        observer: &dyn Observer,
    ) -> Result<bool> {
        catch_panic(|| {
            let target = self.target_with_threshold(threshold)?;
            let output = values_on(&self.device(), output)?;
            let (Some(trees), Some(link), Some(output), []) =
                (self.predictor.trees(), target.kernel_link(), output, self.offset_columns())
            else {
                return Ok(false);
            };
            let context = Context::new(Some(1), observer)?;
            let features = Features::from_bins(bins, Rows::Span(0..bins.rows));
            let estimate = self.predictor.estimate_resources(&features);
            let (_, device) = self.policy.place(&self.manifest.family, &estimate, &context)?;
            let Some(scores) = trees.device_scores(&features, &device, &context)? else {
                return Ok(false);
            };
            output.write_answers(&scores, (&target, link), answer).map(|()| true)
        })
    }
}

#[doc(hidden)]
impl Binning {
    /// Copies bins that this binning produced earlier, on the CUDA device where they are.
    pub fn import(&self, array: BinArray) -> Result<Binned> {
        catch_panic(|| CudaBins::import(array, self.bare_schema(), self.rules.clone()))
    }

    /// Packs bytes of 0 and 1 for a Tsetlin machine. `None` if they are others, or not on `device`.
    /// The array must outlive the result.
    pub fn import_bits(array: BinArray, device: &str, names: &[String]) -> Result<Option<Binned>> {
        catch_panic(|| {
            let BinArray { address, shape: [rows, _], is_fortran, producer, .. } = array;
            let bytes = CudaArray { address, bytes: rows.saturating_mul(names.len()), producer };
            let bits = tabmill_tsetlin::import_bits((bytes, is_fortran), rows, names, device)?;
            let Some(bits) = bits else { return Ok(None) };
            Ok(Some(Binned { comparison: Some(Box::new(CudaValues::borrow(array)?)), ..bits }))
        })
    }

    /// Chooses the bins of values on the CUDA `device`. `None` if the host should do that.
    pub fn fit_on_device(
        array: BinArray,
        device: &str,
        names: &[String],
        max_bins: usize,
    ) -> Result<Option<Self>> {
        catch_panic(|| {
            let Some(values) = values_on(device, array)? else { return Ok(None) };
            let fitted = values.fit_binning(names, max_bins)?;
            Ok(fitted.map(|(schema, rules)| Self { schema, read: ReadSettings::default(), rules }))
        })
    }

    /// Bins values on the CUDA `device`. `None` if they are elsewhere, or are not this binning's
    /// numeric columns. The array must outlive the result.
    pub fn transform_on_device(&self, array: BinArray, device: &str) -> Result<Option<Binned>> {
        catch_panic(|| {
            let Some(values) = values_on(device, array)? else { return Ok(None) };
            values.bin(self.bare_schema(), self.rules.clone())
        })
    }

    /// The summaries describe the table that the binning was fitted on, not the imported rows.
    fn bare_schema(&self) -> Schema {
        let mut schema = self.schema.clone();
        schema.columns.iter_mut().for_each(|column| column.summary = None);
        schema
    }
}
