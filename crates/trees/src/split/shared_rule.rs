//! Finds a column's best rule for a group of nodes that must share it, as in a symmetric tree, or
//! for one node when the choice is randomized.
//!
//! Gains are added in single precision, in the order of the nodes. They only choose the rule:
//! whether it splits a node, and with what gain, follows from that node's exact sums.

use std::sync::LazyLock;

use tabmill_base::Simd;
use tabmill_base::random::{Purpose, Stream};

use super::categorical::{MIN_LEVEL_ROWS, PRIOR_ROWS};
use super::{
    CellBuffer, HistogramColumn, MIN_RELATIVE_GAIN, MonotonicScorer, SplitCandidate, SplitParams,
    SplitScorer, estimate,
};
use crate::histogram::quantize::GradientSums;
use crate::histogram::{Cells, Histogram};
use crate::tree::rule::SplitRule;

const NOISE_OFFSETS: usize = 1 << 13;
/// A level is not rare if it has at least one in this many rows.
const ROWS_PER_RARE_ROW: i64 = 200;

/// Approximately normal samples. Each search reads 256 of them from a random offset.
pub static NOISE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let stream = Stream::new(0, Purpose::SplitNoise);
    let normal = |index: u64| (0..12).map(|part| stream.unit(12 * index + part)).sum::<f64>() - 6.0;
    (0..NOISE_OFFSETS as u64 + 256).map(|index| normal(index) as f32).collect()
});

/// One of the nodes that share a rule.
pub struct GroupMember<'a> {
    pub histogram: &'a Histogram,
    pub params: SplitParams,
    pub monotonic: Option<MonotonicScorer<'a>>,
    /// A mask of the columns that the node may split on, or `None` for all.
    pub allowed: Option<Vec<bool>>,
    /// The sum of the node's squared gradients. Only the significance test needs it.
    pub squared_gradients: i64,
    pub simd: Simd,
}

/// How randomness enters the choice of a rule.
#[derive(Clone, Copy)]
pub enum Randomization {
    None,
    /// Normal noise with this standard deviation is added to the square root of each gain.
    Noise(f32),
    /// As in extra trees, a column offers one threshold, drawn from those with a positive gain.
    RandomThreshold,
}

/// The settings for one call to [`propose`].
#[derive(Clone, Copy)]
pub struct RuleSearch {
    pub randomization: Randomization,
    pub stream: Stream,
    /// Only a rule that ranks above this is returned.
    pub to_beat: f32,
    /// Whether the rare levels of a categorical column all go to the same side.
    pub pools_rare_levels: bool,
}

/// A column's best rule. Its `rank` is the gain, with any noise, by which columns are compared.
#[derive(Clone, Copy)]
pub struct RankedRule {
    pub rank: f32,
    pub rule: SplitRule,
}

impl GroupMember<'_> {
    #[inline(always)]
    pub fn allows(&self, column: HistogramColumn<'_>) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed[column.index])
    }

    #[inline(always)]
    fn cells<'c>(
        &'c self,
        column: HistogramColumn<'_>,
        buffer: &'c mut CellBuffer,
    ) -> Option<Cells<'c>> {
        if self.allows(column) {
            column.cells(self.histogram, self.params.min_samples_leaf, buffer)
        } else {
            None
        }
    }

    /// Splits this node by `rule`, if that is allowed and has a positive gain.
    pub fn split(
        &self,
        column: HistogramColumn<'_>,
        rule: SplitRule,
        buffer: &mut CellBuffer,
    ) -> Option<SplitCandidate> {
        let cells = self.cells(column, buffer)?;
        let left = match rule {
            SplitRule::Above { bin, missing_right: false } => cells.at(bin.into()),
            SplitRule::Above { bin, missing_right: true } => cells.at(bin.into()) - cells.at(0),
            SplitRule::Among(right) => {
                let bins = (0..cells.len()).filter(|&bin| !right.contains(bin as u8));
                bins.fold(GradientSums::default(), |sums, bin| sums + cells.bin_sums(bin))
            }
        };
        let gain = match self.monotonic {
            Some(monotonic) => gain(monotonic.at_column(column.index), cells.last())(left),
            None => gain(self.params, cells.last())(left),
        };
        (gain > 0.0).then_some(SplitCandidate::new(
            gain,
            column.index,
            rule,
            [left, cells.last() - left],
        ))
    }

    /// Adds the gain of each threshold to `gains`, with the rows in `skipped` sent right.
    #[inline(always)]
    fn add_gains(
        &self,
        column: HistogramColumn<'_>,
        cells: Cells<'_>,
        skipped: GradientSums,
        gains: &mut [f32],
    ) {
        match (self.monotonic, cells) {
            (Some(monotonic), _) => {
                add_exact(monotonic.at_column(column.index), cells, skipped, gains)
            }
            (None, Cells::Packed(words))
                if self.params.l2_regularization <= estimate::MAX_L2_REGULARIZATION =>
            {
                estimate::add_gains(self.params, words, skipped.pack(), gains, self.simd);
            }
            (None, _) => add_exact(self.params, cells, skipped, gains),
        }
    }
}

