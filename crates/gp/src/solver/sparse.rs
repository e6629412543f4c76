//! The variational bound of Titsias (2009). With L the factor of the inducing points' kernel matrix
//! and V = L⁻¹ K(inducing, rows), K is replaced by VᵀV, and all that is needed of the rows is
//! A = I + V P Vᵀ. They are streamed in blocks.

use std::ops::Range;
use std::sync::Arc;

use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::reborrow::ReborrowMut;
use faer::{Accum, Mat, MatRef, Par};
use tabmill_base::Result;

use super::{Certainty, Factor, Kept, Solution, Solved, Solver, paired};
use crate::covariance::{Covariance, Embedded, Slopes};
use crate::inputs::Points;
use crate::linear::{
    self, PANEL, STEPS_A_NANOSECOND, Triangle, add_product, add_tall_product, cast, combine, inner,
    scale_columns, scaled_rows, spans, times,
};
use crate::machine::Machine;
use crate::real::dot;

const BLOCK_ROWS: usize = 2 * PANEL;
/// Shares by which the inducing points' variances are raised. The bound holds for any.
const JITTERS: [f64; 4] = [1e-11, 1e-9, 1e-7, 1e-5];
/// For a point whose prior variance is 0.
const LEAST_VARIANCE: f64 = 1e-30;

/// What prediction needs.
pub struct Inducing {
    covariance: Arc<Covariance>,
    sites: Embedded<f64>,
    prior: Triangle<f64>,
    /// The factor of A.
    posterior: Triangle<f64>,
}

pub struct Bound {
    inducing: Arc<Inducing>,
    rows: Blocks,
    jitter: f64,
    /// V P Vᵀ, of which the lower half is filled.
    evidence: Mat<f64>,
    /// The precision times the prior variance that the inducing points miss, summed.
    trace: f64,
}

/// The training rows.
struct Blocks {
    points: Arc<Points>,
    precisions: Vec<f64>,
    /// The inducing points, if blocks are built in single precision. All that follows is in double.
    narrow: Option<Embedded<f32>>,
}

impl Blocks {
    /// Adds up, in a fixed order, what `step` makes of each block's points and kernel matrix.
    fn sum<S: Send>(
        &self,
        (covariance, sites, machine): (&Covariance, &Embedded<f64>, Machine<'_>),
        start: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, Range<usize>, &Embedded<f64>, &mut Mat<f64>) + Sync,
        mut add: impl FnMut(S),
    ) -> Result<()> {
        let size = sites.nrows();
        let count = self.precisions.len();
        let context = machine.context.for_work(count * size * (size / STEPS_A_NANOSECOND + 2));
        let length = BLOCK_ROWS * ((1 << 22) / (size * size)).clamp(1, 6);
        // A block stays in the cache, unless a GPU builds it, for which each call is dear.
        let height = if machine.has_gpu_for(covariance) { length } else { BLOCK_ROWS };
        let tasks: Vec<_> = spans(count, length).collect();
        // Each task's sum is kept until its turn, so only so many run together.
        for wave in tasks.chunks(context.threads() * ((1 << 20) / (size * size)).clamp(1, 16)) {
            let parts = context.map(wave, |rows, _| {
                let mut part = start();
                let mut block = Mat::zeros(size, 0);
                for own in spans(rows.len(), height) {
                    let own = rows.start + own.start..rows.start + own.end;
                    let points = covariance.embed(self.points.subrows(own.start, own.len()));
                    block.resize_with(size, own.len(), |_, _| 0.0);
                    if let Some(sites) = &self.narrow {
                        let mut rough = Mat::zeros(size, own.len());
                        machine.fill(
                            covariance,
                            [sites, &cast(points.as_ref())],
                            [0, 0],
                            rough.as_mut(),
                        )?;
                        combine(block.as_mut(), rough.as_ref(), |_, own| own.into());
                    } else {
                        covariance.fill(
                            [sites, &points],
                            [0, 0],
                            block.as_mut(),
                            machine.context.simd,
                        );
                    }
                    step(&mut part, own, &points, &mut block);
                }
                Ok(part)
            })?;
            parts.into_iter().try_for_each(|part: Result<S>| part.map(&mut add))?;
        }
        Ok(())
    }
}

