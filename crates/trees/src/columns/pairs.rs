//! Which pairs of categorical features say more together than each does alone.

use tabmill_base::{Context, Result};
use tabmill_learn::Examples;
use tabmill_table::Rows;

use super::statistics::Evidence;

/// The pairs of so many features are tried, those that say most alone first.
const MOST_FEATURES: usize = 24;
const MOST_ROWS: usize = 50_000;
/// Far beyond chance, since a pair that adds little only offers the trees more noise.
const LEAST_STRENGTH: f64 = 6.0;

/// One feature's codes in the sampled rows.
struct Coded {
    feature: usize,
    codes: Vec<u32>,
    count: usize,
}

impl Coded {
    /// Takes each level's mean out of the gradients. Returns how much of their squares that removes.
    fn explain(&self, rows: &mut [[f64; 2]]) -> f64 {
        let mut sums = vec![[0.0; 2]; self.count];
        for (&code, own) in self.codes.iter().zip(&*rows) {
            let sums = &mut sums[code as usize];
            *sums = [sums[0] + own[0], sums[1] + own[1]];
        }
        for (&code, own) in self.codes.iter().zip(rows) {
            own[0] -= own[1] * sums[code as usize][0] / sums[code as usize][1];
        }
        sums.iter().filter(|own| own[1] > 0.0).map(|own| own[0] * own[0] / own[1]).sum()
    }
}

/// How far the rows that share both levels agree, in standard deviations of chance, once each
/// feature's own effect is taken out.
fn interaction([first, second]: [&Coded; 2], mut rows: Vec<[f64; 2]>) -> f64 {
    for own in [first, second, first, second] {
        own.explain(&mut rows);
    }
    let keys = first
        .codes
        .iter()
        .zip(&second.codes)
        .map(|(&a, &b)| u64::from(a) * second.count as u64 + u64::from(b));
    let mut keyed: Vec<(u64, f64)> = keys.zip(rows.iter().map(|own| own[0])).collect();
    keyed.sort_by_key(|own| own.0);
    let mut agreement = 0.0;
    let mut variance = 0.0;
    for cell in keyed.chunk_by(|a, b| a.0 == b.0) {
        let add = |[sum, squares, fourths]: [f64; 3], &(_, own): &(u64, f64)| {
            [sum + own, squares + own * own, fourths + (own * own) * (own * own)]
        };
        let [sum, squares, fourths] = cell.iter().fold([0.0; 3], add);
        let size = cell.len() as f64;
        // Products of two different rows, so that a cell of one row says nothing.
        agreement += (sum * sum - squares) / size;
        variance += 2.0 * (squares * squares - fourths) / (size * size);
    }
    if variance > 0.0 { agreement / variance.sqrt() } else { 0.0 }
}

/// Up to `most` pairs that `may_pair`, of features that each come with their number of codes.
pub fn choose(
    Examples { features: table, truth }: Examples<'_>,
    candidates: &[(usize, usize)],
    evidence: &[Vec<Evidence>],
    (most, may_pair): (usize, &dyn Fn([usize; 2]) -> bool),
    context: &Context<'_>,
) -> Result<Vec<[usize; 2]>> {
    if most == 0 || candidates.len() < 2 {
        return Ok(Vec::new());
    }
    let learned = (0..table.len()).filter(|&row| evidence[0][row][1] > 0);
    let shard = &truth.shard;
    let sample = truth.thinned(learned, |_| truth.all_rows().div_ceil(MOST_ROWS));
    let in_table: Vec<usize> = sample.iter().map(|&row| table.rows().at(row)).collect();
    let sampled =
        |own: &Vec<Evidence>| shard.in_order(&sample, sample.iter().map(|&row| own[row]).collect());
    let evidence: Vec<Vec<Evidence>> = evidence.iter().map(sampled).collect();
    let rows_of =
        |own: &Vec<Evidence>| own.iter().map(|own| own.map(f64::from)).collect::<Vec<_>>();
    let mut coded = shard.in_turn(context).map(candidates, |&(feature, count), _| {
        let mut values = vec![0.0; sample.len()];
        let codes = table
            .read(feature, &Rows::List(&in_table), &mut values)
            .iter()
            .map(|own| (own + 1.0) as u32);
        let coded = Coded { feature, codes: shard.in_order(&sample, codes.collect()), count };
        (evidence.iter().map(|own| coded.explain(&mut rows_of(own))).sum::<f64>(), coded)
    })?;
    coded.sort_by(|a, b| b.0.total_cmp(&a.0));
    coded.truncate(MOST_FEATURES);
    coded.sort_by_key(|own| own.1.feature);
    let pairs = (0..coded.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    let pairs = pairs
        .map(|pair| pair.map(|place| &coded[place].1))
        .filter(|pair| may_pair(pair.map(|own| own.feature)));
    let mut found = context.map(pairs, |pair, _| {
        let strength =
            evidence.iter().map(|own| interaction(pair, rows_of(own))).fold(0.0, f64::max);
        (strength, pair.map(|own| own.feature))
    })?;
    found.retain(|own| own.0 > LEAST_STRENGTH);
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(found.into_iter().take(most).map(|own| own.1).collect())
}
