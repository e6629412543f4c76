//! A tree ensemble as a [`Predictor`].

use tabmill_base::{Context, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::{Predictor, Stored};
use tabmill_table::{Features, Rows};

use crate::gpu;
use crate::gpu_check::KERNELS;
use crate::predict::{self, TreeEnsemble};

impl Predictor for TreeEnsemble {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        self.predict_batch(features, rows, device, context)
    }

    fn estimate_resources(&self, features: &Features<'_>) -> ResourceEstimate {
        gpu::prediction_resources(features, self.trees.len(), &KERNELS)
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        self.predict_one(row, scores);
    }

    fn shift_scores(&mut self, by: f64) -> bool {
        self.base_scores.iter_mut().for_each(|base| *base += by);
        true
    }

    fn store(&self) -> Stored {
        predict::store(self)
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        Some(match self.with_ranges_as_levels(graph, features) {
            Some((ensemble, features)) => ensemble.export_trees(graph, &features),
            None => self.export_trees(graph, features),
        })
    }
}
