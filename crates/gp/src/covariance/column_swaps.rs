//! Predictive means for permutation importance, where each column in turn is taken from another
//! point. Only that column's part of a distance is recomputed, so the work is linear in the
//! columns.

use faer::Mat;
use tabmill_base::Simd;

use super::strip::{Strip, zip_update};
use super::{Covariance, Embedded, STRIP, Scratch};
use crate::kernel::KernelType;
use crate::linalg::chunk_ranges;
use crate::real::dot;

impl Covariance {
    /// Returns the sums of [`Self::add_weighted_sums`] for the first of a `pair` of points. Row j
    /// holds those with its column j replaced by that of the second point.
    pub fn weighted_sums_with_swaps(
        &self,
        pair: &Embedded<f64>,
        sites: &Embedded<f64>,
        weights: &Mat<f64>,
        n_columns: usize,
        simd: Simd,
    ) -> Mat<f64> {
        let mut axes_by_column = vec![Vec::new(); n_columns];
        for (index, leaf) in self.leaves.iter().enumerate() {
            leaf.axes
                .clone()
                .for_each(|axis| axes_by_column[self.axes[axis].column].push((index, axis)));
        }
        let mut sums = Mat::zeros(n_columns, weights.ncols());
        let mut original = Scratch::default();
        let mut swapped = Scratch::default();
        swapped.reserve(self.leaves.len());
        simd.run(
            #[inline(always)]
            || {
                for rows in chunk_ranges(sites.nrows(), STRIP) {
                    let length = rows.len();
                    let [first, second] = [0, 1].map(|other| Strip {
                        points: sites,
                        rows: rows.clone(),
                        others: pair,
                        other,
                    });
                    self.evaluate_leaves(&first, &mut original);
                    for (column, axes) in axes_by_column.iter().enumerate() {
                        swapped.distances.clone_from(&original.distances);
                        for &(leaf, axis) in axes {
                            let mut removed = [0.0; STRIP];
                            self.add_axis(&self.leaves[leaf], axis, &first, &mut removed[..length]);
                            let distances = &mut swapped.distances[leaf][..length];
                            self.add_axis(&self.leaves[leaf], axis, &second, distances);
                            let is_product = self.leaves[leaf].kind == KernelType::Linear;
                            let min = if is_product { f64::MIN } else { 0.0 };
                            zip_update(distances, &removed, |sum, removed| {
                                (sum - removed).max(min)
                            });
                        }
                        for (index, leaf) in self.leaves.iter().enumerate() {
                            let distances = &swapped.distances[index][..length];
                            leaf.evaluate(distances, &mut swapped.values[index][..length]);
                        }
                        let values = &mut [0.0; STRIP][..length];
                        self.add_terms(&mut swapped, values);
                        for output in 0..weights.ncols() {
                            sums[(column, output)] +=
                                dot(values, &weights.col_as_slice(output)[rows.clone()]);
                        }
                    }
                }
            },
        );
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{self, EVERY_KERNEL_TYPE};

    #[test]
    fn a_swap_gives_the_sum_of_the_mixed_point() {
        let (space, points) = fixtures::table(300, true);
        let covariance =
            Covariance::new(&fixtures::kernel(EVERY_KERNEL_TYPE, &space), &space).unwrap();
        let sites = covariance.embed::<f64>(points.as_ref());
        let weights = Mat::from_fn(300, 1, |row, _| (row as f64).sin());
        let pair = covariance.embed(points.subrows(2, 2));
        let sums = covariance.weighted_sums_with_swaps(&pair, &sites, &weights, 3, Simd::PORTABLE);
        for swapped in 0..3 {
            let row = |column: usize| 2 + usize::from(column == swapped);
            let mixed = Mat::from_fn(1, 3, |_, column| points[(row(column), column)]);
            let values =
                covariance.serial_matrix(&sites, &covariance.embed(mixed.as_ref()), Simd::PORTABLE);
            let expected = dot(values.col_as_slice(0), weights.col_as_slice(0));
            assert!((sums[(swapped, 0)] - expected).abs() < 1e-6);
        }
    }
}
