//! The kernel by its textbook formulas, one value at a time: the reference for the tests.

use std::f64::consts::PI;

use faer::{Mat, MatRef, RowRef};

use super::InputSpace;
use crate::kernel::{Kernel, KernelType, Leaf};

pub fn matrix(
    kernel: &Kernel,
    space: &InputSpace,
    left: MatRef<'_, f64>,
    right: MatRef<'_, f64>,
) -> Mat<f64> {
    Mat::from_fn(left.nrows(), right.nrows(), |row, other| {
        value(kernel, space, [left.row(row), right.row(other)])
    })
}

fn value(kernel: &Kernel, space: &InputSpace, pair: [RowRef<'_, f64>; 2]) -> f64 {
    match kernel {
        Kernel::Leaf(leaf) => leaf_value(leaf, space, pair),
        Kernel::Scale { kernel, variance, .. } => variance * value(kernel, space, pair),
        Kernel::Sum(summands) => summands.iter().map(|summand| value(summand, space, pair)).sum(),
        Kernel::Product(factors) => {
            factors.iter().map(|factor| value(factor, space, pair)).product()
        }
    }
}

fn leaf_value(
    leaf: &Leaf,
    InputSpace { inputs, .. }: &InputSpace,
    pair: [RowRef<'_, f64>; 2],
) -> f64 {
    let mut squared = 0.0;
    let mut inner_product = 0.0;
    for (index, column) in inputs.resolve(leaf.columns.as_deref()).unwrap().into_iter().enumerate()
    {
        let input = &inputs.features[column];
        let raw = pair.map(|point| point[column]);
        let [a, b] = raw.map(|value| if value.is_nan() { input.mean } else { value });
        let n_missing = raw.iter().filter(|value| value.is_nan()).count();
        let part = match leaf.kind {
            _ if input.is_categorical() => 2.0 * f64::from(a != b),
            KernelType::Periodic if n_missing > 0 => f64::from(n_missing == 1),
            KernelType::Periodic => 4.0 * (PI * (a - b) / leaf.extra).sin().powi(2),
            _ => (a - b).powi(2) + f64::from(n_missing == 1) * input.std_dev.powi(2),
        };
        squared += part / leaf.length_scales.iter().cycle().nth(index).unwrap_or(&1.0).powi(2);
        inner_product += if input.is_categorical() {
            f64::from(a == b)
        } else {
            a * b + f64::from(n_missing == 2) * input.std_dev.powi(2)
        };
    }
    let [sqrt3_r, sqrt5_r] = [3.0, 5.0].map(|twice_nu| (twice_nu * squared).sqrt());
    match leaf.kind {
        KernelType::Rbf | KernelType::Periodic => (-squared / 2.0).exp(),
        KernelType::Matern12 => (-squared.sqrt()).exp(),
        KernelType::Matern32 => (1.0 + sqrt3_r) * (-sqrt3_r).exp(),
        KernelType::Matern52 => (1.0 + sqrt5_r + 5.0 * squared / 3.0) * (-sqrt5_r).exp(),
        KernelType::RationalQuadratic => (1.0 + squared / (2.0 * leaf.extra)).powf(-leaf.extra),
        KernelType::Linear => inner_product,
    }
}
