use std::ops::Range;

use tabmill_base::random::{Purpose, Stream};

/// Some rows of a table, in order. Leaving rows out this way copies no values.
#[derive(Clone, Debug)]
pub enum Rows<'a> {
    /// Consecutive rows.
    Span(Range<usize>),
    /// Any rows.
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

    /// The table's numbers for all of them.
    pub fn iter(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        (0..self.len()).map(|position| self.at(position))
    }

    /// Those at some positions.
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

    /// About `size` of them, or all if there are no more, chosen by a hash of their position.
    pub fn sample(&self, size: usize) -> Vec<usize> {
        let (stream, share) =
            (Stream::new(0, Purpose::ValueSample), size as f64 / self.len() as f64);
        let chosen = (0..self.len()).filter(|&position| stream.unit(position as u64) < share);
        chosen.map(|position| self.at(position)).collect()
    }
}
