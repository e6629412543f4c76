//! Operations across the columns of a row: choosing one, finding the largest, and sorting.

use crate::arithmetic::Comparison;
use crate::builder::{Builder, Scalar};
use crate::dialect::Dialect;
use crate::steps::Steps;

impl Builder {
    /// The entry of `table` at `index`.
    pub fn select(&mut self, table: &[Scalar], index: &Scalar) -> Scalar {
        let number =
            |entry: &Scalar| if let Scalar::Number(number) = entry { Some(*number) } else { None };
        if let Scalar::Number(index) = *index {
            return table[index as usize].clone();
        }
        if let Some(numbers) = table.iter().map(number).collect::<Option<Vec<_>>>() {
            return index.through(Steps::of_table(&numbers));
        }
        let mut text = format!("CASE {}", self.operand(index));
        for (position, entry) in table.iter().enumerate() {
            text += &format!(" WHEN {position} THEN {}", self.operand(entry));
        }
        self.scalar(text + " END")
    }

    /// The largest of `values`, which are all NULL or none.
    pub fn largest(&mut self, values: &[Scalar]) -> Scalar {
        // SQLite's functions take at most 127 arguments, and with one this is an aggregate.
        const ARGUMENTS: usize = 100;
        match values {
            [value] => value.clone(),
            _ if values.len() > ARGUMENTS => {
                let parts = Vec::from_iter(values.chunks(ARGUMENTS).map(|part| self.largest(part)));
                self.largest(&parts)
            }
            _ => {
                let name = if self.dialect == Dialect::Sqlite { "max" } else { "greatest" };
                let list = Vec::from_iter(values.iter().map(|value| self.operand(value)));
                self.scalar(format!("{name}({})", list.join(", ")))
            }
        }
    }

    /// The position of the first of the largest `values`.
    pub fn position_of_largest(&mut self, values: &[Scalar]) -> Scalar {
        let largest = self.largest(values);
        let mut text = format!("CASE {}", self.operand(&largest));
        for (position, value) in values.iter().enumerate() {
            let position = self.dialect.double(position as f64);
            text += &format!(" WHEN {} THEN {position}", self.operand(value));
        }
        self.scalar(text + " END")
    }

    /// Sorts `values` by Batcher's merge exchange, which takes few rounds of comparisons.
    pub fn sort(&mut self, values: &mut [Scalar]) {
        let count = values.len();
        for run in (0..count.next_power_of_two().ilog2()).map(|bit| 1_usize << bit) {
            for gap in (0..=run.ilog2()).rev().map(|bit| 1_usize << bit) {
                for low in gap % run..count.saturating_sub(gap) {
                    let high = low + gap;
                    if (low - gap % run) % (2 * gap) < gap && low / (2 * run) == high / (2 * run) {
                        let (a, b) = (values[low].clone(), values[high].clone());
                        values[low] = self.extreme(&a, &b, Comparison::Less);
                        values[high] = self.extreme(&a, &b, Comparison::Greater);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A network that sorts every sequence of zeros and ones sorts every sequence.
    #[test]
    fn the_sorting_network_sorts() {
        for count in 1..=9 {
            for bits in 0..1_u32 << count {
                let mut values =
                    Vec::from_iter((0..count).map(|bit| f64::from(bits >> bit & 1).into()));
                Builder::new(Dialect::Sqlite).sort(&mut values);
                assert!(values.is_sorted_by_key(|value| value.is(1.0)), "{bits:b}");
            }
        }
    }
}
