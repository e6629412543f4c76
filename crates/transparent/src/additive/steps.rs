//! From a histogram of gradients and hessians to a Newton step for each cell, and its gain.

/// A sum of gradients and a sum of hessians.
type Sums = [f64; 2];

fn minus(total: Sums, part: Sums) -> Sums {
    [total[0] - part[0], total[1] - part[1]]
}

fn plus(one: Sums, other: Sums) -> Sums {
    [one[0] + other[0], one[1] + other[1]]
}

/// A split of a main effect at one edge.
struct Stump {
    /// Its gain at first, and then its weight in the average of all stumps.
    weight: f64,
    left: f64,
    right: f64,
}

/// The best second-level split on one side of a pair's first cut.
#[derive(Clone, Copy, Default)]
struct Branch {
    gain: f64,
    cut: usize,
    leaves: [Sums; 2],
}

/// A tree of four leaves over a pair of features.
#[derive(Default)]
struct PairTree {
    gain: f64,
    /// The axis that the root splits. Both branches split the other.
    axis: usize,
    cut: usize,
    branches: [Branch; 2],
}

/// Finds the boosting step of one term, reusing its buffers.
#[derive(Default)]
pub struct StepFinder {
    /// The L2 regularisation that is added to the hessian of each leaf.
    pub ridge: f64,
    pub max_step: f64,
    /// The result: the step of each cell.
    pub step: Vec<f64>,
    order: Vec<usize>,
    stumps: Vec<Stump>,
    /// Two-dimensional prefix sums of a pair's histogram.
    prefix_sums: Vec<Sums>,
}

impl StepFinder {
    pub fn new(ridge: f64, max_step: f64) -> Self {
        Self { ridge, max_step, ..Self::default() }
    }

    #[inline]
    fn newton_step(&self, sums: Sums) -> f64 {
        (-sums[0] / (sums[1] + self.ridge)).clamp(-self.max_step, self.max_step)
    }

    #[inline]
    fn gain(&self, sums: Sums) -> f64 {
        sums[0] * sums[0] / (sums[1] + self.ridge)
    }

    /// Finds a main effect's step and returns its gain. The step is the mean of the stumps at all
    /// edges, each weighted by its gain to `gain_power`. Missing values, in cell 0, get a separate
    /// step. Levels are first sorted by their own Newton steps.
    pub fn main_effect(
        &mut self,
        sums: &[Sums],
        are_levels: bool,
        sign: f64,
        gain_power: i32,
    ) -> f64 {
        let mut order = std::mem::take(&mut self.order);
        order.clear();
        order.extend((1..sums.len()).filter(|&cell| !are_levels || sums[cell][1] > 0.0));
        self.step.clear();
        self.step.resize(sums.len(), 0.0);
        if are_levels {
            order.iter().for_each(|&cell| self.step[cell] = self.newton_step(sums[cell]));
            order.sort_unstable_by(|&a, &b| self.step[a].total_cmp(&self.step[b]));
        }
        let sum = sums[1..].iter().copied().fold([0.0; 2], plus);
        let mut left = [0.0; 2];
        let mut best = 0.0_f64;
        self.stumps.clear();
        for &cell in &order[..order.len().saturating_sub(1)] {
            left = plus(left, sums[cell]);
            let right = minus(sum, left);
            let steps = [left, right].map(|side| self.newton_step(side));
            let gain = if sign * (steps[1] - steps[0]) < 0.0 {
                0.0
            } else {
                -left[0] * steps[0] - right[0] * steps[1]
            };
            self.stumps.push(Stump { weight: gain, left: steps[0], right: steps[1] });
            best = best.max(gain);
        }
        let mut total_weight = 0.0;
        let mut weighted_step = 0.0;
        for stump in &mut self.stumps {
            stump.weight = (stump.weight / best.max(f64::MIN_POSITIVE)).powi(gain_power);
            total_weight += stump.weight;
            weighted_step += stump.weight * stump.left;
        }
        if total_weight == 0.0 {
            total_weight = 1.0;
            weighted_step = self.newton_step(sum);
        }
        for (index, &cell) in order.iter().enumerate() {
            self.step[cell] = weighted_step / total_weight;
            weighted_step += self
                .stumps
                .get(index)
                .map_or(0.0, |stump| stump.weight * (stump.right - stump.left));
        }
        self.order = order;
        self.step[0] = self.newton_step(sums[0]);
        best + self.gain(sums[0])
    }

