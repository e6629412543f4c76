//! Maximising the log marginal likelihood: first on a subsample, where that is cheap, and then with
//! the fit's own solver.

use std::cell::{Cell, RefCell};

use tabmill_base::{Progress, Result};
use tabmill_device::DeviceHandle;

use super::lbfgs::Lbfgs;
use super::{Hyperparameters, Inference, Job, SolverSetup};
use crate::backend::Backend;
use crate::data::{TrainingData, sample_rows};
use crate::kernel::HyperparameterKind;
use crate::solver::{SolverConfig, SolverKind};

/// The subsample has one in this many rows, within the two limits below.
const SUBSAMPLE_DIVISOR: usize = 4;
const MIN_SUBSAMPLE_ROWS: usize = 300;
const MAX_SUBSAMPLE_ROWS: usize = 1000;
/// Factors to try on the length scales of a single base kernel, whose likelihood often has a local
/// optimum that explains everything as noise.
const LENGTH_FACTORS: [f64; 5] = [1.0, 0.25, 1.0 / 16.0, 1.0 / 64.0, 1.0 / 256.0];
/// Separable classes would raise the variance without limit, while the Laplace approximation's
/// probabilities sink to a half.
const MAX_LOGIT_VARIANCE: f64 = 25.0;
/// The default kernel's length scales have a log-normal prior, with its mean this far above the
/// logarithm of the initial value.
const LENGTH_PRIOR_SHIFT: f64 = 1.0;
const LENGTH_PRIOR_STD_DEV: f64 = 1.5;
/// The slope of the log prior of the log noise, for small noise.
const NOISE_PRIOR: f64 = 2.0;

/// Optimises over *positions*: the logarithms of the kernel's free hyperparameters, and then of the
/// noise.
pub struct Optimizer<'a> {
    job: &'a Job<'a>,
    initial: &'a Hyperparameters,
    bounds: Vec<[f64; 2]>,
}

impl<'a> Optimizer<'a> {
    /// Sets wide bounds, which include both the initial values and the scales of the data.
    pub fn new(job: &'a Job<'a>, initial: &'a Hyperparameters) -> Self {
        let std_devs = || job.space.inputs.features.iter().map(|feature| feature.std_dev);
        let signal_variance = job.signal_variance();
        let kernel_bounds =
            initial.kernel.free_parameters().into_iter().map(|(kind, value)| match kind {
                HyperparameterKind::LengthScale => {
                    [std_devs().fold(value, f64::min) / 1e5, std_devs().fold(value, f64::max) * 1e5]
                }
                HyperparameterKind::Period | HyperparameterKind::Alpha => {
                    [value / 1e5, value * 1e5]
                }
                HyperparameterKind::Variance if job.data.is_classification => {
                    [value.min(signal_variance) / 1e12, value.max(MAX_LOGIT_VARIANCE)]
                }
                HyperparameterKind::Variance => {
                    [value.min(signal_variance) / 1e12, value.max(signal_variance) * 1e6]
                }
            });
        let noise_bounds =
            job.data.learns_noise.then_some([initial.noise * 1e-8, 100.0 * signal_variance]);
        let bounds = kernel_bounds.filter(|_| job.learner.parameters.optimize).chain(noise_bounds);
        Self {
            job,
            initial,
            bounds: bounds
                .map(|range| range.map(|limit| limit.clamp(1e-300, 1e300).ln()))
                .collect(),
        }
    }

    pub fn has_free_parameters(&self) -> bool {
        !self.bounds.is_empty()
    }

    fn to_position(&self, hyperparameters: &Hyperparameters) -> Vec<f64> {
        let free = hyperparameters
            .kernel
            .free_parameters()
            .into_iter()
            .filter(|_| self.job.learner.parameters.optimize);
        let noise = self.job.data.learns_noise.then_some(hyperparameters.noise);
        free.map(|(_, value)| value).chain(noise).map(f64::ln).collect()
    }

