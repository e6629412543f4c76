//! Summarises a column across the shards of a table, in a form that schema inference can read.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use tabmill_base::text::{grouped, quoted};
use tabmill_base::{Error, Result, Shard};

use crate::{Coded, Codes, Column, Data, Label, Origin, Rows, Tally};

/// The limit on a column's distinct labels, since every worker receives them all.
pub const MAX_SHARED_LABELS: usize = 1_000_000;

/// Some `rows` of a `shard`.
#[derive(Clone, Copy)]
pub struct ShardRows<'a> {
    /// The row numbers in the shard's local table.
    pub rows: &'a Rows<'a>,
    /// The shard, which covers all rows of that table.
    pub shard: &'a Shard,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum DataKind {
    Numbers,
    Times,
    Coded(Origin),
}

/// A hash that is the same in every process of one build.
pub fn hash(item: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    item.hash(&mut hasher);
    hasher.finish()
}

/// Joins the tallies of equal labels, in order of first appearance. `None` if there are too many.
fn merge_tallies(tallies: impl Iterator<Item = (Label, Tally)>) -> Option<Vec<(Label, Tally)>> {
    let mut by_key = HashMap::<String, (Label, Tally)>::new();
    for (label, tally) in tallies {
        let (_, total) =
            by_key.entry(label.typed_key()).or_insert((label, Tally { count: 0, ..tally }));
        total.first_row = total.first_row.min(tally.first_row);
        total.count += tally.count;
    }
    let mut merged: Vec<_> = by_key.into_values().collect();
    merged.sort_unstable_by_key(|(_, tally)| (tally.first_row, tally.count));
    (merged.len() <= MAX_SHARED_LABELS).then_some(merged)
}

impl ShardRows<'_> {
    /// The rows of all shards together.
    pub fn all_rows(self) -> Rows<'static> {
        Rows::Span(0..self.shard.count(self.rows.len()))
    }

    /// The type of the column in the first shard that has values in it.
    fn kind(self, column: &Column<'_>) -> DataKind {
        let kind = match column.data() {
            Data::Numbers(_) => DataKind::Numbers,
            Data::Times(_) => DataKind::Times,
            Data::Coded(coded) => DataKind::Coded(coded.origin),
        };
        self.shard.all_reduce((column.has_values(), kind), |a, b| if b.0 && !a.0 { b } else { a }).1
    }

    /// A column that stands for those of all shards. It has their type but no cells. If it is
    /// coded, or the caller `needs_labels`, it has their labels and counts.
    pub fn proxy_column(self, column: &Column<'_>, needs_labels: bool) -> Result<Column<'static>> {
        let name = column.name();
        let total = self.all_rows().len();
        let origin = match self.kind(column) {
            DataKind::Coded(origin) => origin,
            _ if needs_labels => Origin::Typed,
            DataKind::Numbers => return Ok(Column::all_missing(name, total)),
            DataKind::Times => return Ok(Column::all_missing(name, total).into_times()),
        };
        let coded = column.to_coded();
        let mut tallies = vec![Tally { first_row: usize::MAX, count: 0 }; coded.labels.len()];
        let mut rows = self.rows.iter();
        coded.codes.visit(self.rows, |code| {
            if let Some((row, tally)) = rows.next().zip(tallies.get_mut(code as usize)) {
                tally.first_row = tally.first_row.min(row);
                tally.count += 1;
            }
        });
        let used = coded.labels.iter().zip(tallies).filter(|(_, tally)| tally.count > 0);
        let local_tallies = merge_tallies(used.map(|(label, tally)| {
            (label.clone(), Tally { first_row: self.shard.position(tally.first_row), ..tally })
        }));
        let Some(all) =
            self.shard.all_reduce(local_tallies, |a, b| merge_tallies(a?.into_iter().chain(b?)))
        else {
            return Err(Error::data(format!(
                "column {} has over {} different labels, which is the limit for sharded training. \
                 Convert it to numbers or dates, merge its rare labels, or drop it",
                quoted(name),
                grouped(MAX_SHARED_LABELS)
            )));
        };
        let (labels, tallies) = all.into_iter().unzip();
        let order = coded.order.as_deref().cloned();
        let longer = |a: Option<Vec<Label>>, b| [b, a].into_iter().flatten().max_by_key(Vec::len);
        let order = self.shard.all_reduce(order, longer).map(Into::into);
        Ok(Column::coded(name, Coded::new(Codes::Tallied { rows: total, tallies }, labels, origin))
            .with_order(order))
    }
}
