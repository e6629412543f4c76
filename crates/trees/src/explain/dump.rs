//! Dumps the trees as a table of nodes, with the user's column names and values.

use serde_json::Value;
use tabmill_base::text::quoted;
use tabmill_learn::Target;
use tabmill_learn::parameters::{Settings, json};
use tabmill_table::bins::{ColumnBins, Edges, MISSING_BIN};
use tabmill_table::parse::iso_time;
use tabmill_table::{ColumnSchema, Role, Schema};

use crate::predict::{ColumnSource, TreeEnsemble};
use crate::tree::derived::{DerivedColumn, Statistic};
use crate::tree::rule::{BinSet, SplitRule};
use crate::tree::{NodeRef, subtree_sums};

/// A split on a statistic of up to this many levels lists them. Others refer to a table of ranks.
const MAX_LISTED_LEVELS: usize = 64;

/// How the splits on one column are shown.
enum ColumnDisplay<'a> {
    /// In terms of a feature's values or levels.
    Values { schema: &'a ColumnSchema, bins: ColumnBins, missing_bin: u8 },
    /// In terms of a named statistic's ranks.
    Ranks(String, &'a Statistic),
}

/// A tree's splits are its first nodes, so node 0 is its root, and its leaves follow them. The
/// ranks that splits refer to come after all trees.
pub fn of_ensemble(ensemble: &TreeEnsemble, schema: &Schema, target: &Target) -> Vec<Settings> {
    let features: Vec<_> = schema.features().collect();
    let outputs = target.output_names();
    let shown = |position: usize| match ensemble.source(position) {
        ColumnSource::Feature(feature) => ColumnDisplay::Values {
            schema: features[feature],
            bins: ensemble.binning.columns[feature].clone(),
            missing_bin: MISSING_BIN,
        },
        ColumnSource::Derived(DerivedColumn::Rebinned(feature, rule)) => ColumnDisplay::Values {
            schema: features[*feature],
            bins: rule.clone(),
            missing_bin: MISSING_BIN,
        },
        ColumnSource::Derived(DerivedColumn::Statistic(
            statistic @ Statistic { levels, bins, .. },
        )) => {
            let [first, second] = levels.features.map(|feature| features[feature]);
            let bin = |code: usize| bins[levels.find(code as u64)];
            if levels.stride == 0 && first.levels.len() <= MAX_LISTED_LEVELS {
                let bins = ColumnBins::Levels((1..=first.levels.len()).map(bin).collect());
                return ColumnDisplay::Values { schema: first, bins, missing_bin: bin(0) };
            }
            let names = if levels.stride == 0 {
                first.name.clone()
            } else {
                format!("{}, {}", first.name, second.name)
            };
            let kind = if statistic.output.is_some() { "target" } else { "count" };
            ColumnDisplay::Ranks(format!("{kind}_rank_{position}({names})"), statistic)
        }
    };
    let columns: Vec<ColumnDisplay<'_>> = (0..ensemble.used.len()).map(shown).collect();
    let mut terms = Vec::new();
    for (number, tree) in ensemble.trees.iter().enumerate() {
        let links = ensemble.links(number);
        let splits = tree.splits.len();
        let output = Some(&outputs[number % outputs.len()]).filter(|_| outputs.len() > 1);
        let node = |link: NodeRef| match link {
            NodeRef::Split(split) => split,
            NodeRef::Leaf(leaf) => splits + leaf,
        };
        let rows = subtree_sums(&tree.rows, &links).into_iter().chain(tree.rows.iter().copied());
        terms.extend(rows.enumerate().map(|(index, rows)| {
            let split = tree
                .splits
                .get(index)
                .map(|split| columns[split.column as usize].split(split.rule));
            let [yes, no] =
                [0, 1].map(|side| json!(links.get(index).map(|sides| node(sides[side]))));
            let value = index.checked_sub(splits).map(|leaf| target.oriented(tree.values[leaf]));
            let (column, condition) = split.unzip();
            term([
                json!(number),
                json!(output),
                json!(index),
                json!(column),
                json!(condition),
                yes,
                no,
                json!(rows as u64),
                json!(value),
            ])
        }));
    }
    for column in &columns {
        let ColumnDisplay::Ranks(name, Statistic { levels, bins, .. }) = column else { continue };
        let level = |side: usize, code: u64| {
            json!(features[levels.features[side]].levels.get((code as usize).wrapping_sub(1)))
        };
        let condition = |&key: &u64| match levels.stride {
            0 => format!("is {}", level(0, key)),
            stride => format!("is {}", json!([level(0, key / stride), level(1, key % stride)])),
        };
        for (condition, &bin) in
            levels.keys.iter().map(condition).chain(["otherwise".to_owned()]).zip(bins)
        {
            let mut cells = [const { Value::Null }; 9];
            cells[3] = json!(name);
            cells[4] = json!(condition);
            cells[8] = json!(f64::from(bin));
            terms.push(term(cells));
        }
    }
    terms
}

fn term(cells: [Value; 9]) -> Settings {
    let names = ["tree", "output", "node", "column", "condition", "yes", "no", "rows", "value"];
    names.into_iter().map(str::to_owned).zip(cells).collect()
}

impl ColumnDisplay<'_> {
    /// The column's name, and the condition that holds for the rows that go left.
    fn split(&self, rule: SplitRule) -> (&str, String) {
        match self {
            Self::Values { schema, bins, missing_bin } => {
                (&schema.name, condition(schema, bins, *missing_bin, rule))
            }
            Self::Ranks(name, _) => (
                name,
                format!(
                    "<= {}",
                    (1..=u8::MAX).take_while(|&bin| !rule.to_set().contains(bin)).count()
                ),
            ),
        }
    }
}

