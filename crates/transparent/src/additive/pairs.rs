//! Interaction detection: which pairs of columns best explain the residuals of the main effects.

use tabmill_base::math::ln;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::FitInput;
use tabmill_table::Rows;

use super::Parameters;
use super::bag::State;
use super::binned_term::{BinnedTerm, histogram};
use super::steps::StepFinder;
use crate::likelihood::Likelihood;
use crate::term_model::Axis;

/// Only this many of the strongest main effects are paired, so that a wide table takes no longer.
const MAX_CANDIDATES: usize = 64;
const SAMPLED_ROWS: usize = 20_000;
/// About what the best tree of one pair gains from noise, in units of the dispersion.
const NOISE_GAIN: f64 = 8.0;

/// A coarser axis for a main effect's feature. Levels are sorted by the effect's `values`.
fn coarse_axis(
    main_effect: &BinnedTerm,
    values: &[f64],
    input: FitInput<'_>,
    max_bins: usize,
) -> Axis {
    let fine = &main_effect.term.axes[0];
    let column = input.schema.features().nth(fine.feature).expect("a main effect has a feature");
    let axis = Axis::fit(input.train.features, fine.feature, column, max_bins);
    if axis.edges.is_some() {
        return axis;
    }
    let mut sums = vec![0.0; axis.bin_count];
    let mut counts = vec![0.0_f64; axis.bin_count];
    for (&bin, &fine_bin) in axis.bins.iter().zip(&fine.bins) {
        sums[bin as usize] += values[fine_bin as usize];
        counts[bin as usize] += 1.0;
    }
    let key =
        |bin: usize| (if bin == 0 { f64::MIN } else { sums[bin] / counts[bin].max(1.0) }, bin);
    axis.merged(|bin| (0..axis.bin_count).filter(|&other| key(other) < key(bin)).count())
}

/// The best pairs to add to the main effects `terms` in a given `state`, judged on the rows whose
/// weight is positive.
pub fn choose(
    parameters: &Parameters,
    input: FitInput<'_>,
    terms: &[BinnedTerm],
    state: &State,
    likelihood: &Likelihood,
    weights: &[f64],
    context: &Context<'_>,
) -> Result<Vec<BinnedTerm>> {
    let max_pairs = parameters.pairs(terms.len());
    let mut sample = Rows::Span(0..likelihood.rows).stratified_sample(SAMPLED_ROWS);
    sample.retain(|&row| weights[row] > 0.0);
    let strength = |term: usize| {
        let squares = |table: &[f64]| {
            sample
                .iter()
                .map(|&row| table[usize::from(terms[term].cells[row])].powi(2))
                .sum::<f64>()
        };
        state.tables[term].chunks(terms[term].size()).map(squares).sum::<f64>()
    };
    let eligible = (0..terms.len())
        .filter(|&term| max_pairs > 0 && terms[term].sign == 0.0 && terms[term].size() > 2);
    let mut leading: Vec<(f64, usize)> = eligible.map(|term| (strength(term), term)).collect();
    leading.sort_by(|a, b| b.0.total_cmp(&a.0));
    leading.truncate(MAX_CANDIDATES);
    let coarse_terms = context.map(leading, |(_, term), _| {
        BinnedTerm::new(
            vec![coarse_axis(&terms[term], &state.tables[term], input, parameters.max_pair_bins)],
            input,
        )
    })?;

    let derivatives = likelihood.derivatives_at(&state.scores);
    let derivatives: Vec<Vec<[f64; 2]>> = derivatives
        .chunks(likelihood.rows)
        .map(|derivatives| sample.iter().map(|&row| derivatives[row]).collect())
        .collect();
    // For each output, the sums of squared gradients and of hessians, whose ratio is the
    // dispersion.
    let totals: Vec<[f64; 2]> = derivatives
        .iter()
        .map(|derivatives| {
            derivatives.iter().fold([f64::MIN_POSITIVE; 2], |sum, [gradient, hessian]| {
                [sum[0] + gradient * gradient, sum[1] + hessian]
            })
        })
        .collect();
    let scratch = PerWorker::<(StepFinder, Vec<[f64; 2]>)>::new(context);
    let candidates =
        (0..coarse_terms.len()).flat_map(|later| (0..later).map(move |earlier| [earlier, later]));
    let mut gains = context.map(candidates, |pair, worker| {
        let (step_finder, sums) = &mut *scratch.get(worker);
        let [first, second] = pair.map(|term| &coarse_terms[term]);
        let cells =
            sample.iter().map(|&row| first.cells[row] * second.size() as u16 + second.cells[row]);
        let gain = |(derivatives, [squares, hessian]): (&Vec<[f64; 2]>, &[f64; 2])| {
            histogram(cells.clone(), derivatives, first.size() * second.size(), sums);
            step_finder.ridge =
                parameters.l2_regularization.max(1.0) * hessian / sample.len() as f64;
            step_finder.pair(sums, [first.size(), second.size()]) * hessian / squares - NOISE_GAIN
        };
        (derivatives.iter().zip(&totals).map(gain).sum::<f64>(), pair)
    })?;
    // The best of many candidates gains more from noise than a single one does.
    let min_gain = ln(gains.len().max(1) as f64);
    gains.retain(|&(gain, _)| gain > min_gain);
    gains.sort_by(|a, b| b.0.total_cmp(&a.0));
    gains.truncate(max_pairs);
    context.map(gains, |(_, pair), _| {
        BinnedTerm::new(pair.map(|term| coarse_terms[term].term.axes[0].clone()).into(), input)
    })
}
