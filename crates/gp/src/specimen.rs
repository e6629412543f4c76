//! A made-up table and kernel that exercise every path, for self-tests and tests.

use faer::Mat;
use tabmill_base::random::{Purpose, Stream};
use tabmill_table::Role;

use crate::covariance::Space;
use crate::inputs::{Input, Inputs, Points};
use crate::kernel::{Kernel, Start};

pub const EVERY_SHAPE: &str = "2 * rbf * (0.5 * linear + periodic(period=1.7)) \
    + matern(1.3, nu=0.5, columns=[0, 2]) * rational_quadratic(alpha=0.7) \
    + 0.3 * matern(nu=1.5) + matern(columns=1)";

/// Two columns of numbers. If it `is_mixed`, the second has gaps, and a third has levels.
pub fn table(rows: usize, is_mixed: bool) -> (Space, Points) {
    let stream = Stream::new(7, Purpose::ValueSample);
    let columns = 2 + usize::from(is_mixed);
    let points = Mat::from_fn(rows, columns, |row, column| match column {
        1 if is_mixed && row % 7 == 3 => f64::NAN,
        2 => (row % 3) as f64,
        _ => 4.0 * stream.unit((row * columns + column) as u64) - 1.5,
    });
    let input = |place: usize| Input {
        name: place.to_string(),
        place,
        role: if place == 2 { Role::Categorical } else { Role::Numeric },
        has_gaps: is_mixed && place == 1,
        is_constant: false,
        centre: 0.5,
        spread: 1.1,
        range: [-1.5, 2.5],
    };
    (
        Space {
            inputs: Inputs { all: (0..columns).map(input).collect(), columns },
            is_normalized: false,
        },
        points,
    )
}

pub fn kernel(expression: &str, Space { inputs, .. }: &Space) -> Kernel {
    let settled = expression
        .parse()
        .and_then(|own: Kernel| own.settled(Start { inputs, follows_data: true, variance: None }));
    settled.expect("a specimen's kernel suits its table")
}