/// Each range of values that goes left.
fn left_ranges(edges: &Edges, right: BinSet) -> String {
    let edges = edges.values();
    let goes_right = |interval: usize| right.contains(interval as u8 + 1);
    let intervals: Vec<usize> = (0..=edges.len()).collect();
    let runs = intervals.chunk_by(|&a, &b| goes_right(a) == goes_right(b));
    let ranges = runs.filter(|run| !goes_right(run[0])).map(|run| {
        let above = run[0].checked_sub(1).map(|edge| format!("> {:?}", edges[edge]));
        let up_to = edges.get(run[run.len() - 1]).map(|edge| format!("<= {edge:?}"));
        above.into_iter().chain(up_to).collect::<Vec<_>>().join(" and ")
    });
    ranges.collect::<Vec<_>>().join(" or ")
}

fn condition(schema: &ColumnSchema, bins: &ColumnBins, missing_bin: u8, rule: SplitRule) -> String {
    let right = rule.to_set();
    let values = match bins {
        ColumnBins::Levels(bins) => {
            let left = schema.levels.iter().zip(bins).filter(|(_, bin)| !right.contains(**bin));
            let left: Vec<String> = left.map(|(level, _)| json!(level).to_string()).collect();
            (!left.is_empty()).then(|| format!("in [{}]", left.join(", ")))
        }
        ColumnBins::Edges(edges) if !rule.is_threshold(edges) => Some(left_ranges(edges, right)),
        ColumnBins::Edges(edges) => {
            let below = (1..=u8::MAX).take_while(|&bin| !right.contains(bin)).count();
            below.checked_sub(1).map(|last| match edges.values().get(last) {
                Some(&edge) if !schema.order.is_empty() => {
                    let left = schema.order.iter().take((edge as usize).saturating_add(1));
                    format!(
                        "in [{}]",
                        Vec::from_iter(left.map(|level| json!(level).to_string())).join(", ")
                    )
                }
                Some(&edge) => match iso_time(edge).filter(|_| schema.role == Role::Datetime) {
                    Some(time) => format!("<= {}", quoted(time)),
                    None => schema
                        .boolean_condition(None, Some(edge))
                        .map_or_else(|| format!("<= {edge:?}"), str::to_owned),
                },
                None => "present".to_owned(),
            })
        }
    };
    let missing = (!right.contains(missing_bin)).then(|| "missing".to_owned());
    values.into_iter().chain(missing).collect::<Vec<_>>().join(" or ")
}
