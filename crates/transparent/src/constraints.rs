//! Monotone constraints as signs.

use tabmill_learn::{Direction, FitInput};

/// 1 if the score must increase with a feature, -1 if it must decrease, and otherwise 0.
pub fn sign(input: FitInput<'_>, feature: usize) -> f64 {
    let direction = input.monotone.get(feature).copied().flatten();
    direction.map_or(0.0, |direction| if direction == Direction::Up { 1.0 } else { -1.0 })
}
