//! A synthetic table and kernel that exercise every code path, for the GPU self-test and the tests.

use faer::Mat;
use tabmill_base::random::{Purpose, Stream};
use tabmill_table::Role;

use crate::covariance::InputSpace;
use crate::inputs::{Input, Inputs, Points};
use crate::kernel::{InitOptions, Kernel};

pub const EVERY_KERNEL_TYPE: &str = "2 * rbf * (0.5 * linear + periodic(period=1.7)) \
    + matern(1.3, nu=0.5, columns=[0, 2]) * rational_quadratic(alpha=0.7) \
    + 0.3 * matern(nu=1.5) + matern(columns=1)";

/// Returns two numeric columns. If `is_mixed`, the second has missing values and a third is
/// categorical.
pub fn table(rows: usize, is_mixed: bool) -> (InputSpace, Points) {
    let stream = Stream::new(7, Purpose::ValueSample);
    let columns = 2 + usize::from(is_mixed);
    let points = Mat::from_fn(rows, columns, |row, column| match column {
        1 if is_mixed && row % 7 == 3 => f64::NAN,
        2 => (row % 3) as f64,
        _ => 4.0 * stream.unit((row * columns + column) as u64) - 1.5,
    });
    let input = |table_index: usize| Input {
        name: table_index.to_string(),
        table_index,
        role: if table_index == 2 { Role::Categorical } else { Role::Numeric },
        has_missing: is_mixed && table_index == 1,
        is_constant: false,
        mean: 0.5,
        std_dev: 1.1,
        range: [-1.5, 2.5],
    };
    (
        InputSpace {
            inputs: Inputs {
                features: (0..columns).map(input).collect(),
                n_table_columns: columns,
            },
            is_normalized: false,
        },
        points,
    )
}

pub fn kernel(expression: &str, InputSpace { inputs, .. }: &InputSpace) -> Kernel {
    let kernel = expression.parse().and_then(|kernel: Kernel| {
        kernel.initialised(InitOptions { inputs, follows_data: true, variance: None })
    });
    kernel.expect("the fixture's kernel suits its table")
}
