//! The kernel by its textbook formulas, one value at a time: the twin of the strips.

use std::f64::consts::PI;

use faer::{Mat, MatRef, RowRef};

use super::Space;
use crate::kernel::{Kernel, Leaf, Shape};

pub fn matrix(kernel: &Kernel, space: &Space, [left, right]: [MatRef<'_, f64>; 2]) -> Mat<f64> {
    Mat::from_fn(left.nrows(), right.nrows(), |row, other| {
        value(kernel, space, [left.row(row), right.row(other)])
    })
}

fn value(kernel: &Kernel, space: &Space, pair: [RowRef<'_, f64>; 2]) -> f64 {
    match kernel {
        Kernel::Leaf(leaf) => of_leaf(leaf, space, pair),
        Kernel::Scale { kernel, variance, .. } => variance * value(kernel, space, pair),
        Kernel::Sum(all) => all.iter().map(|own| value(own, space, pair)).sum(),
        Kernel::Product(all) => all.iter().map(|own| value(own, space, pair)).product(),
    }
}

fn of_leaf(leaf: &Leaf, Space { inputs, .. }: &Space, pair: [RowRef<'_, f64>; 2]) -> f64 {
    let mut squared = 0.0;
    let mut inner = 0.0;
    for (place, column) in inputs.find(leaf.columns.as_deref()).unwrap().into_iter().enumerate() {
        let input = &inputs.all[column];
        let raw = pair.map(|own| own[column]);
        let [a, b] = raw.map(|own| if own.is_nan() { input.centre } else { own });
        let gaps = raw.iter().filter(|own| own.is_nan()).count();
        let part = match leaf.shape {
            _ if input.has_levels() => 2.0 * f64::from(a != b),
            Shape::Periodic if gaps > 0 => f64::from(gaps == 1),
            Shape::Periodic => 4.0 * (PI * (a - b) / leaf.extra).sin().powi(2),
            _ => (a - b).powi(2) + f64::from(gaps == 1) * input.spread.powi(2),
        };
        squared += part / leaf.length_scales.iter().cycle().nth(place).unwrap_or(&1.0).powi(2);
        inner += if input.has_levels() {
            f64::from(a == b)
        } else {
            a * b + f64::from(gaps == 2) * input.spread.powi(2)
        };
    }
    let [three, five] = [3.0, 5.0].map(|own| (own * squared).sqrt());
    match leaf.shape {
        Shape::Rbf | Shape::Periodic => (-squared / 2.0).exp(),
        Shape::Matern12 => (-squared.sqrt()).exp(),
        Shape::Matern32 => (1.0 + three) * (-three).exp(),
        Shape::Matern52 => (1.0 + five + 5.0 * squared / 3.0) * (-five).exp(),
        Shape::RationalQuadratic => (1.0 + squared / (2.0 * leaf.extra)).powf(-leaf.extra),
        Shape::Linear => inner,
    }
}

mod tests {
    use tabmill_base::{Context, Silent, Simd};

    use super::*;
    use crate::covariance::Covariance;
    use crate::linear::{cast, times};
    use crate::specimen::{self, EVERY_SHAPE};

    #[test]
    fn strips_give_the_formulas_at_every_simd_level() {
        let (space, points) = specimen::table(300, true);
        let kernel = specimen::kernel(EVERY_SHAPE, &space);
        let sides = [points.as_ref(), points.subrows(0, 20)];
        let covariance = Covariance::new(&kernel, &space).unwrap();
        let truth = matrix(&kernel, &space, sides);
        let wide = sides.map(|own| covariance.embed::<f64>(own));
        let narrow = sides.map(|own| covariance.embed::<f32>(own));
        for simd in Simd::supported() {
            assert!((covariance.between(wide.each_ref(), simd) - &truth).norm_max() < 1e-13);
            assert!(
                (cast::<f32, f64>(covariance.between(narrow.each_ref(), simd).as_ref()) - &truth)
                    .norm_max()
                    < 2e-5
            );
        }
        assert!(
            covariance
                .diagonal(sides[1])
                .iter()
                .enumerate()
                .all(|(row, own)| (own - truth[(row, row)]).abs() < 1e-13)
        );

        let weights = Mat::from_fn(300, 3, |row, side| ((row + side) as f64).cos());
        let context = Context::new(None, &Silent).unwrap();
        let product = covariance.product([&wide[1], &wide[0]], weights.as_ref(), &context).unwrap();
        assert!((product - times(truth.transpose(), weights.as_ref())).norm_max() < 1e-11);
    }

    #[test]
    fn a_product_that_uses_symmetry_is_the_same() {
        let (space, points) = specimen::table(2300, false);
        let covariance = Covariance::new(&specimen::kernel("rbf", &space), &space).unwrap();
        let points = covariance.embed::<f64>(points.as_ref());
        let context = Context::new(None, &Silent).unwrap();
        let weights = Mat::from_fn(2300, 2, |row, side| ((row + side) as f64).cos());
        let truth =
            times(covariance.between([&points; 2], context.simd).as_ref(), weights.as_ref());
        assert!(
            (covariance.own_product(&points, weights.as_ref(), &context).unwrap() - truth)
                .norm_max()
                < 1e-11
        );
    }
}
