//! A fitted process, and its predictions.

pub mod chances;
mod distil;
mod explain;
mod posterior;
mod store;

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use faer::{Mat, MatRef};
use serde::{Deserialize, Serialize};
pub use store::load;
use tabmill_base::memory::zeros;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result, Silent, Simd};
use tabmill_device::{Demand, Seat};
use tabmill_learn::{Posterior, Predictor, Stored, Task};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows};

use crate::covariance::{Embedded, Scratch, Space};
use crate::fit::{Hyperparameters, Inference, Job};
use crate::inputs::{Points, select};
use crate::kernel::Kernel;
use crate::linear::spans;
use crate::machine::Machine;
use crate::mean::Mean;
use crate::real::Real;
use crate::solver::{Certainty, Kept, Solver};

/// The rows that explanations compare with.
const BACKGROUND_ROWS: usize = 32;
/// The share of the largest mean that a GPU's rounding may come to.
const GPU_TOLERANCE: f64 = 1e-3;
const FEWEST_ROWS: usize = 8;
const ROWS_AT_ONCE: usize = 1 << 16;
const NANOSECONDS_A_TASK: usize = 2_000_000;

/// The few numbers that say what the arrays mean.
#[derive(Clone, Serialize, Deserialize)]
struct Facts {
    mean: Mean,
    noise: f64,
    /// What intervals multiply the noise by, if it was learned from few rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    noise_factor: Option<f64>,
    jitter: f64,
    log_likelihood: f64,
    steps: usize,
    /// An output is its centre, plus the solver's value times the unit and its stretch.
    unit: f64,
    centres: Vec<f64>,
    stretches: Vec<f64>,
}

pub struct Process {
    task: Task,
    space: Space,
    kernel: Kernel,
    facts: Facts,
    solver: Solver,
    sites: Embedded<f64>,
    /// For each site and output.
    weights: Mat<f64>,
    /// For each of the mean's functions and each output.
    coefficients: Mat<f64>,
    background: Points,
    /// One that the outputs share, or one for each, or none once it is distilled. After loading
    /// they are rebuilt on first use.
    certainties: Vec<(Kept, OnceLock<Arc<dyn Certainty>>)>,
}

thread_local! {
    /// Lets one row be predicted without asking for memory.
    static ROOM: RefCell<(Embedded<f64>, Scratch<f64>)> = RefCell::new((Mat::new(), Scratch::default()));
}

impl Process {
    pub fn new(job: &Job<'_>, task: Task, found: &Hyperparameters, inference: Inference) -> Self {
        let Inference {
            solver,
            unit,
            log_likelihood,
            weights,
            coefficients,
            certainties,
            jitter,
            ..
        } = inference;
        let centres = job.data.centres.clone();
        let stretches = job.data.stretches.clone();
        let rows = job
            .data
            .typical_rows(BACKGROUND_ROWS, Stream::new(solver.method.seed, Purpose::RowSample));
        Self {
            task,
            space: job.space.clone(),
            kernel: found.kernel.clone(),
            facts: Facts {
                mean: job.mean,
                noise: found.noise,
                noise_factor: job.data.noise_factor(),
                jitter,
                log_likelihood,
                steps: found.steps,
                unit,
                centres,
                stretches,
            },
            sites: solver.covariance.embed((*solver.sites).as_ref()),
            solver,
            weights,
            coefficients,
            background: select((*job.data.points).as_ref(), &rows),
            certainties: certainties.into_iter().map(|own| (own.kept(), own.into())).collect(),
        }
    }

    fn outputs(&self) -> usize {
        self.weights.ncols()
    }

    /// Whether a score is more than the function's mean.
    fn needs_variances(&self) -> bool {
        self.task.has_probabilities() && !self.is_distilled()
    }

    /// From the sum over the sites to the function's value, at a point whose features `value` gives.
    #[inline]
    fn finish(&self, sums: &mut [f64], value: impl Fn(usize) -> f64 + Copy) {
        let Facts { unit, centres, stretches, .. } = &self.facts;
        for (output, sum) in sums.iter_mut().enumerate() {
            for (place, coefficient) in self.coefficients.col(output).iter().enumerate() {
                *sum += coefficient * Mean::function(&self.space.inputs, place, value);
            }
            *sum = centres[output] + *sum * unit * stretches[output];
        }
    }

    fn mean_at(&self, value: impl Fn(usize) -> f64 + Copy, out: &mut [f64], simd: Simd) {
        let covariance = &self.solver.covariance;
        ROOM.with_borrow_mut(|(point, scratch)| {
            if point.ncols() < covariance.axes.len() || point.nrows() == 0 {
                *point = Mat::zeros(1, covariance.axes.len());
            }
            for (place, axis) in covariance.axes.iter().enumerate() {
                point[(0, place)] = axis.embed(value(axis.column));
            }
            out.fill(0.0);
            covariance.weigh((point, 0), (&self.sites, &self.weights), out, (scratch, simd));
        });
        self.finish(out, value);
    }

