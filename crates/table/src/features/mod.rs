mod labels;
pub(crate) mod local_time;
mod lookup;

use std::borrow::Cow;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Note, Result, Shard};

pub use self::lookup::Lookup;
use crate::bins::{Binned, ColumnBins};
use crate::encoder::FeatureEncoder;
use crate::spelling::Reading;
use crate::{
    Coded, Codes, Column, Data, Encoder, Keeping, Numbers, Role, Rows, Table, Value, Zoned,
};

const ROWS_PER_READ: usize = 1 << 14;

/// Some rows of a table, encoded by a schema: the matrix that learners and predictors read.
pub struct Features<'t> {
    columns: Vec<Feature<'t>>,
    rows: Rows<'t>,
    binned: Option<&'t Binned>,
    /// The features that these are a view of, which hold the texts and time zones.
    parent: Option<&'t Features<'t>>,
    /// The place of its rows among those of all workers. A view is not sharded.
    pub(crate) shard: Shard,
}
/// One encoded column.
enum Feature<'t> {
    Numbers(&'t dyn Numbers),
    Times(Box<dyn Numbers + 't>),
    Mapped {
        coded: Cow<'t, Coded>,
        number_of_code: Vec<f64>,
        levels: Option<usize>,
    },
    /// Free text. A cell's number is the index of its text.
    Text {
        codes: Box<Feature<'t>>,
        texts: Vec<Cow<'t, str>>,
    },
}

impl Numbers for Feature<'_> {
    fn rows(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.rows(),
            Self::Times(times) => times.rows(),
            Self::Text { codes, .. } => codes.rows(),
            Self::Mapped { coded, .. } => coded.codes.len(),
        }
    }

    fn value(&self, row: usize) -> Value<'static> {
        let mut number = [0.0];
        self.read(&Rows::Span(row..row + 1), &mut number);
        crate::numbers::cell(number[0])
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        match self {
            Self::Numbers(numbers) => numbers.read(rows, out),
            Self::Times(times) => times.read(rows, out),
            Self::Text { codes, .. } => codes.read(rows, out),
            Self::Mapped { coded, number_of_code, .. } => {
                let mut slots = out.iter_mut();
                coded.codes.visit(rows, |code| {
                    if let Some(slot) = slots.next() {
                        *slot = *number_of_code.get(code as usize).unwrap_or(&f64::NAN);
                    }
                });
            }
        }
    }

    fn zoned(&self) -> Option<&Zoned<'_>> {
        match self {
            Self::Numbers(numbers) => numbers.zoned(),
            Self::Times(times) => times.zoned(),
            Self::Mapped { .. } | Self::Text { .. } => None,
        }
    }

    fn keeping(&self) -> Keeping {
        match self {
            Self::Numbers(numbers) => numbers.keeping(),
            Self::Times(times) => times.keeping(),
            Self::Text { codes, .. } => codes.keeping(),
            Self::Mapped { coded, .. } => match &coded.codes {
                Codes::Memory(_) | Codes::Counted(..) => Keeping::Dense,
                Codes::Paged(numbers) => numbers.keeping(),
            },
        }
    }
}

impl<'t> Feature<'t> {
    /// Puts times on the model's clock. A model that stored no clock takes every time as UTC.
    fn from_times(
        encoder: &FeatureEncoder,
        times: Box<dyn Numbers + 't>,
        rows: &Rows<'_>,
        notes: &mut Vec<Note>,
    ) -> Self {
        let Some(local) = &encoder.local_time else { return Self::Times(times) };
        let (times, note) = local_time::localize_column(&encoder.name, times, rows, local);
        notes.extend(note);
        Self::Times(times)
    }
}

impl<'t> Features<'t> {
    /// Finds the encoder's features in `table`, by name if it has names and else by position.
    /// Unseen levels become missing values with a note, or with `strict` an error.
    pub fn new(
        encoder: &Encoder,
        table: &'t Table<'t>,
        rows: Rows<'t>,
        resolver: &Reading,
        strict: bool,
    ) -> Result<(Self, Vec<Note>)> {
        if let Some(binned) = table.binned() {
            return binned
                .check_encoder(encoder)
                .map(|()| (Self::of_bins(binned, rows), Vec::new()));
        }
        Self::of_columns(encoder, &lookup::columns(encoder, table)?, rows, resolver, strict)
    }

    /// Some rows of a table that has only bins.
    pub fn of_bins(binned: &'t Binned, rows: Rows<'t>) -> Self {
        let columns = binned.binning.columns.iter().map(|_| Feature::Numbers(binned)).collect();
        Self { columns, rows, binned: Some(binned), parent: None, shard: Shard::default() }
    }

