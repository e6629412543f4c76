//! The schema: the role, levels and distribution that each column had in training.

mod century;
mod clock;
mod declared;
mod identifier;
mod infer;
mod large;
mod ordered;
mod serial;
mod sharded;
mod summary;
mod text;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Context, Error, Note, Result, Shard};

pub use clock::Clock;
pub use declared::Declared;
pub use summary::Summary;
pub use text::TextUse;

use crate::spelling::{self, Kind, LeadingUnit, Reading};
use crate::{Column, Data, Encoder, Features, Label, Rows};

/// How a model uses a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Numbers; true and false count as 1 and 0.
    Numeric,
    /// Levels, matched by value.
    Categorical,
    /// Free text, of which a model uses the words.
    Text,
    /// Dates and times, used as seconds since 1970.
    Datetime,
    /// Not used, but repeated beside the predictions.
    Id,
    /// Not used.
    Dropped,
}

impl Role {
    const NAMES: [(&str, Self); 6] = [
        ("numeric", Self::Numeric),
        ("categorical", Self::Categorical),
        ("text", Self::Text),
        ("datetime", Self::Datetime),
        ("id", Self::Id),
        ("dropped", Self::Dropped),
    ];

    /// Whether the model predicts from such a column.
    pub fn is_feature(self) -> bool {
        !matches!(self, Self::Id | Self::Dropped)
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.into_iter().find(|(known, _)| *known == name);
        found.map(|(_, role)| role).ok_or_else(|| {
            let hint = suggestion(name, Self::NAMES.map(|(known, _)| known));
            Error::parameter(format!("there is no role {}. {hint}", quoted(name)))
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|(_, role)| role == self).try_for_each(|n| formatter.pad(n.0))
    }
}

/// One column, as it was at fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnSchema {
    /// Its name.
    pub name: String,
    /// How it is used.
    pub role: Role,
    /// The levels of a categorical column, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
    /// The levels of an ordered category, from the lowest. The column is numeric: a level's rank.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<String>,
    /// How its times were given. Models that lack it read every time as UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<Clock>,
    /// Whether a dash stood for zero, as in accounts, and not for a missing value.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dash_is_zero: bool,
    /// The unit of cells such as `9:47`, unless they are times of day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) leading_unit: Option<LeadingUnit>,
    /// Words found in a column that was declared numeric or datetime. They are missing values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_words: Vec<String>,
    /// The distribution of a feature's values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
    /// The metadata that the user gave for it, unchanged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<serde_json::Value>,
}

impl ColumnSchema {
    /// The schema of a numeric column, with no summary yet.
    #[doc(hidden)]
    pub fn numeric(name: String) -> Self {
        Self {
            name,
            role: Role::Numeric,
            levels: Vec::new(),
            order: Vec::new(),
            clock: None,
            dash_is_zero: false,
            leading_unit: None,
            missing_words: Vec::new(),
            summary: None,
            metadata: None,
        }
    }

    /// Whether its cells are matched with [`Self::labels`].
    #[doc(hidden)]
    pub fn has_labels(&self) -> bool {
        self.role == Role::Categorical || !self.order.is_empty()
    }

    /// The levels, ordered or not, whose positions a learner sees.
    #[doc(hidden)]
    pub fn labels(&self) -> &Vec<String> {
        if self.order.is_empty() { &self.levels } else { &self.order }
    }

    /// The highest level of an ordered category whose rank is at most `number`.
    #[doc(hidden)]
    pub fn level_up_to(&self, number: f64) -> Option<&String> {
        self.order.get(number as usize).or(self.order.last()).filter(|_| number >= 0.0)
    }

    /// Records what only the whole column shows: its clock, its century, whether a dash is zero, and
    /// the unit of its durations.
    fn infer_notation(
        &mut self,
        column: &Column<'_>,
        rows: &Rows<'_>,
        shard: &Shard,
        resolver: &Reading,
    ) -> Result<Option<Note>> {
        let name = column.name();
        let resolve = |kind| match column.data() {
            Data::Coded(coded) => resolver.settle(name, kind, coded, rows),
            _ => Ok(0),
        };
        if self.role == Role::Datetime {
            let (clock, years) = Clock::infer(column, rows, resolve(Kind::Date)?, shard);
            self.clock = Some(Clock { dotted_order: resolver.dotted_order(name), ..clock });
            return Ok(years.note(name));
        }
        let depends_on_column = |label: &Label| {
            label.text().is_some_and(|text| spelling::is_dash(text) || text.contains(':'))
        };
        if let (Role::Numeric, Data::Coded(coded)) = (self.role, column.data())
            && self.order.is_empty()
        {
            if coded.labels.iter().any(depends_on_column) {
                resolve(Kind::Number)?;
            }
            let evidence = resolver.evidence(name);
            self.dash_is_zero = evidence.dash_is_zero();
            self.leading_unit = evidence.durations.unit();
            if let Some(note) = evidence.durations.note(name) {
                return Ok(Some(note));
            }
        }
        Ok(self.dash_is_zero.then(|| {
            let message = format!(
                "column {} is written as in accounts, so a dash is read as 0. If it is a missing \
                 value, say missing=- (--read, or read=)",
                quoted(name)
            );
            Note::new("dash_as_zero", message).about(name)
        }))
    }

