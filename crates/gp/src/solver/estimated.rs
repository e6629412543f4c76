//! An iterative system as a [`Factor`]. Its log determinant is that of the preconditioner M, plus a
//! stochastic Lanczos estimate of the rest, from probes z whose covariance is M.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use faer::{Mat, MatRef};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::{Context, Result};

use super::conjugate::Course;
use super::iterative::{Operator, System, group_width};
use super::{Certainty, Factor, Solution, Solved};
use crate::covariance::Slopes;
use crate::linear::{beside, combine, inner, scale_columns, spans};
use crate::machine::Machine;

/// The error of a mean, squared, as a share of its variance.
const MEAN_TOLERANCE: f64 = 1e-6;
/// What may be left of a probe's residual, squared.
const PROBE_TOLERANCE: f64 = 1e-7;

/// Takes right-hand sides over the rows to ones over the observations, and to the inner products
/// of what no observation holds.
pub type Compress = Box<dyn Fn(MatRef<'_, f64>, &Context<'_>) -> Result<[Mat<f64>; 2]>>;

pub struct Estimated<O> {
    system: Arc<System<O>>,
    compress: Compress,
    /// Φᵀ B⁻¹ z and Φᵀ M⁻¹ z, from the last solve.
    probed: RefCell<[Mat<f64>; 2]>,
}

impl<O: Operator> Estimated<O> {
    pub fn new(system: System<O>, compress: Compress) -> Self {
        Self { system: Arc::new(system), compress, probed: [Mat::new(), Mat::new()].into() }
    }

    fn probes(&self, which: Range<usize>, context: &Context<'_>) -> Result<Mat<f64>> {
        let system = &self.system;
        let stream = Stream::new(self.system.solver.method.seed, Purpose::Probes);
        let signs = |rows: usize, part: usize| {
            Mat::from_fn(rows, which.len(), |row, probe| {
                let bits =
                    stream.branch((2 * (which.start + probe) + part) as u64).bits(row as u64);
                if bits & 1 == 0 { 1.0 } else { -1.0 }
            })
        };
        let plain = signs(system.operator.observations(), 0);
        let mixture = signs(system.low_rank.ncols(), 1);
        system.add_low_rank(plain.as_ref(), &mixture, 1.0, context)
    }
}

impl<O: Operator> Factor for Estimated<O> {
    /// The sides go with the first probes, since a product costs little more for more columns.
    fn solve(&self, sides: Mat<f64>, machine: Machine<'_>) -> Result<Solution> {
        let system @ System { operator, solver, .. } = &*self.system;
        let context = machine.context;
        let [mut observed, mut gram] = (self.compress)(sides.as_ref(), context)?;
        let mut sum = 0.0;
        let mut is_converged = true;
        let mut solutions = Mat::new();
        let mut probed = [0; 2].map(|_| Mat::zeros(solver.sites.nrows(), 0));
        for which in spans(solver.method.probes, group_width(operator, solver)) {
            let count = if which.start == 0 { sides.ncols() } else { 0 };
            let probes = self.probes(which, context)?;
            let goal = |side: usize, Course { first, .. }: &Course| match side < count {
                true => MEAN_TOLERANCE.min(1e-9 * first).max(1e-20 * first),
                false => PROBE_TOLERANCE * first,
            };
            let (run, is_met) = system.solve(
                &beside(observed.subcols(0, count), probes.as_ref()),
                &goal,
                machine,
            )?;
            let (own, of_probes) = run.solutions.split_at_col(count);
            if count > 0 {
                solutions = own.to_owned();
                // With the residual, the inner products err only by its square.
                combine(observed.as_mut(), run.residuals.subcols(0, count), |side, left| {
                    side + left
                });
            }
            sum += run.courses[count..].iter().map(Course::log_quadrature).sum::<f64>();
            is_converged &= is_met;
            let preconditioned = system.precondition(probes.as_ref(), context)?;
            for (all, own) in probed.iter_mut().zip([of_probes, preconditioned.as_ref()]) {
                *all = beside(all.as_ref(), operator.spread(own, context)?.as_ref());
            }
        }
        self.probed.replace(probed);
        let half = inner(solutions.as_ref(), observed.as_ref(), context)?;
        gram += (&half + half.transpose()) * 0.5;
        let weights = operator.spread(solutions.as_ref(), context)?;
        let log_determinant = system.core.log_determinant() + sum / solver.method.probes as f64;
        Ok(Solution { solved: Solved { sides, weights }, gram, log_determinant, is_converged })
    }

    fn slopes(
        &self,
        [left, right]: [&Solved; 2],
        times: f64,
        machine: Machine<'_>,
    ) -> Result<Slopes> {
        let probed = self.probed.borrow();
        let outputs = right.weights.ncols();
        let mut left = beside(left.weights.as_ref(), probed[0].as_ref());
        let share = -times / probed[0].ncols() as f64;
        let factors =
            (0..left.ncols()).map(|place| if place < outputs { 0.5 } else { 0.5 * share });
        scale_columns(left.as_mut(), factors);
        let right = beside(right.weights.as_ref(), probed[1].as_ref());
        self.system.operator.slopes([left.as_ref(), right.as_ref()], machine.context)
    }

    fn certainty(&self) -> Arc<dyn Certainty> {
        self.system.clone()
    }
}
