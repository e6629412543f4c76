//! Maximum likelihood by Newton's method, with an active set for the signs.

use tabmill_base::math::{exp, ln};
use tabmill_base::{Context, PerWorker, Result};

use super::cholesky::Factor;
use super::design::Design;
use crate::answers::Kind;

const MOST_STEPS: usize = 100;
const MOST_HALVINGS: usize = 40;
/// What a last step may gain, as a share of a constant model's loss.
const TOLERANCE: f64 = 1e-12;
/// A coefficient that still moves so far when nothing is left to gain has no finite best value.
const RUNAWAY_STEP: f64 = 0.05;
/// That of a prior with a standard deviation of 5, which then keeps it finite.
const WEAK_PRECISION: f64 = 0.04;

/// Columns of the design.
#[derive(Default)]
pub struct Flaws {
    /// Earlier ones determine them, so they stay 0.
    pub collinear: Vec<usize>,
    pub separating: Vec<usize>,
}

pub struct Solution {
    /// For each output and column.
    pub coefficients: Vec<f64>,
    pub errors: Vec<f64>,
    pub flaws: Flaws,
}

struct Newton<'a> {
    design: &'a Design,
    context: &'a Context<'a>,
    /// Of the prior of every coefficient but the constants.
    precision: f64,
    /// The first class of a softmax stays 0, and is not among the unknowns.
    first_output: usize,
    unknowns: Vec<f64>,
    scores: Vec<f64>,
}

/// The best coefficients under a prior of some `precision`, which may be 0.
pub fn solve(design: &Design, precision: f64, context: &Context<'_>) -> Result<Solution> {
    let mut newton = Newton::new(design, precision, context);
    let width = design.columns.len();
    let lower = newton.hessian(false)?;
    let mut free: Vec<usize> = Factor::new(&lower, 0..lower.len(), context)?.unknowns().collect();
    let mut flaws = Flaws {
        collinear: (0..width).filter(|own| !free.contains(own)).collect(),
        ..Flaws::default()
    };
    let runaways = newton.run(&free)?;
    if !runaways.is_empty() && precision == 0.0 {
        flaws.separating = (0..width)
            .filter(|&own| runaways.iter().any(|runaway| runaway % width == own))
            .collect();
        newton = Newton::new(
            design,
            WEAK_PRECISION * design.answers.weight() / design.answers.rows as f64,
            context,
        );
        newton.run(&free)?;
    }
    free.retain(|&own| newton.sign(own) == 0.0 || newton.unknowns[own] != 0.0);
    let errors = [vec![f64::NAN; newton.first_output * width], newton.errors(&free)?].concat();
    Ok(Solution {
        coefficients: [vec![0.0; newton.first_output * width], newton.unknowns].concat(),
        errors,
        flaws,
    })
}

impl<'a> Newton<'a> {
    fn new(design: &'a Design, precision: f64, context: &'a Context<'a>) -> Self {
        let first_output = usize::from(design.answers.kind == Kind::Softmax);
        let width = design.columns.len();
        let shift = if first_output == 1 { design.start[0] } else { 0.0 };
        let start: Vec<f64> = design.start.iter().map(|own| own - shift).collect();
        let mut unknowns = vec![0.0; (start.len() - first_output) * width];
        unknowns
            .iter_mut()
            .step_by(width)
            .zip(&start[first_output..])
            .for_each(|(own, start)| *own = *start);
        Self {
            design,
            context,
            precision,
            first_output,
            unknowns,
            scores: design.answers.scores(&start),
        }
    }

    fn sign(&self, unknown: usize) -> f64 {
        self.design.columns[unknown % self.design.columns.len()].sign
    }

    fn precision(&self, unknown: usize) -> f64 {
        if unknown.is_multiple_of(self.design.columns.len()) { 0.0 } else { self.precision }
    }

    fn objective(&self, unknowns: &[f64], scores: &[f64]) -> f64 {
        let prior: f64 = unknowns
            .iter()
            .enumerate()
            .map(|(place, own)| 0.5 * self.precision(place) * own * own)
            .sum();
        self.design.answers.loss(scores) + prior
    }