    /// Whether training may have had missing values in it.
    #[doc(hidden)]
    pub fn has_gaps(&self) -> bool {
        self.summary.as_ref().is_none_or(|summary| summary.missing > 0)
    }

    /// Whether it is a feature that had no value in any row.
    #[doc(hidden)]
    pub fn was_empty(&self) -> bool {
        self.levels.is_empty() && self.summary.as_ref().is_some_and(|summary| summary.present == 0)
    }
}

/// The columns that a model was given, in order, without the target and the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// One entry for each column.
    pub columns: Vec<ColumnSchema>,
}

impl Schema {
    /// The columns that the model predicts from.
    pub fn features(&self) -> impl Iterator<Item = &ColumnSchema> {
        self.columns.iter().filter(|column| column.role.is_feature())
    }

    /// Replaces the summaries with those of `features`.
    #[doc(hidden)]
    pub fn summarise(&mut self, features: &Features<'_>, context: &Context<'_>) -> Result<()> {
        let columns = self.columns.iter_mut().filter(|column| column.role.is_feature());
        columns
            .zip(Summary::of_features(features, context)?)
            .for_each(|(column, summary)| column.summary = Some(summary));
        Ok(())
    }

    /// Infers the schema from all of `rows`, and returns it with the encoded features and the notes.
    #[doc(hidden)]
    pub fn infer<'t>(
        columns: &[&'t Column<'t>],
        rows: Rows<'t>,
        declared: &Declared,
        resolver: &Reading,
        context: &Context<'_>,
    ) -> Result<(Self, Features<'t>, Vec<Note>)> {
        let (schema, notes) = Self::infer_roles(columns, &rows, declared, context)?;
        schema.encode_and_summarise(columns, (rows, Shard::default()), notes, resolver, context)
    }

    /// Infers the roles and levels, but no summaries.
    fn infer_roles(
        columns: &[&Column<'_>],
        rows: &Rows<'_>,
        declared: &Declared,
        context: &Context<'_>,
    ) -> Result<(Self, Vec<Note>)> {
        let inferred = context.map(columns, |column, _| {
            let role = declared.roles.get(column.name()).copied();
            let (mut schema, mut note) = infer::infer_column(column, rows, role)?;
            if role.is_none()
                && let Some(found) = declared.text.text_note(&schema, column, rows)
            {
                schema = infer::infer_column(column, rows, Some(Role::Text))?.0;
                note = note.filter(|note| note.code == "unread_dates").or(Some(found));
            }
            if declared.drops_dates && schema.role == Role::Datetime {
                let message = format!(
                    "column {} has dates, which an exported model cannot read, so it is left out. To use it, give it as numbers",
                    quoted(column.name())
                );
                (schema.role, note) = (Role::Dropped, Some(Note::new("not_exportable", message).about(column.name())));
            }
            declared.apply(&mut schema, column, rows).map(|()| (schema, note))
        })?;
        let (schemas, notes): (Vec<_>, Vec<_>) = inferred.into_iter().collect::<Result<_>>()?;
        Ok((Self { columns: schemas }, notes.into_iter().flatten().collect()))
    }

    fn encode_and_summarise<'t>(
        self,
        columns: &[&'t Column<'t>],
        (rows, shard): (Rows<'t>, Shard),
        mut notes: Vec<Note>,
        resolver: &Reading,
        context: &Context<'_>,
    ) -> Result<(Self, Features<'t>, Vec<Note>)> {
        let mut schema = self;
        for (column, column_schema) in columns.iter().zip(&mut schema.columns) {
            notes.extend(column_schema.infer_notation(column, &rows, &shard, resolver)?);
        }
        let used = columns
            .iter()
            .zip(&schema.columns)
            .filter(|(_, column_schema)| column_schema.role.is_feature());
        let used: Vec<_> = used.map(|(column, _)| *column).collect();
        let (features, _) =
            Features::of_columns(&Encoder::new(&schema), &used, rows, resolver, false)?;
        let features = features.with_shard(shard);
        notes.extend(resolver.thousands_notes());
        schema.summarise(&features, context)?;
        for ColumnSchema { clock, summary, .. } in &mut schema.columns {
            if let Some((clock, summary)) = clock.as_mut().zip(summary.as_ref()) {
                clock.first_year =
                    century::centered_first_year(summary).unwrap_or(clock.first_year);
            }
        }
        let empty: Vec<_> = schema
            .features()
            .filter(|column| column.was_empty())
            .map(|column| &column.name)
            .collect();
        let empty = (!empty.is_empty()).then(|| {
            let message = format!("there is no value at all in {}", listed(&empty));
            Note::new("empty_columns", message).counting(empty.len())
        });
        Ok((schema, features, notes.into_iter().chain(empty).collect()))
    }
}
