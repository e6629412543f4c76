//! An elastic net by reweighted least squares and coordinate descent (Friedman et al. 2010).

use tabmill_base::math::{exp, ln};

use super::design::{Column, Design};
use crate::answers::{Kind, log_sum};

const MOST_REWEIGHTINGS: usize = 50;
const MOST_SWEEPS: usize = 2000;
const MOST_HALVINGS: usize = 30;

pub struct Descent {
    pub design: Design,
    pub place: Place,
    goal: Goal,
    /// The loss of the constant model.
    first_loss: f64,
}

/// Where a descent is.
#[derive(Clone)]
pub struct Place {
    /// For each output and column.
    pub coefficients: Vec<f64>,
    scores: Vec<f64>,
    /// The columns that may move, besides the constant.
    free: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Goal {
    prices: Prices,
    /// The gain below which a step is not worth another.
    enough: f64,
    passes_left: usize,
}

/// What the summed loss is charged for a coefficient's size, and for half its square.
#[derive(Clone, Copy, Default)]
struct Prices([f64; 2]);

/// The quadratic model of one output's loss. The constant follows every step, so that columns need
/// not be centred.
struct Quadratic<'a> {
    columns: &'a [Column],
    prices: Prices,
    /// Each row's gradient is its entry here, and `shift` times its curvature.
    gradients: Vec<f64>,
    shift: f64,
    curvatures: Vec<f64>,
    total: f64,
    /// For each column that has been needed: its sum under the curvatures, and its own curvature.
    moments: Vec<Option<[f64; 2]>>,
    coefficients: Vec<f64>,
}

impl Quadratic<'_> {
    /// Moves one coefficient to its best value, and returns about what that gains.
    fn step(&mut self, number: usize) -> f64 {
        let column = &self.columns[number];
        let old = self.coefficients[number];
        let [sum, curvature] = *self.moments[number].get_or_insert_with(|| {
            let mut sums = [0.0; 2];
            column.visit(|row, own| {
                sums = [
                    sums[0] + self.curvatures[row] * own,
                    sums[1] + self.curvatures[row] * own * own,
                ]
            });
            let spread = sums[1] - sums[0] * sums[0] / self.total;
            [sums[0], if spread > 1e-10 * sums[1] { spread } else { 0.0 }]
        });
        let [lasso, ridge] =
            [self.prices.0[0] * column.cost, self.prices.0[1] * column.cost * column.cost];
        let pull = curvature * old - column.dot(&self.gradients) - self.shift * sum;
        let is_zero = pull.abs() <= lasso || pull * column.sign < 0.0 || curvature == 0.0;
        let new = if is_zero { 0.0 } else { (pull - lasso.copysign(pull)) / (curvature + ridge) };
        let change = new - old;
        if change != 0.0 {
            column.visit(|row, own| self.gradients[row] += change * own * self.curvatures[row]);
            self.shift -= change * sum / self.total;
            self.coefficients[number] = new;
        }
        0.5 * (curvature + ridge) * change * change
    }

    /// Sweeps all columns, and between such sweeps only those that are not 0.
    fn solve(&mut self, free: &[usize], enough: f64) {
        let mut is_whole = true;
        for _ in 0..MOST_SWEEPS {
            let mut gain = 0.0_f64;
            for &number in free {
                if is_whole || self.coefficients[number] != 0.0 {
                    gain = gain.max(self.step(number));
                }
            }
            if gain <= enough && is_whole {
                break;
            }
            is_whole = gain <= enough;
        }
        self.coefficients[0] += self.shift;
    }
}

impl Descent {
    pub fn new(design: Design) -> Self {
        let scores = design.answers.scores(&design.start);
        let first_loss = design.answers.loss(&scores);
        let free = (1..design.columns.len()).collect();
        let place = Place { coefficients: design.first_coefficients(), scores, free };
        Self { design, place, goal: Goal::default(), first_loss }
    }

    /// The least lasso penalty under which all coefficients are 0.
    pub fn greatest_penalty(&self) -> f64 {
        let Design { answers, columns, .. } = &self.design;
        let gradients: Vec<f64> =
            answers.slopes_at(&self.place.scores).iter().map(|own| own[0]).collect();
        let pulls = gradients
            .chunks(answers.rows)
            .flat_map(|all| columns[1..].iter().map(|own| own.dot(all).abs() / own.cost));
        pulls.fold(0.0, f64::max) / answers.weight()
    }

    fn charge(&self, Prices([lasso, ridge]): Prices, coefficients: &[f64]) -> f64 {
        let sizes = coefficients
            .iter()
            .zip(&self.design.columns)
            .map(|(own, column)| (own * column.cost).abs());
        sizes.map(|own| lasso * own + 0.5 * ridge * own * own).sum()
    }