impl Bound {
    pub fn new(
        solver: &Solver,
        points: &Arc<Points>,
        precisions: Vec<f64>,
        machine: Machine<'_>,
    ) -> Result<Option<Self>> {
        let covariance = solver.covariance.clone();
        let context = machine.context;
        let size = solver.sites.nrows();
        let Some((prior, jitter)) = factorise_prior(solver, machine)? else { return Ok(None) };
        let narrow = solver.method.is_single.then(|| covariance.embed((*solver.sites).as_ref()));
        let rows = Blocks { points: points.clone(), precisions, narrow };
        let sites = covariance.embed((*solver.sites).as_ref());
        let mut evidence = linear::zeros(size, size, "the inducing points")?;
        rows.sum(
            (&covariance, &sites, machine),
            || Mat::<f64>::zeros(size, size),
            |sum, own, _, block| {
                prior.forward(block.as_mut());
                scale_columns(block.as_mut(), rows.precisions[own].iter().map(|own| own.sqrt()));
                let lower = BlockStructure::TriangularLower;
                let whole = BlockStructure::Rectangular;
                let left = block.as_ref();
                let right = block.transpose();
                matmul(sum.as_mut(), lower, Accum::Add, left, whole, right, whole, 1.0, Par::Seq);
            },
            |part| combine(evidence.as_mut(), part.as_ref(), |sum, own| sum + own),
        )?;
        let caught: f64 = (0..size).map(|own| evidence[(own, own)]).sum();
        let trace =
            (dot(&covariance.diagonal((**points).as_ref()), &rows.precisions) - caught).max(0.0);
        let whole =
            Mat::from_fn(size, size, |row, place| evidence[(row, place)] + f64::from(row == place));
        let Some(posterior) = Triangle::of(whole.as_ref(), context)?.factorise(context)? else {
            return Ok(None);
        };
        let inducing = Arc::new(Inducing { covariance, sites, prior, posterior });
        Ok(Some(Self { inducing, rows, jitter, evidence, trace }))
    }
}

fn factorise_prior(solver: &Solver, machine: Machine<'_>) -> Result<Option<(Triangle<f64>, f64)>> {
    let Solver { covariance, method, .. } = solver;
    let context = machine.context;
    let sites = covariance.embed::<f64>((*solver.sites).as_ref());
    let simd = context.simd;
    // A smaller one would magnify the rounding of blocks in single precision.
    for jitter in JITTERS.into_iter().skip(if method.is_single { 2 } else { 0 }) {
        let matrix =
            Triangle::build(sites.nrows(), covariance.cost(), context, |first, mut tile| {
                covariance.fill([&sites; 2], first, tile.rb_mut(), simd);
                for own in 0..tile.ncols() {
                    tile[(own, own)] = tile[(own, own)].max(LEAST_VARIANCE) * (1.0 + jitter);
                }
                Ok(())
            })?;
        if let Some(factor) = matrix.factorise(context)? {
            return Ok(Some((factor, jitter)));
        }
    }
    Ok(None)
}

impl Factor for Bound {
    fn solve(&self, sides: Mat<f64>, machine: Machine<'_>) -> Result<Solution> {
        let Inducing { covariance, sites, prior, posterior } = &*self.inducing;
        let context = machine.context;
        let weighed = scaled_rows(sides.as_ref(), &self.rows.precisions);
        let mut weights = Mat::zeros(sites.nrows(), sides.ncols());
        self.rows.sum(
            (covariance, sites, machine),
            || Mat::<f64>::zeros(sites.nrows(), sides.ncols()),
            |sum, own, _, block| {
                add_product(
                    sum.as_mut(),
                    block.as_ref(),
                    weighed.subrows(own.start, own.len()),
                    1.0,
                );
            },
            |part| combine(weights.as_mut(), part.as_ref(), |sum, own| sum + own),
        )?;
        prior.share(weights.as_mut(), context, Triangle::forward)?;
        posterior.share(weights.as_mut(), context, Triangle::forward)?;
        let mut gram = inner(sides.as_ref(), weighed.as_ref(), context)?;
        add_product(gram.as_mut(), weights.transpose(), weights.as_ref(), -1.0);
        posterior.share(weights.as_mut(), context, Triangle::backward)?;
        prior.share(weights.as_mut(), context, Triangle::backward)?;
        let log_determinant = posterior.log_determinant() + self.trace;
        Ok(Solution {
            solved: Solved { sides, weights },
            gram,
            log_determinant,
            is_converged: true,
        })
    }

