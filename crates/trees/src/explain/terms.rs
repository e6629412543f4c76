//! The trees as a table of nodes, in the user's own names and values.

use tabmill_base::text::quoted;
use tabmill_learn::parameters::{Settings, json};
use tabmill_table::bins::{ColumnBins, MISSING_BIN};
use tabmill_table::spelling::iso_time;
use tabmill_table::{ColumnSchema, Role};

use crate::rule::Rule;
use crate::tree::{Linked, Tree};

/// A tree's splits are its first nodes, so node 0 is its root, and its leaves follow them.
pub fn of_tree<'c>(
    (number, class): (usize, Option<&String>),
    tree: &Tree,
    links: &[[Linked; 2]],
    column: impl Fn(u32) -> (&'c ColumnSchema, &'c ColumnBins),
) -> Vec<Settings> {
    let (rows, splits) = (tree.rows_of_splits(links), tree.splits.len());
    let node = |link: Linked| match link {
        Linked::Split(split) => split,
        Linked::Leaf(leaf) => splits + leaf,
    };
    let term = |at: usize| {
        let (split, leaf) = (tree.splits.get(at), at.checked_sub(splits));
        let own = split.map(|split| (column(split.column), split.rule));
        let term = json!({
            "tree": number,
            "class": class,
            "node": at,
            "column": own.map(|((schema, _), _)| &schema.name),
            "condition": own.map(|((schema, bins), rule)| condition(schema, bins, rule)),
            "yes": links.get(at).map(|sides| node(sides[0])),
            "no": links.get(at).map(|sides| node(sides[1])),
            "rows": leaf.map_or_else(|| rows[at], |leaf| tree.rows[leaf]) as u64,
            "value": leaf.map(|leaf| tree.values[leaf]),
        });
        term.as_object().cloned().unwrap_or_default()
    };
    (0..splits + tree.values.len()).map(term).collect()
}

/// What holds for the rows that go left.
fn condition(schema: &ColumnSchema, bins: &ColumnBins, rule: Rule) -> String {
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
                Some(&edge) => match iso_time(edge).filter(|_| schema.role == Role::Datetime) {
                    Some(time) => format!("<= {}", quoted(time)),
                    None => format!("<= {edge:?}"),
                },
                None => "present".to_owned(),
            })
        }
    };
    let gaps = (!right.contains(MISSING_BIN)).then(|| "missing".to_owned());
    values.into_iter().chain(gaps).collect::<Vec<_>>().join(" or ")
}
