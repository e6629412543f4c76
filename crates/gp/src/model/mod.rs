//! A fitted Gaussian process, and its predictions.

mod distil;
mod explain;
mod export;
mod posterior;
mod store;
mod synthetic;

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
pub use store::load;
use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result, Silent, Simd};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::{Posterior, Predictor, Stored, Task};
use tabmill_table::{Features, Rows};

use crate::backend::Backend;
use crate::covariance::{Embedded, InputSpace, Scratch};
use crate::fit::{Hyperparameters, Inference, Job};
use crate::inputs::{Points, select_rows};
use crate::kernel::Kernel;
use crate::linalg::chunk_ranges;
use crate::mean::Mean;
use crate::probability;
use crate::real::Real;
use crate::solver::{CacheState, CovarianceCache, Solver};

/// The number of rows that explanations use as their baseline.
const BACKGROUND_ROWS: usize = 32;
/// The rounding error allowed on a GPU, as a fraction of the largest mean.
const GPU_TOLERANCE: f64 = 1e-3;
/// Batches are padded to a multiple of this many rows.
const ROW_PADDING: usize = 8;
const ROWS_PER_BATCH: usize = 1 << 16;
const NANOSECONDS_PER_TASK: usize = 2_000_000;

/// The scalars of a fitted process, which are stored in its header.
#[derive(Clone, Serialize, Deserialize)]
struct Metadata {
    mean: Mean,
    noise: f64,
    /// What intervals multiply the noise by, if it was learned from few rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    noise_factor: Option<f64>,
    jitter: f64,
    log_likelihood: f64,
    #[serde(rename = "steps")]
    n_iter: usize,
    /// An output is its target mean, plus the solver's value times this and its output scale.
    #[serde(rename = "unit")]
    target_scale: f64,
    #[serde(rename = "centres")]
    target_means: Vec<f64>,
    #[serde(rename = "stretches")]
    output_scales: Vec<f64>,
}

pub struct GaussianProcess {
    task: Task,
    space: InputSpace,
    kernel: Kernel,
    metadata: Metadata,
    solver: Solver,
    sites: Embedded<f64>,
    /// The weights α of the predictive mean, with a row for each site and a column for each output.
    weights: Mat<f64>,
    /// The mean function's coefficients, with a row for each basis function.
    coefficients: Mat<f64>,
    background: Points,
    /// One that the outputs share, or one for each class, or none once the process is distilled.
    covariance_caches: Vec<LazyCache>,
}

/// A covariance cache. After loading a model, it is rebuilt from `state` on first use.
struct LazyCache {
    state: CacheState,
    built: OnceLock<Arc<dyn CovarianceCache>>,
}

thread_local! {
    /// An embedded point and scratch space, so that predicting one row allocates nothing.
    static BUFFERS: RefCell<(Embedded<f64>, Scratch<f64>)> = RefCell::new((Mat::new(), Scratch::default()));
}

impl GaussianProcess {
    pub fn new(
        job: &Job<'_>,
        task: Task,
        hyperparameters: &Hyperparameters,
        inference: Inference,
    ) -> Self {
        let Inference {
            solver,
            target_scale,
            log_likelihood,
            weights,
            coefficients,
            covariance_caches,
            jitter,
            ..
        } = inference;
        let target_means = job.data.target_means.clone();
        let output_scales = job.data.output_scales.clone();
        let rows = job.data.stratified_sample(
            BACKGROUND_ROWS,
            Stream::new(solver.config.seed, Purpose::RowSample),
        );
        Self {
            task,
            space: job.space.clone(),
            kernel: hyperparameters.kernel.clone(),
            metadata: Metadata {
                mean: job.mean,
                noise: hyperparameters.noise,
                noise_factor: job.data.noise_factor(),
                jitter,
                log_likelihood,
                n_iter: hyperparameters.n_iter,
                target_scale,
                target_means,
                output_scales,
            },
            sites: solver.covariance.embed((*solver.sites).as_ref()),
            solver,
            weights,
            coefficients,
            background: select_rows((*job.data.points).as_ref(), &rows),
            covariance_caches: covariance_caches
                .into_iter()
                .map(|cache| LazyCache { state: cache.state(), built: cache.into() })
                .collect(),
        }
    }

    fn outputs(&self) -> usize {
        self.weights.ncols()
    }

    /// Whether a score depends on the predictive variance as well as the mean.
    fn needs_variances(&self) -> bool {
        self.task.has_probabilities() && !self.is_distilled()
    }

    /// Turns sums over the sites into predictive means, at the point whose features `value` gives.
    #[inline]
    fn add_mean_and_rescale(&self, sums: &mut [f64], value: impl Fn(usize) -> f64 + Copy) {
        let Metadata { target_scale, target_means, output_scales, .. } = &self.metadata;
        for (output, sum) in sums.iter_mut().enumerate() {
            for (index, coefficient) in self.coefficients.col(output).iter().enumerate() {
                *sum += coefficient * Mean::basis_function(&self.space.inputs, index, value);
            }
            *sum = target_means[output] + *sum * target_scale * output_scales[output];
        }
    }

    fn mean_at(&self, value: impl Fn(usize) -> f64 + Copy, out: &mut [f64], simd: Simd) {
        let covariance = &self.solver.covariance;
        BUFFERS.with_borrow_mut(|(point, scratch)| {
            if point.ncols() < covariance.axes.len() || point.nrows() == 0 {
                *point = Mat::zeros(1, covariance.axes.len());
            }
            for (index, axis) in covariance.axes.iter().enumerate() {
                point[(0, index)] = axis.embed(value(axis.column));
            }
            out.fill(0.0);
            covariance.add_weighted_sums(point, &self.sites, &self.weights, out, scratch, simd);
        });
        self.add_mean_and_rescale(out, value);
    }

