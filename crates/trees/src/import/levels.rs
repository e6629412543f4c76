//! Bins the levels of a categorical feature so that every split is a set of bins.
//!
//! Levels share a bin for as long as no split separates them. A column takes splits until it would
//! need more bins than a byte has, so a feature of thousands of levels gets several columns.

use foldhash::HashMap;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};
use tabmill_table::ColumnSchema;
use tabmill_table::bins::{ColumnBins, MAX_BINS, MISSING_BIN};

use super::{Condition, FeatureColumns, SourceSplit};
use crate::tree::rule::{BinSet, SplitRule};

/// Earlier columns than the last so many are nearly full, and not worth trying.
const OPEN_COLUMNS: usize = 32;

struct Partition {
    bin_of_level: Vec<u8>,
    /// The number of levels in each bin.
    sizes: Vec<usize>,
}

impl Partition {
    fn new(levels: usize) -> Self {
        Self { bin_of_level: vec![1; levels], sizes: vec![0, levels] }
    }

    /// Divides each bin that has levels both in and outside `set`, if there are enough bins left.
    fn try_separate(&mut self, set: &[u32]) -> bool {
        let mut inside = [0; MAX_BINS + 1];
        set.iter().for_each(|&level| inside[usize::from(self.bin_of_level[level as usize])] += 1);
        let is_mixed = |&bin: &usize| (1..self.sizes[bin]).contains(&inside[bin]);
        let mixed: Vec<usize> = (0..self.sizes.len()).filter(is_mixed).collect();
        if self.sizes.len() + mixed.len() > MAX_BINS + 1 {
            return false;
        }
        let mut moved_to: [u8; MAX_BINS + 1] = std::array::from_fn(|bin| bin as u8);
        for bin in mixed {
            moved_to[bin] = self.sizes.len() as u8;
            self.sizes[bin] -= inside[bin];
            self.sizes.push(inside[bin]);
        }
        for &level in set {
            let bin = &mut self.bin_of_level[level as usize];
            *bin = moved_to[usize::from(*bin)];
        }
        true
    }
}

/// The split's levels in order, and whether they go right.
fn set_of(split: &SourceSplit) -> (Vec<u32>, bool) {
    let Condition::Among { levels, go_right } = &split.condition else {
        unreachable!("the splits of a categorical feature are checked");
    };
    let mut levels = levels.clone();
    levels.sort_unstable();
    levels.dedup();
    (levels, *go_right)
}

/// Each further column is paid for from `bytes_left`.
pub fn bin(
    feature: &ColumnSchema,
    splits: &[&SourceSplit],
    bytes_left: &mut usize,
) -> Result<FeatureColumns> {
    let levels = feature.levels.len();
    let sets: Vec<_> = splits.iter().map(|split| set_of(split)).collect();
    let mut partitions = vec![Partition::new(levels)];
    let mut column_of_set = HashMap::<&[u32], usize>::default();
    for (set, _) in &sets {
        if column_of_set.contains_key(&**set) {
            continue;
        }
        let mut open = partitions.len().saturating_sub(OPEN_COLUMNS)..partitions.len();
        let column = open.find(|&column| partitions[column].try_separate(set));
        column_of_set.insert(set, column.unwrap_or(partitions.len()));
        if column.is_none() {
            *bytes_left = bytes_left.checked_sub(levels).ok_or_else(|| too_large(feature))?;
            let mut partition = Partition::new(levels);
            partition.try_separate(set);
            partitions.push(partition);
        }
    }
    // Later sets have divided the bins further, so rules are made only now.
    let rule = |((set, go_right), split): (&(Vec<u32>, bool), &&SourceSplit)| {
        let column = column_of_set[&**set];
        let Partition { bin_of_level, sizes } = &partitions[column];
        let inside: BinSet = set.iter().map(|&level| bin_of_level[level as usize]).collect();
        let bins = (1..sizes.len()).map(|bin| bin as u8);
        let right = bins.filter(|&bin| inside.contains(bin) == *go_right);
        (
            column,
            SplitRule::Among(right.chain(split.missing_right.then_some(MISSING_BIN)).collect()),
        )
    };
    let rules = sets.iter().zip(splits).map(rule).collect();
    let columns = partitions.into_iter().map(|column| ColumnBins::Levels(column.bin_of_level));
    Ok(FeatureColumns { columns: columns.collect(), rules })
}

fn too_large(feature: &ColumnSchema) -> Error {
    Error::model_file(format!(
        "column {} has so many levels and splits that their bins would take over 256 MB. \
         Train with fewer levels or rounds",
        quoted(&feature.name)
    ))
}