    /// About the nanoseconds of one mean.
    fn cost(&self) -> usize {
        100 + self.sites.nrows() * (self.solver.covariance.cost() + self.outputs() / 8)
    }

    /// The sums over the sites, if there is a GPU and single precision is good enough for them.
    fn sums_on_gpu(
        &self,
        points: MatRef<'_, f64>,
        machine: Machine<'_>,
    ) -> Result<Option<Mat<f64>>> {
        let covariance = &self.solver.covariance;
        let sites = (*self.solver.sites).as_ref();
        if !machine.has_gpu_for(covariance) {
            return Ok(None);
        }
        let sides = [points, sites].map(|own| covariance.embed(own));
        let sums = machine.product(covariance, [&sides[0], &sides[1]], self.weights.as_ref())?;
        let signal = [points, sites]
            .into_iter()
            .flat_map(|own| covariance.diagonal(own))
            .fold(0.0, f64::max);
        let rounding = f32::GAP * signal * covariance.reach(sites);
        let is_good = |own| {
            rounding * self.weights.col(own).norm_l2() <= GPU_TOLERANCE * sums.col(own).norm_max()
        };
        Ok((0..self.outputs()).all(is_good).then_some(sums))
    }

    /// The function's mean, for each point and output.
    fn means(&self, points: MatRef<'_, f64>, machine: Machine<'_>) -> Result<Vec<f64>> {
        let outputs = self.outputs();
        let simd = machine.context.simd;
        let mut means = zeros(points.nrows() * outputs, "the predictions")?;
        if let Some(sums) = self.sums_on_gpu(points, machine)? {
            for (row, out) in means.chunks_mut(outputs).enumerate() {
                out.iter_mut().zip(sums.row(row).iter()).for_each(|(out, sum)| *out = *sum);
                self.finish(out, |column| points[(row, column)]);
            }
            return Ok(means);
        }
        let length = (NANOSECONDS_A_TASK / self.cost()).max(1);
        let tasks = spans(points.nrows(), length).zip(means.chunks_mut(length * outputs));
        machine.context.for_work(points.nrows() * self.cost()).for_each(
            tasks,
            |(rows, out), _| {
                for (row, out) in rows.zip(out.chunks_mut(outputs)) {
                    self.mean_at(|column| points[(row, column)], out, simd);
                }
            },
        )?;
        Ok(means)
    }

    /// The raw scores: the means, or for classes what gives the average probabilities.
    pub fn scores(&self, points: MatRef<'_, f64>, machine: Machine<'_>) -> Result<Vec<f64>> {
        let mut scores = self.means(points, machine)?;
        if self.needs_variances() {
            // faer rounds otherwise for a few columns, so a row alone would differ from a batch's.
            let rows = points.nrows().next_multiple_of(FEWEST_ROWS);
            let last = points.nrows().saturating_sub(1);
            let padded =
                Mat::from_fn(rows, points.ncols(), |row, own| points[(row.min(last), own)]);
            let variances = self.variances(padded.as_ref(), machine)?;
            let tasks = scores.chunks_mut(1024).zip(variances.chunks(1024));
            machine.context.for_work(variances.len() * 500).for_each(
                tasks,
                |(scores, variances), _| {
                    for (score, &variance) in scores.iter_mut().zip(variances) {
                        let [no, yes] = chances::logarithms(*score, variance);
                        *score = if self.task == Task::Multiclass { yes } else { yes - no };
                    }
                },
            )?;
        }
        Ok(scores)
    }
}

impl Predictor for Process {
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        for own in spans(rows.len(), ROWS_AT_ONCE) {
            let points = self.space.inputs.read(features, &rows.slice(own), context)?;
            scores.extend(self.scores(points.as_ref(), Machine { context, seat })?);
        }
        Ok(scores)
    }

    fn demand(&self, features: &Features<'_>) -> Demand {
        crate::gpu::demand_to_predict(&self.solver, self.outputs(), features.len())
    }

    fn binning(&self) -> Option<&Binning> {
        None
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        let value = |column: usize| self.space.inputs.all[column].value(row[column]);
        if !self.needs_variances() {
            return self.mean_at(value, scores, Simd::chosen().unwrap_or(Simd::PORTABLE));
        }
        let point = Mat::from_fn(1, row.len(), |_, column| value(column));
        let found = Context::new(Some(1), &Silent).and_then(|context| {
            self.scores(point.as_ref(), Machine { context: &context, seat: &Seat::default() })
        });
        match found {
            Ok(found) => scores.copy_from_slice(&found),
            Err(_) => scores.fill(f64::NAN),
        }
    }

    fn store(&self) -> Stored {
        self.stored()
    }

    fn posterior(&self) -> Option<&dyn Posterior> {
        (!self.is_distilled()).then_some(self)
    }
}
