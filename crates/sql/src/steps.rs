//! Step functions of one number. Comparisons, bins and tables are all of this kind, and so is any
//! formula of such functions, so a chain of them becomes a single look-up.

/// NaN stands for NULL, in the argument and in the values.
#[derive(Debug)]
pub struct Steps {
    /// The increasing upper ends of all pieces but the last. A piece includes its upper end.
    pub edges: Vec<f64>,
    /// The value on each piece. Neighbours differ.
    pub values: Vec<f64>,
    /// The value for NaN.
    pub missing: f64,
}

pub fn is_same(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

impl Steps {
    /// Tabulates a `function` that changes only just above some of the `edges`.
    pub fn of(edges: impl IntoIterator<Item = f64>, function: impl Fn(f64) -> f64) -> Self {
        let mut ends = Vec::from_iter(edges.into_iter().filter(|&edge| edge < f64::INFINITY));
        ends.sort_by(f64::total_cmp);
        let mut steps = Self { edges: Vec::new(), values: Vec::new(), missing: function(f64::NAN) };
        for end in ends.into_iter().chain([f64::INFINITY]) {
            let value = function(end);
            if steps.values.last().is_some_and(|&last| is_same(last, value)) {
                steps.edges.pop();
            } else {
                steps.values.push(value);
            }
            steps.edges.push(end);
        }
        steps.edges.pop();
        steps
    }

    /// The function from an index to its entry of `table`.
    pub fn of_table(table: &[f64]) -> Self {
        let last = table.len() - 1;
        Self::of((0..last).map(|index| index as f64), |index| {
            if index.is_nan() { index } else { table[last.min(index as usize)] }
        })
    }

    /// The function that has the given value at each key, and `default` elsewhere.
    pub fn of_pairs(mut pairs: Vec<(f64, f64)>, below: fn(f64) -> f64, default: f64) -> Self {
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self::of(pairs.iter().flat_map(|&(key, _)| [below(key), key]), |argument| {
            let found = pairs.get(pairs.partition_point(|&(key, _)| key < argument));
            found.filter(|&&(key, _)| key == argument).map_or(default, |&(_, value)| value)
        })
    }

    pub fn at(&self, argument: f64) -> f64 {
        if argument.is_nan() {
            return self.missing;
        }
        self.values[self.edges.partition_point(|&edge| edge < argument)]
    }

    pub fn constant(&self) -> Option<f64> {
        (self.edges.is_empty() && is_same(self.values[0], self.missing)).then_some(self.missing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_neighbours_are_merged() {
        let steps = Steps::of_table(&[5.0, 5.0, f64::NAN, f64::NAN, 7.0]);
        assert_eq!(steps.edges, [1.0, 3.0]);
        assert_eq!([0.0, 4.0].map(|index| steps.at(index)), [5.0, 7.0]);
    }

    #[test]
    fn a_key_matches_only_itself() {
        let steps = Steps::of_pairs(vec![(2.0, 1.0), (0.0, 3.0)], f64::next_down, -1.0);
        let arguments = [-1e-320, -0.0, 1.0, 2.0, 2.0_f64.next_up(), f64::NAN];
        assert_eq!(
            arguments.map(|argument| steps.at(argument)),
            [-1.0, 3.0, -1.0, 1.0, -1.0, -1.0]
        );
    }
}