    fn hyperparameters_at(&self, position: &[f64]) -> Hyperparameters {
        let mut hyperparameters = self.initial.clone();
        let mut values = position.iter().map(|log_value| log_value.exp());
        if self.job.learner.parameters.optimize {
            hyperparameters
                .kernel
                .visit_free(&mut |_, value| *value = values.next().unwrap_or(*value));
        }
        hyperparameters.noise = values.next().unwrap_or(hyperparameters.noise);
        hyperparameters
    }

    /// Returns the log prior, and adds its gradient to `gradient`. Without a prior, many length
    /// scales can explain away the noise of a few rows. A kernel that the user gave has none.
    fn log_prior(&self, position: &[f64], gradient: &mut [f64]) -> f64 {
        let parameters = &self.job.learner.parameters;
        let free = self.initial.kernel.free_parameters();
        if parameters.kernel.is_some() || !parameters.optimize {
            return 0.0;
        }
        let log_density_of = |(index, derivative): (usize, &mut f64)| {
            let (log_density, prior_derivative) = match free.get(index) {
                Some((HyperparameterKind::LengthScale, initial)) => {
                    let distance = (position[index] - initial.ln() - LENGTH_PRIOR_SHIFT)
                        / LENGTH_PRIOR_STD_DEV;
                    (-0.5 * distance * distance, -distance / LENGTH_PRIOR_STD_DEV)
                }
                Some(_) => (0.0, 0.0),
                // The noise's prior is flat above its initial value, so that two or three rows are
                // not explained as all noise.
                None => {
                    let ratio = position[index].exp() / self.initial.noise;
                    (-NOISE_PRIOR * ratio.recip().ln_1p(), NOISE_PRIOR / (1.0 + ratio))
                }
            };
            *derivative += prior_derivative;
            log_density
        };
        gradient.iter_mut().enumerate().map(log_density_of).sum()
    }

    fn subsample(&self, count: usize) -> TrainingData {
        self.job
            .data
            .select(&sample_rows(self.job.data.rows(), count, self.job.plan.config.seed))
            .with_normalised_weights()
    }

    /// Improves on `from` with the exact solver on a subsample.
    pub fn optimise_on_subsample(&self, from: Hyperparameters) -> Result<Hyperparameters> {
        let rows = self.job.data.rows();
        let data = self
            .subsample((rows / SUBSAMPLE_DIVISOR).clamp(MIN_SUBSAMPLE_ROWS, MAX_SUBSAMPLE_ROWS));
        let backend = Backend { device: &DeviceHandle::default(), ..self.job.backend };
        let job = Job { data: &data, backend, modes: RefCell::default(), ..*self.job };
        let config = SolverConfig {
            kind: SolverKind::Cholesky,
            is_float32: false,
            ..job.plan.config.clone()
        };
        let setup = SolverSetup { config, sites: data.points.clone() };
        let mut best = from.clone();
        let mut best_log_likelihood = f64::MIN;
        let is_single_kernel = job.learner.parameters.optimize && from.kernel.leaves().len() == 1;
        for factor in
            LENGTH_FACTORS.into_iter().filter(|_| is_single_kernel && !job.is_past_deadline())
        {
            let mut candidate = from.clone();
            candidate.kernel.visit_free(&mut |kind, value| {
                *value *= if kind == HyperparameterKind::LengthScale { factor } else { 1.0 }
            });
            // Try a larger noise too, or a noisy target would favour the shortest length scales.
            for noise in [1.0, 8.0].into_iter().take(1 + usize::from(data.learns_noise)) {
                candidate.noise = from.noise * noise;
                let log_likelihood = job
                    .infer(&setup, &candidate, false)?
                    .map_or(f64::MIN, |inference| inference.log_likelihood);
                if log_likelihood > best_log_likelihood + 1.0 {
                    best_log_likelihood = log_likelihood;
                    best = candidate.clone();
                }
            }
        }
        if rows < 2 * data.rows() {
            return Ok(best);
        }
        let (optimum, _) =
            self.run_lbfgs(&job, "learning the kernel on a sample", &setup, &best)?;
        // A subsample cannot see faint effects, and would switch them off for good, so the move is
        // limited.
        let pairs = self.to_position(&best).into_iter().zip(self.to_position(&optimum));
        Ok(self.hyperparameters_at(
            &pairs.map(|(first, last)| last.clamp(first - 7.0, first + 3.0)).collect::<Vec<_>>(),
        ))
    }

