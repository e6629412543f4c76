//! Extending an encoding with bits for the levels and value ranges that only later rows have.
//!
//! Existing bits keep their position and their meaning, so that trained clauses stay valid.

use std::cmp::Reverse;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};
use tabmill_table::{ColumnSchema, Features, Role, Schema};

use super::choose::{SAMPLE_ROWS, choose_for_column, default_n_bits, sample, sampled_numbers};
use super::{Bit, Encoding, Test, cuts};
use crate::parameters::Parameters;

/// New levels get no bit once their column has this many, so that a stream of identifiers cannot
/// grow the machine without bound.
const MAX_LEVEL_BITS: usize = 1024;

impl Encoding {
    /// Converts this encoding from the `old` schema to the `new` one, and appends bits for what is
    /// new in `features`. It must not be the encoding of an image, whose bits form whole planes.
    pub fn extend(
        mut self,
        params: &Parameters,
        old: &Schema,
        new: &Schema,
        features: &Features<'_>,
    ) -> Result<Self> {
        let rows = sample(features, SAMPLE_ROWS);
        for (feature, (old, new)) in old.features().zip(new.features()).enumerate() {
            let has_new_levels = old.levels != new.levels || old.order != new.order;
            let old_range = value_range(old);
            if !has_new_levels && old.role == new.role && old_range == value_range(new) {
                continue;
            }
            if self.by_feature[feature].is_empty() {
                // The column was empty or constant, so no clause depends on how it is encoded.
                let chosen = choose_for_column(params, features, feature, new, &rows)?;
                self.fill_values[feature] = self.append(feature, new, chosen);
                continue;
            }
            if has_new_levels {
                self.renumber_levels(feature, old, new)?;
                self.add_levels(feature, old, new);
            }
            let has_one_bit = params.encoder == "threshold" || params.threshold.is_some();
            if let Some([old_min, old_max]) = old_range
                && matches!(new.role, Role::Numeric | Role::Datetime)
                && !has_new_levels
                && !has_one_bit
            {
                let values = sampled_numbers(features, feature, new, &rows);
                let n_bits = params.n_bits.unwrap_or(default_n_bits(false));
                self.add_thresholds(feature, new, values, old_min, old_max, n_bits);
            }
        }
        Ok(self.indexed())
    }

    fn tests(&self, feature: usize) -> impl Iterator<Item = Test> {
        self.by_feature[feature].iter().map(|&bit| self.bits[bit as usize].test)
    }

    /// A level is encoded by its position, which changes when new levels are inserted before it.
    fn renumber_levels(
        &mut self,
        feature: usize,
        old: &ColumnSchema,
        new: &ColumnSchema,
    ) -> Result<()> {
        let positions = new_positions(levels(old), levels(new));
        let renumber = |value: f64| match positions.get(value as usize) {
            Some(&position) if value >= 0.0 => position as f64,
            _ => value,
        };
        for &bit in &self.by_feature[feature] {
            let test = &mut self.bits[bit as usize].test;
            *test = match *test {
                Test::Equals(level) => Test::Equals(renumber(level)),
                Test::Above(rank) => Test::Above(renumber(rank)),
                Test::Flag => Test::Above(renumber(0.0)),
                Test::Within(low, high) => Test::Within(renumber(low), renumber(high)),
                Test::Digit { .. } if !new.order.starts_with(&old.order) => {
                    return Err(Error::data(format!(
                        "column {} has new levels that change the ranks which bit_planes has learned. Train anew",
                        quoted(&new.name)
                    )));
                }
                unchanged => unchanged,
            };
        }
        self.fill_values[feature] = renumber(self.fill_values[feature]);
        Ok(())
    }

