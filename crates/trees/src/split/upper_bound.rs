//! An upper bound on the score of any split of a sparse column: the score of one leaf per bin.
//!
//! Prefix sums over many columns give the bound without a loop per column, whose varying length
//! would defeat the branch predictor.

use tabmill_base::math::int_to_float;
use tabmill_table::bins::SparseColumn;

use super::SplitParams;
use crate::histogram::Cells;
use crate::histogram::quantize::GradientSums;

/// The number of cells that are processed at a time. Any single column has fewer.
const CHUNK: usize = 256;
/// Far above the rounding error of a sum of that many scores.
const TOLERANCE: f64 = 1e-11;

pub(super) struct UpperBounds {
    first_cell: usize,
    /// The exclusive prefix sums over the cells of the current chunk.
    before: [Prefix; CHUNK + 1],
}

/// The total of some cells' sums, and of their scores as separate leaves.
#[derive(Clone, Copy, Default)]
struct Prefix {
    sums: GradientSums,
    score: f64,
}

impl Default for UpperBounds {
    fn default() -> Self {
        Self { first_cell: 0, before: [Prefix::default(); _] }
    }
}

impl UpperBounds {
    /// Splits a chunk off the front of `columns`, computes its prefix sums, and returns it.
    #[inline(always)]
    pub fn next_chunk<'c>(
        &mut self,
        columns: &mut &'c [SparseColumn],
        cells: Cells<'_>,
    ) -> &'c [SparseColumn] {
        let first = columns[0].cells().start;
        let near = &columns[..columns.len().min(CHUNK)];
        let chunk;
        (chunk, *columns) =
            columns.split_at(near.partition_point(|column| column.cells().end <= first + CHUNK));
        let span = first..chunk[chunk.len() - 1].cells().end;
        self.first_cell = first;
        match cells {
            Cells::Packed(words) => {
                self.fill(words[span].iter().map(|&word| GradientSums::unpack(word)))
            }
            Cells::Wide([g, h, n]) => {
                let cells = g[span.clone()].iter().zip(&h[span.clone()]).zip(&n[span]);
                self.fill(cells.map(|((&gradient, &hessian), &rows)| GradientSums {
                    gradient,
                    hessian,
                    rows,
                }));
            }
        }
        chunk
    }

    /// Computes the prefix sums. The divisions are in a separate loop, so that it vectorises.
    #[inline(always)]
    fn fill(&mut self, cells: impl Iterator<Item = GradientSums> + Clone) {
        let mut scores = [0.0; CHUNK];
        let mut up_to = self.before[0];
        for (slot, sums) in scores.iter_mut().zip(cells.clone()) {
            *slot = score(sums);
        }
        for ((slot, sums), score) in self.before[1..].iter_mut().zip(cells).zip(&scores) {
            up_to = Prefix { sums: up_to.sums + sums, score: up_to.score + score };
            *slot = up_to;
        }
    }

    /// Whether a column of the current chunk could have a valid split that scores above `to_beat`.
    #[inline(always)]
    pub fn may_beat(
        &self,
        column: SparseColumn,
        total: GradientSums,
        params: SplitParams,
        to_beat: f64,
    ) -> bool {
        let span = column.cells();
        let [start, end] = [span.start, span.end].map(|cell| self.before[cell - self.first_cell]);
        let stored = end.sums - start.sums;
        let bound = (score(total - stored) + end.score) * (1.0 + TOLERANCE) - start.score;
        // One side of any split holds only rows with a stored, non-zero value.
        (stored.rows >= params.min_samples_leaf) & (bound > to_beat)
    }
}

/// A leaf's score without regularization, which could only lower it. A row's hessian is at least 1.
#[inline(always)]
fn score(sums: GradientSums) -> f64 {
    let gradient = int_to_float(sums.gradient);
    gradient * gradient / int_to_float(sums.hessian.max(1))
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::split::{CellBuffer, numeric};

    #[test]
    fn no_split_beats_the_bound_and_a_column_of_one_cell_reaches_it() {
        let stream = Stream::new(1, Purpose::RowSample);
        let mut words = vec![0];
        let mut columns = vec![];
        for column in 0..400 {
            let first_cell = words.len() as u16;
            let cell_count = [1, 2, 7, 254][column as usize % 4];
            columns.push(SparseColumn {
                column,
                first_cell,
                cell_count,
                zero_bin: 1,
                has_missing: false,
            });
            for _ in 0..cell_count {
                let draw = |end: u64| (stream.branch(end).bits(words.len() as u64) % end) as i64;
                let rows = 1 + draw(9);
                words.push(
                    GradientSums {
                        gradient: (draw(999) - 499) * rows,
                        hessian: (1 + draw(500)) * rows,
                        rows,
                    }
                    .pack(),
                );
            }
        }
        let total = GradientSums { gradient: 777, hessian: 2_000_000, rows: 4000 };
        let cells = Cells::Packed(&words);
        let params = SplitParams { min_samples_leaf: 1, ..SplitParams::default() };
        let mut upper_bounds = UpperBounds::default();
        let mut remaining = &columns[..];
        let mut buffer = CellBuffer::default();
        while !remaining.is_empty() {
            for &column in upper_bounds.next_chunk(&mut remaining, cells) {
                let dense = buffer.densify(cells, column, total);
                let best = numeric::best(dense, params, 0.0, &mut [0.0; 256]).unwrap().score;
                assert!(upper_bounds.may_beat(column, total, params, best));
                assert!(
                    column.cell_count > 1
                        || !upper_bounds.may_beat(column, total, params, best * 1.001)
                );
            }
        }
    }
}