    fn gradient(&self) -> Vec<f64> {
        let Design { answers, columns, .. } = self.design;
        let slopes: Vec<f64> = answers.slopes_at(&self.scores).iter().map(|own| own[0]).collect();
        let of_rows = slopes
            .chunks(answers.rows)
            .skip(self.first_output)
            .flat_map(|slopes| columns.iter().map(|own| own.dot(slopes)));
        of_rows
            .enumerate()
            .map(|(place, own)| own + self.precision(place) * self.unknowns[place])
            .collect()
    }

    /// Each line up to the diagonal. Errors take its expected value, which differs only for amounts.
    fn hessian(&self, is_expected: bool) -> Result<Vec<Vec<f64>>> {
        let Design { answers, columns, .. } = self.design;
        let mut means = Vec::new();
        let rows = answers.rows;
        let width = columns.len();
        let slopes = answers.slopes_at(&self.scores);
        answers.means(&self.scores, &mut means);
        let curvature = |[one, other]: [usize; 2], row: usize| match answers.kind {
            Kind::Tweedie(power) if is_expected => {
                answers.weights[row] * exp((2.0 - power) * ln(means[row]))
            }
            _ if one == other => slopes[one * rows + row][1],
            _ => -answers.weights[row] * means[one * rows + row] * means[other * rows + row],
        };
        let spaces = PerWorker::<Vec<f64>>::new(self.context);
        self.context.map(0..self.unknowns.len(), |unknown, worker| {
            let output = unknown / width;
            let column = &columns[unknown % width];
            let weighted = &mut *spaces.get(worker);
            let mut line = vec![0.0; unknown + 1];
            for (other, line) in line
                .chunks_mut(width)
                .enumerate()
                .filter(|own| own.0 == output || answers.kind == Kind::Softmax)
            {
                weighted.resize(rows, 0.0);
                column.visit(|row, own| {
                    weighted[row] =
                        own * curvature([output, other].map(|own| own + self.first_output), row)
                });
                line.iter_mut().zip(columns).for_each(|(entry, own)| *entry = own.dot(weighted));
                column.visit(|row, _| weighted[row] = 0.0);
            }
            line[unknown] += self.precision(unknown);
            line
        })
    }

    /// Newton's step among the `free` unknowns, but for those that it would take past their bound.
    fn direction(&self, free: &[usize], gradient: &[f64]) -> Result<Vec<f64>> {
        let lower = self.hessian(false)?;
        let downhill = Vec::from_iter(gradient.iter().map(|own| -own));
        let is_held = |own: usize, step: &[f64]| {
            self.unknowns[own] == 0.0 && self.sign(own) * step[own] < 0.0
        };
        let mut moving: Vec<usize> =
            free.iter().copied().filter(|&own| !is_held(own, &downhill)).collect();
        loop {
            let step = Factor::new(&lower, moving.iter().copied(), self.context)?.solve(&downhill);
            let before = moving.len();
            moving.retain(|&own| !is_held(own, &step));
            if moving.len() == before {
                return Ok(step);
            }
        }
    }

    /// Returns the unknowns that have no finite best value.
    fn run(&mut self, free: &[usize]) -> Result<Vec<usize>> {
        let Design { answers, columns, .. } = self.design;
        let bounded = free.iter().filter(|&&own| self.sign(own) != 0.0).count();
        let mut objective = self.objective(&self.unknowns, &self.scores);
        let enough = TOLERANCE * objective;
        let mut step = Vec::new();
        for _ in 0..MOST_STEPS + 2 * bounded {
            let gradient = self.gradient();
            step = self.direction(free, &gradient)?;
            let mut change = vec![0.0; self.scores.len()];
            for (change, step) in change
                .chunks_mut(answers.rows)
                .skip(self.first_output)
                .zip(step.chunks(columns.len()))
            {
                columns.iter().zip(step).for_each(|(column, &own)| column.add(own, change));
            }
            let room = |own: usize| {
                if self.sign(own) * step[own] < 0.0 {
                    -self.unknowns[own] / step[own]
                } else {
                    f64::INFINITY
                }
            };
            let longest = (0..step.len()).map(room).fold(1.0, f64::min);
            let attempt = |length: f64| {
                let moved = |own: usize| {
                    if room(own) <= length { 0.0 } else { self.unknowns[own] + length * step[own] }
                };
                let unknowns: Vec<f64> = (0..step.len()).map(moved).collect();
                let scores: Vec<f64> = self
                    .scores
                    .iter()
                    .zip(&change)
                    .map(|(own, change)| own + length * change)
                    .collect();
                (self.objective(&unknowns, &scores), unknowns, scores)
            };
            let lengths =
                std::iter::successors(Some(longest), |own| Some(own / 2.0)).take(MOST_HALVINGS);
            let Some(better) = lengths.map(attempt).find(|own| own.0 <= objective + enough) else {
                break;
            };
            (objective, self.unknowns, self.scores) = better;
            if -gradient.iter().zip(&step).map(|(a, b)| a * b).sum::<f64>() <= enough {
                break;
            }
            // Stopped early, a long step says nothing of where an unknown is going.
            if self.context.has_enough() {
                return Ok(Vec::new());
            }
        }
        Ok((0..step.len())
            .filter(|&own| answers.kind != Kind::Gaussian && step[own].abs() > RUNAWAY_STEP)
            .collect())
    }

