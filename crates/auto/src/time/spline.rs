//! A penalised linear spline on evenly spaced knots, whose prior is a random walk.

/// The smoothing penalties to choose from, in rows.
const PENALTIES: [f64; 6] = [0.03, 0.3, 3.0, 30.0, 300.0, 10_000.0];

/// One observation. `position` runs from 0 at the first knot to 1 at the last.
#[derive(Clone, Copy)]
pub struct Point {
    pub position: f64,
    pub value: f64,
    pub weight: f64,
}

/// The value at each knot; at least two.
pub struct Spline(pub Vec<f64>);

#[derive(Clone, Copy)]
pub struct Smoothing {
    pub knots: usize,
    /// The penalty on the difference between neighbouring knots.
    pub penalty: f64,
    /// The penalty on the level, which shrinks a spline of few points towards zero.
    pub ridge: f64,
}

/// The knot before a position, and the fraction of the way to the next.
fn locate(position: f64, knots: usize) -> (usize, f64) {
    let scaled = position * (knots - 1) as f64;
    let knot = (scaled as usize).min(knots - 2);
    (knot, scaled - knot as f64)
}

impl Spline {
    pub fn at(&self, position: f64) -> f64 {
        let (knot, fraction) = locate(position, self.0.len());
        self.0[knot] + fraction * (self.0[knot + 1] - self.0[knot])
    }
}

impl Smoothing {
    /// Solves the normal equations, which are tridiagonal.
    pub fn fit<'p>(self, points: impl IntoIterator<Item = &'p Point>) -> Spline {
        let Self { knots, penalty, ridge } = self;
        let mut diagonal = vec![2.0 * penalty + ridge / knots as f64; knots];
        diagonal[0] -= penalty;
        diagonal[knots - 1] -= penalty;
        let mut beside = vec![-penalty; knots - 1];
        let mut values = vec![0.0; knots];
        for &Point { position, value, weight } in points {
            let (knot, right) = locate(position, knots);
            let left = 1.0 - right;
            diagonal[knot] += weight * left * left;
            diagonal[knot + 1] += weight * right * right;
            beside[knot] += weight * left * right;
            values[knot] += weight * left * value;
            values[knot + 1] += weight * right * value;
        }
        for knot in 1..knots {
            let factor = beside[knot - 1] / diagonal[knot - 1];
            diagonal[knot] -= factor * beside[knot - 1];
            values[knot] -= factor * values[knot - 1];
        }
        values[knots - 1] /= diagonal[knots - 1];
        for knot in (0..knots - 1).rev() {
            values[knot] = (values[knot] - beside[knot] * values[knot + 1]) / diagonal[knot];
        }
        Spline(values)
    }

    /// The smoothing under which two thirds of each of the `groups` best predict the other third.
    pub fn choose(knots: usize, ridge: f64, groups: &[Vec<Point>]) -> Self {
        let error = |smoothing: Self| -> f64 {
            let group_error = |(group, points): (usize, &Vec<Point>)| {
                let side = |is_test: bool| {
                    let indexed = points.iter().enumerate();
                    indexed.filter(move |(index, _)| ((index + group) % 3 == 0) == is_test)
                };
                let spline = smoothing.fit(side(false).map(|(_, point)| point));
                side(true)
                    .map(|(_, point)| {
                        point.weight * (point.value - spline.at(point.position)).abs()
                    })
                    .sum::<f64>()
            };
            groups.iter().enumerate().map(group_error).sum()
        };
        let candidates = PENALTIES.map(|penalty| Self { knots, penalty, ridge });
        let scored = candidates.map(|smoothing| (smoothing, error(smoothing)));
        scored.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).expect("there are penalties").0
    }
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;

    #[test]
    fn a_bend_is_followed_and_noise_is_not() {
        let fitted = |value: &dyn Fn(u64, f64) -> f64| {
            let point = |index| {
                let position = index as f64 / 199.0;
                Point { position, value: value(index, position), weight: 1.0 }
            };
            let groups = [Vec::from_iter((0..200).map(point))];
            Smoothing::choose(21, 1e-9, &groups).fit(&groups[0])
        };
        let bend = fitted(&|_, position| (position - 0.5).abs());
        assert!((bend.at(1.0) - 0.5).abs() < 0.01 && bend.at(0.5).abs() < 0.01);
        let noise = fitted(&|index, _| Stream::new(0, Purpose::Samples).unit(index));
        assert!(noise.0.iter().all(|value| (value - 0.5).abs() < 0.1), "{:?}", noise.0);
    }
}