    /// Estimates the nanoseconds that one predictive mean takes.
    fn cost(&self) -> usize {
        100 + self.sites.nrows() * (self.solver.covariance.cost() + self.outputs() / 8)
    }

    /// Returns the sums over the sites, if there is a GPU and single precision is accurate enough.
    fn sums_on_gpu(
        &self,
        points: MatRef<'_, f64>,
        backend: Backend<'_>,
    ) -> Result<Option<Mat<f64>>> {
        let covariance = &self.solver.covariance;
        let sites = (*self.solver.sites).as_ref();
        if !backend.has_gpu_for(covariance) {
            return Ok(None);
        }
        let embedded = [points, sites].map(|point_set| covariance.embed(point_set));
        let sums =
            backend.product(covariance, &embedded[0], &embedded[1], self.weights.as_ref())?;
        let signal_variance = [points, sites]
            .into_iter()
            .flat_map(|point_set| covariance.diagonal(point_set))
            .fold(0.0, f64::max);
        let rounding_error =
            f32::MACHINE_EPSILON * signal_variance * covariance.error_amplification(sites);
        let is_accurate = |output| {
            rounding_error * self.weights.col(output).norm_l2()
                <= GPU_TOLERANCE * sums.col(output).norm_max()
        };
        Ok((0..self.outputs()).all(is_accurate).then_some(sums))
    }

    /// Returns the latent mean for each point and output.
    fn means(&self, points: MatRef<'_, f64>, backend: Backend<'_>) -> Result<Vec<f64>> {
        let outputs = self.outputs();
        let simd = backend.context.simd;
        let mut means = zeros(points.nrows() * outputs, "the predictions")?;
        if let Some(sums) = self.sums_on_gpu(points, backend)? {
            for (row, out) in means.chunks_mut(outputs).enumerate() {
                out.iter_mut().zip(sums.row(row).iter()).for_each(|(out, sum)| *out = *sum);
                self.add_mean_and_rescale(out, |column| points[(row, column)]);
            }
            return Ok(means);
        }
        let length = (NANOSECONDS_PER_TASK / self.cost()).max(1);
        let tasks = chunk_ranges(points.nrows(), length).zip(means.chunks_mut(length * outputs));
        backend.context.for_work(points.nrows() * self.cost()).for_each(
            tasks,
            |(rows, out), _| {
                for (row, out) in rows.zip(out.chunks_mut(outputs)) {
                    self.mean_at(|column| points[(row, column)], out, simd);
                }
            },
        )?;
        Ok(means)
    }

    /// Returns the raw scores: the means, or for classes the logits of the predictive
    /// probabilities.
    pub fn scores(&self, points: MatRef<'_, f64>, backend: Backend<'_>) -> Result<Vec<f64>> {
        let mut scores = self.means(points, backend)?;
        if self.needs_variances() {
            // faer rounds differently for a few columns, so without padding a single row's score
            // would differ from its score in a batch.
            let rows = points.nrows().next_multiple_of(ROW_PADDING);
            let last = points.nrows().saturating_sub(1);
            let padded =
                Mat::from_fn(rows, points.ncols(), |row, column| points[(row.min(last), column)]);
            let variances = self.variances(padded.as_ref(), backend)?;
            let tasks = scores.chunks_mut(1024).zip(variances.chunks(1024));
            backend.context.for_work(variances.len() * 500).for_each(
                tasks,
                |(scores, variances), _| {
                    for (score, &variance) in scores.iter_mut().zip(variances) {
                        let [negative, positive] = probability::log_probabilities(*score, variance);
                        *score = if self.task == Task::Multiclass {
                            positive
                        } else {
                            positive - negative
                        };
                    }
                },
            )?;
        }
        Ok(scores)
    }
}

impl Predictor for GaussianProcess {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        for batch in chunk_ranges(rows.len(), ROWS_PER_BATCH) {
            let points = self.space.inputs.read(features, &rows.slice(batch), context)?;
            scores.extend(self.scores(points.as_ref(), Backend { context, device })?);
        }
        Ok(scores)
    }

    fn estimate_resources(&self, features: &Features<'_>) -> ResourceEstimate {
        crate::resources::estimate_prediction(&self.solver, self.outputs(), features.len())
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        let value = |column: usize| self.space.inputs.features[column].convert(row[column]);
        if !self.needs_variances() {
            return self.mean_at(value, scores, Simd::chosen().unwrap_or(Simd::PORTABLE));
        }
        let point = Mat::from_fn(1, row.len(), |_, column| value(column));
        let result = Context::new(Some(1), &Silent).and_then(|context| {
            self.scores(
                point.as_ref(),
                Backend { context: &context, device: &DeviceHandle::default() },
            )
        });
        match result {
            Ok(row_scores) => scores.copy_from_slice(&row_scores),
            Err(_) => scores.fill(f64::NAN),
        }
    }

    fn store(&self) -> Stored {
        self.stored()
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        if !self.is_distilled() {
            return graph.refuse("a Gaussian process that stores its training rows");
        }
        Some(self.export_means(graph, features))
    }

    fn posterior(&self) -> Option<&dyn Posterior> {
        (!self.is_distilled()).then_some(self)
    }
}
