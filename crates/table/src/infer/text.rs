//! Columns of free text.

use tabmill_base::Note;
use tabmill_base::text::quoted;

use super::levels::present_labels;
use crate::{Column, ColumnSchema, Data, Label, Origin, Role, Rows};

/// A column with fewer distinct cells, or with fewer words in each, is categorical.
const MIN_DISTINCT_TEXTS: usize = 50;
const MIN_MEAN_WORDS: usize = 3;

/// Which columns of strings a learner reads as text, if they have no declared role.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TextUse {
    /// None: the learner cannot read text.
    #[default]
    Never,
    /// Those with many different cells of several words.
    Prose,
    /// All columns of strings.
    Strings,
}

impl TextUse {
    /// The note for a column that is used as text, instead of in its `inferred` role.
    pub(super) fn text_note(
        self,
        inferred: &ColumnSchema,
        column: &Column<'_>,
        rows: &Rows<'_>,
    ) -> Option<Note> {
        let (Data::Coded(coded), Role::Categorical | Role::Id) = (column.data(), inferred.role)
        else {
            return None;
        };
        (self != Self::Never && coded.origin != Origin::Declared).then_some(())?;
        let texts = present_labels(coded, rows).filter_map(Label::text);
        let (cells, words) = texts.fold((0, 0), |(cells, words), text| {
            (cells + 1, words + text.split_whitespace().count())
        });
        let is_text = match self {
            Self::Strings => inferred.role == Role::Categorical || words > cells,
            _ => cells >= MIN_DISTINCT_TEXTS && words >= MIN_MEAN_WORDS * cells,
        };
        is_text.then(|| {
            let message = format!(
                "column {} is taken as text, and its words are used. If its cells are labels, give it the \
                 role categorical (--role, or roles=)",
                quoted(column.name())
            );
            Note::new("read_as_text", message).with_column(column.name())
        })
    }
}
