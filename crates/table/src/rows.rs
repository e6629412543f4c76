//! Selections of rows.

use std::ops::Range;

use tabmill_base::random::{Purpose, Stream};

/// Some rows of a table, in order. Leaving rows out this way copies no values.
#[derive(Clone, Debug)]
pub enum Rows<'a> {
    /// Consecutive rows.
    Span(Range<usize>),
    /// Any rows, sorted.
    List(&'a [usize]),
}

impl<'a> Rows<'a> {
    /// How many there are.
    pub fn len(&self) -> usize {
        match self {
            Self::Span(span) => span.len(),
            Self::List(list) => list.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The table's number for the row at `position`.
    #[inline]
    pub fn at(&self, position: usize) -> usize {
        match self {
            Self::Span(span) => span.start + position,
            Self::List(list) => list[position],
        }
    }

    /// The range from the first row to just past the last.
    pub fn span(&self) -> Range<usize> {
        if self.is_empty() { 0..0 } else { self.at(0)..self.at(self.len() - 1) + 1 }
    }

    /// How many of them come before the table's `row`.
    #[inline]
    pub fn count_below(&self, row: usize) -> usize {
        match self {
            Self::Span(span) => row.saturating_sub(span.start).min(span.len()),
            Self::List(list) => list.partition_point(|&listed| listed < row),
        }
    }

    /// The position of the table's `row`, if it is among them.
    #[inline]
    pub fn position(&self, row: usize) -> Option<usize> {
        Some(self.count_below(row))
            .filter(|&position| position < self.len() && self.at(position) == row)
    }

    /// The table's number for each row.
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        (0..self.len()).map(|position| self.at(position))
    }

    /// Samples at most `max_rows` row numbers: a random one from each of that many equal strata.
    pub fn stratified_sample(&self, max_rows: usize) -> Vec<usize> {
        let sample_size = self.len().min(max_rows);
        let rng = Stream::new(0, Purpose::ValueSample);
        let start = |stratum: usize| stratum * self.len() / sample_size;
        let draw = |stratum: usize| {
            start(stratum) + rng.below(stratum as u64, start(stratum + 1) - start(stratum))
        };
        (0..sample_size).map(|stratum| self.at(draw(stratum))).collect()
    }

    /// The rows at a range of positions.
    pub fn slice(&self, positions: Range<usize>) -> Rows<'a> {
        match self {
            Self::Span(span) => {
                Self::Span(span.start + positions.start..span.start + positions.end)
            }
            Self::List(list) => Self::List(&list[positions]),
        }
    }

    /// Consecutive pieces of at most `length` rows.
    pub fn chunks(&self, length: usize) -> impl Iterator<Item = Rows<'a>> + '_ {
        let piece = move |start: usize| self.slice(start..self.len().min(start + length));
        (0..self.len()).step_by(length).map(piece)
    }
}
