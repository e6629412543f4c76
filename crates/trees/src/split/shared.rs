//! The best rule of a column for nodes that must share it, or for one node if chance has a part.
//!
//! Gains are added up in single precision, in the order of the nodes. They only choose the rule:
//! whether it splits a node, and with what gain, follows from that node's exact sums.

use std::sync::LazyLock;

use tabmill_base::Simd;
use tabmill_base::random::{Purpose, Stream};

use super::categorical::{FEWEST_ROWS_OF_A_LEVEL, PRIOR_ROWS};
use super::{Bounded, Candidate, Column, LEAST_RELATIVE_GAIN, Limits, Scorer, Spread, estimate};
use crate::histogram::{Cells, Histogram};
use crate::rule::Rule;
use crate::sums::Sums;

const NOISE_STARTS: usize = 1 << 13;
/// A level that has one of so many rows is not rare.
const ROWS_PER_RARE_ROW: i64 = 200;

/// About normal draws, from which each search reads a run.
static NOISE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let draws = Stream::new(0, Purpose::SplitNoise);
    let normal = |place: u64| (0..12).map(|part| draws.unit(12 * place + part)).sum::<f64>() - 6.0;
    (0..NOISE_STARTS as u64 + 256).map(|place| normal(place) as f32).collect()
});

/// One of the nodes that share a rule.
pub struct Member<'a> {
    pub histogram: &'a Histogram,
    pub limits: Limits,
    pub bounded: Option<Bounded<'a>>,
    /// The columns that it may split on, unless that is all.
    pub allowed: Option<Vec<bool>>,
    /// Of its gradients; only needed for a test.
    pub squares: i64,
    pub simd: Simd,
}

/// The part that chance has in choosing a rule.
#[derive(Clone, Copy)]
pub enum Chance {
    None,
    /// Normal noise of this deviation is added to the root of each cut's gain.
    Noise(f32),
    /// A column offers one cut, drawn from those that have any gain.
    OneCut,
}

/// A column's rule, and how it competes with those of other columns.
#[derive(Clone, Copy)]
pub struct Proposal {
    pub rank: f32,
    pub rule: Rule,
}

impl Member<'_> {
    #[inline(always)]
    pub fn allows(&self, column: Column<'_>) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed[column.number])
    }

    #[inline(always)]
    fn cells<'c>(&'c self, column: Column<'_>, spread: &'c mut Spread) -> Option<Cells<'c>> {
        if self.allows(column) {
            column.cells(self.histogram, self.limits.fewest_rows, spread)
        } else {
            None
        }
    }

    /// Its split by `rule`, if that is allowed and gains anything.
    pub fn split(&self, column: Column<'_>, rule: Rule, spread: &mut Spread) -> Option<Candidate> {
        let cells = self.cells(column, spread)?;
        let left = match rule {
            Rule::Above { bin, missing_right: false } => cells.at(bin.into()),
            Rule::Above { bin, missing_right: true } => cells.at(bin.into()) - cells.at(0),
            Rule::Among(right) => {
                let bins = (0..cells.len()).filter(|&bin| !right.contains(bin as u8));
                bins.fold(Sums::default(), |sums, bin| sums + cells.only(bin))
            }
        };
        let gain = match self.bounded {
            Some(bounded) => gain(bounded.at_column(column.number), cells.last())(left),
            None => gain(self.limits, cells.last())(left),
        };
        (gain > 0.0).then_some(Candidate {
            score: gain,
            gain,
            column: column.number,
            rule,
            sums: [left, cells.last() - left],
        })
    }

    /// Adds the gain of the cut after each bin, with `skipped` moved to the right.
    #[inline(always)]
    fn add_gains(&self, column: Column<'_>, cells: Cells<'_>, skipped: Sums, gains: &mut [f32]) {
        match (self.bounded, cells) {
            (Some(bounded), _) => {
                add_exact(bounded.at_column(column.number), cells, skipped, gains)
            }
            (None, Cells::Packed(words)) if self.limits.penalty <= estimate::LARGEST_PENALTY => {
                estimate::add_gains(self.limits, words, skipped.pack(), gains, self.simd);
            }
            (None, _) => add_exact(self.limits, cells, skipped, gains),
        }
    }
}