    fn slopes(&self, sides: [&Solved; 2], count: f64, machine: Machine<'_>) -> Result<Slopes> {
        let Inducing { covariance, sites, prior, posterior } = &*self.inducing;
        let context = machine.context;
        let size = sites.nrows();
        let simd = context.simd;
        let precisions = &self.rows.precisions;
        // I - A⁻¹, and with it the weights of the pairs of inducing points.
        let mut shrink = Mat::<f64>::identity(size, size);
        posterior.share(shrink.as_mut(), context, Triangle::solve)?;
        let mut shrink = Mat::from_fn(size, size, |row, own| {
            count * (f64::from(row == own) - shrink[(row, own)])
        });
        let mut among = Mat::from_fn(size, size, |row, own| {
            0.5 * (shrink[(row, own)] - count * self.evidence[(row.max(own), row.min(own))])
        });
        prior.share(among.as_mut(), context, Triangle::backward)?;
        let mut among = among.transpose().to_owned();
        prior.share(among.as_mut(), context, Triangle::backward)?;
        add_tall_product(
            among.as_mut(),
            [sides[0].weights.as_ref(), sides[1].weights.transpose()],
            -0.5,
            context,
        )?;
        (0..size).for_each(|own| among[(own, own)] *= 1.0 + self.jitter);
        let mut slopes = covariance.slopes([sites; 2], [0, 0], among.as_ref(), simd);

        let halves: Vec<f64> = precisions.iter().map(|own| -0.5 * count * own).collect();
        slopes += covariance.diagonal_slopes((*self.rows.points).as_ref(), &halves);

        prior.share(shrink.as_mut(), context, Triangle::backward)?;
        let weights = sides.map(|own| &own.weights);
        self.rows.sum(
            (covariance, sites, machine),
            || covariance.no_slopes(),
            |sum, own, points, block| {
                let residuals = [0, 1].map(|side| {
                    let mut left = sides[side].sides.subrows(own.start, own.len()).to_owned();
                    add_product(left.as_mut(), block.transpose(), weights[side].as_ref(), -1.0);
                    left
                });
                prior.forward(block.as_mut());
                let mut pulls = times(shrink.as_ref(), block.as_ref());
                for side in [0, 1] {
                    add_product(
                        pulls.as_mut(),
                        weights[side].as_ref(),
                        residuals[1 - side].transpose(),
                        0.5,
                    );
                }
                scale_columns(pulls.as_mut(), precisions[own].iter().copied());
                *sum += covariance.slopes([sites, points], [0, 0], pulls.as_ref(), simd);
            },
            |part| slopes += part,
        )?;
        Ok(slopes)
    }

    fn certainty(&self) -> Arc<dyn Certainty> {
        self.inducing.clone()
    }
}

impl Inducing {
    pub fn restore(solver: &Solver, numbers: &[f64], machine: Machine<'_>) -> Result<Self> {
        let (prior, posterior) = numbers.split_at(numbers.len() / 2);
        let unpack = |values| Triangle::unpack(solver.sites.nrows(), values, machine.context);
        Ok(Self {
            covariance: solver.covariance.clone(),
            sites: solver.covariance.embed((*solver.sites).as_ref()),
            prior: unpack(prior)?,
            posterior: unpack(posterior)?,
        })
    }

    /// Columns whose inner products are what the inducing points would explain if they were known,
    /// and what is left unknown of that.
    fn whiten(&self, points: MatRef<'_, f64>, machine: Machine<'_>) -> Result<[Mat<f64>; 2]> {
        let mut known = self
            .covariance
            .matrix([&self.sites, &self.covariance.embed(points)], machine.context)?;
        self.prior.share(known.as_mut(), machine.context, Triangle::forward)?;
        let mut unknown = known.clone();
        self.posterior.share(unknown.as_mut(), machine.context, Triangle::forward)?;
        Ok([known, unknown])
    }
}

impl Certainty for Inducing {
    fn explained(
        &self,
        points: MatRef<'_, f64>,
        is_joint: bool,
        machine: Machine<'_>,
    ) -> Result<Mat<f64>> {
        if is_joint {
            let [known, unknown] = self.whiten(points, machine)?;
            let mut all = linear::gram(known.as_ref(), machine.context)?;
            add_tall_product(
                all.as_mut(),
                [unknown.transpose(), unknown.as_ref()],
                -1.0,
                machine.context,
            )?;
            return Ok(all);
        }
        let size = self.prior.size();
        let width = self.prior.task_width();
        let context =
            machine.context.for_work(points.nrows() * size * (size / STEPS_A_NANOSECOND + 2));
        let mut variances = Mat::zeros(points.nrows(), 1);
        let tasks = variances.col_as_slice_mut(0).chunks_mut(width).enumerate();
        context.try_for_each(tasks, |(place, out), _| {
            let alone = Machine { context: &context.detached(), ..machine };
            let parts = self.whiten(points.subrows(place * width, out.len()), alone)?;
            let [known, unknown] = parts.map(|own| paired(own.as_ref(), own.as_ref()));
            out.iter_mut()
                .zip(known.iter().zip(unknown))
                .for_each(|(out, own)| *out = own.0 - own.1);
            Ok(())
        })?;
        Ok(variances)
    }

    fn kept(&self) -> Kept {
        Kept {
            numbers: self.prior.packed().chain(self.posterior.packed()).collect(),
            counts: Vec::new(),
        }
    }
}
