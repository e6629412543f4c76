//! Saving a process to a model file, and loading it with validation.

use std::sync::{Arc, OnceLock};

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Tensor};
use tabmill_table::Schema;

use super::{GaussianProcess, LazyCache, Metadata};
use crate::covariance::{Covariance, InputSpace};
use crate::inputs::Inputs;
use crate::kernel::{InitOptions, Kernel};
use crate::linalg::to_column_major;
use crate::solver::{CacheState, Solver, SolverConfig, SolverKind};

/// A feature's stored statistics: `has_missing`, `mean`, `std_dev` and the two ends of `range`.
const VALUES_PER_INPUT: usize = 5;

#[derive(Serialize, Deserialize)]
struct Header {
    kernel: String,
    is_normalized: bool,
    sites: usize,
    background: usize,
    #[serde(rename = "method")]
    config: SolverConfig,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_distilled: bool,
    #[serde(flatten)]
    metadata: Metadata,
}

impl GaussianProcess {
    pub(super) fn stored(&self) -> Stored {
        let Solver { config, sites, .. } = &self.solver;
        let header = Header {
            kernel: self.kernel.to_string(),
            is_normalized: self.space.is_normalized,
            sites: sites.nrows(),
            background: self.background.nrows(),
            config: config.clone(),
            is_distilled: self.is_distilled(),
            metadata: self.metadata.clone(),
        };
        let inputs = self.space.inputs.features.iter();
        let inputs = inputs.flat_map(|input| {
            [input.has_missing.into(), input.mean, input.std_dev, input.range[0], input.range[1]]
        });
        let matrix = |matrix: &Mat<f64>| Tensor::F64(to_column_major(matrix.as_ref()));
        let mut stored = Stored::from([
            ("header", Tensor::U8(serde_json::json!(header).to_string().into_bytes())),
            ("inputs", Tensor::F64(inputs.collect())),
            ("sites", matrix(sites)),
            ("weights", matrix(&self.weights)),
            ("coefficients", matrix(&self.coefficients)),
            ("background", matrix(&self.background)),
        ]);
        for (index, LazyCache { state, .. }) in self.covariance_caches.iter().enumerate() {
            stored
                .0
                .insert(format!("certainty.{index}.numbers"), Tensor::F64(state.values.clone()));
            stored.0.insert(
                format!("certainty.{index}.counts"),
                Tensor::U32(state.first_nodes.clone()),
            );
        }
        stored
    }
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<GaussianProcess> {
    let damaged =
        |name: &str| Error::model_file(format!("its {name} cannot be those of this process"));
    let Header { kernel, is_normalized, sites, background, config, is_distilled, metadata } =
        serde_json::from_slice(stored.bytes("header")?).map_err(|_| damaged("settings"))?;
    let matrix = |name: &str, rows: usize, columns: usize, allows_nan: bool| {
        let values = stored.f64s(name)?;
        let is_valid =
            values.iter().all(|value| value.is_finite() || (allows_nan && value.is_nan()));
        match is_valid && rows.checked_mul(columns) == Some(values.len()) {
            true => Ok(MatRef::from_column_major_slice(values, rows, columns).to_owned()),
            false => Err(damaged(name)),
        }
    };
    let mut inputs = Inputs::new(schema);
    let outputs = target.outputs();
    let width = inputs.features.len();
    let is_classification = target.task.has_probabilities();
    let statistics = matrix("inputs", VALUES_PER_INPUT, width, false)?;
    for (input, values) in inputs.features.iter_mut().zip(statistics.col_iter()) {
        input.has_missing = values[0] != 0.0;
        input.mean = values[1];
        input.std_dev = values[2];
        input.range = [values[3], values[4]];
    }
    let is_valid = [metadata.target_means.len(), metadata.output_scales.len()] == [outputs; 2]
        && metadata.target_scale > 0.0
        && sites > 0
        && (1..=super::BACKGROUND_ROWS).contains(&background)
        && inputs.features.iter().all(|input| input.std_dev > 0.0)
        && (config.kind != SolverKind::Ski
            || (config.grid.is_valid(width) && config.grid.nodes() == sites));
    if !is_valid {
        return Err(damaged("settings"));
    }
    let options = InitOptions { inputs: &inputs, follows_data: false, variance: None };
    let kernel = kernel
        .parse::<Kernel>()
        .and_then(|kernel| kernel.initialised(options))
        .map_err(|_| damaged("kernels"))?;
    let weights = matrix("weights", sites, outputs, false)?;
    let background = matrix("background", background, width, true)?;
    let coefficients = matrix("coefficients", metadata.mean.basis_size(&inputs), outputs, false)?;
    let space = InputSpace { inputs, is_normalized };
    let covariance = Arc::new(Covariance::new(&kernel, &space)?.rescaled(metadata.target_scale));
    let solver =
        Solver { config, covariance, sites: Arc::new(matrix("sites", sites, width, true)?) };
    let covariance_cache = |index: usize| {
        let values = stored.f64s(&format!("certainty.{index}.numbers"))?.to_vec();
        let first_nodes = stored.u32s(&format!("certainty.{index}.counts"))?.to_vec();
        let state = CacheState { values, first_nodes };
        if solver.accepts(&state) {
            Ok(LazyCache { state, built: OnceLock::new() })
        } else {
            Err(damaged("variances"))
        }
    };
    let count = if is_classification { outputs } else { 1 };
    let covariance_caches =
        (0..count).filter(|_| !is_distilled).map(covariance_cache).collect::<Result<_>>()?;
    let sites = solver.covariance.embed((*solver.sites).as_ref());
    Ok(GaussianProcess {
        task: target.task,
        space,
        kernel,
        metadata,
        solver,
        sites,
        weights,
        coefficients,
        background,
        covariance_caches,
    })
}
