//! Classes, by the Laplace approximation (Rasmussen and Williams 2006, chapters 3 and 5).
//!
//! A Newton step is a regression on working targets, so any factor serves. Each class is told from
//! the rest by a function of its own, and all share the kernel.

use std::sync::Arc;

use faer::{Mat, MatRef};
use tabmill_base::Result;
use tabmill_base::math::sigmoid;

use super::data::typical_weight;
use super::{Hyperparameters, Inference, Job, Setup};
use crate::covariance::Covariance;
use crate::linear::{inner, scaled_rows, times, upright};
use crate::mean::least_squares;
use crate::real::dot;
use crate::solver::{Factor, Solution, Solved, Solver};

const MOST_NEWTON_STEPS: usize = 100;
/// Keeps the working target of a row that is surely wrong finite.
const LEAST_CURVATURE: f64 = 1e-10;

/// A function over the rows, with the inverse of the kernel matrix times it.
#[derive(Clone)]
struct Function {
    values: Vec<f64>,
    pulls: Vec<f64>,
}

pub(super) struct Mode {
    pub factor: Box<dyn Factor>,
    pub solved: Solved,
    log_likelihood: f64,
    is_converged: bool,
}

/// One class against the rest.
pub(super) struct Class<'a> {
    job: &'a Job<'a>,
    labels: &'a [f64],
    weights: Vec<f64>,
    /// What each row's log odds are before the function adds to them.
    offsets: Vec<f64>,
    /// Of each row's logistic function.
    pub slopes: Vec<f64>,
}

fn log_sigmoid(odds: f64) -> f64 {
    odds.min(0.0) - (-odds.abs()).exp().ln_1p()
}

impl<'a> Class<'a> {
    /// The ratio of the two sides' weights says how they were sampled, and not how much a row tells.
    /// So it is taken out of the weights and put into the odds (King and Zeng 2001).
    pub fn new(job: &'a Job<'a>, place: usize) -> Self {
        let labels = job.data.targets.col_as_slice(place);
        let rows = job.data.weights.iter().zip(labels);
        let typical = [0.0, 1.0].map(|side| {
            typical_weight(
                rows.clone().filter(|(_, label)| **label == side).map(|(weight, _)| *weight),
            )
        });
        Self {
            job,
            labels,
            weights: rows.map(|(weight, &label)| weight / typical[label as usize]).collect(),
            offsets: vec![(typical[0] / typical[1]).ln(); labels.len()],
            slopes: vec![1.0; labels.len()],
        }
    }

    /// With the prior mean of each row.
    pub fn about(mut self, means: &[f64]) -> Self {
        self.offsets.iter_mut().zip(means).for_each(|(offset, mean)| *offset += mean);
        self
    }

    fn odds(&self, values: &[f64], row: usize) -> f64 {
        self.slopes[row] * (values[row] + self.offsets[row])
    }

    /// The log likelihood less the prior's penalty.
    fn height(&self, Function { values, pulls }: &Function) -> f64 {
        let of_row = |row: usize| {
            self.weights[row] / self.slopes[row]
                * log_sigmoid((2.0 * self.labels[row] - 1.0) * self.odds(values, row))
        };
        (0..values.len()).map(of_row).sum::<f64>() - 0.5 * dot(values, pulls)
    }

    /// The precisions and working targets of a Newton step from `values`.
    fn working(&self, values: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let of_row = |row: usize| {
            let odds = self.odds(values, row);
            let yes = sigmoid(odds);
            let no = sigmoid(-odds);
            let curvature = (self.slopes[row] * yes * no).max(LEAST_CURVATURE);
            let miss = if self.labels[row] > 0.0 { no } else { -yes };
            (self.weights[row] * curvature, values[row] + miss / curvature)
        };
        (0..values.len()).map(of_row).unzip()
    }

    /// Climbs from `values`, which need not be a function that this kernel could give.
    pub fn mode(&self, solver: &Solver, values: &mut Vec<f64>) -> Result<Option<Mode>> {
        let Job { data, machine, .. } = self.job;
        let zeros = vec![0.0; self.labels.len()];
        let sides = [&data.points, &solver.sites]
            .map(|own| solver.covariance.embed::<f64>((**own).as_ref()));
        let tolerance = if solver.method.is_single { 1e-2 } else { 1e-5 };
        let mut best = Function { values: zeros.clone(), pulls: zeros };
        for step in 1..=MOST_NEWTON_STEPS {
            let (precisions, targets) = self.working(values);
            let Some(factor) = solver.factorise(&data.points, precisions.clone(), *machine)? else {
                break;
            };
            let Solution { solved, log_determinant, .. } =
                factor.solve(upright(&targets).to_owned(), *machine)?;
            let fresh = solver.covariance.product(
                [&sides[0], &sides[1]],
                solved.weights.as_ref(),
                machine.context,
            )?;
            let fresh = fresh.col_as_slice(0);
            let pulls =
                (0..fresh.len()).map(|row| precisions[row] * (targets[row] - fresh[row])).collect();
            let mut next = Function { values: fresh.to_vec(), pulls };
            let is_converged =
                values.iter().zip(fresh).all(|(old, new)| (old - new).abs() < tolerance);
            let is_out_of_time = self.job.is_late() && machine.context.has_enough();
            if is_converged || step == MOST_NEWTON_STEPS || is_out_of_time {
                values.copy_from_slice(fresh);
                return Ok(Some(Mode {
                    factor,
                    solved,
                    log_likelihood: self.height(&next) - 0.5 * log_determinant,
                    is_converged,
                }));
            }
            let floor = self.height(&best) - tolerance;
            for _ in 0..30 {
                if self.height(&next) >= floor {
                    break;
                }
                for (own, best) in
                    [(&mut next.values, &best.values), (&mut next.pulls, &best.pulls)]
                {
                    own.iter_mut().zip(best).for_each(|(own, best)| *own = 0.5 * (*own + best));
                }
            }
            values.clone_from(&next.values);
            best = next;
        }
        Ok(None)
    }

