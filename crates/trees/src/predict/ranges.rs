//! Splits of a numeric column that are not one threshold. An imported model has them if it sends
//! zero with the missing values.

use tabmill_learn::onnx::{DataType, Graph, ValueId};
use tabmill_table::bins::{Binning, ColumnBins, Edges};

use super::{ColumnSource, TreeEnsemble};
use crate::tree::derived::DerivedColumn;
use crate::tree::rule::SplitRule;

impl SplitRule {
    /// Whether, of a column with these `edges`, all values that go left are below all that go right.
    pub fn is_threshold(self, edges: &Edges) -> bool {
        let Self::Among(right) = self else { return true };
        (1..=edges.values().len() as u8 + 1).is_sorted_by_key(|bin| right.contains(bin))
    }
}

impl TreeEnsemble {
    /// The feature and the edges of the column at `position` in [`Self::used`], if it has edges.
    fn edges_of(&self, position: usize) -> Option<(usize, &Edges)> {
        let (feature, bins) = match self.source(position) {
            ColumnSource::Feature(feature) => (feature, &self.binning.columns[feature]),
            ColumnSource::Derived(DerivedColumn::Rebinned(feature, bins)) => (*feature, bins),
            ColumnSource::Derived(DerivedColumn::Statistic(_)) => return None,
        };
        if let ColumnBins::Edges(edges) = bins { Some((feature, edges)) } else { None }
    }

    /// If a numeric split is not one threshold, an equal ensemble that has none such, and its
    /// inputs. Each column with such a split becomes a further feature, whose levels are its bins.
    pub fn with_ranges_as_levels(
        &self,
        graph: &Graph,
        features: &[ValueId],
    ) -> Option<(Self, Vec<ValueId>)> {
        let mut positions = Vec::new();
        for split in self.trees.iter().flat_map(|tree| &tree.splits) {
            let position = split.column as usize;
            let has_ranges = |(_, edges)| !split.rule.is_threshold(edges);
            positions.extend(self.edges_of(position).is_some_and(has_ranges).then_some(position));
        }
        positions.sort_unstable();
        positions.dedup();
        positions.first()?;

        let width = self.binning.columns.len();
        let mut columns = self.binning.columns.clone();
        let mut inputs = features[..width].to_vec();
        for (feature, edges) in positions.iter().filter_map(|&position| self.edges_of(position)) {
            let (values, edges) = (features[feature], edges.values());
            let level = graph.cast(graph.count_edges(values, "Greater", edges), DataType::Double);
            inputs.push(graph.where_missing(values, values, level));
            columns.push(ColumnBins::Levels((1..=edges.len() as u8 + 1).collect()));
        }
        let mut trees = self.trees.clone();
        for split in trees.iter_mut().flat_map(|tree| &mut tree.splits) {
            let column = self.used[split.column as usize];
            split.column = match positions.binary_search(&(split.column as usize)) {
                Ok(index) => width + index,
                Err(_) if column < width => column,
                Err(_) => column + positions.len(),
            } as u32;
        }
        let (derived, base) = (self.derived.clone(), self.base_scores.clone());
        Some((Self::new(Binning { columns }, derived, base, vec![trees]), inputs))
    }
}