    /// Gives each new level a bit, the most frequent first. A level of an ordered category gets a
    /// threshold on each side instead.
    fn add_levels(&mut self, feature: usize, old: &ColumnSchema, new: &ColumnSchema) {
        let mut is_new = vec![true; levels(new).len()];
        for position in new_positions(levels(old), levels(new)) {
            is_new[position] = false;
        }
        let mut added: Vec<usize> = (0..is_new.len()).filter(|&level| is_new[level]).collect();
        let counts = new.summary.as_ref().map_or(&[][..], |summary| &summary.counts);
        added.sort_by_key(|&level| Reverse(counts.get(level)));
        let mut tests: Vec<Test> = self.tests(feature).collect();
        for level in added {
            let wanted = if new.role == Role::Categorical {
                vec![Test::Equals(level as f64)]
            } else {
                let ranks = level.saturating_sub(1)..(level + 1).min(is_new.len() - 1);
                ranks.map(|rank| Test::Above(rank as f64)).collect()
            };
            for test in wanted {
                if tests.len() < MAX_LEVEL_BITS && !tests.contains(&test) {
                    tests.push(test);
                    self.bits.push(Bit { feature, test });
                }
            }
        }
    }

    /// Chooses thresholds for `values` as a first fit would, and adds those that lie beyond the
    /// existing ones on a side where the range has grown.
    ///
    /// New thresholds keep a distance that is proportional to the span of the existing ones. So a
    /// column that always grows, such as a date, gains bits only logarithmically.
    fn add_thresholds(
        &mut self,
        feature: usize,
        column: &ColumnSchema,
        mut values: Vec<f64>,
        old_min: f64,
        old_max: f64,
        n_bits: usize,
    ) {
        let is_binary = values.iter().all(|&value| value == 0.0 || value == 1.0);
        for &bit in &self.by_feature[feature] {
            let test = &mut self.bits[bit as usize].test;
            match *test {
                Test::Flag if is_binary => return,
                // The same test, but no longer worded as "= 1" in rules.
                Test::Flag => *test = Test::Above(0.5),
                _ => {}
            }
        }
        let threshold = |test| if let Test::Above(cut) = test { Some(cut) } else { None };
        let mut thresholds: Vec<f64> = self.tests(feature).filter_map(threshold).collect();
        let lowest = thresholds.iter().copied().fold(old_max, f64::min);
        let highest = thresholds.iter().copied().fold(old_min, f64::max);
        let parts = 2.0 * n_bits as f64;
        let min_distance = (highest / parts - lowest / parts).max(0.0);
        let lower_end = if thresholds.is_empty() { old_min } else { lowest.max(old_min) };
        let upper_end = if thresholds.is_empty() { old_max } else { highest.min(old_max) };

        values.extend([old_min, old_max]);
        values.sort_unstable_by(f64::total_cmp);
        let grew_down = values[0] < old_min;
        let grew_up = values[values.len() - 1] > old_max;
        for cut in cuts::quantile_thresholds(&values, n_bits, column.role == Role::Datetime) {
            let is_beyond = (grew_down && cut < lower_end) || (grew_up && cut >= upper_end);
            if is_beyond && thresholds.iter().all(|other| (cut - other).abs() > min_distance) {
                thresholds.push(cut);
                self.bits.push(Bit { feature, test: Test::Above(cut) });
            }
        }
    }
}

/// The minimum and maximum of a column over all the rows that the model has seen.
fn value_range(column: &ColumnSchema) -> Option<[f64; 2]> {
    let summary = column.summary.as_ref()?;
    Some([summary.min?, summary.max?])
}

/// The levels of a categorical column or an ordered category, in the order of their codes.
fn levels(column: &ColumnSchema) -> &[String] {
    if column.role == Role::Categorical { &column.levels } else { &column.order }
}

/// The position in `new` of each level of `old`, which is a subsequence of it.
fn new_positions(old: &[String], new: &[String]) -> Vec<usize> {
    let mut remaining = new.iter().enumerate();
    let position =
        |level| remaining.find(|&(_, other)| other == level).map(|(position, _)| position);
    old.iter().map_while(position).collect()
}
