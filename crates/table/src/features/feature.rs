//! One encoded column.

use std::borrow::Cow;

use crate::numbers::to_value;
use crate::{Coded, Codes, Numbers, Rows, StorageKind, Value, Zoned};

/// One encoded column.
pub(super) enum Feature<'t> {
    Numbers(&'t dyn Numbers),
    Times(Box<dyn Numbers + 't>),
    /// Labels, each of which stands for a number. `levels` is their count if it is categorical.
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
        to_value(number[0])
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

    fn storage_kind(&self) -> StorageKind {
        match self {
            Self::Numbers(numbers) => numbers.storage_kind(),
            Self::Times(times) => times.storage_kind(),
            Self::Text { codes, .. } => codes.storage_kind(),
            Self::Mapped { coded, .. } => match &coded.codes {
                Codes::Memory(_) | Codes::Tallied { .. } => StorageKind::Dense,
                Codes::Paged(numbers) => numbers.storage_kind(),
            },
        }
    }
}
