//! The multinomial log loss, from one score for each class.

use tabmill_base::math::exp;

use super::pointwise::log_loss_derivatives;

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
        let class_range =
            |class: usize| class * targets.len() + start..class * targets.len() + start + rows;
        let mut max_scores = [f64::MIN; CHUNK];
        let mut totals = [0.0; CHUNK];
        for class in 0..classes {
            for (max_score, &score) in max_scores.iter_mut().zip(&scores[class_range(class)]) {
                *max_score = if score > *max_score { score } else { *max_score };
            }
        }
        for class in 0..classes {
            let cells = out[class_range(class)].iter_mut().zip(&scores[class_range(class)]);
            for (((out, score), max_score), total) in cells.zip(&max_scores).zip(&mut totals) {
                *out = [exp(score - max_score) as f32, 0.0];
                *total += f64::from(out[0]);
            }
        }
        for class in 0..classes {
            let cells = out[class_range(class)].iter_mut().zip(&totals).zip(&targets[start..]);
            for (((out, total), &target), &weight) in cells.zip(&weights[start..]) {
                let is_true_class = f64::from(target == class as f64);
                *out =
                    log_loss_derivatives(f64::from(out[0]) / total, is_true_class, damping, weight);
            }
        }
    }
}