    /// Aims at another penalty, from where it is: until no step gains the share `tolerance` of the
    /// constant model's loss.
    pub fn aim(&mut self, alpha: f64, l1_ratio: f64, tolerance: f64) {
        let weight = self.design.answers.weight();
        let outputs = self.design.answers.outputs;
        self.goal = Goal {
            prices: Prices([l1_ratio, 1.0 - l1_ratio].map(|own| own * alpha * weight)),
            enough: tolerance * self.first_loss,
            passes_left: MOST_REWEIGHTINGS * outputs,
        };
    }

    pub fn has_arrived(&self) -> bool {
        self.goal.passes_left == 0
    }

    /// Moves each output once towards its aim.
    pub fn pass(&mut self) {
        let answers = &self.design.answers;
        let mut gain = 0.0;
        let rows = answers.rows;
        let outputs = answers.outputs;
        // They are kept up as each class moves, or a pass would cost the square of the classes.
        let mut normalisers: Vec<f64> = match answers.kind {
            Kind::Softmax => {
                (0..rows).map(|row| answers.normaliser(&self.place.scores, row)).collect()
            }
            _ => Vec::new(),
        };
        for output in 0..outputs {
            let others = |(row, &all): (usize, &f64)| self.without(output, row, all);
            let others: Vec<f64> = normalisers.iter().enumerate().map(others).collect();
            gain += self.reweight(output, &others);
            let own = others.iter().zip(&self.place.scores[output * rows..]);
            for (all, (&others, &own)) in normalisers.iter_mut().zip(own) {
                *all = log_sum([others, own].into_iter());
            }
        }
        let is_done = gain <= 10.0 * self.goal.enough;
        self.goal.passes_left = if is_done { 0 } else { self.goal.passes_left - 1 };
    }

    /// A row's `normaliser` without one class.
    fn without(&self, class: usize, row: usize, normaliser: f64) -> f64 {
        let rows = self.design.answers.rows;
        let share = exp(self.place.scores[class * rows + row] - normaliser);
        if share < 0.5 {
            return normaliser + ln(1.0 - share);
        }
        // Taking away the greater part would lose the digits of the rest.
        let all = self.place.scores[row..].iter().step_by(rows).enumerate();
        log_sum(all.filter(|own| own.0 != class).map(|own| *own.1))
    }

    /// Keeps only the `most` largest columns free, to be solved for again under a weaker lasso
    /// (Meinshausen 2007). Returns where it was.
    pub fn narrow(&mut self, most: usize) -> Place {
        let Design { answers, columns, .. } = &self.design;
        let before = self.place.clone();
        let size = |own: usize| {
            let all = before.coefficients[own..].iter().step_by(columns.len());
            columns[own].cost * all.map(|own| own.abs()).sum::<f64>()
        };
        let Place { coefficients, scores, free } = &mut self.place;
        free.retain(|&own| size(own) > 0.0);
        free.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        for dropped in free.split_off(most.min(free.len())) {
            for (own, scores) in
                coefficients.chunks_mut(columns.len()).zip(scores.chunks_mut(answers.rows))
            {
                columns[dropped].add(-std::mem::take(&mut own[dropped]), scores);
            }
        }
        before
    }

    /// Returns what it gained. Under a softmax the `others` are each row's normaliser without this class.
    fn reweight(&mut self, output: usize, others: &[f64]) -> f64 {
        let Design { answers, columns, .. } = &self.design;
        let Goal { prices, enough, .. } = self.goal;
        let own_rows = output * answers.rows..(output + 1) * answers.rows;
        let own_columns = output * columns.len()..(output + 1) * columns.len();
        let answers = answers.of_output(output);
        let mut start = self.place.scores[own_rows.clone()].to_vec();
        start.iter_mut().zip(others).for_each(|(own, others)| *own -= others);
        let (gradients, curvatures): (Vec<f64>, Vec<f64>) =
            answers.slopes_at(&start).into_iter().map(<(f64, f64)>::from).unzip();
        let old = &self.place.coefficients[own_columns.clone()];
        let total = curvatures.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let shift = -gradients.iter().sum::<f64>() / total;
        let moments = vec![None; columns.len()];
        let mut model = Quadratic {
            columns,
            prices,
            gradients,
            shift,
            curvatures,
            total,
            moments,
            coefficients: old.to_vec(),
        };
        model.solve(&self.place.free, enough);
        let mut new = model.coefficients;
        let before = answers.loss(&start) + self.charge(prices, old);
        for _ in 0..MOST_HALVINGS {
            let mut scores = start.clone();
            let changes = columns.iter().zip(new.iter().zip(old));
            changes.for_each(|(column, (new, old))| column.add(new - old, &mut scores));
            let gain = before - answers.loss(&scores) - self.charge(prices, &new);
            if gain >= -1e-14 * self.first_loss {
                scores.iter_mut().zip(others).for_each(|(own, others)| *own += others);
                self.place.coefficients[own_columns].copy_from_slice(&new);
                self.place.scores[own_rows].copy_from_slice(&scores);
                return gain;
            }
            new.iter_mut().zip(old).for_each(|(new, old)| *new = new.midpoint(*old));
        }
        0.0
    }
}
