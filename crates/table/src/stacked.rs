//! Concatenates the rows of several tables without copying their numbers.

use std::collections::HashMap;

use tabmill_base::Result;

use crate::column::longer_order;
use crate::{Coded, Column, Data, Label, Numbers, Rows, Table, Value};

struct Stacked<'a> {
    /// The numbers of each part; `None` if it has only missing values.
    parts: Vec<Option<&'a dyn Numbers>>,
    /// The first row of each part, followed by the total number of rows.
    starts: Vec<usize>,
}

impl Stacked<'_> {
    fn part_of(&self, row: usize) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }
}

impl Numbers for Stacked<'_> {
    fn rows(&self) -> usize {
        self.starts[self.parts.len()]
    }

    fn value(&self, row: usize) -> Value<'static> {
        let part = self.part_of(row);
        self.parts[part].map_or(Value::Missing, |numbers| numbers.value(row - self.starts[part]))
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        let mut done = 0;
        while done < rows.len() {
            let part = self.part_of(rows.at(done));
            let start = self.starts[part];
            let end = rows.count_below(self.starts[part + 1]);
            let out = &mut out[done..end];
            match (self.parts[part], rows.slice(done..end)) {
                (None, _) => out.fill(f64::NAN),
                (Some(numbers), Rows::Span(span)) => {
                    numbers.read(&Rows::Span(span.start - start..span.end - start), out)
                }
                (Some(numbers), Rows::List(list)) => numbers
                    .read(&Rows::List(&Vec::from_iter(list.iter().map(|row| row - start))), out),
            }
            done = end;
        }
    }
}

fn stacked<'a>(parts: &[&'a Column<'a>]) -> Column<'a> {
    let name = parts[0].name();
    let filled = || parts.iter().filter(|part| part.has_values());
    let origin = |part: &&Column<'_>| {
        if let Data::Coded(coded) = part.data() { Some(coded.origin) } else { None }
    };
    let typical = filled().next().unwrap_or(&parts[0]);
    if let Some(origin) = filled().chain([typical]).find_map(origin) {
        let mut codes = Vec::new();
        let mut labels = Vec::new();
        let mut code_of_label = HashMap::new();
        for coded in parts.iter().map(|part| part.to_coded()) {
            let code = |label: &Label| {
                *code_of_label.entry(label.typed_key()).or_insert_with(|| {
                    labels.push(label.clone());
                    labels.len() as u32 - 1
                })
            };
            let new_codes: Vec<u32> = coded.labels.iter().map(code).collect();
            let all = Rows::Span(0..coded.codes.len());
            coded.codes.visit(&all, |code| {
                codes.push(new_codes.get(code as usize).copied().unwrap_or(Coded::MISSING))
            });
        }
        let order = |part: &&Column<'_>| {
            if let Data::Coded(coded) = part.data() { coded.order.clone() } else { None }
        };
        let order = parts.iter().map(order).fold(None, longer_order);
        return Column::coded(name, Coded::new(codes, labels, origin)).with_order(order);
    }
    let numbers = |part: &&'a Column<'a>| match part.data() {
        Data::Numbers(numbers) | Data::Times(numbers) => Some(&**numbers as &dyn Numbers),
        Data::Coded(_) => None,
    };
    let ends = parts.iter().scan(0, |end, part| {
        *end += part.len();
        Some(*end)
    });
    let all = Stacked {
        parts: parts.iter().map(numbers).collect(),
        starts: [0].into_iter().chain(ends).collect(),
    };
    if let Some(zoned) = typical.zoned() {
        let offsets = parts.iter().map(|part| Some(&*part.zoned()?.offsets as &dyn Numbers));
        let offsets = Stacked { parts: offsets.collect(), starts: all.starts.clone() };
        let is_shared =
            filled().all(|part| part.zoned().is_some_and(|other| other.zone == zoned.zone));
        return Column::from_numbers(name, Box::new(all)).into_zoned(
            Column::from_numbers("", Box::new(offsets)),
            zoned.zone.as_deref().filter(|_| is_shared),
        );
    }
    let column = Column::from_numbers(name, Box::new(all));
    if matches!(typical.data(), Data::Times(_)) { column.into_times() } else { column }
}

impl<'a> Table<'a> {
    /// The rows of one or more tables that have the same columns.
    #[doc(hidden)]
    pub fn stacked(tables: &[&'a Table<'a>]) -> Result<Self> {
        let column = |index: usize| {
            stacked(&Vec::from_iter(tables.iter().map(|table| &table.columns()[index])))
        };
        Self::new((0..tables[0].columns().len()).map(column))
    }
}