/// A function from the sums of a left child to the gain of that split, or to 0 if it has none.
#[inline(always)]
fn gain(scorer: impl SplitScorer, total: GradientSums) -> impl Fn(GradientSums) -> f64 {
    let (scorer, unsplit) = scorer.at_node(total);
    #[inline(always)]
    move |left| {
        let gain = scorer.split_score(left, total - left) - unsplit;
        if gain > unsplit * MIN_RELATIVE_GAIN { gain } else { 0.0 }
    }
}

#[inline(always)]
fn add_exact(scorer: impl SplitScorer, cells: Cells<'_>, skipped: GradientSums, gains: &mut [f32]) {
    let gain = gain(scorer, cells.last());
    match cells {
        Cells::Packed(words) => {
            for (sum, &word) in gains.iter_mut().zip(words) {
                *sum += gain(GradientSums::unpack(word) - skipped) as f32;
            }
        }
        Cells::Wide([g, h, n]) => {
            for (((sum, &gradient), &hessian), &rows) in gains.iter_mut().zip(g).zip(h).zip(n) {
                *sum += gain(GradientSums { gradient, hessian, rows } - skipped) as f32;
            }
        }
    }
}

/// The rank and bin of the threshold that is picked from `gains`, if it ranks above `to_beat`.
#[inline(always)]
fn pick(
    gains: &[f32],
    randomization: Randomization,
    draw: u64,
    to_beat: f32,
) -> Option<(f32, usize)> {
    /// Keeps ranks positive, so that their bits order like them and an integer maximum vectorises.
    const RANK_OFFSET: f32 = 8.0;
    let noise = &NOISE[draw as usize % NOISE_OFFSETS..];
    let mut ranks = [0.0; 256];
    let cuts = ranks.iter_mut().zip(gains).zip(noise);
    let mut highest = 0;
    let mut keep = |slot: &mut f32, gain: f32, rank: f32| {
        *slot = if gain > 0.0 { rank } else { 0.0 };
        highest = highest.max(slot.to_bits() as i32);
    };
    match randomization {
        Randomization::None => cuts.for_each(|((slot, &gain), _)| keep(slot, gain, gain)),
        Randomization::Noise(deviation) => {
            for ((slot, &gain), noise) in cuts {
                keep(slot, gain, gain.sqrt() + deviation * (noise + RANK_OFFSET));
            }
        }
        Randomization::RandomThreshold => {
            cuts.for_each(|((slot, &gain), noise)| keep(slot, gain, noise + RANK_OFFSET))
        }
    }
    let highest = f32::from_bits(highest as u32);
    if highest == 0.0
        || (highest <= to_beat && !matches!(randomization, Randomization::RandomThreshold))
    {
        return None;
    }
    let first = ranks.iter().position(|&rank| rank == highest)?;
    // Put the threshold in the middle of a run of empty bins, unless it only separates missing
    // values from the rest.
    let equivalent = ranks[first..].iter().take_while(|&&rank| rank == highest).count();
    let rank =
        if let Randomization::RandomThreshold = randomization { gains[first] } else { highest };
    (rank > to_beat).then_some((rank, if first == 0 { 0 } else { first + (equivalent - 1) / 2 }))
}

/// The column's best rule for all `members` together.
#[inline(always)]
pub fn propose(
    column: HistogramColumn<'_>,
    members: &[GroupMember<'_>],
    search: RuleSearch,
    buffer: &mut CellBuffer,
) -> Option<RankedRule> {
    let RuleSearch { randomization, to_beat, .. } = search;
    let stream = search.stream.branch(column.index as u64);
    if column.is_categorical {
        return propose_level_set(column, members, RuleSearch { stream, ..search }, buffer);
    }
    // Nodes that the column cannot split still count here, so that sparse and dense storage agree.
    let allowed = || members.iter().filter(|member| member.allows(column));
    let has_missing = allowed().any(|member| column.missing_rows(member.histogram) > 0);
    let mut best = None::<(f32, usize, bool)>;
    for missing_right in [false, true] {
        let mut gains = [0.0; 256];
        let mut length = 0;
        for member in members {
            let Some(cells) = member.cells(column, buffer) else { continue };
            length = cells.len();
            let skipped = if missing_right { cells.at(0) } else { GradientSums::default() };
            member.add_gains(column, cells, skipped, &mut gains);
        }
        let found = pick(
            &gains[..length],
            randomization,
            stream.bits(missing_right.into()),
            best.map_or(to_beat, |(rank, ..)| rank),
        );
        best = found.map(|(rank, bin)| (rank, bin, missing_right)).or(best);
        if !has_missing {
            break;
        }
    }
    let (rank, bin, mut missing_right) = best?;
    if !has_missing {
        // If the nodes have no missing values, those met in prediction go to the larger side.
        let excess = |member: &GroupMember<'_>| {
            let cells = column.cells(member.histogram, 0, buffer)?;
            Some(cells.last().rows - 2 * cells.rows_at(bin))
        };
        missing_right = allowed().filter_map(excess).sum::<i64>() > 0;
    }
    Some(RankedRule { rank, rule: SplitRule::Above { bin: bin as u8, missing_right } })
}

