//! An ensemble as flat arrays. docs/deployment/model-file.md describes them.

use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Tensor};
use tabmill_table::bins::{Binning, ColumnBins, Edges};
use tabmill_table::{ColumnSchema, Role, Schema};

use super::TreeEnsemble;
use crate::tree::derived::{DerivedColumn, LevelKeys, Statistic};
use crate::tree::rule::{BinSet, SplitRule};
use crate::tree::{MAX_LEAVES, Split, Tree};

const MISSING_LEFT: u8 = 0;
const MISSING_RIGHT: u8 = 1;
const SET: u8 = 2;

/// This array is absent if every row has the same weight.
const LEAF_WEIGHTS: &str = "leaf_weights";

const REBINNED: u32 = 0;
const COUNT_STATISTIC: u32 = 1;
/// The code of a target statistic of output 0. Output `k` has this code plus `k`.
const TARGET_STATISTIC: u32 = 2;

pub fn store(ensemble: &TreeEnsemble) -> Stored {
    let mut rules: Vec<_> = ensemble.binning.columns.iter().collect();
    let mut derived = Vec::new();
    let mut keys = Vec::new();
    let mut ranks = Vec::new();
    for column in &ensemble.derived {
        let (kind, count) = match column {
            DerivedColumn::Rebinned(_, rule) => {
                rules.push(rule);
                (REBINNED, 0)
            }
            DerivedColumn::Statistic(Statistic { levels, output, bins }) => {
                keys.extend(levels.keys.iter().map(|&key| key as f64));
                ranks.extend(bins);
                (
                    output.map_or(COUNT_STATISTIC, |output| TARGET_STATISTIC + output as u32),
                    levels.keys.len(),
                )
            }
        };
        derived.extend([
            kind,
            column.features()[0] as u32,
            column.features()[1] as u32,
            count as u32,
        ]);
    }
    let mut edge_counts = Vec::new();
    let mut edges = Vec::new();
    let mut level_bins = Vec::new();
    for rule in rules {
        match rule {
            ColumnBins::Edges(column_edges) => {
                edge_counts.push(column_edges.values().len() as u32);
                edges.extend(column_edges.values());
            }
            ColumnBins::Levels(bins) => level_bins.extend(bins),
        }
    }
    let mut stored = Stored::from([
        ("edge_counts", Tensor::U32(edge_counts)),
        ("edges", Tensor::F64(edges)),
        ("level_bins", Tensor::U8(level_bins)),
        ("derived", Tensor::U32(derived)),
        ("statistic_keys", Tensor::F64(keys)),
        ("statistic_bins", Tensor::U8(ranks)),
        ("base_scores", Tensor::F64(ensemble.base_scores.clone())),
        ("round_ends", Tensor::U32(ensemble.round_ends.iter().map(|&end| end as u32).collect())),
    ]);
    stored.0.extend(
        store_trees(ensemble.trees.iter(), |position| ensemble.used[position as usize] as u32).0,
    );
    stored
}

/// Serializes trees as arrays. `column` maps a split's column to the number that is stored.
pub fn store_trees<'t>(
    trees: impl Iterator<Item = &'t Tree> + Clone,
    column: impl Fn(u32) -> u32,
) -> Stored {
    let splits = || trees.clone().flat_map(|tree| &tree.splits);
    let floats =
        |of: fn(&Tree) -> &[f64]| Tensor::F64(trees.clone().flat_map(of).copied().collect());
    let mut rules = Vec::new();
    for split in splits() {
        match split.rule {
            SplitRule::Above { bin, missing_right: false } => rules.extend([MISSING_LEFT, bin]),
            SplitRule::Above { bin, missing_right: true } => rules.extend([MISSING_RIGHT, bin]),
            SplitRule::Among(set) => rules.extend([SET].into_iter().chain(set.0)),
        }
    }
    let mut stored = Stored::from([
        ("split_counts", Tensor::U32(trees.clone().map(|tree| tree.splits.len() as u32).collect())),
        ("split_leaves", Tensor::U32(splits().map(|split| split.leaf).collect())),
        ("split_columns", Tensor::U32(splits().map(|split| column(split.column)).collect())),
        ("split_rules", Tensor::U8(rules)),
        ("split_gains", floats(|tree| &tree.gains)),
        ("leaf_rows", floats(|tree| &tree.rows)),
        ("leaf_values", floats(|tree| &tree.values)),
    ]);
    if trees.clone().any(|tree| tree.leaf_weights() != tree.rows) {
        stored.0.insert(LEAF_WEIGHTS.to_owned(), floats(Tree::leaf_weights));
    }
    stored
}

/// Reads what [`store`] wrote, and checks all that prediction relies on.
pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<TreeEnsemble> {
    let (binning, derived) = load_columns(stored, schema)?;
    let base = stored.f64s("base_scores")?;
    let trees = load_trees(stored, binning.columns.len() + derived.len())?;
    let values = trees.iter().flat_map(|tree| &tree.values);
    require(base.iter().chain(values).map(|value| value.abs()).sum::<f64>().is_finite(), "scores")?;
    require(base.len() == target.outputs(), "outputs")?;
    let count = trees.len();
    let mut trees = trees.into_iter();
    let mut rounds = Vec::new();
    for &end in stored.u32s("round_ends")? {
        let round_size = (end as usize).wrapping_sub(count - trees.len());
        require(round_size <= trees.len() && round_size.is_multiple_of(base.len()), "rounds")?;
        rounds.push(trees.by_ref().take(round_size).collect());
    }
    require(trees.len() == 0, "rounds")?;
    Ok(TreeEnsemble::new(binning, derived, base.to_vec(), rounds))
}

