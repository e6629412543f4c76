//! The encoded feature matrix that learners and predictors read.

mod binner;
mod encode;
mod feature;
mod labels;
mod lookup;
pub(crate) mod sample;

use tabmill_base::{Error, Result, Shard};

use self::feature::Feature;
use crate::binning::Binned;
use crate::{Column, Data, Numbers, Rows, StorageKind};

pub use binner::RowBinner;
pub use lookup::Lookup;

const ROWS_PER_READ: usize = 1 << 14;

/// Some rows of a table, encoded by a schema: the matrix that learners and predictors read.
pub struct Features<'t> {
    columns: Vec<Feature<'t>>,
    rows: Rows<'t>,
    binned: Option<&'t Binned>,
    /// The features that these are a view of, which hold the texts and time zones.
    parent: Option<&'t Features<'t>>,
    /// The place of its rows among those of all workers. A view of other rows is not sharded.
    pub(crate) shard: Shard,
}

impl<'t> Features<'t> {
    /// Some rows of a table that has only bins.
    pub fn from_bins(binned: &'t Binned, rows: Rows<'t>) -> Self {
        let columns = binned.binning.columns.iter().map(|_| Feature::Numbers(binned)).collect();
        Self { columns, rows, binned: Some(binned), parent: None, shard: Shard::default() }
    }