/// The gain for each left side of a node; 0 if there is none.
#[inline(always)]
fn gain(scorer: impl Scorer, total: Sums) -> impl Fn(Sums) -> f64 {
    let (scorer, unsplit) = scorer.at_node(total);
    #[inline(always)]
    move |left| {
        let gain = scorer.split_score(left, total - left) - unsplit;
        if gain > unsplit * LEAST_RELATIVE_GAIN { gain } else { 0.0 }
    }
}

#[inline(always)]
fn add_exact(scorer: impl Scorer, cells: Cells<'_>, skipped: Sums, gains: &mut [f32]) {
    let gain = gain(scorer, cells.last());
    match cells {
        Cells::Packed(words) => {
            for (sum, &word) in gains.iter_mut().zip(words) {
                *sum += gain(Sums::unpack(word) - skipped) as f32;
            }
        }
        Cells::Wide([g, h, n]) => {
            for (((sum, &gradient), &hessian), &rows) in gains.iter_mut().zip(g).zip(h).zip(n) {
                *sum += gain(Sums { gradient, hessian, rows } - skipped) as f32;
            }
        }
    }
}

/// The cut that `chance` picks from `gains`, if it ranks above `to_beat`.
#[inline(always)]
fn pick(gains: &[f32], chance: Chance, draw: u64, to_beat: f32) -> Option<(f32, usize)> {
    /// Keeps ranks positive, so that their bits order like them and an integer maximum vectorises.
    const LIFT: f32 = 8.0;
    let noise = &NOISE[draw as usize % NOISE_STARTS..];
    let mut ranks = [0.0; 256];
    let cuts = ranks.iter_mut().zip(gains).zip(noise);
    let mut greatest = 0;
    let mut keep = |slot: &mut f32, gain: f32, rank: f32| {
        *slot = if gain > 0.0 { rank } else { 0.0 };
        greatest = greatest.max(slot.to_bits() as i32);
    };
    match chance {
        Chance::None => cuts.for_each(|((slot, &gain), _)| keep(slot, gain, gain)),
        Chance::Noise(size) => {
            for ((slot, &gain), noise) in cuts {
                keep(slot, gain, gain.sqrt() + size * (noise + LIFT));
            }
        }
        Chance::OneCut => cuts.for_each(|((slot, &gain), noise)| keep(slot, gain, noise + LIFT)),
    }
    let greatest = f32::from_bits(greatest as u32);
    if greatest == 0.0 || (greatest <= to_beat && !matches!(chance, Chance::OneCut)) {
        return None;
    }
    let first = ranks.iter().position(|&rank| rank == greatest)?;
    // Cut midway through bins that the nodes lack, unless the cut is between gaps and values.
    let alike = ranks[first..].iter().take_while(|&&rank| rank == greatest).count();
    let rank = if let Chance::OneCut = chance { gains[first] } else { greatest };
    (rank > to_beat).then_some((rank, if first == 0 { 0 } else { first + (alike - 1) / 2 }))
}

/// A column's rule for all `members`, if it ranks above `to_beat`. Rare levels move together unless
/// they are `free`.
#[inline(always)]
pub fn propose(
    column: Column<'_>,
    members: &[Member<'_>],
    (chance, draws): (Chance, Stream),
    (to_beat, free): (f32, bool),
    spread: &mut Spread,
) -> Option<Proposal> {
    let draws = draws.branch(column.number as u64);
    if column.is_categorical {
        return set_of_levels(column, members, (chance, draws), (to_beat, free), spread);
    }
    // Nodes that the column cannot split have a say about missing values too, as when it is dense.
    let allowed = || members.iter().filter(|member| member.allows(column));
    let has_gaps = allowed().any(|member| column.missing_rows(member.histogram) > 0);
    let mut best = None::<(f32, usize, bool)>;
    for missing_right in [false, true] {
        let mut gains = [0.0; 256];
        let mut length = 0;
        for member in members {
            let Some(cells) = member.cells(column, spread) else { continue };
            length = cells.len();
            let skipped = if missing_right { cells.at(0) } else { Sums::default() };
            member.add_gains(column, cells, skipped, &mut gains);
        }
        let found = pick(
            &gains[..length],
            chance,
            draws.bits(missing_right.into()),
            best.map_or(to_beat, |own| own.0),
        );
        best = found.map(|(rank, bin)| (rank, bin, missing_right)).or(best);
        if !has_gaps {
            break;
        }
    }
    let (rank, bin, mut missing_right) = best?;
    if !has_gaps {
        // Gaps that training never saw here follow the greater number of rows.
        let excess = |member: &Member<'_>| {
            let cells = column.cells(member.histogram, 0, spread)?;
            Some(cells.last().rows - 2 * cells.rows_at(bin))
        };
        missing_right = allowed().filter_map(excess).sum::<i64>() > 0;
    }
    Some(Proposal { rank, rule: Rule::Above { bin: bin as u8, missing_right } })
}

