//! From the sums of the slopes in each cell to a Newton step, and what it would gain.

type Sums = [f64; 2];

fn less(all: Sums, part: Sums) -> Sums {
    [all[0] - part[0], all[1] - part[1]]
}

fn plus(one: Sums, other: Sums) -> Sums {
    [one[0] + other[0], one[1] + other[1]]
}

#[derive(Default)]
pub struct Stepper {
    /// What is added to the curvature of each side.
    pub ridge: f64,
    pub longest: f64,
    /// For each cell.
    pub step: Vec<f64>,
    order: Vec<usize>,
    /// For each edge: its gain, and the step of each side.
    edges: Vec<[f64; 3]>,
    corners: Vec<Sums>,
}

impl Stepper {
    pub fn new(ridge: f64, longest: f64) -> Self {
        Self { ridge, longest, ..Self::default() }
    }

    #[inline]
    fn newton(&self, sums: Sums) -> f64 {
        (-sums[0] / (sums[1] + self.ridge)).clamp(-self.longest, self.longest)
    }

    #[inline]
    fn gain(&self, sums: Sums) -> f64 {
        sums[0] * sums[0] / (sums[1] + self.ridge)
    }

    /// The mean of the stumps at all edges, each weighted by its gain to a `power`. Gaps are in the
    /// first cell, and have their own step. Levels are first put in the order of their steps.
    pub fn curve(&mut self, sums: &[Sums], are_levels: bool, sign: f64, power: i32) -> f64 {
        let mut order = std::mem::take(&mut self.order);
        order.clear();
        order.extend((1..sums.len()).filter(|&own| !are_levels || sums[own][1] > 0.0));
        self.step.clear();
        self.step.resize(sums.len(), 0.0);
        if are_levels {
            order.iter().for_each(|&own| self.step[own] = self.newton(sums[own]));
            order.sort_unstable_by(|&a, &b| self.step[a].total_cmp(&self.step[b]));
        }
        let all = sums[1..].iter().copied().fold([0.0; 2], plus);
        let mut left = [0.0; 2];
        let mut best = 0.0_f64;
        self.edges.clear();
        for &cell in &order[..order.len().saturating_sub(1)] {
            left = plus(left, sums[cell]);
            let right = less(all, left);
            let steps = [left, less(all, left)].map(|own| self.newton(own));
            let gain = if sign * (steps[1] - steps[0]) < 0.0 {
                0.0
            } else {
                -left[0] * steps[0] - right[0] * steps[1]
            };
            self.edges.push([gain, steps[0], steps[1]]);
            best = best.max(gain);
        }
        let mut total = 0.0;
        let mut level = 0.0;
        for own in &mut self.edges {
            own[0] = (own[0] / best.max(f64::MIN_POSITIVE)).powi(power);
            (total, level) = (total + own[0], level + own[0] * own[1]);
        }
        if total == 0.0 {
            (total, level) = (1.0, self.newton(all));
        }
        for (place, &cell) in order.iter().enumerate() {
            self.step[cell] = level / total;
            level +=
                self.edges.get(place).map_or(0.0, |[weight, left, right]| weight * (right - left));
        }
        (self.order, self.step[0]) = (order, self.newton(sums[0]));
        best + self.gain(sums[0])
    }

    /// The best tree that cuts one axis of a table, and then the other once on each side.
    pub fn pair(&mut self, sums: &[Sums], sizes: [usize; 2]) -> f64 {
        let length = sizes[1] + 1;
        let mut corners = std::mem::take(&mut self.corners);
        corners.clear();
        corners.resize(length, [0.0; 2]);
        for line in sums.chunks(sizes[1]) {
            let mut sum = [0.0; 2];
            corners.push(sum);
            for &own in line {
                sum = plus(sum, own);
                corners.push(plus(corners[corners.len() - length], sum));
            }
        }
        let mut best = (0.0, 0, 0, [(0, [[0.0; 2]; 2]); 2]);
        for (axis, [across, along]) in [[length, 1], [1, length]].into_iter().enumerate() {
            let first = sizes[axis];
            let second = sizes[1 - axis];
            for cut in 1..first {
                // The sums of one side of the cut, up to a place on the other axis.
                let up_to = |side: usize, place: usize| {
                    let before = corners[cut * across + place * along];
                    if side == 0 {
                        before
                    } else {
                        less(corners[first * across + place * along], before)
                    }
                };
                let halves = [0, 1].map(|side| {
                    let all = up_to(side, second);
                    let mut found = (-1.0, 0);
                    for place in 1..second {
                        let gain = self.gain(up_to(side, place))
                            + self.gain(less(all, up_to(side, place)));
                        found = if gain > found.0 { (gain, place) } else { found };
                    }
                    (found.0, (found.1, [up_to(side, found.1), less(all, up_to(side, found.1))]))
                });
                if halves[0].0 + halves[1].0 > best.0 {
                    best = (halves[0].0 + halves[1].0, axis, cut, halves.map(|own| own.1));
                }
            }
        }
        let (gain, axis, cut, halves) = best;
        let halves = halves.map(|(place, sums)| (place, sums.map(|own| self.newton(own))));
        self.corners = corners;
        self.step.clear();
        self.step.extend(
            (0..sizes[0]).flat_map(|first| (0..sizes[1]).map(move |second| [first, second])).map(
                |bins| {
                    let (place, steps) = halves[usize::from(bins[axis] >= cut)];
                    steps[usize::from(bins[1 - axis] >= place)]
                },
            ),
        );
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
                .map(|own| [own / sizes[1], own % sizes[1]])
                .map(|own| tree(own[axis], own[1 - axis]));
            let values = Vec::from_iter(values);
            let mut stepper = Stepper::new(0.0, 9.0);
            let gain = stepper.pair(&Vec::from_iter(values.iter().map(|own| [-own, 1.0])), sizes);
            assert_eq!((gain, &stepper.step), (values.iter().map(|own| own * own).sum(), &values));
        }
    }
}
