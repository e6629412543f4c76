//! What the matrix-free and the grid solver share: B = I + Φ K Φᵀ, where K is among the sites and
//! Φ takes sites to observations, solved by conjugate gradients (Gardner and others 2018).

use faer::{Mat, MatRef};
use tabmill_base::{Context, Error, Result};

use super::conjugate::{self, Course, Run};
use super::pivots::{Goal, low_rank};
use super::{Certainty, Kept, Solver, paired};
use crate::covariance::Slopes;
use crate::linear::{self, Triangle, add_tall_product, combine, inner, spans, upright};
use crate::machine::Machine;

/// The preconditioner grows until it misses less than this of the trace of B.
const MISSED_TRACE: f64 = 0.1;
/// The share by which a variance may be too high.
const VARIANCE_TOLERANCE: f64 = 1e-3;
/// What one run in single precision is asked to leave of its first residual, squared.
const ROUGH_TOLERANCE: f64 = 1e-10;
const MOST_REFINEMENTS: usize = 6;
/// The values in each of the few matrices that a group of right-hand sides needs.
const VALUES_AT_ONCE: usize = 1 << 21;

pub trait Operator: Send + Sync + 'static {
    fn observations(&self) -> usize;

    /// Φ times columns over the sites.
    fn observe(&self, values: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>>;

    /// Φᵀ times columns over the observations.
    fn spread(&self, values: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>>;

    /// The diagonal of ΦᵀΦ.
    fn importance(&self) -> Vec<f64>;

    /// Whether [`Self::product`] is in single precision, unless it is told to be exact.
    fn is_rough(&self, machine: Machine<'_>) -> bool;

    /// K times columns over the sites.
    fn product(
        &self,
        values: MatRef<'_, f64>,
        is_exact: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>>;

    /// The gradient of Σ lᵀ K r over the columns of `left` and `right`.
    fn slopes(&self, sides: [MatRef<'_, f64>; 2], context: &Context<'_>) -> Result<Slopes>;

    fn kept(&self) -> Kept;
}

/// B, with the preconditioner M = I + Φ L Lᵀ Φᵀ, where L Lᵀ is a low-rank part of K.
pub struct System<O> {
    pub solver: Solver,
    pub operator: O,
    pub low_rank: Mat<f64>,
    /// The factor of I + Lᵀ ΦᵀΦ L.
    pub core: Triangle<f64>,
}

impl<O: Operator> System<O> {
    pub fn new(solver: &Solver, operator: O, context: &Context<'_>) -> Result<Option<Self>> {
        let goal = Goal {
            most: solver.method.rank,
            greedy: 0,
            enough: MISSED_TRACE,
            seed: solver.method.seed,
        };
        let low_rank = low_rank(
            &solver.covariance,
            (*solver.sites).as_ref(),
            &operator.importance(),
            goal,
            context,
        )?
        .factor;
        let rank = low_rank.ncols();
        let mut core = Mat::<f64>::identity(rank, rank);
        for own in spans(rank, group_width(&operator, solver)) {
            let observed = operator.observe(low_rank.subcols(own.start, own.len()), context)?;
            let back = operator.spread(observed.as_ref(), context)?;
            let part =
                inner(low_rank.subcols(own.start, rank - own.start), back.as_ref(), context)?;
            let place = core.submatrix_mut(own.start, own.start, rank - own.start, own.len());
            combine(place, part.as_ref(), |sum, own| sum + own);
        }
        let core = Triangle::of(core.as_ref(), context)?.factorise(context)?;
        Ok(core.map(|core| Self { solver: solver.clone(), operator, low_rank, core }))
    }

    /// `values` plus `factor` times Φ L `mixture`.
    pub fn add_low_rank(
        &self,
        values: MatRef<'_, f64>,
        mixture: &Mat<f64>,
        factor: f64,
        context: &Context<'_>,
    ) -> Result<Mat<f64>> {
        let mut at_sites = Mat::zeros(self.low_rank.nrows(), mixture.ncols());
        add_tall_product(
            at_sites.as_mut(),
            [self.low_rank.as_ref(), mixture.as_ref()],
            factor,
            context,
        )?;
        let mut out = self.operator.observe(at_sites.as_ref(), context)?;
        combine(out.as_mut(), values, |sum, own| sum + own);
        Ok(out)
    }

    pub fn precondition(&self, values: MatRef<'_, f64>, context: &Context<'_>) -> Result<Mat<f64>> {
        let mut mixture = inner(
            self.low_rank.as_ref(),
            self.operator.spread(values, context)?.as_ref(),
            context,
        )?;
        self.core.share(mixture.as_mut(), context, Triangle::solve)?;
        self.add_low_rank(values, &mixture, -1.0, context)
    }

    fn multiply(
        &self,
        values: MatRef<'_, f64>,
        is_exact: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>> {
        let at_sites = self.operator.spread(values, machine.context)?;
        let at_sites = self.operator.product(at_sites.as_ref(), is_exact, machine)?;
        let mut out = self.operator.observe(at_sites.as_ref(), machine.context)?;
        combine(out.as_mut(), values, |sum, own| sum + own);
        Ok(out)
    }

    fn run(
        &self,
        sides: Mat<f64>,
        goal: &dyn Fn(usize, &Course) -> f64,
        is_exact: bool,
        machine: Machine<'_>,
    ) -> Result<Run> {
        let matrix: conjugate::Linear<'_> = &|own| self.multiply(own, is_exact, machine);
        let most_steps = self.solver.method.most_steps;
        conjugate::solve(
            [matrix, &|own| self.precondition(own, machine.context)],
            sides,
            goal,
            most_steps,
        )
    }

    /// B⁻¹ `sides`, and whether each met its goal. After rough runs the residual is taken exactly,
    /// and solved for in turn; if that stops helping, the products become exact too.
    pub fn solve(
        &self,
        sides: &Mat<f64>,
        goal: &dyn Fn(usize, &Course) -> f64,
        machine: Machine<'_>,
    ) -> Result<(Run, bool)> {
        let mut is_exact = !self.operator.is_rough(machine);
        let mut whole = Run {
            solutions: Mat::zeros(sides.nrows(), sides.ncols()),
            residuals: sides.clone(),
            courses: Vec::new(),
        };
        for round in 0..=MOST_REFINEMENTS {
            let of_round = |side: usize, course: &Course| {
                let mut total = whole.courses.get(side).unwrap_or(course).clone();
                total.gained += if round > 0 { course.gained } else { 0.0 };
                if is_exact {
                    goal(side, &total)
                } else {
                    (goal(side, &total) / 2.0).max(ROUGH_TOLERANCE * course.first)
                }
            };
            let run = self.run(whole.residuals.clone(), &of_round, is_exact, machine)?;
            combine(whole.solutions.as_mut(), run.solutions.as_ref(), |sum, own| sum + own);
            if round == 0 {
                whole.courses = run.courses.clone();
            }
            let lefts = if is_exact {
                whole.residuals = run.residuals;
                run.courses.iter().map(|own| own.left).collect()
            } else {
                whole.residuals = self.multiply(whole.solutions.as_ref(), true, machine)?;
                combine(whole.residuals.as_mut(), sides.as_ref(), |image, side| side - image);
                paired(
                    whole.residuals.as_ref(),
                    self.precondition(whole.residuals.as_ref(), machine.context)?.as_ref(),
                )
            };
            let gains =
                [sides, &whole.residuals].map(|own| paired(own.as_ref(), whole.solutions.as_ref()));
            let mut is_done = true;
            let mut is_stuck = round + 1 == MOST_REFINEMENTS;
            for (side, course) in whole.courses.iter_mut().enumerate() {
                (course.gained, course.left) = (gains[0][side] + gains[1][side], lefts[side]);
                let is_met = course.left <= goal(side, course);
                is_done &= is_met;
                is_stuck |= !(is_met || course.left < 0.01 * run.courses[side].first);
            }
            if is_done || is_exact {
                return Ok((whole, is_done));
            }
            is_exact = is_stuck;
            if whole.courses.iter().any(|own| !own.left.is_finite()) {
                (whole.solutions, whole.residuals) =
                    (Mat::zeros(sides.nrows(), sides.ncols()), sides.clone());
                whole.courses.iter_mut().for_each(|own| own.gained = 0.0);
            }
        }
        Ok((whole, false))
    }
}

/// How many right-hand sides are solved together.
pub fn group_width(operator: &impl Operator, solver: &Solver) -> usize {
    (VALUES_AT_ONCE / operator.observations().max(solver.sites.nrows())).clamp(4, 256)
}

impl<O: Operator> Certainty for System<O> {
    fn explained(
        &self,
        points: MatRef<'_, f64>,
        is_joint: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>> {
        let Solver { covariance, sites, .. } = &self.solver;
        let context = machine.context;
        let sites = covariance.embed::<f64>((**sites).as_ref());
        let count = points.nrows();
        let width = if is_joint { count } else { 0 };
        let room = || linear::zeros(self.operator.observations(), width, "a covariance matrix");
        let mut variances = Mat::zeros(count, 1);
        let mut solutions = room()?;
        let mut images = room()?;
        for own in spans(count, group_width(&self.operator, &self.solver)) {
            let points = points.subrows(own.start, own.len());
            let cross = covariance.matrix([&sites, &covariance.embed(points)], context)?;
            let sides = self.operator.observe(cross.as_ref(), context)?;
            let prior = covariance.diagonal(points);
            drop(cross);
            let goal = |side: usize, course: &Course| {
                (VARIANCE_TOLERANCE * (prior[side] - course.gained)).max(1e-13 * prior[side])
            };
            let (run, is_converged) = self.solve(&sides, &goal, machine)?;
            if !is_converged {
                return Err(Error::data(
                    "conjugate gradients did not converge on the variances. Fit again with a higher \
                     max_cg_iter or preconditioner_rank, or with more noise",
                ));
            }
            let gains: Vec<f64> = run.courses.iter().map(|own| own.gained).collect();
            variances.subrows_mut(own.start, own.len()).copy_from(upright(&gains));
            if is_joint {
                solutions.subcols_mut(own.start, own.len()).copy_from(&run.solutions);
                let mut place = images.subcols_mut(own.start, own.len());
                place.copy_from(&sides);
                combine(place, run.residuals.as_ref(), |side, residual| side + residual);
            }
        }
        if !is_joint {
            return Ok(variances);
        }
        // Made symmetric, xᵀ(b + r) errs by the product of two residuals, and leaves a true covariance.
        let half = inner(solutions.as_ref(), images.as_ref(), context)?;
        Ok(Mat::from_fn(count, count, |row, own| 0.5 * (half[(row, own)] + half[(own, row)])))
    }

    fn kept(&self) -> Kept {
        self.operator.kept()
    }
}
