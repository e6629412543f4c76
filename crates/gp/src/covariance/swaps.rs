//! A point's sums over the sites as each column in turn is taken from another point. Only that
//! column's part of each distance is measured again, so the work is linear in the columns.

use faer::Mat;
use tabmill_base::Simd;

use super::strip::{Strip, each};
use super::{Covariance, Embedded, STRIP, Scratch};
use crate::kernel::Shape;
use crate::linear::spans;
use crate::real::dot;

impl Covariance {
    /// What [`Self::weigh`] gives for the first of a `pair` of points, with a row for each of so
    /// many `columns` that it takes from the second.
    pub fn weigh_swapped(
        &self,
        pair: &Embedded<f64>,
        sites: &Embedded<f64>,
        weights: &Mat<f64>,
        columns: usize,
        simd: Simd,
    ) -> Mat<f64> {
        let mut axes_of = vec![Vec::new(); columns];
        for (place, leaf) in self.leaves.iter().enumerate() {
            leaf.axes.clone().for_each(|axis| axes_of[self.axes[axis].column].push((place, axis)));
        }
        let mut sums = Mat::zeros(columns, weights.ncols());
        let mut whole = Scratch::default();
        let mut swapped = Scratch::default();
        swapped.fit(self.leaves.len());
        simd.run(
            #[inline(always)]
            || {
                for rows in spans(sites.nrows(), STRIP) {
                    let length = rows.len();
                    let [first, second] = [0, 1].map(|other| Strip {
                        points: sites,
                        rows: rows.clone(),
                        others: pair,
                        other,
                    });
                    self.measure(&first, &mut whole);
                    for (column, axes) in axes_of.iter().enumerate() {
                        swapped.distances.clone_from(&whole.distances);
                        for &(leaf, axis) in axes {
                            let mut gone = [0.0; STRIP];
                            self.add_axis(&self.leaves[leaf], axis, &first, &mut gone[..length]);
                            let distances = &mut swapped.distances[leaf][..length];
                            self.add_axis(&self.leaves[leaf], axis, &second, distances);
                            let is_product = self.leaves[leaf].shape == Shape::Linear;
                            let min = if is_product { f64::MIN } else { 0.0 };
                            each(distances, &gone, |sum, gone| (sum - gone).max(min));
                        }
                        for (place, leaf) in self.leaves.iter().enumerate() {
                            let distances = &swapped.distances[place][..length];
                            leaf.values(distances, &mut swapped.values[place][..length]);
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
    use crate::specimen::{self, EVERY_SHAPE};

    #[test]
    fn a_swap_gives_the_sum_of_the_mixed_point() {
        let (space, points) = specimen::table(300, true);
        let covariance = Covariance::new(&specimen::kernel(EVERY_SHAPE, &space), &space).unwrap();
        let sites = covariance.embed::<f64>(points.as_ref());
        let weights = Mat::from_fn(300, 1, |row, _| (row as f64).sin());
        let pair = covariance.embed(points.subrows(2, 2));
        let sums = covariance.weigh_swapped(&pair, &sites, &weights, 3, Simd::PORTABLE);
        for swapped in 0..3 {
            let row = |column: usize| 2 + usize::from(column == swapped);
            let mixed = Mat::from_fn(1, 3, |_, column| points[(row(column), column)]);
            let values =
                covariance.between([&sites, &covariance.embed(mixed.as_ref())], Simd::PORTABLE);
            let expected = dot(values.col_as_slice(0), weights.col_as_slice(0));
            assert!((sums[(swapped, 0)] - expected).abs() < 1e-6);
        }
    }
}