/// The sums of one level over all members, with each node's mean gradient removed.
#[derive(Clone, Copy, Default)]
struct LevelSums {
    gradient: f64,
    hessian: f64,
    rows: f64,
}

/// A common level, or all rare levels together.
struct LevelGroup {
    sort_key: f64,
    /// The level's bin. The rare levels have the index after the last bin.
    index: usize,
    rows: f64,
}

/// Sorts the levels by their mean gradient relative to each node's, and picks a split of that
/// order.
#[inline(always)]
fn propose_level_set(
    column: HistogramColumn<'_>,
    members: &[GroupMember<'_>],
    search: RuleSearch,
    buffer: &mut CellBuffer,
) -> Option<RankedRule> {
    let RuleSearch { randomization, stream, to_beat, pools_rare_levels } = search;
    let mut levels: Vec<LevelSums> = Vec::new();
    for member in members {
        let Some(cells) = member.cells(column, buffer) else { continue };
        let mean = cells.last().gradient as f64 / cells.last().hessian as f64;
        levels.resize(cells.len(), LevelSums::default());
        for (bin, sums) in levels.iter_mut().enumerate() {
            let GradientSums { gradient, hessian, rows } = cells.bin_sums(bin);
            sums.gradient += gradient as f64 - mean * hessian as f64;
            sums.hessian += hessian as f64;
            sums.rows += rows as f64;
        }
    }
    // Rare levels are pooled even where leaves may be tiny, because unseen levels go with them.
    let rows = levels.iter().map(|level| level.rows).sum::<f64>() as i64;
    let rare_below = members.first()?.params.min_samples_leaf.max(rows / ROWS_PER_RARE_ROW);
    let min_level_rows = if pools_rare_levels { rare_below.min(MIN_LEVEL_ROWS) } else { 1 };
    let is_common = |bin: usize| levels[bin].rows >= min_level_rows as f64;
    let total = |includes: &dyn Fn(usize) -> bool| {
        let included = || (0..levels.len()).filter(|&bin| includes(bin)).map(|bin| levels[bin]);
        LevelSums {
            gradient: included().map(|level| level.gradient).sum(),
            hessian: included().map(|level| level.hessian).sum(),
            rows: included().map(|level| level.rows).sum(),
        }
    };
    let all = total(&|_| true);
    let rare = total(&|bin| !is_common(bin));
    let sort_key = |index: usize, sums: LevelSums| match randomization {
        Randomization::RandomThreshold => stream.unit(2 + index as u64),
        _ => sums.gradient / (sums.hessian + PRIOR_ROWS * all.hessian / all.rows),
    };
    let groups = (0..levels.len()).filter(|&bin| is_common(bin)).map(|bin| (bin, levels[bin]));
    let groups = groups.chain((rare.rows > 0.0).then_some((levels.len(), rare)));
    let mut order: Vec<LevelGroup> = groups
        .map(|(index, sums)| LevelGroup { sort_key: sort_key(index, sums), index, rows: sums.rows })
        .collect();
    order.sort_by(|a, b| a.sort_key.total_cmp(&b.sort_key));
    let mut gains = [0.0; 256];
    let mut ordered = CellBuffer::default();
    for member in members {
        let Some(cells) = member.cells(column, buffer) else { continue };
        let rare = || {
            (0..levels.len())
                .filter(|&bin| !is_common(bin))
                .fold(GradientSums::default(), |sums, bin| sums + cells.bin_sums(bin))
        };
        let group = |position: usize| {
            let index = order[position].index;
            if index < levels.len() { cells.bin_sums(index) } else { rare() }
        };
        member.add_gains(
            column,
            ordered.cumulate(order.len(), cells.is_wide(), group),
            GradientSums::default(),
            &mut gains,
        );
    }
    let (rank, last_left) = pick(&gains[..order.len()], randomization, stream.bits(0), to_beat)?;
    let mut goes_right = [None; 257];
    for (position, group) in order.iter().enumerate() {
        goes_right[group.index] = Some(position > last_left);
    }
    // Levels that are absent from the nodes go with the rare ones, or else to the larger side.
    let left_rows: f64 = order[..=last_left].iter().map(|group| group.rows).sum();
    let others = goes_right[levels.len()].unwrap_or(2.0 * left_rows < all.rows);
    let set = (0..=u8::MAX).filter(|&bin| goes_right[usize::from(bin)].unwrap_or(others)).collect();
    Some(RankedRule { rank, rule: SplitRule::Among(set) })
}
