//! The vectorised kernel against the textbook formulas.

use faer::Mat;
use tabmill_base::{Context, Silent, Simd};

use super::{Covariance, naive};
use crate::fixtures::{self, EVERY_KERNEL_TYPE};
use crate::linalg::{cast, multiply};

#[test]
fn the_kernel_matches_the_formulas_at_every_simd_level() {
    let (space, points) = fixtures::table(300, true);
    let kernel = fixtures::kernel(EVERY_KERNEL_TYPE, &space);
    let point_sets = [points.as_ref(), points.subrows(0, 20)];
    let covariance = Covariance::new(&kernel, &space).unwrap();
    let expected = naive::matrix(&kernel, &space, point_sets[0], point_sets[1]);
    let in_f64 = point_sets.map(|points| covariance.embed::<f64>(points));
    let in_f32 = point_sets.map(|points| covariance.embed::<f32>(points));
    for simd in Simd::supported() {
        assert!(
            (covariance.serial_matrix(&in_f64[0], &in_f64[1], simd) - &expected).norm_max() < 1e-13
        );
        assert!(
            (cast::<f32, f64>(covariance.serial_matrix(&in_f32[0], &in_f32[1], simd).as_ref())
                - &expected)
                .norm_max()
                < 2e-5
        );
    }
    assert!(
        covariance
            .diagonal(point_sets[1])
            .iter()
            .enumerate()
            .all(|(row, variance)| (variance - expected[(row, row)]).abs() < 1e-13)
    );

    let weights = Mat::from_fn(300, 3, |row, column| ((row + column) as f64).cos());
    let context = Context::new(None, &Silent).unwrap();
    let product = covariance.product(&in_f64[1], &in_f64[0], weights.as_ref(), &context).unwrap();
    assert!((product - multiply(expected.transpose(), weights.as_ref())).norm_max() < 1e-11);
}

#[test]
fn the_symmetric_product_matches_the_dense_one() {
    let (space, points) = fixtures::table(2300, false);
    let covariance = Covariance::new(&fixtures::kernel("rbf", &space), &space).unwrap();
    let points = covariance.embed::<f64>(points.as_ref());
    let context = Context::new(None, &Silent).unwrap();
    let weights = Mat::from_fn(2300, 2, |row, column| ((row + column) as f64).cos());
    let expected = multiply(
        covariance.serial_matrix(&points, &points, context.simd).as_ref(),
        weights.as_ref(),
    );
    assert!(
        (covariance.symmetric_product(&points, weights.as_ref(), &context).unwrap() - expected)
            .norm_max()
            < 1e-11
    );
}