    /// The sandwich estimate of the variance of what moves the unknowns by `response` for a unit of gradient.
    fn robust_variance(&self, response: &[f64], slopes: &[[f64; 2]]) -> f64 {
        let Design { answers, columns, .. } = self.design;
        let mut influences = vec![0.0; answers.rows];
        let of_outputs = slopes.chunks(answers.rows).skip(self.first_output);
        for (slopes, response) in of_outputs.zip(response.chunks(columns.len())) {
            for (column, &multiple) in columns.iter().zip(response).filter(|pair| *pair.1 != 0.0) {
                column.visit(|row, value| influences[row] += multiple * value * slopes[row][0]);
            }
        }
        influences.iter().map(|influence| influence * influence).sum()
    }

    /// From the information, and for quantities Pearson's estimate of the dispersion. Classes and counts
    /// have no dispersion to make up for the unit of weights, so with weights theirs are the sandwich's.
    fn errors(&self, free: &[usize]) -> Result<Vec<f64>> {
        let Design { answers, columns, .. } = self.design;
        let mut means = Vec::new();
        let factor = Factor::new(&self.hessian(true)?, free.iter().copied(), self.context)?;
        let width = columns.len();
        answers.means(&self.scores, &mut means);
        let dispersion = |output: usize| {
            let power = match answers.kind {
                Kind::Gaussian => 0.0,
                Kind::Tweedie(power) if power > 1.0 => power,
                _ => return 1.0,
            };
            let cells = means
                .iter()
                .zip(&answers.targets)
                .skip(output * answers.rows)
                .zip(&answers.weights);
            let squares: f64 = cells
                .map(|((mean, target), weight)| {
                    weight * (target - mean).powi(2) / mean.abs().powf(power)
                })
                .sum();
            squares
                / (answers.rows as f64
                    - factor.unknowns().filter(|own| own / width == output).count() as f64)
        };
        let dispersions = Vec::from_iter((0..answers.outputs).map(dispersion));
        let mut errors = vec![f64::NAN; self.unknowns.len()];
        let is_robust = matches!(answers.kind, Kind::Logistic | Kind::Softmax | Kind::Tweedie(1.0))
            && answers.weights.iter().any(|&weight| weight != answers.weights[0]);
        let slopes = is_robust.then(|| answers.slopes_at(&self.scores));
        let found = self.context.map(factor.unknowns(), |unknown, _| {
            let mut mixture = vec![0.0; self.unknowns.len()];
            if unknown.is_multiple_of(width) {
                // The user's constant is for columns that are not centred.
                mixture[unknown..]
                    .iter_mut()
                    .zip(columns)
                    .for_each(|(own, column)| *own = -column.centre / column.unit);
            }
            mixture[unknown] = 1.0;
            let variance = match &slopes {
                Some(slopes) => self.robust_variance(&factor.solve(&mixture), slopes),
                None => dispersions[unknown / width] * factor.variance(&mixture),
            };
            (unknown, variance.sqrt())
        })?;
        found
            .into_iter()
            .filter(|own| own.1.is_finite())
            .for_each(|(unknown, own)| errors[unknown] = own);
        Ok(errors)
    }
}