/// Orders the levels by what each node's own mean leaves of their gradients, and cuts that order.
#[inline(always)]
fn set_of_levels(
    column: Column<'_>,
    members: &[Member<'_>],
    (chance, draws): (Chance, Stream),
    (to_beat, free): (f32, bool),
    spread: &mut Spread,
) -> Option<Proposal> {
    let mut levels: Vec<[f64; 3]> = Vec::new();
    for member in members {
        let Some(cells) = member.cells(column, spread) else { continue };
        let mean = cells.last().gradient as f64 / cells.last().hessian as f64;
        levels.resize(cells.len(), [0.0; 3]);
        for (bin, sums) in levels.iter_mut().enumerate() {
            let Sums { gradient, hessian, rows } = cells.only(bin);
            *sums = [
                sums[0] + (gradient as f64 - mean * hessian as f64),
                sums[1] + hessian as f64,
                sums[2] + rows as f64,
            ];
        }
    }
    // Rare levels must move together even where leaves may be tiny, since unseen ones follow them.
    let rows = levels.iter().map(|own| own[2]).sum::<f64>() as i64;
    let least = members.first()?.limits.fewest_rows.max(rows / ROWS_PER_RARE_ROW);
    let fewest_rows = if free { 1 } else { least.min(FEWEST_ROWS_OF_A_LEVEL) };
    let is_common = |bin: usize| levels[bin][2] >= fewest_rows as f64;
    let total = |has: &dyn Fn(usize) -> bool| {
        [0, 1, 2].map(|side| {
            (0..levels.len()).filter(|&bin| has(bin)).map(|bin| levels[bin][side]).sum::<f64>()
        })
    };
    let all = total(&|_| true);
    let rare = total(&|bin| !is_common(bin));
    let key = |group: usize, [gradient, hessian, _]: [f64; 3]| match chance {
        Chance::OneCut => draws.unit(2 + group as u64),
        _ => gradient / (hessian + PRIOR_ROWS * all[1] / all[2]),
    };
    // The rare levels are one group, which is numbered after the bins.
    let groups = (0..levels.len()).filter(|&bin| is_common(bin)).map(|bin| (bin, levels[bin]));
    let groups = groups.chain((rare[2] > 0.0).then_some((levels.len(), rare)));
    let mut order: Vec<(f64, usize, f64)> =
        groups.map(|(group, sums)| (key(group, sums), group, sums[2])).collect();
    order.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut gains = [0.0; 256];
    let mut ordered = Spread::default();
    for member in members {
        let Some(cells) = member.cells(column, spread) else { continue };
        let rare = || {
            (0..levels.len())
                .filter(|&bin| !is_common(bin))
                .fold(Sums::default(), |sums, bin| sums + cells.only(bin))
        };
        let group = |place: usize| {
            if order[place].1 < levels.len() { cells.only(order[place].1) } else { rare() }
        };
        member.add_gains(
            column,
            ordered.of(order.len(), cells.is_wide(), group),
            Sums::default(),
            &mut gains,
        );
    }
    let (rank, last_left) = pick(&gains[..order.len()], chance, draws.bits(0), to_beat)?;
    let mut goes_right = [None; 257];
    order.iter().enumerate().for_each(|(place, own)| goes_right[own.1] = Some(place > last_left));
    // Levels that the nodes lack follow their rare ones, or else the greater number of rows.
    let left_rows: f64 = order[..=last_left].iter().map(|own| own.2).sum();
    let others = goes_right[levels.len()].unwrap_or(2.0 * left_rows < all[2]);
    let set = (0..=u8::MAX).filter(|&bin| goes_right[usize::from(bin)].unwrap_or(others)).collect();
    Some(Proposal { rank, rule: Rule::Among(set) })
}
