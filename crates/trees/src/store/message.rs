//! Histograms as messages between workers, which merge by integer addition.
//!
//! Each panel is sent as a bound on the rows of any of its cells, and then the cells. Under a low
//! bound a cell is a packed word, and otherwise a 128-bit integer.

use tabmill_base::{Error, ErrorKind, Result};

use crate::histogram::quantize::{GradientSums, MAX_PACKED_ROWS};
use crate::histogram::{Cells, Panel};

/// The maximum number of rows in a distributed table, which keeps a cell's fields from overflowing.
pub const MAX_SHARDED_ROWS: usize = u32::MAX as usize;
const HESSIAN_SHIFT: u32 = u32::BITS;
const GRADIENT_SHIFT: u32 = HESSIAN_SHIFT + 48;

fn encode_wide(GradientSums { gradient, hessian, rows }: GradientSums) -> [u8; 16] {
    ((i128::from(gradient) << GRADIENT_SHIFT)
        + (i128::from(hessian) << HESSIAN_SHIFT)
        + i128::from(rows))
    .to_le_bytes()
}

fn decode_wide(bytes: &[u8; 16]) -> GradientSums {
    let cell = i128::from_le_bytes(*bytes);
    GradientSums {
        gradient: (cell >> GRADIENT_SHIFT) as i64,
        hessian: ((cell & ((1 << GRADIENT_SHIFT) - 1)) >> HESSIAN_SHIFT) as i64,
        rows: (cell as u32).into(),
    }
}

pub fn mismatch_error() -> Error {
    let message = "the workers' histograms do not add up to the rows. Install the same version of \
        tabmill on all workers, and try the device cpu";
    Error::new(ErrorKind::System, message)
}

/// Appends a panel of the `cells`, of which none has more than `max_rows`.
fn write(message: &mut Vec<u8>, max_rows: i64, cells: impl ExactSizeIterator<Item = GradientSums>) {
    message.extend(max_rows.to_le_bytes());
    let start = message.len();
    if max_rows <= MAX_PACKED_ROWS as i64 {
        message.resize(start + 8 * cells.len(), 0);
        let slots = message[start..].as_chunks_mut().0.iter_mut();
        slots.zip(cells).for_each(|(slot, cell)| *slot = cell.pack().to_le_bytes());
    } else {
        message.resize(start + 16 * cells.len(), 0);
        let slots = message[start..].as_chunks_mut().0.iter_mut();
        slots.zip(cells).for_each(|(slot, cell)| *slot = encode_wide(cell));
    }
}

/// Appends a `panel` of so many cells. A store that has none of a node's rows may leave it empty.
pub fn write_panel(message: &mut Vec<u8>, panel: &Panel, count: usize) {
    if panel.words.is_empty() {
        return write(message, 0, std::iter::repeat_n(GradientSums::default(), count));
    }
    match panel.cells(0..count) {
        Cells::Packed(words) => {
            let cells = words.iter().map(|&word| GradientSums::unpack(word));
            write(message, cells.clone().map(|cell| cell.rows).fold(0, i64::max), cells);
        }
        Cells::Wide([gradients, hessians, rows]) => {
            let cells = gradients.iter().zip(hessians).zip(rows);
            let cells = cells.map(|((&gradient, &hessian), &rows)| GradientSums {
                gradient,
                hessian,
                rows,
            });
            write(message, rows.iter().copied().fold(0, i64::max), cells);
        }
    }
}

/// One panel of a message.
#[derive(Clone, Copy)]
pub struct SentPanel<'a> {
    max_rows: i64,
    count: usize,
    bytes: &'a [u8],
}

impl<'a> SentPanel<'a> {
    /// Splits a panel of so many cells off the front of a `message`.
    pub fn read(message: &mut &'a [u8], count: usize) -> Result<Self> {
        let (header, mut rest) = message.split_first_chunk().ok_or_else(mismatch_error)?;
        let max_rows = i64::from_le_bytes(*header);
        let cell_bytes = if max_rows <= MAX_PACKED_ROWS as i64 { 8 } else { 16 };
        let bytes = rest.split_off(..count * cell_bytes).ok_or_else(mismatch_error)?;
        *message = rest;
        Ok(Self { max_rows, count, bytes })
    }

    fn packed(self) -> Option<impl ExactSizeIterator<Item = i64> + Clone> {
        let words = self.bytes.as_chunks().0.iter().map(|&word| i64::from_le_bytes(word));
        (self.max_rows <= MAX_PACKED_ROWS as i64).then_some(words)
    }

    pub fn cells(self) -> impl ExactSizeIterator<Item = GradientSums> + Clone {
        (0..self.count).map(move |cell| match self.max_rows <= MAX_PACKED_ROWS as i64 {
            true => GradientSums::unpack(i64::from_le_bytes(self.bytes.as_chunks().0[cell])),
            false => decode_wide(&self.bytes.as_chunks().0[cell]),
        })
    }

    /// Appends the sum of this panel and an `other` to a message.
    pub fn write_sum(self, other: Self, message: &mut Vec<u8>) {
        let max_rows = self.max_rows + other.max_rows;
        match self.packed().zip(other.packed()) {
            Some((ours, theirs)) => {
                let sum = |(a, b)| GradientSums::unpack(a) + GradientSums::unpack(b);
                write(message, max_rows, ours.zip(theirs).map(sum));
            }
            None => write(message, max_rows, self.cells().zip(other.cells()).map(|(a, b)| a + b)),
        }
    }

    /// Overwrites the `panel` of a node that has so many `rows`.
    pub fn copy_to(self, panel: &mut Panel, rows: u64) {
        match self.packed() {
            Some(words) => fill(panel, words.map(GradientSums::unpack), rows),
            None => fill(panel, self.cells(), rows),
        }
    }
}

fn fill(panel: &mut Panel, cells: impl Iterator<Item = GradientSums> + Clone, rows: u64) {
    panel.is_wide = rows > MAX_PACKED_ROWS as u64;
    panel.words.clear();
    if panel.is_wide {
        panel.words.extend(cells.clone().map(|cell| cell.gradient));
        panel.words.extend(cells.clone().map(|cell| cell.hessian));
        panel.words.extend(cells.map(|cell| cell.rows));
    } else {
        panel.words.extend(cells.map(GradientSums::pack));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_do_not_spill_between_fields_whatever_the_sizes_of_their_parts() {
        let sizes = [0, 2047, 2048, 4095, 4096, MAX_SHARDED_ROWS as i64 / 2];
        for (first, second) in sizes.into_iter().flat_map(|a| sizes.map(|b| (a, b))) {
            let cells = |rows: i64| {
                [8192, -8192].map(|mean| GradientSums {
                    gradient: mean * rows,
                    hessian: 16_384 * rows,
                    rows,
                })
            };
            let mut parts = Vec::new();
            for rows in [first, second] {
                let mut panel = Panel::default();
                fill(&mut panel, cells(rows).into_iter(), 2 * rows as u64);
                write_panel(&mut parts, &panel, 2);
            }
            let (mut rest, mut sum) = (&parts[..], Vec::new());
            let [ours, theirs] = [(); 2].map(|()| SentPanel::read(&mut rest, 2).unwrap());
            ours.write_sum(theirs, &mut sum);
            assert!(SentPanel::read(&mut &sum[..], 2).unwrap().cells().eq(cells(first + second)));
            assert!(rest.is_empty() && SentPanel::read(&mut &sum[..], 3).is_err());
        }
    }
}