    /// The bins, if the table has nothing else.
    pub fn binned(&self) -> Option<&'t Binned> {
        self.binned
    }

    pub(crate) fn of_columns(
        encoder: &Encoder,
        columns: &[&'t Column<'t>],
        rows: Rows<'t>,
        resolver: &Reading,
        strict: bool,
    ) -> Result<(Self, Vec<Note>)> {
        let mut notes = Vec::new();
        let encode = |(encoder, column): (&FeatureEncoder, &&'t Column<'t>)| match (
            encoder.role,
            column.data(),
        ) {
            (Role::Numeric, Data::Numbers(numbers)) => Ok(Feature::Numbers(numbers.as_ref())),
            (Role::Datetime, Data::Times(times)) => {
                let times: &'t dyn Numbers = match times.zoned() {
                    Some(zoned) if encoder.local_time.is_none() => &*zoned.seconds,
                    _ => &**times,
                };
                Ok(Feature::from_times(encoder, Box::new(times), &rows, &mut notes))
            }
            (Role::Text, _) => {
                let coded = column.to_coded();
                let is_missing = |text: &str| text.is_empty() || coded.origin.is_missing(text);
                let texts: Vec<Cow<'t, str>> = match &coded {
                    Cow::Borrowed(coded) => coded
                        .labels
                        .iter()
                        .map(|label| label.text().map_or_else(|| label.level().into(), Cow::from))
                        .collect(),
                    Cow::Owned(coded) => {
                        coded.labels.iter().map(|label| label.level().into()).collect()
                    }
                };
                let number = |(code, text): (usize, &Cow<'_, str>)| {
                    if is_missing(text) { f64::NAN } else { code as f64 }
                };
                let number_of_code = texts.iter().enumerate().map(number).collect();
                Ok(Feature::Text {
                    codes: Feature::Mapped { coded, number_of_code, levels: None }.into(),
                    texts,
                })
            }
            (Role::Numeric, Data::Times(_)) if !encoder.was_empty => Err(Error::data(format!(
                "column {} holds times, but has the role numeric. Convert them to numbers",
                quoted(&encoder.name)
            ))),
            _ => {
                let coded = column.to_coded();
                let encoded = labels::encode_labels(
                    encoder,
                    (column.name(), &coded),
                    &rows,
                    resolver,
                    strict,
                    &mut notes,
                )?;
                let has_levels = encoder.role == Role::Categorical && !encoder.is_ordered;
                let levels = has_levels.then(|| encoder.levels.len());
                let mapped =
                    |coded, number_of_code| Feature::Mapped { coded, number_of_code, levels };
                if encoder.local_time.is_none() {
                    return Ok(mapped(coded, encoded.numbers));
                }
                let times: Box<dyn Numbers + 't> = if encoded.offsets.is_empty() {
                    Box::new(mapped(coded, encoded.numbers))
                } else {
                    Box::new(Zoned {
                        seconds: Box::new(mapped(coded.clone(), encoded.numbers)),
                        offsets: Box::new(mapped(coded, encoded.offsets)),
                        zone: encoded.are_all_utc.then(|| Zoned::UTC.to_owned()),
                    })
                };
                Ok(Feature::from_times(encoder, times, &rows, &mut notes))
            }
        };
        let columns = encoder.features.iter().zip(columns).map(encode).collect::<Result<_>>()?;
        Ok((Self { columns, rows, binned: None, parent: None, shard: Shard::default() }, notes))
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
        if let Keeping::Sparse(_) = self.keeping(column) {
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

    /// Writes one feature's bins at `rows` to the start of `bins`. `buffer` is scratch space.
    pub fn bin(
        &self,
        column: usize,
        rule: &ColumnBins,
        rows: &Rows<'_>,
        buffer: &mut [f64],
        bins: &mut [u8],
    ) {
        let bins = &mut bins[..rows.len()];
        match (&self.columns[column], rule) {
            (Feature::Numbers(numbers), ColumnBins::Edges(edges))
                if numbers.read_bytes(rows, bins) =>
            {
                let bin_of_byte = edges.bins_of_bytes();
                bins.iter_mut().for_each(|byte| *byte = bin_of_byte[usize::from(*byte)]);
            }
            _ => rule.bin_all(self.read(column, rows, buffer), bins),
        }
    }

    /// How one feature's cells are stored.
    pub fn keeping(&self, column: usize) -> Keeping {
        self.columns[column].keeping()
    }

    /// One feature's numbers.
    pub fn column(&self, column: usize) -> &dyn Numbers {
        match &self.columns[column] {
            Feature::Numbers(numbers) => *numbers,
            mapped => mapped,
        }
    }

    /// A view of the same rows with other columns, which may include some of these.
    pub fn with<'v>(&'v self, columns: impl IntoIterator<Item = &'v dyn Numbers>) -> Features<'v> {
        let columns = columns.into_iter().map(Feature::Numbers).collect();
        Features {
            columns,
            rows: self.rows.clone(),
            binned: self.binned,
            parent: None,
            shard: Shard::default(),
        }
    }

    /// A view in which `numbers` replace one feature.
    pub fn replacing<'v>(&'v self, feature: usize, numbers: &'v dyn Numbers) -> Features<'v> {
        let columns = (0..self.width())
            .map(|column| if column == feature { numbers } else { self.column(column) });
        Features { parent: Some(self), ..self.with(columns) }
    }

    /// A view of the same features at other `rows` of the table.
    pub fn select<'v>(&'v self, rows: Rows<'v>) -> Features<'v> {
        Features {
            rows,
            parent: Some(self),
            ..self.with((0..self.width()).map(|column| self.column(column)))
        }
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
        if columns.any(|column| self.keeping(column) == Keeping::Spilled) { 4096 } else { 256 }
    }

    /// Visits the position among `rows` and the value of each stored entry of a sparse feature.
    pub fn visit_stored(&self, column: usize, rows: &Rows<'_>, mut visit: impl FnMut(usize, f64)) {
        if let Feature::Numbers(numbers) = self.columns[column] {
            numbers.visit_stored(rows.span(), &mut |row, value| {
                rows.position(row).into_iter().for_each(|position| visit(position, value));
            });
        }
    }

    /// The number of rows of each level, if the feature is categorical.
    pub(crate) fn level_counts(&self, column: usize) -> Option<Vec<u64>> {
        let Feature::Mapped { coded, number_of_code, levels } = &self.columns[column] else {
            return None;
        };
        let mut counts = vec![0; (*levels)?];
        for (code, rows) in coded.used(&self.rows) {
            if !number_of_code[code].is_nan() {
                counts[number_of_code[code] as usize] += rows as u64;
            }
        }
        Some(counts)
    }
}
