//! Histograms: the gradient, hessian and row count in each bin of each column, for one node.
//!
//! A *cell* holds those three sums for one bin. A *panel* is a group of columns that are stored and
//! processed together.

pub mod quantize;

use std::ops::Range;

use tabmill_base::Simd;
use tabmill_table::bins::{LANES, PanelLayout};

use self::quantize::{GradientSums, MAX_PACKED_ROWS};

/// One [`Panel`] for each panel of the layout.
pub type Histogram = Vec<Panel>;

/// The cells of one panel's columns.
///
/// Most nodes have few enough rows to keep each cell as one packed word, which cuts the cost of
/// every later step to a third. A larger node's panel is *wide*: it has three planes of words, for
/// the gradients, the hessians and the row counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Panel {
    pub words: Vec<i64>,
    pub is_wide: bool,
}

/// A borrowed range of cells, packed or wide.
#[derive(Clone, Copy)]
pub enum Cells<'a> {
    Packed(&'a [i64]),
    Wide([&'a [i64]; 3]),
}

impl Cells<'_> {
    #[inline(always)]
    pub fn len(self) -> usize {
        let (Self::Packed(words) | Self::Wide([words, ..])) = self;
        words.len()
    }

    #[inline(always)]
    pub fn at(self, bin: usize) -> GradientSums {
        match self {
            Self::Packed(words) => GradientSums::unpack(words[bin]),
            Self::Wide([g, h, n]) => {
                GradientSums { gradient: g[bin], hessian: h[bin], rows: n[bin] }
            }
        }
    }

    #[inline(always)]
    pub fn rows_at(self, bin: usize) -> i64 {
        match self {
            Self::Packed(words) => GradientSums::unpack(words[bin]).rows,
            Self::Wide([_, _, rows]) => rows[bin],
        }
    }

    /// The sums of `bin` alone, given that the cells are cumulative.
    #[inline(always)]
    pub fn bin_sums(self, bin: usize) -> GradientSums {
        if bin == 0 { self.at(0) } else { self.at(bin) - self.at(bin - 1) }
    }

    #[inline(always)]
    pub fn is_wide(self) -> bool {
        matches!(self, Self::Wide(_))
    }

    #[inline(always)]
    pub fn last(self) -> GradientSums {
        self.at(self.len() - 1)
    }
}

impl Panel {
    #[inline(always)]
    pub fn cells(&self, span: Range<usize>) -> Cells<'_> {
        let plane = |index: usize| &self.words[index * (self.words.len() / 3)..][span.clone()];
        if self.is_wide {
            Cells::Wide([plane(0), plane(1), plane(2)])
        } else {
            Cells::Packed(plane(0))
        }
    }

    /// The sums over all rows of the node. The panel must be cumulative.
    #[inline(always)]
    pub fn total(&self, layout: &PanelLayout) -> GradientSums {
        match layout {
            PanelLayout::Dense(columns) => self.cells(columns[0].cells.clone()).last(),
            PanelLayout::Sparse(_) => self.cells(0..1).last(),
        }
    }

    #[inline(always)]
    fn planes(&mut self) -> [&mut [i64]; 3] {
        let cells = self.words.len() / 3;
        let (gradients, rest) = self.words.split_at_mut(cells);
        let (hessians, rows) = rest.split_at_mut(cells);
        [gradients, hessians, rows]
    }

    /// Adds `SIGN` times the packed `words` to the cells of a wide panel, from cell `start` on.
    #[inline(always)]
    pub fn add_packed<const SIGN: i64>(&mut self, start: usize, words: &[i64]) {
        let [gradients, hessians, rows] = self.planes();
        let cells =
            gradients[start..].iter_mut().zip(&mut hessians[start..]).zip(&mut rows[start..]);
        for (((gradient, hessian), rows), &word) in cells.zip(words) {
            let sums = GradientSums::unpack(word);
            *gradient += SIGN * sums.gradient;
            *hessian += SIGN * sums.hessian;
            *rows += SIGN * sums.rows;
        }
    }

    /// Adds a partial histogram of the same node. An empty panel takes `other`'s buffer instead.
    #[inline(always)]
    pub fn merge(&mut self, other: &mut Self) {
        if self.words.is_empty() {
            std::mem::swap(self, other);
        } else {
            self.words.iter_mut().zip(&other.words).for_each(|(word, addend)| *word += addend);
        }
    }

    /// Replaces each dense column by its prefix sums, which are the left sides of its splits.
    #[inline(always)]
    pub fn cumulate(&mut self, layout: &PanelLayout, simd: Simd) {
        let PanelLayout::Dense(columns) = layout else { return };
        for plane in self.words.chunks_exact_mut(layout.cells()) {
            for column in columns {
                cumulate(plane[column.cells.clone()].as_chunks_mut().0, simd);
            }
        }
    }

    /// Histogram subtraction: turns a parent's panel into that of its child with `rows` rows, given
    /// the other child's. The result is packed if it is small enough.
    #[inline(always)]
    pub fn subtract(&mut self, sibling: &Self, rows: u64) {
        if self.is_wide == sibling.is_wide {
            self.words
                .iter_mut()
                .zip(&sibling.words)
                .for_each(|(word, subtrahend)| *word -= subtrahend);
        } else {
            self.add_packed::<-1>(0, &sibling.words);
        }
        if self.is_wide && rows <= MAX_PACKED_ROWS as u64 {
            let [gradients, hessians, rows] = self.planes();
            for ((word, &hessian), &rows) in gradients.iter_mut().zip(&*hessians).zip(&*rows) {
                *word = GradientSums { gradient: *word, hessian, rows }.pack();
            }
            self.words.truncate(self.words.len() / 3);
            self.is_wide = false;
        }
    }
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn cumulate(groups: &mut [[i64; LANES]], simd: Simd) {
    #[cfg(target_arch = "x86_64")]
    if let Some(level) = simd.avx512() {
        return cumulate_avx512(groups, level);
    }
    let mut total = 0;
    for group in groups {
        for word in group {
            total += *word;
            *word = total;
        }
    }
}

/// Three shifts give the prefix sums within a group, so that only one addition depends on the
/// previous group.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn cumulate_avx512(groups: &mut [[i64; LANES]], level: pulp::x86::V4) {
    use bytemuck::cast;
    let avx = level.avx512f;
    let zero = cast([0i64; LANES]);
    let last = cast([7i64; LANES]);
    let mut carry = zero;
    for group in groups {
        let mut sums = cast(*group);
        sums = avx._mm512_add_epi64(sums, avx._mm512_alignr_epi64::<7>(sums, zero));
        sums = avx._mm512_add_epi64(sums, avx._mm512_alignr_epi64::<6>(sums, zero));
        sums = avx._mm512_add_epi64(sums, avx._mm512_alignr_epi64::<4>(sums, zero));
        *group = cast(avx._mm512_add_epi64(sums, carry));
        carry = avx._mm512_add_epi64(carry, avx._mm512_permutexvar_epi64(last, sums));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_simd_level_gives_the_running_sums() {
        let words: Vec<i64> = (0..40).map(|bin: i64| ((bin * bin % 23) - 11) << 36).collect();
        let expected: Vec<i64> = (1..=words.len()).map(|end| words[..end].iter().sum()).collect();
        for simd in Simd::supported() {
            let mut sums = words.clone();
            cumulate(sums.as_chunks_mut().0, simd);
            assert_eq!(sums, expected);
        }
    }
}
