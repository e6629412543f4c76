//! The mean around each pixel, for the adaptive threshold.

use crate::patches::Image;

/// Replaces each pixel of some images by the weighted mean of a window around it, which is cut off
/// at the edges. Nearer pixels weigh more. `values` holds `rows` values for each feature in turn.
#[inline(always)]
pub fn blur(image: Image, window: usize, rows: usize, values: &mut Vec<f64>, spare: &mut Vec<f64>) {
    let radius = window / 2;
    for axis in 3 - image.axes..3 {
        let side = image.sides[axis];
        let inner = image.sides[axis + 1..].iter().product::<usize>();
        let stride = inner * image.channels * rows;
        spare.clear();
        spare.resize(values.len(), 0.0);
        for (from, to) in values.chunks(side * stride).zip(spare.chunks_mut(side * stride)) {
            for (position, sums) in to.chunks_mut(stride).enumerate() {
                let mut total = 0.0;
                for other in position.saturating_sub(radius)..side.min(position + radius + 1) {
                    let weight = (radius + 1 - position.abs_diff(other)) as f64;
                    total += weight;
                    for (sum, value) in sums.iter_mut().zip(&from[other * stride..][..stride]) {
                        *sum += weight * value;
                    }
                }
                for sum in sums {
                    *sum /= total;
                }
            }
        }
        std::mem::swap(values, spare);
    }
}
