//! Encodes the columns of a table as features.

use std::borrow::Cow;

use tabmill_base::text::quoted;
use tabmill_base::{Error, Note, Result, Shard};

use super::feature::Feature;
use super::labels::{EncodedLabels, encode_labels};
use super::lookup;
use crate::encoder::FeatureEncoder;
use crate::encoder::local_time::localize_column;
use crate::parse::NotationResolver;
use crate::{Coded, Column, Data, Encoder, Features, Numbers, Role, Rows, Table, Zoned};

impl<'t> Features<'t> {
    /// Finds the encoder's features in `table`, by name if it has names and else by position.
    /// Unseen levels become missing values with a note, or with `strict` an error.
    pub fn new(
        encoder: &Encoder,
        table: &'t Table<'t>,
        rows: Rows<'t>,
        resolver: &NotationResolver,
        strict: bool,
    ) -> Result<(Self, Vec<Note>)> {
        if let Some(binned) = table.binned() {
            return binned
                .check_encoder(encoder)
                .map(|()| (Self::from_bins(binned, rows), Vec::new()));
        }
        Self::from_columns(encoder, &lookup::columns(encoder, table)?, rows, resolver, strict)
    }

    /// Encodes `columns`, of which there is one for each of the encoder's features.
    pub(crate) fn from_columns(
        encoder: &Encoder,
        columns: &[&'t Column<'t>],
        rows: Rows<'t>,
        resolver: &NotationResolver,
        strict: bool,
    ) -> Result<(Self, Vec<Note>)> {
        let mut notes = Vec::new();
        let columns = (encoder.features.iter().zip(columns))
            .map(|(encoder, column)| {
                Feature::encode(encoder, column, &rows, resolver, strict, &mut notes)
            })
            .collect::<Result<_>>()?;
        Ok((Self { columns, rows, binned: None, parent: None, shard: Shard::default() }, notes))
    }
}

impl<'t> Feature<'t> {
    fn encode(
        encoder: &FeatureEncoder,
        column: &'t Column<'t>,
        rows: &Rows<'_>,
        resolver: &NotationResolver,
        strict: bool,
        notes: &mut Vec<Note>,
    ) -> Result<Self> {
        match (encoder.role, column.data()) {
            (Role::Numeric, Data::Numbers(numbers)) => Ok(Self::Numbers(numbers.as_ref())),
            (Role::Datetime, Data::Times(times)) => {
                let times: &'t dyn Numbers = match times.zoned() {
                    Some(zoned) if encoder.local_time.is_none() => &*zoned.seconds,
                    _ => &**times,
                };
                Ok(Self::from_times(encoder, Box::new(times), rows, notes))
            }
            (Role::Text, _) => Ok(Self::from_texts(column.to_coded())),
            (Role::Numeric, Data::Times(_)) if !encoder.was_empty => Err(Error::data(format!(
                "column {} holds times, but has the role numeric. Convert them to numbers",
                quoted(&encoder.name)
            ))),
            _ => {
                let coded = column.to_coded();
                let encoded =
                    encode_labels(encoder, column.name(), &coded, rows, resolver, strict, notes)?;
                Ok(Self::from_labels(encoder, coded, encoded, rows, notes))
            }
        }
    }

    fn from_texts(coded: Cow<'t, Coded>) -> Self {
        let texts: Vec<Cow<'t, str>> = match &coded {
            Cow::Borrowed(coded) => coded
                .labels
                .iter()
                .map(|label| label.text().map_or_else(|| label.level().into(), Cow::from))
                .collect(),
            Cow::Owned(coded) => coded.labels.iter().map(|label| label.level().into()).collect(),
        };
        let is_missing = |text: &str| text.is_empty() || coded.origin.is_missing(text);
        let number_of_code = (texts.iter().enumerate())
            .map(|(code, text)| if is_missing(text) { f64::NAN } else { code as f64 })
            .collect();
        Self::Text { codes: Self::Mapped { coded, number_of_code, levels: None }.into(), texts }
    }

    fn from_labels(
        encoder: &FeatureEncoder,
        coded: Cow<'t, Coded>,
        encoded: EncodedLabels,
        rows: &Rows<'_>,
        notes: &mut Vec<Note>,
    ) -> Self {
        let has_levels = encoder.role == Role::Categorical && !encoder.is_ordered;
        let levels = has_levels.then(|| encoder.levels.len());
        let mapped = |coded, number_of_code| Self::Mapped { coded, number_of_code, levels };
        if encoder.local_time.is_none() {
            return mapped(coded, encoded.numbers);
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
        Self::from_times(encoder, times, rows, notes)
    }

    /// Puts times on the model's clock. A model that stored no clock takes every time as UTC.
    fn from_times(
        encoder: &FeatureEncoder,
        times: Box<dyn Numbers + 't>,
        rows: &Rows<'_>,
        notes: &mut Vec<Note>,
    ) -> Self {
        let Some(local) = &encoder.local_time else { return Self::Times(times) };
        let (times, note) = localize_column(&encoder.name, times, rows, local);
        notes.extend(note);
        Self::Times(times)
    }
}
