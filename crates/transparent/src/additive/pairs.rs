//! Which pairs of columns explain the most of what the curves leave.

use tabmill_base::math::ln;
use tabmill_base::{Context, PerWorker, Result};
use tabmill_learn::Training;
use tabmill_table::Rows;

use super::Parameters;
use super::bag::State;
use super::grid::{Grid, histogram};
use super::steps::Stepper;
use crate::answers::Answers;
use crate::sheet::Axis;

/// Only the columns of the strongest curves are paired, so that a wide table takes no longer.
const MOST_CANDIDATES: usize = 64;
const SAMPLED_ROWS: usize = 20_000;
/// About what the best tree of one pair gains from noise, in units of the dispersion.
const GAIN_BY_CHANCE: f64 = 8.0;

/// A coarser axis than that of a `curve`, with any levels in the order of its `values`.
fn coarse(curve: &Grid, values: &[f64], training: Training<'_>, most: usize) -> Axis {
    let fine = &curve.term.axes[0];
    let column = training.schema.features().nth(fine.feature).expect("a curve has a feature");
    let axis = Axis::fit(training.examples.features, fine.feature, column, most);
    if axis.edges.is_some() {
        return axis;
    }
    let mut sums = vec![[0.0; 2]; axis.count];
    for (&bin, &own) in axis.bins.iter().zip(&fine.bins) {
        sums[bin as usize] =
            [sums[bin as usize][0] + values[own as usize], sums[bin as usize][1] + 1.0];
    }
    let key =
        |bin: usize| (if bin == 0 { f64::MIN } else { sums[bin][0] / sums[bin][1].max(1.0) }, bin);
    axis.merged(|bin| (0..axis.count).filter(|&own| key(own) < key(bin)).count())
}

/// For the curves of some `grids` in one `state`, from the rows that have `weights`.
pub fn choose(
    given: &Parameters,
    training: Training<'_>,
    (grids, state): (&[Grid], &State),
    (answers, weights): (&Answers, &[f64]),
    context: &Context<'_>,
) -> Result<Vec<Grid>> {
    let wanted = given.pairs(grids.len());
    let mut sample = Rows::Span(0..answers.rows).spread(SAMPLED_ROWS);
    sample.retain(|&row| weights[row] > 0.0);
    let strength = |own: usize| {
        let squares = |table: &[f64]| {
            sample.iter().map(|&row| table[usize::from(grids[own].cells[row])].powi(2)).sum::<f64>()
        };
        state.tables[own].chunks(grids[own].size()).map(squares).sum::<f64>()
    };
    let free = (0..grids.len())
        .filter(|&own| wanted > 0 && grids[own].sign == 0.0 && grids[own].size() > 2);
    let mut leading: Vec<(f64, usize)> = free.map(|own| (strength(own), own)).collect();
    leading.sort_by(|a, b| b.0.total_cmp(&a.0));
    leading.truncate(MOST_CANDIDATES);
    let singles = context.map(leading, |own, _| {
        Grid::new(
            vec![coarse(&grids[own.1], &state.tables[own.1], training, given.max_pair_bins)],
            training,
        )
    })?;

    let slopes = answers.slopes_at(&state.scores);
    let slopes: Vec<Vec<[f64; 2]>> = slopes
        .chunks(answers.rows)
        .map(|all| sample.iter().map(|&row| all[row]).collect())
        .collect();
    let totals: Vec<[f64; 2]> = slopes
        .iter()
        .map(|all| {
            all.iter().fold([f64::MIN_POSITIVE; 2], |sum, own| {
                [sum[0] + own[0] * own[0], sum[1] + own[1]]
            })
        })
        .collect();
    let spaces = PerWorker::<(Stepper, Vec<[f64; 2]>)>::new(context);
    let candidates = (0..singles.len()).flat_map(|later| (0..later).map(move |own| [own, later]));
    let mut found = context.map(candidates, |pair, worker| {
        let (stepper, sums) = &mut *spaces.get(worker);
        let [first, second] = pair.map(|own| &singles[own]);
        let cells =
            sample.iter().map(|&row| first.cells[row] * second.size() as u16 + second.cells[row]);
        let gain = |(slopes, [squares, curvature]): (&Vec<[f64; 2]>, &[f64; 2])| {
            histogram(cells.clone(), slopes, first.size() * second.size(), sums);
            stepper.ridge = given.l2_regularization.max(1.0) * curvature / sample.len() as f64;
            stepper.pair(sums, [first.size(), second.size()]) * curvature / squares - GAIN_BY_CHANCE
        };
        (slopes.iter().zip(&totals).map(gain).sum::<f64>(), pair)
    })?;
    // The best of many gains more by chance than one does.
    let least = ln(found.len().max(1) as f64);
    found.retain(|own| own.0 > least);
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.truncate(wanted);
    context.map(found, |own, _| {
        Grid::new(own.1.map(|own| singles[own].term.axes[0].clone()).into(), training)
    })
}
