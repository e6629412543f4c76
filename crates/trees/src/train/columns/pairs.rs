//! Selects the pairs of categorical features that interact enough to get a joint target statistic.

use tabmill_base::{Context, Result};
use tabmill_learn::LabelledData;
use tabmill_table::Rows;

use super::statistics::RowGradient;
use crate::config::TrainConfig;

/// Pairs are formed among this many features: those that explain the most on their own.
const MAX_FEATURES: usize = 24;
const MAX_ROWS: usize = 50_000;
/// The minimum z-score of an interaction. It is strict, since a weak pair only adds noise.
const MIN_INTERACTION_Z_SCORE: f64 = 6.0;

/// A categorical feature that may be paired.
pub struct Pairable {
    pub feature: usize,
    /// The number of its levels, plus one for missing values.
    pub code_count: usize,
}

/// One feature's level codes in the sampled rows.
struct SampledCodes {
    feature: usize,
    codes: Vec<u32>,
    count: usize,
}

impl SampledCodes {
    /// Subtracts each level's mean from the gradients in `rows`, which are pairs of a gradient and
    /// a hessian. Returns the sum of squares that the levels explain.
    fn remove_effect(&self, rows: &mut [[f64; 2]]) -> f64 {
        let mut sums = vec![[0.0; 2]; self.count];
        for (&code, &[gradient, hessian]) in self.codes.iter().zip(&*rows) {
            let sums = &mut sums[code as usize];
            *sums = [sums[0] + gradient, sums[1] + hessian];
        }
        for (&code, [gradient, hessian]) in self.codes.iter().zip(rows) {
            *gradient -= *hessian * sums[code as usize][0] / sums[code as usize][1];
        }
        let filled = sums.iter().filter(|&&[_, hessian]| hessian > 0.0);
        filled.map(|&[gradient, hessian]| gradient * gradient / hessian).sum()
    }
}

/// The z-score of two features' interaction: how far the gradients of rows that share both levels
/// agree, once each feature's main effect is removed.
fn interaction(first: &SampledCodes, second: &SampledCodes, mut rows: Vec<[f64; 2]>) -> f64 {
    for feature in [first, second, first, second] {
        feature.remove_effect(&mut rows);
    }
    let keys = first
        .codes
        .iter()
        .zip(&second.codes)
        .map(|(&a, &b)| u64::from(a) * second.count as u64 + u64::from(b));
    let mut keyed: Vec<(u64, f64)> = keys.zip(rows.iter().map(|&[gradient, _]| gradient)).collect();
    keyed.sort_by_key(|&(key, _)| key);
    let mut agreement = 0.0;
    let mut variance = 0.0;
    for cell in keyed.chunk_by(|a, b| a.0 == b.0) {
        let add = |[sum, squares, fourths]: [f64; 3], &(_, gradient): &(u64, f64)| {
            [
                sum + gradient,
                squares + gradient * gradient,
                fourths + (gradient * gradient) * (gradient * gradient),
            ]
        };
        let [sum, squares, fourths] = cell.iter().fold([0.0; 3], add);
        let size = cell.len() as f64;
        // Only products of two different rows count, so a cell of one row contributes nothing.
        agreement += (sum * sum - squares) / size;
        variance += 2.0 * (squares * squares - fourths) / (size * size);
    }
    if variance > 0.0 { agreement / variance.sqrt() } else { 0.0 }
}

/// Returns up to `max_pairs` pairs of `candidates` for which `may_pair` holds, strongest first.
pub fn choose(
    LabelledData { features: table, labels }: LabelledData<'_>,
    candidates: &[Pairable],
    gradients: &[Vec<RowGradient>],
    &TrainConfig { max_pairs, test_pairs, .. }: &TrainConfig,
    may_pair: &dyn Fn([usize; 2]) -> bool,
    context: &Context<'_>,
) -> Result<Vec<[usize; 2]>> {
    if max_pairs == 0 || candidates.len() < 2 {
        return Ok(Vec::new());
    }
    let training_rows = (0..table.len()).filter(|&row| gradients[0][row][1] > 0);
    let shard = &labels.shard;
    let sample = labels.every_nth_row(training_rows, |_| labels.total_rows().div_ceil(MAX_ROWS));
    let in_table: Vec<usize> = sample.iter().map(|&row| table.rows().at(row)).collect();
    let sampled = |gradients: &Vec<RowGradient>| {
        shard.gather_in_order(&sample, sample.iter().map(|&row| gradients[row]).collect())
    };
    let gradients: Vec<Vec<RowGradient>> = gradients.iter().map(sampled).collect();
    let rows_of = |gradients: &Vec<RowGradient>| {
        gradients.iter().map(|pair| pair.map(f64::from)).collect::<Vec<_>>()
    };
    let mut coded = shard.collective_context(context).map(
        candidates,
        |&Pairable { feature, code_count: count }, _| {
            let mut values = vec![0.0; sample.len()];
            let codes = table
                .read(feature, &Rows::List(&in_table), &mut values)
                .iter()
                .map(|level| (level + 1.0) as u32);
            let coded = SampledCodes {
                feature,
                codes: shard.gather_in_order(&sample, codes.collect()),
                count,
            };
            (
                gradients
                    .iter()
                    .map(|gradients| coded.remove_effect(&mut rows_of(gradients)))
                    .sum::<f64>(),
                coded,
            )
        },
    )?;
    coded.sort_by(|a, b| b.0.total_cmp(&a.0));
    coded.truncate(MAX_FEATURES);
    coded.sort_by_key(|(_, codes)| codes.feature);
    let pairs = (0..coded.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let pairs = pairs
        .map(|pair| pair.map(|index| &coded[index].1))
        .filter(|pair| may_pair(pair.map(|codes| codes.feature)));
    let mut scored = context.map(pairs, |[first, second], _| {
        let z_scores =
            gradients.iter().map(|gradients| interaction(first, second, rows_of(gradients)));
        (z_scores.fold(0.0, f64::max), [first.feature, second.feature])
    })?;
    scored.retain(|&(z_score, _)| !test_pairs || z_score > MIN_INTERACTION_Z_SCORE);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(scored.into_iter().take(max_pairs).map(|(_, pair)| pair).collect())
}
