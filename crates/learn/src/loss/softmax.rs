//! Log loss from one score for each class.

use tabmill_base::math::exp;

use super::single::of_probability;

#[inline(always)]
pub(super) fn derivatives(
    classes: usize,
    scores: &[f64],
    targets: &[f64],
    weights: &[f32],
    out: &mut [[f32; 2]],
) {
    const CHUNK: usize = 256;
    // All classes step at once, so each takes a shorter step (Friedman 2001, algorithm 6).
    let damping = classes as f64 / (classes - 1) as f64;
    for start in (0..targets.len()).step_by(CHUNK) {
        let rows = CHUNK.min(targets.len() - start);
        let of_class =
            |class: usize| class * targets.len() + start..class * targets.len() + start + rows;
        let mut tops = [f64::MIN; CHUNK];
        let mut totals = [0.0; CHUNK];
        for class in 0..classes {
            for (top, &score) in tops.iter_mut().zip(&scores[of_class(class)]) {
                *top = if score > *top { score } else { *top };
            }
        }
        for class in 0..classes {
            let cells = out[of_class(class)].iter_mut().zip(&scores[of_class(class)]);
            for (((out, score), top), total) in cells.zip(&tops).zip(&mut totals) {
                *out = [exp(score - top) as f32, 0.0];
                *total += f64::from(out[0]);
            }
        }
        for class in 0..classes {
            let cells = out[of_class(class)].iter_mut().zip(&totals).zip(&targets[start..]);
            for (((out, total), &target), &weight) in cells.zip(&weights[start..]) {
                let is_own = f64::from(target == class as f64);
                *out = of_probability(f64::from(out[0]) / total, is_own, damping, weight);
            }
        }
    }
}
