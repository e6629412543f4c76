//! The trees as a table of nodes, in the user's own names and values.

use serde_json::Value;
use tabmill_base::text::quoted;
use tabmill_learn::Target;
use tabmill_learn::parameters::{Settings, json};
use tabmill_table::bins::{ColumnBins, MISSING_BIN};
use tabmill_table::spelling::iso_time;
use tabmill_table::{ColumnSchema, Role, Schema};

use crate::derived::{Derived, Statistic};
use crate::predict::Ensemble;
use crate::rule::Rule;
use crate::tree::{Linked, sums_of_splits};

/// A split on a statistic of up to so many levels lists them. Others refer to a table of ranks.
const MOST_LISTED_LEVELS: usize = 64;

/// How the splits on one column are shown.
enum Shown<'a> {
    Own(&'a ColumnSchema, ColumnBins, u8),
    Ranks(String, &'a Statistic),
}

/// A tree's splits are its first nodes, so node 0 is its root, and its leaves follow them. The ranks
/// that splits refer to come after all trees.
pub fn of_ensemble(ensemble: &Ensemble, schema: &Schema, target: &Target) -> Vec<Settings> {
    let features: Vec<_> = schema.features().collect();
    let outputs = target.output_names();
    let shown = |position: usize| match ensemble.source(position) {
        Err(feature) => {
            Shown::Own(features[feature], ensemble.binning.columns[feature].clone(), MISSING_BIN)
        }
        Ok(Derived::Rebinned(feature, rule)) => {
            Shown::Own(features[*feature], rule.clone(), MISSING_BIN)
        }
        Ok(Derived::Statistic(own @ Statistic { levels, bins, .. })) => {
            let [first, second] = levels.features.map(|feature| features[feature]);
            let bin = |code: usize| bins[levels.find(code as u64)];
            if levels.stride == 0 && first.levels.len() <= MOST_LISTED_LEVELS {
                return Shown::Own(
                    first,
                    ColumnBins::Levels((1..=first.levels.len()).map(bin).collect()),
                    bin(0),
                );
            }
            let names = if levels.stride == 0 {
                first.name.clone()
            } else {
                format!("{}, {}", first.name, second.name)
            };
            let kind = if own.output.is_some() { "target" } else { "count" };
            Shown::Ranks(format!("{kind}_rank_{position}({names})"), own)
        }
    };
    let columns: Vec<Shown<'_>> = (0..ensemble.used.len()).map(shown).collect();
    let mut terms = Vec::new();
    for (number, tree) in ensemble.trees.iter().enumerate() {
        let links = ensemble.links(number);
        let splits = tree.splits.len();
        let output = Some(&outputs[number % outputs.len()]).filter(|_| outputs.len() > 1);
        let node = |link: Linked| match link {
            Linked::Split(split) => split,
            Linked::Leaf(leaf) => splits + leaf,
        };
        let rows = sums_of_splits(&tree.rows, &links).into_iter().chain(tree.rows.iter().copied());
        terms.extend(rows.enumerate().map(|(at, rows)| {
            let split =
                tree.splits.get(at).map(|split| columns[split.column as usize].split(split.rule));
            let [yes, no] = [0, 1].map(|side| json!(links.get(at).map(|sides| node(sides[side]))));
            let value = at.checked_sub(splits).map(|leaf| target.oriented(tree.values[leaf]));
            let (column, condition) = split.unzip();
            term([
                json!(number),
                json!(output),
                json!(at),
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
        let Shown::Ranks(name, Statistic { levels, bins, .. }) = column else { continue };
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
            (cells[3], cells[4], cells[8]) = (json!(name), json!(condition), json!(f64::from(bin)));
            terms.push(term(cells));
        }
    }
    terms
}

fn term(cells: [Value; 9]) -> Settings {
    let names = ["tree", "output", "node", "column", "condition", "yes", "no", "rows", "value"];
    names.into_iter().map(str::to_owned).zip(cells).collect()
}

impl Shown<'_> {
    /// Its name, and what holds for the rows that go left.
    fn split(&self, rule: Rule) -> (&str, String) {
        match self {
            Self::Own(schema, bins, gaps) => (&schema.name, condition(schema, bins, *gaps, rule)),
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

fn condition(schema: &ColumnSchema, bins: &ColumnBins, gaps: u8, rule: Rule) -> String {
    let right = rule.to_set();
    let values = match bins {
        ColumnBins::Levels(bins) => {
            let left = schema.levels.iter().zip(bins).filter(|(_, bin)| !right.contains(**bin));
            let left: Vec<String> = left.map(|(level, _)| json!(level).to_string()).collect();
            (!left.is_empty()).then(|| format!("in [{}]", left.join(", ")))
        }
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
                    None => format!("<= {edge:?}"),
                },
                None => "present".to_owned(),
            })
        }
    };
    let gaps = (!right.contains(gaps)).then(|| "missing".to_owned());
    values.into_iter().chain(gaps).collect::<Vec<_>>().join(" or ")
}
