//! The posterior's uncertainty: variances, covariances and samples.

use std::f64::consts::TAU;

use faer::{Mat, MatRef};
use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};
use tabmill_device::DeviceHandle;
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{LatentPrediction, Posterior, Spread};
use tabmill_table::Features;

use super::{GaussianProcess, LazyCache};
use crate::backend::Backend;
use crate::linalg::{self, LowerTriangular, add_tall_product, chunk_ranges, zip_apply};
use crate::plan::check_joint_memory;

impl GaussianProcess {
    /// Calls [`explained_covariance`](crate::solver::CovarianceCache::explained_covariance) on one
    /// of the caches, which is first rebuilt if need be.
    fn explained_covariance(
        &self,
        cache_index: usize,
        points: MatRef<'_, f64>,
        is_joint: bool,
        backend: Backend<'_>,
    ) -> Result<Mat<f64>> {
        let LazyCache { state, built } = &self.covariance_caches[cache_index];
        let covariance_cache = match built.get() {
            Some(covariance_cache) => covariance_cache,
            None => {
                // On the CPU, so that the model's variances do not depend on where it first ran.
                let restored = self
                    .solver
                    .restore(state, Backend { device: &DeviceHandle::default(), ..backend })?;
                built.get_or_init(|| restored)
            }
        };
        covariance_cache.explained_covariance(points, is_joint, backend)
    }

    /// Lists the outputs that a cache serves, each with the scale of its standard deviations.
    fn outputs_of_cache(&self, cache_index: usize) -> impl Iterator<Item = (usize, f64)> {
        let scales =
            self.metadata.output_scales.iter().map(|scale| scale * self.metadata.target_scale);
        scales
            .enumerate()
            .filter(move |(output, _)| self.covariance_caches.len() == 1 || *output == cache_index)
    }

    /// Returns the latent variance for each point and output.
    pub(super) fn variances(
        &self,
        points: MatRef<'_, f64>,
        backend: Backend<'_>,
    ) -> Result<Vec<f64>> {
        let prior = self.solver.covariance.diagonal(points);
        let outputs = self.outputs();
        let mut variances = zeros(prior.len() * outputs, "the variances")?;
        for cache_index in 0..self.covariance_caches.len() {
            let explained = self.explained_covariance(cache_index, points, false, backend)?;
            for (output, scale) in self.outputs_of_cache(cache_index) {
                for (row, prior) in prior.iter().enumerate() {
                    variances[row * outputs + output] =
                        (prior - explained[(row, 0)]).max(0.0) * scale * scale;
                }
            }
        }
        Ok(variances)
    }

    /// Returns the posterior covariance matrix of `points`, on the solver's scale.
    fn covariances(
        &self,
        cache_index: usize,
        points: MatRef<'_, f64>,
        backend: Backend<'_>,
    ) -> Result<Mat<f64>> {
        let embedded = self.solver.covariance.embed::<f64>(points);
        let mut covariances =
            self.solver.covariance.matrix(&embedded, &embedded, backend.context)?;
        zip_apply(
            covariances.as_mut(),
            self.explained_covariance(cache_index, points, true, backend)?.as_ref(),
            |prior, explained| prior - explained,
        );
        for row in 0..covariances.nrows() {
            covariances[(row, row)] = covariances[(row, row)].max(0.0);
            (0..row).for_each(|column| covariances[(column, row)] = covariances[(row, column)]);
        }
        Ok(covariances)
    }