    /// Optimises with the job's own solver. Also returns whether `max_iter` was reached.
    pub fn optimise(
        &self,
        setup: &SolverSetup,
        from: &Hyperparameters,
    ) -> Result<(Hyperparameters, bool)> {
        let mut setup = setup.clone();
        let kind = setup.config.kind;
        let search_rows = self.job.learner.parameters.search_rows;
        // The gradient of the sparse bound is a small difference of large sums, so it needs `f64`.
        setup.config.is_float32 &= kind != SolverKind::Sparse;
        let subsample = (kind != SolverKind::Ski && search_rows < self.job.data.rows())
            .then(|| self.subsample(search_rows));
        let job = Job {
            data: subsample.as_ref().unwrap_or(self.job.data),
            modes: RefCell::default(),
            ..*self.job
        };
        if matches!(kind, SolverKind::Cholesky | SolverKind::Cg) {
            setup.sites = job.data.points.clone();
        }
        self.run_lbfgs(&job, "learning the kernel", &setup, from)
    }

    fn run_lbfgs(
        &self,
        job: &Job<'_>,
        stage: &str,
        setup: &SolverSetup,
        from: &Hyperparameters,
    ) -> Result<(Hyperparameters, bool)> {
        let context = job.backend.context;
        let parameters = &job.learner.parameters;
        let bounds = &self.bounds;
        let evaluate = |position: &[f64]| {
            if job.is_past_deadline() {
                return Ok(None);
            }
            let inference = job.infer(setup, &self.hyperparameters_at(position), true)?;
            Ok(inference.map(|Inference { log_likelihood, mut gradient, .. }| {
                gradient.drain(..if parameters.optimize { 0 } else { gradient.len() - 1 });
                gradient.truncate(position.len());
                (log_likelihood + self.log_prior(position, &mut gradient), gradient)
            }))
        };
        let n_iter = Cell::new(1);
        let max_iter = parameters.max_iter;
        let callback = |step, log_likelihood| {
            n_iter.set(step);
            context.report(Progress::round(
                stage,
                step,
                max_iter,
                "log_likelihood",
                &[("training", log_likelihood)],
            ));
            !context.has_enough()
        };
        // A gain of a half is one standard error in one hyperparameter. With many of them the last
        // gains come slowly, so the tolerance grows with their number.
        let tolerance: f64 = match setup.config.kind {
            SolverKind::Cg | SolverKind::Ski => 0.2,
            SolverKind::Sparse => 0.01 + 1e-6 * job.data.rows() as f64,
            SolverKind::Cholesky if setup.config.is_float32 || job.data.is_classification => 5e-3,
            SolverKind::Cholesky => 1e-4,
        };
        let tolerance = tolerance.max((2e-3 * (bounds.len() as f64 - 15.0)).min(0.1));
        let initial = self
            .to_position(from)
            .into_iter()
            .zip(bounds)
            .map(|(coordinate, [low, high])| coordinate.clamp(*low, *high));
        let lbfgs = Lbfgs { bounds, tolerance, max_iter, evaluate: &evaluate, callback: &callback };
        let (position, hit_max_iter) = lbfgs.maximise(initial.collect())?;
        Ok((
            Hyperparameters { n_iter: n_iter.get(), ..self.hyperparameters_at(&position) },
            hit_max_iter,
        ))
    }
}
