//! Subtotals, averages and other rows that summarise a table, anywhere in it.
//!
//! A label only makes a row a candidate, since `Average` may be a rating and `Max` a name. Parsing
//! looks out for candidates, which costs little. The first one starts an audit of the whole file,
//! which leaves out the rows whose numbers are what their labels say.

mod audit;
mod evidence;
mod words;

use std::borrow::Cow;

use foldhash::HashMap;

pub(super) use self::audit::{Audit, LeftOut};
pub(super) use self::words::likely_words;
use self::words::{Phrase, Statistic};
use super::header::Header;
use crate::spelling::{self, Decimal, Kind};

/// A label follows at most the names of a few enclosing groups.
pub(super) const MAX_LABEL_PLACE: usize = 4;
const MAX_AUDITED_COLUMNS: usize = 64;

/// How to know a candidate in one file.
pub(super) struct Lookout {
    /// The columns that can hold a label. Those beyond are remarks beside the table.
    named_width: usize,
    numeric: Vec<NumericColumn>,
    /// The texts of the columns that have only one, such as a currency. A summary may repeat them.
    constants: Vec<String>,
    /// Labels that are ordinary levels, each with its columns. `None` is any column.
    levels: HashMap<String, Vec<Option<usize>>>,
}

struct NumericColumn {
    index: usize,
    has_decimal_comma: bool,
}

pub(in crate::read) fn may_label_summary(cell: &str) -> bool {
    words::phrase(cell).is_some()
}

/// The label of a candidate.
struct Label<'c> {
    column: usize,
    text: &'c str,
    phrase: Phrase<'c>,
}

impl Lookout {
    /// `samples` has some cells of each column.
    pub fn new(header: &Header, samples: &[Vec<&str>], decimal: Option<Decimal>) -> Self {
        let numeric = |(index, cells): (usize, &Vec<&str>)| {
            let cells = cells.iter().filter(|cell| !spelling::is_missing_among_numbers(cell));
            let cells: Vec<_> = cells.take(100).map(|cell| Kind::Number.spelled(cell)).collect();
            let proves = |way: Decimal| {
                cells.iter().flatten().any(|number| number.evidence().proves[way as usize])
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
        Self { named_width, numeric, constants, levels: HashMap::default() }
    }

    /// Takes a label as a level of one column or of any, so that it starts no audit.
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
        columns.is_some_and(|columns| columns.iter().any(|c| c.is_none_or(|c| c == column)))
    }

    #[inline]
    pub fn is_candidate(&self, cells: &[Cow<'_, str>]) -> bool {
        self.label(cells).is_some()
    }

    #[inline]
    fn label<'c>(&self, cells: &'c [Cow<'_, str>]) -> Option<Label<'c>> {
        let cells = &cells[..cells.len().min(self.named_width)];
        let mut filled = 0;
        for (column, text) in cells.iter().enumerate() {
            filled += usize::from(!text.is_empty());
            if filled > MAX_LABEL_PLACE {
                break;
            }
            if likely_words(text) != 0
                && !self.is_level(text, column)
                && let Some(phrase) = words::phrase(text)
            {
                let label = Label { column, text, phrase };
                if self.suits(&label, cells) {
                    return Some(label);
                }
            }
        }
        // Totals may have no label, where the other rows have text.
        let first = cells.first().filter(|first| first.is_empty())?;
        let has_text = self.numeric.len() < self.named_width;
        let label = Label {
            column: 0,
            text: first,
            phrase: Phrase { statistic: Statistic::All, rest: "" },
        };
        (has_text && !self.is_level("", 0) && self.suits(&label, cells)).then_some(label)
    }

    /// A summary has numbers, and unless its label is plainly a total, no text after that.
    fn suits(&self, label: &Label<'_>, cells: &[Cow<'_, str>]) -> bool {
        let Phrase { statistic, rest } = label.phrase;
        // `Total` also starts many names, but ends few.
        let is_plain_total = statistic == Statistic::Subtotal
            || (statistic == Statistic::Total && label.text.starts_with(rest));
        let has_digit = |cell: &str| cell.bytes().any(|byte| byte.is_ascii_digit());
        let is_text = |cell: &Cow<'_, str>| {
            !has_digit(cell)
                && cell != label.text
                && !self.constants.iter().any(|text| text == cell)
                && !spelling::is_missing_among_numbers(cell)
        };
        let has_number = |column: &NumericColumn| {
            column.index != label.column && cells.get(column.index).is_some_and(|c| has_digit(c))
        };
        (is_plain_total || !cells[label.column + 1..].iter().any(is_text))
            && self.numeric.iter().any(has_number)
    }

    /// The numbers of a row, in the order of `numeric`.
    fn numbers<'s>(&'s self, cells: &'s [Cow<'_, str>]) -> impl Iterator<Item = Option<f64>> {
        self.numeric.iter().map(|column| {
            let cell = cells.get(column.index).filter(|cell| !cell.is_empty())?;
            let plain = cell.parse().ok().filter(|_| !column.has_decimal_comma);
            let spelled = || {
                let ways = Kind::Number.spelled(cell)?.ways;
                let way = usize::from(column.has_decimal_comma);
                ways[way].or(ways[1 - way])?.number()
            };
            plain.or_else(spelled).filter(|number| number.is_finite())
        })
    }
}