    /// The first so many `rows` of `columns` that are encoded already.
    pub fn from_columns_of_numbers(columns: &'t [Column<'t>], rows: usize) -> Self {
        let feature = |column: &'t Column<'t>| match column.data() {
            Data::Numbers(numbers) | Data::Times(numbers) => Feature::Numbers(&**numbers),
            Data::Coded(_) => unreachable!("encoded columns are numbers"),
        };
        let columns = columns.iter().map(feature).collect();
        let rows = Rows::Span(0..rows);
        Self { columns, rows, binned: None, parent: None, shard: Shard::default() }
    }

    /// The bins, if the table has nothing else.
    pub fn binned(&self) -> Option<&'t Binned> {
        self.binned
    }

    pub(crate) fn with_shard(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// The rows, as numbered in the table.
    pub fn rows(&self) -> &Rows<'t> {
        &self.rows
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The number of features.
    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Writes one feature's numbers at `rows` to the start of `buffer`, and returns that part.
    pub fn read<'b>(&self, column: usize, rows: &Rows<'_>, buffer: &'b mut [f64]) -> &'b [f64] {
        let out = &mut buffer[..rows.len()];
        self.columns[column].read(rows, out);
        out
    }

    /// Like [`Self::read`], but gives times as their local clock shows them.
    pub fn read_local(&self, column: usize, rows: &Rows<'_>, out: &mut [f64]) {
        self.read(column, rows, out);
        // A column that replaced a column of times keeps the offsets of the original.
        let replaced = || self.parent?.columns[column].zoned();
        if let Some(zoned) = self.columns[column].zoned().or_else(replaced) {
            let mut offsets = vec![0.0; rows.len()];
            zoned.offsets.read(rows, &mut offsets);
            out.iter_mut().zip(offsets).for_each(|(seconds, offset)| *seconds += offset);
        }
    }

    /// Like [`Self::read`], but returns a new vector.
    pub fn values(&self, column: usize, rows: &Rows<'_>) -> Vec<f64> {
        let mut values = vec![0.0; rows.len()];
        self.columns[column].read(rows, &mut values);
        values
    }

    /// Visits the position among `rows` and the value of each cell of a feature that is not zero.
    pub fn visit_non_zero(
        &self,
        column: usize,
        rows: &Rows<'_>,
        mut visit: impl FnMut(usize, f64),
    ) {
        let mut visit = |position: usize, value: f64| {
            if value != 0.0 {
                visit(position, value);
            }
        };
        if let StorageKind::Sparse(_) = self.storage_kind(column) {
            return self.visit_stored(column, rows, visit);
        }
        for (start, rows) in (0..).step_by(ROWS_PER_READ).zip(rows.chunks(ROWS_PER_READ)) {
            (start..)
                .zip(self.values(column, &rows))
                .for_each(|(position, value)| visit(position, value));
        }
    }

    /// Fails if the table has only bins, which a `reader` cannot use.
    pub fn require_values(&self, reader: &str) -> Result<()> {
        let message =
            || format!("the table has only bins, and {reader} needs its values. Give those");
        self.binned.map_or(Ok(()), |_| Err(Error::data(message())))
    }

    /// How one feature's cells are stored.
    pub fn storage_kind(&self, column: usize) -> StorageKind {
        match self.columns[column].storage_kind() {
            // All shards must lay their bins out alike, however many zeros each has.
            StorageKind::Sparse(_) if !self.shard.is_single_process() => StorageKind::Dense,
            kind => kind,
        }
    }

    /// One feature's numbers.
    pub fn column(&self, column: usize) -> &dyn Numbers {
        match &self.columns[column] {
            Feature::Numbers(numbers) => *numbers,
            mapped => mapped,
        }
    }

    /// A view of the same rows with other columns, which may include some of these.
    pub fn with_columns<'v>(
        &'v self,
        columns: impl IntoIterator<Item = &'v dyn Numbers>,
    ) -> Features<'v> {
        let columns = columns.into_iter().map(Feature::Numbers).collect();
        Features {
            columns,
            rows: self.rows.clone(),
            binned: self.binned,
            parent: None,
            shard: self.shard.clone(),
        }
    }

    /// A view in which `numbers` replace one feature.
    pub fn replacing<'v>(&'v self, feature: usize, numbers: &'v dyn Numbers) -> Features<'v> {
        let columns = (0..self.width())
            .map(|column| if column == feature { numbers } else { self.column(column) });
        Features { parent: Some(self), ..self.with_columns(columns) }
    }

    /// A view of the same features at other `rows` of the table.
    pub fn select<'v>(&'v self, rows: Rows<'v>) -> Features<'v> {
        Features {
            rows,
            parent: Some(self),
            shard: Shard::default(),
            ..self.with_columns((0..self.width()).map(|column| self.column(column)))
        }
    }

    /// A view of the same features and rows.
    pub fn view(&self) -> Features<'_> {
        Features { shard: self.shard.clone(), ..self.select(self.rows.clone()) }
    }

    /// Whether a feature's numbers stand for texts.
    pub fn is_text(&self, column: usize) -> bool {
        matches!(self.columns[column], Feature::Text { .. })
            || self.parent.is_some_and(|parent| parent.is_text(column))
    }

    /// The text that a `number` of a text feature stands for.
    pub fn text(&self, column: usize, number: f64) -> Option<&str> {
        match &self.columns[column] {
            Feature::Text { texts, .. } if !number.is_nan() => {
                texts.get(number as usize).map(|text| &**text)
            }
            _ => self.parent?.text(column, number),
        }
    }

    /// The rows to read at a time from each of `columns`. In memory they are few enough for a
    /// row-major matrix to stay in the cache, and on disk enough to be worth a system call.
    pub fn chunk_rows(&self, mut columns: impl Iterator<Item = usize>) -> usize {
        if columns.any(|column| self.storage_kind(column) == StorageKind::Spilled) {
            4096
        } else {
            256
        }
    }

    /// Visits the position among `rows` and the value of each stored entry of a sparse feature.
    pub fn visit_stored(&self, column: usize, rows: &Rows<'_>, mut visit: impl FnMut(usize, f64)) {
        if let Feature::Numbers(numbers) = self.columns[column] {
            numbers.visit_stored(rows.span(), &mut |stored, values| {
                let entries = stored.iter().zip(values);
                match rows {
                    Rows::Span(span) => {
                        entries.for_each(|(row, &value)| visit(row - span.start, value));
                    }
                    Rows::List(_) => entries
                        .filter_map(|(&row, &value)| Some((rows.position(row)?, value)))
                        .for_each(|(position, value)| visit(position, value)),
                }
            });
        }
    }

    /// The number of rows of each level, if the feature is categorical.
    pub(crate) fn level_counts(&self, column: usize) -> Option<Vec<u64>> {
        let Feature::Mapped { coded, number_of_code, levels } = &self.columns[column] else {
            return None;
        };
        let mut counts = vec![0; (*levels)?];
        for (code, rows) in coded.used_codes(&self.rows) {
            if !number_of_code[code].is_nan() {
                counts[number_of_code[code] as usize] += rows as u64;
            }
        }
        Some(counts)
    }
}
