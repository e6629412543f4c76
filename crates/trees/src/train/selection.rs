//! Column selection for wide tables: a short pilot booster finds the columns that carry signal.
//!
//! It sees only a fold's training rows, so the choice cannot flatter the held-out score.

use tabmill_base::Result;
use tabmill_base::math::ln;

use super::boosting::Booster;
use crate::tree::derived::DerivedColumn;

/// The pilot goes on until it has used so many columns, since weak ones still help together.
const MIN_SELECTED_COLUMNS: usize = 100;
pub const MIN_COLUMNS_TO_SELECT: usize = 2 * MIN_SELECTED_COLUMNS;
const MAX_ROUNDS: usize = 150;
/// The pilot ends after so many rounds in a row with no split that beats noise.
const ROUNDS_WITHOUT_SIGNAL: usize = 5;
const THRESHOLDS_PER_COLUMN: f64 = 255.0;

/// Whether the pilot used each feature, or `None` if leaving the others out would save little.
pub fn select_features(
    mut pilot: Booster<'_>,
    width: usize,
    derived: &[DerivedColumn],
    is_out_of_time: impl Fn() -> bool,
) -> Result<Option<Vec<bool>>> {
    // About the largest chi-square among the splits of columns that are only noise.
    let noise = 2.0 * ln(width as f64 * THRESHOLDS_PER_COLUMN);
    let mut is_used = vec![false; width];
    let mut last_signal = 0;
    for round in 0..MAX_ROUNDS {
        for split in pilot.grow(round, Some(1.0))?.iter().flat_map(|tree| &tree.splits) {
            let column = split.column as usize;
            let sources =
                column.checked_sub(width).map_or([column; 2], |at| derived[at].features());
            sources.into_iter().for_each(|feature| is_used[feature] = true);
        }
        if pilot.grower.take_max_chi_square() > noise {
            last_signal = round;
        }
        let used = is_used.iter().filter(|&&is_used| is_used).count();
        if 2 * used > width || is_out_of_time() {
            return Ok(None);
        }
        if used >= MIN_SELECTED_COLUMNS && round >= last_signal + ROUNDS_WITHOUT_SIGNAL {
            break;
        }
    }
    Ok(is_used.contains(&true).then_some(is_used))
}
