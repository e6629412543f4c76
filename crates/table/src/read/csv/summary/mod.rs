//! Subtotals, averages and other rows that summarise a table, anywhere in it.
//!
//! A label only makes a row a candidate, since `Average` may be a rating and `Max` a name. Spotting
//! candidates while parsing is cheap. The first one starts an audit of the whole file, which
//! confirms the rows whose numbers equal the statistic that their label names.

mod audit;
mod evidence;

use std::borrow::Cow;

use foldhash::HashMap;

pub(super) use self::audit::{Audit, Summaries};
use super::header::Header;
use crate::parse::{self, CellKind, Decimal};
use crate::read::summary_words::{self, Phrase, Statistic, likely_words};

/// A label is among this many first filled cells, after the names of any enclosing groups.
pub(super) const MAX_LABEL_POSITION: usize = 4;
const MAX_AUDITED_COLUMNS: usize = 64;

/// Recognises the rows of one file that may be summaries.
pub(super) struct SummaryDetector {
    /// The columns that can hold a label. Those beyond are remarks beside the table.
    named_width: usize,
    numeric_columns: Vec<NumericColumn>,
    /// The values of the constant columns, such as a currency. A summary row may repeat them.
    constants: Vec<String>,
    /// Labels that are ordinary levels, each with its columns. `None` is any column.
    levels: HashMap<String, Vec<Option<usize>>>,
}

struct NumericColumn {
    index: usize,
    has_decimal_comma: bool,
}

/// The label of a candidate.
struct SummaryLabel<'c> {
    column: usize,
    text: &'c str,
    phrase: Phrase<'c>,
}

impl SummaryDetector {
    /// `samples` holds the first cells of each column.
    pub fn new(header: &Header, samples: &[Vec<&str>], decimal: Option<Decimal>) -> Self {
        let numeric = |(index, cells): (usize, &Vec<&str>)| {
            let cells = cells.iter().filter(|cell| !parse::is_missing_among_numbers(cell));
            let cells: Vec<_> = cells.take(100).map(|cell| CellKind::Number.parse(cell)).collect();
            let proves = |decimal: Decimal| {
                cells.iter().flatten().any(|number| number.evidence().proves[decimal as usize])
            };
            let has_decimal_comma = match decimal {
                Some(decimal) => decimal == Decimal::Comma,
                None => {
                    proves(Decimal::Comma) || (header.delimiter == b';' && !proves(Decimal::Point))
                }
            };
            let is_numeric = cells.iter().flatten().count() * 2 >= cells.len().max(1);
            is_numeric.then_some(NumericColumn { index, has_decimal_comma })
        };
        let named_width = header.named_width();
        let columns = samples.iter().take(named_width).enumerate();
        let numeric = columns.filter_map(numeric).take(MAX_AUDITED_COLUMNS).collect();
        let constant = |cells: &Vec<&str>| {
            let first = cells.iter().find(|cell| !cell.is_empty())?;
            let is_same = |cell: &&str| cell == first || cell.is_empty();
            cells.iter().all(is_same).then(|| (*first).to_owned())
        };
        let constants = samples.iter().filter_map(constant).take(MAX_AUDITED_COLUMNS).collect();
        Self { named_width, numeric_columns: numeric, constants, levels: HashMap::default() }
    }

    /// Registers a label as an ordinary level of one column, or of any, so that it starts no audit.
    pub fn add_level(&mut self, label: String, column: Option<usize>) {
        self.levels.entry(label).or_default().push(column);
    }

    /// Whether a row has a level that the model was trained on, and so is no total.
    pub fn has_known_level(&self, cells: &[Cow<'_, str>]) -> bool {
        cells
            .iter()
            .filter_map(|cell| self.levels.get(&**cell))
            .any(|columns| columns.contains(&None))
    }

    pub fn is_level(&self, label: &str, column: usize) -> bool {
        let columns = self.levels.get(label);
        let covers = |known: &Option<usize>| known.is_none_or(|known| known == column);
        columns.is_some_and(|columns| columns.iter().any(covers))
    }

    #[inline]
    pub fn is_candidate(&self, cells: &[Cow<'_, str>]) -> bool {
        self.label(cells).is_some()
    }

    #[inline]
    fn label<'c>(&self, cells: &'c [Cow<'_, str>]) -> Option<SummaryLabel<'c>> {
        let cells = &cells[..cells.len().min(self.named_width)];
        let mut filled = 0;
        for (column, text) in cells.iter().enumerate() {
            filled += usize::from(!text.is_empty());
            if filled > MAX_LABEL_POSITION {
                break;
            }
            if likely_words(text) != 0
                && !self.is_level(text, column)
                && let Some(phrase) = summary_words::phrase(text)
            {
                let label = SummaryLabel { column, text, phrase };
                if self.is_plausible(&label, cells) {
                    return Some(label);
                }
            }
        }
        // A row of totals may have no label at all, in a table whose other rows have text.
        let first = cells.first().filter(|first| first.is_empty())?;
        let has_text = self.numeric_columns.len() < self.named_width;
        let label = SummaryLabel {
            column: 0,
            text: first,
            phrase: Phrase { statistic: Statistic::All, rest: "" },
        };
        (has_text && !self.is_level("", 0) && self.is_plausible(&label, cells)).then_some(label)
    }

    /// Whether the rest of the row is like a summary: it has numbers, and no text after its label
    /// unless that clearly means a total.
    fn is_plausible(&self, label: &SummaryLabel<'_>, cells: &[Cow<'_, str>]) -> bool {
        let Phrase { statistic, rest } = label.phrase;
        // Many names start with `Total`, but few end with it.
        let is_plain_total = statistic == Statistic::Subtotal
            || (statistic == Statistic::Total && label.text.starts_with(rest));
        let has_digit = |cell: &str| cell.bytes().any(|byte| byte.is_ascii_digit());
        let is_text = |cell: &Cow<'_, str>| {
            !has_digit(cell)
                && cell != label.text
                && !self.constants.iter().any(|text| text == cell)
                && !parse::is_missing_among_numbers(cell)
        };
        let has_number = |column: &NumericColumn| {
            column.index != label.column
                && cells.get(column.index).is_some_and(|cell| has_digit(cell))
        };
        (is_plain_total || !cells[label.column + 1..].iter().any(is_text))
            && self.numeric_columns.iter().any(has_number)
    }

    /// The numbers of a row, in the order of `numeric_columns`.
    fn numbers<'s>(&'s self, cells: &'s [Cow<'_, str>]) -> impl Iterator<Item = Option<f64>> {
        self.numeric_columns.iter().map(|column| {
            let cell = cells.get(column.index).filter(|cell| !cell.is_empty())?;
            let plain = cell.parse().ok().filter(|_| !column.has_decimal_comma);
            let formatted = || {
                let ways = CellKind::Number.parse(cell)?.values;
                let way = usize::from(column.has_decimal_comma);
                ways[way].or(ways[1 - way])?.number()
            };
            plain.or_else(formatted).filter(|number| number.is_finite())
        })
    }
}