    /// Returns the covariance matrix or the samples that `spread` asks for.
    fn joint(
        &self,
        points: MatRef<'_, f64>,
        means: &[f64],
        spread: Spread,
        backend: Backend<'_>,
    ) -> Result<Vec<f64>> {
        let rows = points.nrows();
        let outputs = self.outputs();
        let width = if let Spread::Draws { count, .. } = spread { count } else { rows };
        let n_values = rows as f64
            * (3.0 * (rows + self.sites.nrows()) as f64 + (outputs + 2) as f64 * width as f64);
        check_joint_memory(8.0 * n_values, rows)?;
        let mut result = zeros(rows * width * outputs, "a covariance matrix")?;
        for cache_index in 0..self.covariance_caches.len() {
            let covariances = self.covariances(cache_index, points, backend)?;
            let Spread::Draws { count, seed, .. } = spread else {
                for (output, scale) in self.outputs_of_cache(cache_index) {
                    let values = covariances.col_iter().flat_map(|column| column.iter());
                    result[output..]
                        .iter_mut()
                        .step_by(outputs)
                        .zip(values)
                        .for_each(|(out, value)| *out = value * scale * scale);
                }
                continue;
            };
            let root = square_root(covariances, backend.context)?;
            for (output, scale) in self.outputs_of_cache(cache_index) {
                let stream = Stream::new(seed, Purpose::Samples).branch(output as u64);
                let normals = Mat::from_fn(rows, count, |row, draw| {
                    normal(stream.branch(draw as u64), row as u64)
                });
                let mut draws = linalg::zeros(rows, count, "the samples")?;
                add_tall_product(
                    draws.as_mut(),
                    root.as_ref(),
                    normals.as_ref(),
                    scale,
                    backend.context,
                )?;
                for (row, cell) in (output..).step_by(outputs).take(rows).enumerate() {
                    let pairs = result[cell * count..].iter_mut().zip(draws.row(row).iter());
                    pairs.for_each(|(out, draw)| *out = means[cell] + draw);
                }
            }
        }
        Ok(result)
    }
}

/// Draws a standard normal value by the Box-Muller transform.
fn normal(stream: Stream, index: u64) -> f64 {
    (-2.0 * (1.0 - stream.unit(2 * index)).ln()).sqrt() * (TAU * stream.unit(2 * index + 1)).cos()
}

/// Returns the Cholesky factor, after adding the smallest jitter that gives one.
fn square_root(mut matrix: Mat<f64>, context: &Context<'_>) -> Result<Mat<f64>> {
    let size = matrix.nrows();
    let mut jitter = 1e-12 * (0..size).map(|row| matrix[(row, row)]).fold(1e-280, f64::max);
    while jitter.is_finite() {
        (0..size).for_each(|row| matrix[(row, row)] += jitter);
        if let Some(factor) =
            LowerTriangular::<f64>::from_dense(matrix.as_ref(), context)?.factorise(context)?
        {
            return Ok(Mat::from_fn(size, size, |row, column| {
                if row < column { 0.0 } else { factor.get(row, column) }
            }));
        }
        jitter *= 10.0;
    }
    Err(tabmill_base::Error::data(
        "the covariances are not finite. Give rows nearer to the training rows",
    ))
}

impl Posterior for GaussianProcess {
    fn latent(
        &self,
        features: &Features<'_>,
        spread: Spread,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<LatentPrediction> {
        let backend = Backend { context, device };
        let mut latent = LatentPrediction { means: Vec::new(), spread: Vec::new() };
        let length =
            if spread == Spread::Variances { super::ROWS_PER_BATCH } else { features.len().max(1) };
        for batch in chunk_ranges(features.len(), length) {
            let points =
                self.space.inputs.read(features, &features.rows().slice(batch), context)?;
            latent.means.extend(self.means(points.as_ref(), backend)?);
            match spread {
                Spread::Variances => {
                    latent.spread.extend(self.variances(points.as_ref(), backend)?)
                }
                _ => latent.spread = self.joint(points.as_ref(), &latent.means, spread, backend)?,
            }
        }
        Ok(latent)
    }

    fn noise_variances(&self) -> Vec<f64> {
        let noise =
            self.metadata.noise * self.metadata.noise_factor.unwrap_or(1.0) + self.metadata.jitter;
        self.metadata
            .output_scales
            .iter()
            .map(|output_scale| noise * output_scale * output_scale)
            .collect()
    }

    fn fitted_parameters(&self) -> Settings {
        let config = &self.solver.config;
        let facts = [
            ("kernel", json!(self.kernel.to_string())),
            ("noise", json!((!self.task.has_probabilities()).then_some(self.metadata.noise))),
            ("jitter", json!(self.metadata.jitter)),
            ("log_marginal_likelihood", json!(self.metadata.log_likelihood)),
            ("steps", json!(self.metadata.n_iter)),
            ("solver", json!(config.kind)),
            ("dtype", json!(if config.is_float32 { "float32" } else { "float64" })),
            ("sites", json!(self.sites.nrows())),
        ];
        facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}
