//! An elastic net by reweighted least squares and coordinate descent (Friedman et al. 2010).

use super::design::{Column, Design};

const MOST_REWEIGHTINGS: usize = 50;
const MOST_SWEEPS: usize = 2000;
const MOST_HALVINGS: usize = 30;

pub struct Descent {
    pub design: Design,
    /// For each output and column.
    pub coefficients: Vec<f64>,
    scores: Vec<f64>,
    /// The columns that may move, besides the constant.
    free: Vec<usize>,
    /// The loss of the constant model.
    first_loss: f64,
}

/// What the summed loss is charged for a coefficient's size, and for half its square.
#[derive(Clone, Copy)]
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
        let (column, old) = (&self.columns[number], self.coefficients[number]);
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
        Self {
            coefficients: design.first_coefficients(),
            free: (1..design.columns.len()).collect(),
            first_loss: design.answers.loss(&scores),
            scores,
            design,
        }
    }

    /// The least lasso penalty under which all coefficients are 0.
    pub fn greatest_penalty(&self) -> f64 {
        let Design { answers, columns, .. } = &self.design;
        let gradients: Vec<f64> =
            answers.slopes_at(&self.scores).iter().map(|own| own[0]).collect();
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

    /// Goes on from where it is, until no step gains the share `tolerance` of the constant model's loss.
    pub fn solve(&mut self, alpha: f64, l1_ratio: f64, tolerance: f64) {
        let prices = Prices(
            [l1_ratio, 1.0 - l1_ratio].map(|own| own * alpha * self.design.answers.weight()),
        );
        let enough = tolerance * self.first_loss;
        for _ in 0..MOST_REWEIGHTINGS * self.design.answers.outputs {
            let gain: f64 = (0..self.design.answers.outputs)
                .map(|output| self.reweight(output, prices, enough))
                .sum();
            if gain <= 10.0 * enough {
                break;
            }
        }
    }

    /// The coefficients if only the `most` largest columns are kept and solved for again, under
    /// another lasso (Meinshausen 2007). It stays where it is.
    pub fn relaxed(&mut self, most: usize, alpha: f64, tolerance: f64) -> Vec<f64> {
        let (Design { answers, columns, .. }, before) =
            (&self.design, (self.coefficients.clone(), self.scores.clone()));
        let size = |own: usize| {
            columns[own].cost
                * before.0[own..].iter().step_by(columns.len()).map(|own| own.abs()).sum::<f64>()
        };
        let mut kept: Vec<usize> = (1..columns.len()).filter(|&own| size(own) > 0.0).collect();
        kept.sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        for dropped in kept.split_off(most.min(kept.len())) {
            for (own, scores) in self
                .coefficients
                .chunks_mut(columns.len())
                .zip(self.scores.chunks_mut(answers.rows))
            {
                columns[dropped].add(-std::mem::take(&mut own[dropped]), scores);
            }
        }
        let all = std::mem::replace(&mut self.free, kept);
        self.solve(alpha, 1.0, tolerance);
        (self.free, self.scores) = (all, before.1);
        std::mem::replace(&mut self.coefficients, before.0)
    }

    /// Returns what it gained.
    fn reweight(&mut self, output: usize, prices: Prices, enough: f64) -> f64 {
        let Design { answers, columns, .. } = &self.design;
        let (own_rows, own_columns) = (
            output * answers.rows..(output + 1) * answers.rows,
            output * columns.len()..(output + 1) * columns.len(),
        );
        let (gradients, curvatures): (Vec<f64>, Vec<f64>) = answers.slopes_at(&self.scores)
            [own_rows.clone()]
        .iter()
        .map(|own| (own[0], own[1]))
        .unzip();
        let (old, total) = (
            &self.coefficients[own_columns.clone()],
            curvatures.iter().sum::<f64>().max(f64::MIN_POSITIVE),
        );
        let (shift, moments) = (-gradients.iter().sum::<f64>() / total, vec![None; columns.len()]);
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
        model.solve(&self.free, enough);
        let (mut new, before) =
            (model.coefficients, answers.loss(&self.scores) + self.charge(prices, old));
        for _ in 0..MOST_HALVINGS {
            let mut scores = self.scores.clone();
            columns.iter().zip(new.iter().zip(old)).for_each(|(column, (new, old))| {
                column.add(new - old, &mut scores[own_rows.clone()])
            });
            let gain = before - answers.loss(&scores) - self.charge(prices, &new);
            if gain >= -1e-14 * self.first_loss {
                self.coefficients[own_columns].copy_from_slice(&new);
                self.scores = scores;
                return gain;
            }
            new.iter_mut().zip(old).for_each(|(new, old)| *new = new.midpoint(*old));
        }
        0.0
    }
}
