//! What the shards of a table have in a column, in a form that the usual inference can read.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use tabmill_base::text::{grouped, quoted};
use tabmill_base::{Error, Result, Shard};

use crate::{Coded, Codes, Column, Data, Label, Origin, Rows};

/// Every worker gets them all.
pub const MOST_LABELS: usize = 1_000_000;

/// Some `rows` of a `shard`.
#[derive(Clone, Copy)]
pub struct Counted<'a> {
    /// In the shard's own table.
    pub rows: &'a Rows<'a>,
    /// Of all rows of that table.
    pub shard: &'a Shard,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Kind {
    Numbers,
    Times,
    Coded(Origin),
}

/// A label with its first row and its number of rows.
type Tally = (Label, [usize; 2]);

/// Tells apart labels of different types too.
pub(crate) fn key(label: &Label) -> String {
    format!("{label:?}")
}

/// The same in every process of one build.
pub fn hash(item: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    item.hash(&mut hasher);
    hasher.finish()
}

fn joined(tallies: impl Iterator<Item = Tally>) -> Option<Vec<Tally>> {
    let mut all = HashMap::<String, Tally>::new();
    for (label, [first, rows]) in tallies {
        let own = &mut all.entry(key(&label)).or_insert((label, [first, 0])).1;
        *own = [own[0].min(first), own[1] + rows];
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_unstable_by_key(|own| own.1);
    (all.len() <= MOST_LABELS).then_some(all)
}

impl Counted<'_> {
    /// Those of all shards.
    pub fn all(self) -> Rows<'static> {
        Rows::Span(0..self.shard.count(self.rows.len()))
    }

    fn kind(self, column: &Column<'_>) -> Kind {
        let own = match column.data() {
            Data::Numbers(_) => Kind::Numbers,
            Data::Times(_) => Kind::Times,
            Data::Coded(coded) => Kind::Coded(coded.origin),
        };
        self.shard.merged((column.has_values(), own), |a, b| if b.0 && !a.0 { b } else { a }).1
    }

    /// A column of the right type. It has the labels of all, if it is coded or they `are_wanted`.
    pub fn stand_in(self, column: &Column<'_>, are_wanted: bool) -> Result<Column<'static>> {
        let name = column.name();
        let total = self.all().len();
        let origin = match self.kind(column) {
            Kind::Coded(origin) => origin,
            _ if are_wanted => Origin::Typed,
            Kind::Numbers => return Ok(Column::gaps(name, total)),
            Kind::Times => return Ok(Column::gaps(name, total).into_times()),
        };
        let coded = column.to_coded();
        let mut tallies = vec![[usize::MAX, 0]; coded.labels.len()];
        let mut rows = self.rows.iter();
        coded.codes.visit(self.rows, |code| {
            if let Some((row, own)) = rows.next().zip(tallies.get_mut(code as usize)) {
                *own = [own[0].min(row), own[1] + 1];
            }
        });
        let used = coded.labels.iter().zip(tallies).filter(|own| own.1[1] > 0);
        let own = joined(
            used.map(|(label, [first, rows])| (label.clone(), [self.shard.position(first), rows])),
        );
        let Some(all) = self.shard.merged(own, |a, b| joined(a?.into_iter().chain(b?))) else {
            return Err(Error::data(format!(
                "column {} has over {} different labels, more than the workers share. Convert it to numbers \
                 or dates, merge its rare labels, or drop it",
                quoted(name),
                grouped(MOST_LABELS)
            )));
        };
        let (labels, tallies) = all.into_iter().unzip();
        let order = coded.order.as_deref().cloned();
        let longer = |a: Option<Vec<Label>>, b| [b, a].into_iter().flatten().max_by_key(Vec::len);
        let order = self.shard.merged(order, longer).map(Into::into);
        Ok(Column::coded(name, Coded::new(Codes::Counted(total, tallies), labels, origin))
            .with_order(order))
    }
}