pub fn stored_rounds(stored: &Stored) -> usize {
    stored.u32s("round_ends").map_or(0, <[u32]>::len)
}

/// Reads what [`store_trees`] wrote for a table of `width` columns.
pub fn load_trees(stored: &Stored, width: usize) -> Result<Vec<Tree>> {
    let mut leaves = stored.u32s("split_leaves")?;
    let mut columns = stored.u32s("split_columns")?;
    let mut rules = stored.bytes("split_rules")?;
    let mut values = stored.f64s("leaf_values")?;
    require(values.iter().map(|value| value.abs()).sum::<f64>().is_finite(), "scores")?;
    let mut gains = stored.f64s("split_gains")?;
    let mut rows = stored.f64s("leaf_rows")?;
    require(
        gains.iter().all(|&gain| gain >= 0.0) && gains.iter().sum::<f64>().is_finite(),
        "gains",
    )?;
    let is_weighted = stored.0.contains_key(LEAF_WEIGHTS);
    let mut weights = if is_weighted { stored.f64s(LEAF_WEIGHTS)? } else { &[] };
    require(rows.iter().chain(weights).all(|rows| (0.0..1e18).contains(rows)), "rows")?;
    let mut trees = Vec::new();
    for &count in stored.u32s("split_counts")? {
        let count = count as usize;
        require(count < MAX_LEAVES, "trees")?;
        let mut splits = Vec::new();
        for (&leaf, &column) in take(&mut leaves, count)?.iter().zip(take(&mut columns, count)?) {
            require(leaf as usize <= splits.len() && (column as usize) < width, "splits")?;
            splits.push(Split { leaf, column, rule: load_rule(&mut rules)? });
        }
        let values = take(&mut values, count + 1)?.to_vec();
        let rows = take(&mut rows, count + 1)?.to_vec();
        let weights = take(&mut weights, if is_weighted { count + 1 } else { 0 })?.to_vec();
        trees.push(Tree {
            splits,
            values,
            rows,
            weights,
            gains: take(&mut gains, count)?.to_vec(),
        });
    }
    require(
        leaves.len()
            + columns.len()
            + rules.len()
            + values.len()
            + rows.len()
            + gains.len()
            + weights.len()
            == 0,
        "trees",
    )?;
    Ok(trees)
}

fn load_columns(stored: &Stored, schema: &Schema) -> Result<(Binning, Vec<DerivedColumn>)> {
    let mut counts = stored.u32s("edge_counts")?;
    let mut edges = stored.f64s("edges")?;
    let mut level_bins = stored.bytes("level_bins")?;
    let mut rule = |feature: &ColumnSchema| {
        if feature.role == Role::Categorical {
            return Ok(ColumnBins::Levels(take(&mut level_bins, feature.levels.len())?.to_vec()));
        }
        let column_edges = take(&mut edges, take(&mut counts, 1)?[0] as usize)?;
        Edges::checked(column_edges.to_vec()).map(ColumnBins::Edges).ok_or_else(|| invalid("bins"))
    };
    let features: Vec<&ColumnSchema> = schema.features().collect();
    let binning =
        Binning { columns: features.iter().copied().map(&mut rule).collect::<Result<_>>()? };
    let mut keys = stored.f64s("statistic_keys")?;
    let mut ranks = stored.bytes("statistic_bins")?;
    let (entries, rest) = stored.u32s("derived")?.as_chunks();
    let mut derived = Vec::new();
    for &[kind, first, second, count] in entries {
        let [first, second] = [first as usize, second as usize];
        let count = count as usize;
        require(first.max(second) < features.len(), "columns")?;
        if kind == REBINNED {
            derived.push(DerivedColumn::Rebinned(first, rule(features[first])?));
            continue;
        }
        require(
            [first, second].iter().all(|&feature| features[feature].role == Role::Categorical),
            "columns",
        )?;
        let stride = if first == second { 0 } else { features[second].levels.len() as u64 + 1 };
        let keys = take(&mut keys, count)?.iter().map(|&key| key as u64).collect();
        let levels = LevelKeys { features: [first, second], stride, keys };
        let bins = take(&mut ranks, count + 1)?.to_vec();
        derived.push(DerivedColumn::Statistic(Statistic {
            levels,
            output: kind.checked_sub(TARGET_STATISTIC).map(|output| output as usize),
            bins,
        }));
    }
    require(
        counts.len() + edges.len() + level_bins.len() + keys.len() + ranks.len() + rest.len() == 0,
        "bins",
    )?;
    Ok((binning, derived))
}

fn load_rule(bytes: &mut &[u8]) -> Result<SplitRule> {
    let kind = take(bytes, 1)?[0];
    if kind == SET {
        let set = take(bytes, size_of::<BinSet>())?;
        return Ok(SplitRule::Among(BinSet(std::array::from_fn(|byte| set[byte]))));
    }
    let bin = take(bytes, 1)?[0];
    require(kind == MISSING_LEFT || (kind == MISSING_RIGHT && bin > 0), "splits")?;
    Ok(SplitRule::Above { bin, missing_right: kind == MISSING_RIGHT })
}

fn take<'a, T>(items: &mut &'a [T], count: usize) -> Result<&'a [T]> {
    items.split_off(..count).ok_or_else(|| Error::model_file("an array is too short"))
}

fn require(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(what)) }
}

fn invalid(what: &str) -> Error {
    Error::model_file(format!("its {what} do not make sense"))
}
