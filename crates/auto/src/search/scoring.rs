//! Predicting the training table with a trained model, and timing that.

use std::time::Instant;

use tabmill_base::{Context, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::Predictor;
use tabmill_table::{Features, Rows};

const TIMED_ROWS: usize = 250;

/// The rows on which prediction is timed.
pub fn timed_rows<'a>(features: &Features<'a>) -> Rows<'a> {
    features.rows().slice(0..features.len().min(TIMED_ROWS))
}

/// The raw scores of some `rows`, computed where the features are: on the CPU, unless they are bins on a GPU.
pub fn predict_in_place(
    predictor: &dyn Predictor,
    features: &Features<'_>,
    rows: &Rows<'_>,
    context: &Context<'_>,
) -> Result<Vec<f64>> {
    let device = predictor
        .estimate_resources(features)
        .data_gpu
        .as_ref()
        .map(DeviceHandle::on_gpu)
        .unwrap_or_default();
    predictor.predict(features, rows, &device, context)
}

/// The seconds that predicting a thousand rows takes.
pub fn seconds_to_predict(
    predictor: &dyn Predictor,
    features: &Features<'_>,
    context: &Context<'_>,
) -> Result<f64> {
    let started = Instant::now();
    let rows = timed_rows(features);
    predict_in_place(predictor, features, &rows, context)?;
    Ok(started.elapsed().as_secs_f64() * 1000.0 / rows.len().max(1) as f64)
}