    /// The mode moves with the kernel, and the curvature with the mode. That adds to one side.
    fn gradient(&self, solver: &Solver, mode: &Mode, values: &[f64]) -> Result<Vec<f64>> {
        let points = (*self.job.data.points).as_ref();
        let machine = self.job.machine;
        let prior = solver.covariance.diagonal(points);
        let explained = mode.factor.certainty().explained(points, false, machine)?;
        let shifts = Mat::from_fn(values.len(), 1, |row, _| {
            (prior[row] - explained[(row, 0)]) * (2.0 * sigmoid(self.odds(values, row)) - 1.0)
        });
        let Solved { sides, weights } = mode.factor.solve(shifts, machine)?.solved;
        let left =
            Solved { sides: sides + &mode.solved.sides, weights: weights + &mode.solved.weights };
        Ok(mode.factor.slopes([&left, &mode.solved], 1.0, machine)?.free)
    }
}

impl Job<'_> {
    /// `None` if the solver fails. Each class starts from its last mode.
    pub(super) fn classify(
        &self,
        Setup { method, sites }: &Setup,
        given: &Hyperparameters,
        wants_gradient: bool,
    ) -> Result<Option<Inference>> {
        let data = self.data;
        let classes = self.data.targets.ncols();
        let covariance = Arc::new(Covariance::new(&given.kernel, self.space)?);
        let basis = self.mean.basis(&self.space.inputs, (*data.points).as_ref());
        let mut all = Inference {
            gradient: vec![0.0; if wants_gradient { covariance.free + 1 } else { 0 }],
            solver: Solver { method: method.clone(), covariance, sites: sites.clone() },
            unit: 1.0,
            log_likelihood: 0.0,
            weights: Mat::zeros(sites.nrows(), classes),
            coefficients: Mat::zeros(basis.ncols(), classes),
            certainties: Vec::new(),
            jitter: 0.0,
            is_converged: true,
        };
        let mut modes = self.modes.borrow_mut();
        modes.resize(classes, vec![0.0; data.rows()]);
        for (place, values) in modes.iter_mut().enumerate() {
            let class = Class::new(self, place);
            let coefficients = self.logistic(basis.as_ref(), &class)?;
            let class = class.about(times(basis.as_ref(), coefficients.as_ref()).col_as_slice(0));
            let mode =
                class.mode(&all.solver, values)?.filter(|own| own.log_likelihood.is_finite());
            let Some(mode) = mode else {
                values.fill(0.0);
                return Ok(None);
            };
            all.log_likelihood += mode.log_likelihood;
            all.is_converged &= mode.is_converged;
            all.weights.col_mut(place).copy_from(mode.solved.weights.col(0));
            all.coefficients.col_mut(place).copy_from(coefficients.col(0));
            if wants_gradient {
                let own = class.gradient(&all.solver, &mode, values)?;
                all.gradient.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
            } else {
                all.certainties.push(mode.factor.certainty());
            }
        }
        Ok(Some(all))
    }

    /// The mean's coefficients: a logistic regression, kept finite by a standard normal prior on
    /// the slopes and a wide one on the constant.
    fn logistic(&self, basis: MatRef<'_, f64>, class: &Class<'_>) -> Result<Mat<f64>> {
        let mut coefficients = Mat::zeros(basis.ncols(), 1);
        let context = self.machine.context;
        for _ in 0..MOST_NEWTON_STEPS {
            let (precisions, targets) =
                class.working(times(basis, coefficients.as_ref()).col_as_slice(0));
            let weighed = scaled_rows(basis, &precisions);
            let mut gram = inner(weighed.as_ref(), basis, context)?;
            (0..basis.ncols())
                .for_each(|own| gram[(own, own)] += if own == 0 { 0.01 } else { 1.0 });
            let step = least_squares(
                gram.as_ref(),
                inner(weighed.as_ref(), upright(&targets), context)?.as_ref(),
            ) - &coefficients;
            let length = step.norm_max();
            coefficients += step / length.max(1.0);
            if length < 1e-9 {
                break;
            }
        }
        Ok(coefficients)
    }
}
