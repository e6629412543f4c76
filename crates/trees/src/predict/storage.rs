//! An ensemble as flat arrays. docs/model-file.md describes them.

use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Tensor};
use tabmill_table::bins::{Binning, ColumnBins, Edges};
use tabmill_table::{Role, Schema};

use super::Ensemble;
use crate::rule::{BinSet, Rule};
use crate::tree::{MOST_LEAVES, Split, Tree};

const GAPS_LEFT: u8 = 0;
const GAPS_RIGHT: u8 = 1;
const SET: u8 = 2;

pub(super) fn store(ensemble: &Ensemble) -> Stored {
    let (mut edge_counts, mut edges, mut level_bins) = (Vec::new(), Vec::new(), Vec::new());
    for column in &ensemble.binning.columns {
        match column {
            ColumnBins::Edges(own) => {
                edge_counts.push(own.values().len() as u32);
                edges.extend(own.values());
            }
            ColumnBins::Levels(bins) => level_bins.extend(bins),
        }
    }
    let trees = || ensemble.trees.iter();
    let splits = || trees().flat_map(|tree| &tree.splits);
    let mut rules = Vec::new();
    for split in splits() {
        match split.rule {
            Rule::Above { bin, missing_right: false } => rules.extend([GAPS_LEFT, bin]),
            Rule::Above { bin, missing_right: true } => rules.extend([GAPS_RIGHT, bin]),
            Rule::Among(set) => rules.extend([SET].into_iter().chain(set.0)),
        }
    }
    Stored::from([
        ("edge_counts", Tensor::U32(edge_counts)),
        ("edges", Tensor::F64(edges)),
        ("level_bins", Tensor::U8(level_bins)),
        ("base_scores", Tensor::F64(ensemble.base.clone())),
        ("split_counts", Tensor::U32(trees().map(|tree| tree.splits.len() as u32).collect())),
        ("split_leaves", Tensor::U32(splits().map(|split| split.leaf).collect())),
        (
            "split_columns",
            Tensor::U32(
                splits().map(|split| ensemble.used[split.column as usize] as u32).collect(),
            ),
        ),
        ("split_gains", Tensor::F64(trees().flat_map(|tree| tree.gains.iter().copied()).collect())),
        ("leaf_rows", Tensor::F64(trees().flat_map(|tree| tree.rows.iter().copied()).collect())),
        ("split_rules", Tensor::U8(rules)),
        (
            "leaf_values",
            Tensor::F64(trees().flat_map(|tree| tree.values.iter().copied()).collect()),
        ),
    ])
}

/// Reads what [`store`] wrote, and checks all that prediction relies on.
pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<Ensemble> {
    let binning = load_binning(stored, schema)?;
    let base = stored.numbers("base_scores")?;
    let (mut leaves, mut columns) =
        (stored.counts("split_leaves")?, stored.counts("split_columns")?);
    let (mut rules, mut values) = (stored.bytes("split_rules")?, stored.numbers("leaf_values")?);
    require(base.iter().chain(values).map(|value| value.abs()).sum::<f64>().is_finite(), "scores")?;
    let (mut gains, mut rows) = (stored.numbers("split_gains")?, stored.numbers("leaf_rows")?);
    require(
        gains.iter().all(|&gain| gain >= 0.0) && gains.iter().sum::<f64>().is_finite(),
        "gains",
    )?;
    require(rows.iter().all(|rows| (0.0..1e18).contains(rows)), "rows")?;
    let mut trees = Vec::new();
    for &count in stored.counts("split_counts")? {
        let count = count as usize;
        require(count < MOST_LEAVES, "trees")?;
        let mut splits = Vec::new();
        for (&leaf, &column) in take(&mut leaves, count)?.iter().zip(take(&mut columns, count)?) {
            require(
                leaf as usize <= splits.len() && (column as usize) < binning.columns.len(),
                "splits",
            )?;
            splits.push(Split { leaf, column, rule: load_rule(&mut rules)? });
        }
        let (values, rows) =
            (take(&mut values, count + 1)?.to_vec(), take(&mut rows, count + 1)?.to_vec());
        trees.push(Tree { splits, values, rows, gains: take(&mut gains, count)?.to_vec() });
    }
    require(
        leaves.len() + columns.len() + rules.len() + values.len() + rows.len() + gains.len() == 0,
        "trees",
    )?;
    require(base.len() == target.outputs() && trees.len().is_multiple_of(base.len()), "outputs")?;
    Ok(Ensemble::new(binning, base.to_vec(), trees))
}

fn load_binning(stored: &Stored, schema: &Schema) -> Result<Binning> {
    let (mut counts, mut edges) = (stored.counts("edge_counts")?, stored.numbers("edges")?);
    let (mut level_bins, mut columns) = (stored.bytes("level_bins")?, Vec::new());
    for feature in schema.features() {
        columns.push(if feature.role == Role::Categorical {
            ColumnBins::Levels(take(&mut level_bins, feature.levels.len())?.to_vec())
        } else {
            let own = take(&mut edges, take(&mut counts, 1)?[0] as usize)?;
            ColumnBins::Edges(Edges::checked(own.to_vec()).ok_or_else(|| nonsense("bins"))?)
        });
    }
    require(counts.len() + edges.len() + level_bins.len() == 0, "bins")?;
    Ok(Binning { columns })
}

fn load_rule(bytes: &mut &[u8]) -> Result<Rule> {
    let kind = take(bytes, 1)?[0];
    if kind == SET {
        let set = take(bytes, size_of::<BinSet>())?;
        return Ok(Rule::Among(BinSet(std::array::from_fn(|byte| set[byte]))));
    }
    let bin = take(bytes, 1)?[0];
    require(kind == GAPS_LEFT || (kind == GAPS_RIGHT && bin > 0), "splits")?;
    Ok(Rule::Above { bin, missing_right: kind == GAPS_RIGHT })
}

fn take<'a, T>(items: &mut &'a [T], count: usize) -> Result<&'a [T]> {
    items.split_off(..count).ok_or_else(|| Error::model_file("an array is too short"))
}

fn require(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(nonsense(what)) }
}

fn nonsense(what: &str) -> Error {
    Error::model_file(format!("its {what} do not make sense"))
}
