//! What no cut of a sparse column can exceed: the score of giving each of its bins a leaf.
//!
//! Running sums over many columns give it with no loop for each, whose end could not be predicted.

use tabmill_base::math::int_to_float;
use tabmill_table::bins::SparseColumn;

use super::Limits;
use crate::histogram::Cells;
use crate::sums::Sums;

/// Cells at a time. Any one column has fewer.
const RUN: usize = 256;
/// Far above the rounding of a sum of so many scores.
const TOLERANCE: f64 = 1e-11;

pub(super) struct Ceilings {
    first_cell: usize,
    /// The sums and the scores of all the run's cells before each.
    before: [(Sums, f64); RUN + 1],
}

impl Default for Ceilings {
    fn default() -> Self {
        Self { first_cell: 0, before: [Default::default(); _] }
    }
}

impl Ceilings {
    /// Takes a run from the front of some `columns`, and prepares for those.
    #[inline(always)]
    pub fn take<'c>(
        &mut self,
        columns: &mut &'c [SparseColumn],
        cells: Cells<'_>,
    ) -> &'c [SparseColumn] {
        let first = columns[0].cells().start;
        let near = &columns[..columns.len().min(RUN)];
        let run;
        (run, *columns) =
            columns.split_at(near.partition_point(|own| own.cells().end <= first + RUN));
        let span = first..run[run.len() - 1].cells().end;
        self.first_cell = first;
        match cells {
            Cells::Packed(words) => self.fill(words[span].iter().map(|&word| Sums::unpack(word))),
            Cells::Wide([g, h, n]) => {
                let cells = g[span.clone()].iter().zip(&h[span.clone()]).zip(&n[span]);
                self.fill(cells.map(|((&gradient, &hessian), &rows)| Sums {
                    gradient,
                    hessian,
                    rows,
                }));
            }
        }
        run
    }

    /// The divisions have a loop of their own, which vectorises.
    #[inline(always)]
    fn fill(&mut self, cells: impl Iterator<Item = Sums> + Clone) {
        let mut scores = [0.0; RUN];
        let mut up_to = self.before[0];
        for (slot, sums) in scores.iter_mut().zip(cells.clone()) {
            *slot = score(sums);
        }
        for ((slot, sums), score) in self.before[1..].iter_mut().zip(cells).zip(&scores) {
            up_to = (up_to.0 + sums, up_to.1 + score);
            *slot = up_to;
        }
    }

    /// Whether a cut of one of the run's columns may be allowed, and score more than `to_beat`.
    #[inline(always)]
    pub fn allow(&self, column: SparseColumn, total: Sums, limits: Limits, to_beat: f64) -> bool {
        let own = column.cells();
        let [start, end] = [own.start, own.end].map(|cell| self.before[cell - self.first_cell]);
        let stored = end.0 - start.0;
        let ceiling = (score(total - stored) + end.1) * (1.0 + TOLERANCE) - start.1;
        // One side of any cut has only stored rows.
        (stored.rows >= limits.fewest_rows) & (ceiling > to_beat)
    }
}

/// With no penalty, which can only lower it. A row's hessian is at least 1.
#[inline(always)]
fn score(sums: Sums) -> f64 {
    let gradient = int_to_float(sums.gradient);
    gradient * gradient / int_to_float(sums.hessian.max(1))
}

#[cfg(test)]
mod tests {
    use tabmill_base::random::{Purpose, Stream};

    use super::*;
    use crate::split::{Spread, numeric};

    #[test]
    fn no_cut_beats_the_ceiling_and_a_single_one_reaches_it() {
        let draws = Stream::new(1, Purpose::RowSample);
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
                has_gaps: false,
            });
            for _ in 0..cell_count {
                let draw = |end: u64| (draws.branch(end).bits(words.len() as u64) % end) as i64;
                let rows = 1 + draw(9);
                words.push(
                    Sums {
                        gradient: (draw(999) - 499) * rows,
                        hessian: (1 + draw(500)) * rows,
                        rows,
                    }
                    .pack(),
                );
            }
        }
        let total = Sums { gradient: 777, hessian: 2_000_000, rows: 4000 };
        let cells = Cells::Packed(&words);
        let limits = Limits { fewest_rows: 1, penalty: 0.0 };
        let mut ceilings = Ceilings::default();
        let mut later = &columns[..];
        let mut spread = Spread::default();
        while !later.is_empty() {
            for &own in ceilings.take(&mut later, cells) {
                let dense = spread.of_sparse(cells, own, total);
                let best = numeric::best(dense, limits, 0.0, &mut [0.0; 256]).unwrap().score;
                assert!(ceilings.allow(own, total, limits, best));
                assert!(own.cell_count > 1 || !ceilings.allow(own, total, limits, best * 1.001));
            }
        }
    }
}