    /// Finds a pair's step and returns its gain. The step is the best tree that cuts one axis of
    /// the table, and then the other axis once on each side.
    pub fn pair(&mut self, sums: &[Sums], sizes: [usize; 2]) -> f64 {
        let width = sizes[1] + 1;
        let mut prefix_sums = std::mem::take(&mut self.prefix_sums);
        prefix_sums.clear();
        prefix_sums.resize(width, [0.0; 2]);
        for row in sums.chunks(sizes[1]) {
            let mut sum = [0.0; 2];
            prefix_sums.push(sum);
            for &cell in row {
                sum = plus(sum, cell);
                prefix_sums.push(plus(prefix_sums[prefix_sums.len() - width], sum));
            }
        }
        let mut best = PairTree::default();
        for (axis, [root_stride, branch_stride]) in [[width, 1], [1, width]].into_iter().enumerate()
        {
            let root_bins = sizes[axis];
            let branch_bins = sizes[1 - axis];
            for cut in 1..root_bins {
                // The sums on one side of the cut, over the bins before `end` on the other axis.
                let up_to = |side: usize, end: usize| {
                    let before = prefix_sums[cut * root_stride + end * branch_stride];
                    if side == 0 {
                        before
                    } else {
                        minus(prefix_sums[root_bins * root_stride + end * branch_stride], before)
                    }
                };
                let branches = [0, 1].map(|side| {
                    let total = up_to(side, branch_bins);
                    let mut best_gain = -1.0;
                    let mut best_cut = 0;
                    for end in 1..branch_bins {
                        let gain =
                            self.gain(up_to(side, end)) + self.gain(minus(total, up_to(side, end)));
                        if gain > best_gain {
                            best_gain = gain;
                            best_cut = end;
                        }
                    }
                    let left = up_to(side, best_cut);
                    Branch { gain: best_gain, cut: best_cut, leaves: [left, minus(total, left)] }
                });
                let gain = branches[0].gain + branches[1].gain;
                if gain > best.gain {
                    best = PairTree { gain, axis, cut, branches };
                }
            }
        }
        let PairTree { gain, axis, cut, branches } = best;
        let leaf_steps = branches.map(|branch| branch.leaves.map(|leaf| self.newton_step(leaf)));
        let cells =
            (0..sizes[0]).flat_map(|first| (0..sizes[1]).map(move |second| [first, second]));
        self.prefix_sums = prefix_sums;
        self.step.clear();
        self.step.extend(cells.map(|bins| {
            let side = usize::from(bins[axis] >= cut);
            leaf_steps[side][usize::from(bins[1 - axis] >= branches[side].cut)]
        }));
        gain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_finds_a_tree_of_four_leaves_along_either_axis() {
        let tree = |a: usize, b: usize| {
            if a < 2 { [1.0, -2.0][usize::from(b >= 1)] } else { [3.0, 5.0][usize::from(b >= 3)] }
        };
        for (sizes, axis) in [([5, 4], 0), ([4, 5], 1)] {
            let values = (0..20)
                .map(|cell| [cell / sizes[1], cell % sizes[1]])
                .map(|bins| tree(bins[axis], bins[1 - axis]));
            let values = Vec::from_iter(values);
            let mut step_finder = StepFinder::new(0.0, 9.0);
            let gain =
                step_finder.pair(&Vec::from_iter(values.iter().map(|value| [-value, 1.0])), sizes);
            assert_eq!(
                (gain, &step_finder.step),
                (values.iter().map(|value| value * value).sum(), &values)
            );
        }
    }
}
