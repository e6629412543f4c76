//! The columns that one booster splits on: the features' own, and those derived from them.

mod pairs;
mod statistics;

pub use statistics::Evidence;
use tabmill_base::random::Stream;
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::Training;
use tabmill_table::bins::{Binning, ColumnBins, Edges, Layout, MOST_BINS};
use tabmill_table::{ColumnSchema, Computed, Features, Numbers, Role, Rows};

use self::statistics::{Buckets, Keyed, LAST_BUCKET, Ordered};
use crate::constraints::Constraints;
use crate::derived::Derived;
use crate::parameters::Categorical;
use crate::recipe::Recipe;

/// So many levels have too few sets for the best of them to be good by chance.
const FEW_LEVELS: usize = 32;
/// The same holds for more, if they differ so many times more than chance would make them.
const CLEAR_CONTRAST: f64 = 10.0;
/// Each output's trees search every statistic, so beyond so many in all only some outputs get theirs.
const MOST_STATISTICS: usize = 128;
/// So many outputs always do, and no more than these get pairs.
const LEADING_OUTPUTS: usize = 8;

/// What all boosters of a job share: all that follows from the features alone.
pub struct Plan {
    pub binning: Binning,
    /// The further rules of the features that have more bins than a byte holds.
    finer: Vec<(usize, ColumnBins)>,
    /// For each feature, whether its own bins are split whatever the targets are.
    is_direct: Vec<bool>,
    /// The features whose levels are ranked.
    ranked: Vec<usize>,
    /// Those that may be paired, each with its number of codes.
    pairable: Vec<(usize, usize)>,
}

/// The features come first, then their finer rules, then the statistics.
pub struct Columns<'a> {
    plan: &'a Plan,
    /// One rule for each column.
    pub binning: Binning,
    is_direct: Vec<bool>,
    statistics: Vec<Ordered>,
    /// Of each training row.
    buckets: Vec<u8>,
}

impl Plan {
    pub fn new(
        recipe: &Recipe,
        training: Training<'_>,
        context: &Context<'_>,
    ) -> Result<(Self, Vec<Note>)> {
        let features = training.examples.features;
        let schema = training.schema;
        let Some(binned) = features.binned() else {
            let (binning, finer) = Binning::fit(schema, features, recipe.most_bins, context)?;
            let mut plan =
                Self { binning, finer, is_direct: vec![], ranked: vec![], pairable: vec![] };
            let mut notes = Vec::new();
            for (feature, column) in schema.features().enumerate() {
                let [is_direct, is_ranked] = recipe.categorical.ways(column);
                plan.is_direct.push(is_direct);
                plan.ranked.extend(is_ranked.then_some(feature));
                plan.pairable.extend(
                    (column.levels.len() > 1).then_some((feature, column.levels.len() + 1)),
                );
                notes.extend((!is_ranked).then(|| pooled(column)).flatten());
            }
            let served = plan.ranked_outputs();
            let outputs = training.target.outputs();
            if served < outputs && plan.needs_evidence() {
                if recipe.categorical == Categorical::Auto {
                    plan.is_direct.fill(true);
                }
                notes.push(unranked(served, outputs));
            }
            return Ok((plan, notes));
        };
        let has_more = |rule: &ColumnBins| {
            matches!(rule, ColumnBins::Edges(_)) && rule.count() > recipe.most_bins + 1
        };
        if binned.binning.columns.iter().any(has_more) || recipe.most_bins > MOST_BINS {
            let bins = recipe.most_bins;
            return Err(Error::parameter(format!(
                "max_bins is {bins}, but the table's binning has other bins. Leave it unset"
            )));
        }
        if recipe.categorical == Categorical::Statistics {
            return Err(Error::parameter(
                "categorical is \"statistics\", which needs the levels, and the table has only bins. Leave it unset",
            ));
        }
        let binning = binned.binning.clone();
        let is_direct = vec![true; features.width()];
        Ok((
            Self { binning, finer: vec![], is_direct, ranked: vec![], pairable: vec![] },
            Vec::new(),
        ))
    }

    /// At most how many more columns than features there will be, and whether all boosters share them.
    pub fn estimate(recipe: &Recipe, training: Training<'_>) -> (usize, bool) {
        let features = || training.schema.features();
        let outputs = training.target.outputs();
        if training.examples.features.binned().is_some() {
            return (0, true);
        }
        let coded = features().filter(|own| own.levels.len() > 1).count();
        let ranked = features().filter(|own| recipe.categorical.ways(own)[1]).count();
        let pairs = (ranked * coded.saturating_sub(1)).min(recipe.most_pairs);
        let finer =
            (recipe.most_bins.min(training.examples.features.len()).max(2) - 2) / (MOST_BINS - 1);
        (
            ranked * (outputs.min(most_ranked_outputs(ranked)) + 1)
                + pairs * outputs.min(LEADING_OUTPUTS)
                + finer * features().filter(|own| own.levels.is_empty()).count(),
            ranked == 0,
        )
    }

    /// Whether the columns depend on the targets, and so on which rows are held out.
    pub fn needs_evidence(&self) -> bool {
        !self.ranked.is_empty()
    }

    /// The most outputs that get statistics.
    pub fn ranked_outputs(&self) -> usize {
        most_ranked_outputs(self.ranked.len())
    }

    /// The columns that need no evidence.
    pub fn plain(&self) -> Columns<'_> {
        let rules = self.binning.columns.iter().chain(self.finer.iter().map(|own| &own.1));
        Columns {
            plan: self,
            binning: Binning { columns: rules.cloned().collect() },
            is_direct: self.is_direct.clone(),
            statistics: vec![],
            buckets: vec![],
        }
    }

    /// All columns, given each ranked output's `evidence` from the rows that are not held out.
    pub fn with_statistics(
        &self,
        training: Training<'_>,
        (outputs, evidence): (&[usize], &[Vec<Evidence>]),
        (held_out, draws): (&[usize], Stream),
        (recipe, constraints): (&Recipe, &Constraints),
        context: &Context<'_>,
    ) -> Result<Columns<'_>> {
        let table = training.examples.features;
        let buckets = Buckets::new(training.examples.truth, held_out, draws);
        let codes: Vec<u64> =
            training.schema.features().map(|own| own.levels.len() as u64 + 1).collect();
        // A tree can combine two sets of levels by itself.
        let is_ranked = |feature: &usize| self.ranked.binary_search(feature).is_ok();
        let may_pair = |pair: [usize; 2]| pair.iter().any(is_ranked) && constraints.may_meet(pair);
        let pairs = pairs::choose(
            training.examples,
            &self.pairable,
            &evidence[..evidence.len().min(LEADING_OUTPUTS)],
            (recipe.most_pairs, &may_pair),
            context,
        )?;
        let sources = self.ranked.iter().map(|&feature| [feature; 2]).chain(pairs);
        let made = buckets.shard.in_turn(context).map(sources, |features, _| {
            let keyed =
                Keyed::new(table, features, features.map(|feature| codes[feature]), &buckets);
            let is_single = features[0] == features[1];
            let served = outputs.iter().take(if is_single { usize::MAX } else { LEADING_OUTPUTS });
            let by_targets =
                served.zip(evidence).map(|(&output, own)| keyed.by_targets(own, output));
            let may_be_direct = is_single
                && recipe.categorical == Categorical::Auto
                && codes[features[0]] <= MOST_BINS as u64 + 1;
            let is_clear =
                may_be_direct && evidence.iter().any(|own| keyed.contrast(own) > CLEAR_CONTRAST);
            (
                by_targets.chain(is_single.then(|| keyed.by_rows())).collect::<Vec<_>>(),
                is_clear.then_some(features[0]),
            )
        })?;
        let mut columns = Columns { buckets: buckets.of_row, ..self.plain() };
        for (statistics, clear) in made {
            columns.statistics.extend(statistics);
            clear.into_iter().for_each(|feature| columns.is_direct[feature] = true);
        }
        // A statistic is read as the number of its bin.
        columns.binning.columns.extend(columns.statistics.iter().map(|own| {
            let top = own.statistic.bins.iter().copied().max().unwrap_or(1);
            ColumnBins::Edges(Edges::new((1..top).map(|bin| f64::from(bin) + 0.5).collect()))
        }));
        Ok(columns)
    }
}

impl Categorical {
    /// Whether a column's own bins are split, and whether its levels are ranked.
    fn ways(self, column: &ColumnSchema) -> [bool; 2] {
        let levels = column.levels.len() + usize::from(column.has_gaps());
        match self {
            _ if column.role != Role::Categorical || levels <= 2 => [true, false],
            Self::Native => [true, false],
            Self::Statistics => [false, true],
            Self::Auto => [levels <= FEW_LEVELS, levels > FEW_LEVELS],
        }
    }
}

fn most_ranked_outputs(ranked_features: usize) -> usize {
    (MOST_STATISTICS / ranked_features.max(1)).max(LEADING_OUTPUTS)
}

fn unranked(served: usize, outputs: usize) -> Note {
    let message = format!(
        "only {served} of the {outputs} classes or targets get target statistics, so the others learn \
         less from columns of many levels. Drop some such columns, or fit fewer at a time"
    );
    Note::new("outputs_unranked", message).counting(outputs - served)
}

fn pooled(column: &ColumnSchema) -> Option<Note> {
    let levels = Some(column.levels.len()).filter(|&levels| levels > MOST_BINS)?;
    let message = format!(
        "column {} has {}. Native splits tell the {} most common apart and treat the rest as one",
        quoted(&column.name),
        count(levels, "level"),
        MOST_BINS - 1
    );
    Some(Note::new("levels_pooled", message).about(&column.name).counting(levels - (MOST_BINS - 1)))
}

impl Columns<'_> {
    pub fn of_features(&self) -> &Binning {
        &self.plan.binning
    }

    /// The columns after the features, as a model keeps them.
    pub fn derived(&self) -> Vec<Derived> {
        let finer =
            self.plan.finer.iter().map(|(feature, rule)| Derived::Rebinned(*feature, rule.clone()));
        finer
            .chain(self.statistics.iter().map(|own| Derived::Statistic(own.statistic.clone())))
            .collect()
    }

    /// `constraints` on the features, carried over to the columns.
    pub fn constrain(&self, constraints: &Constraints) -> Constraints {
        let finer = self.plan.finer.iter().map(|own| own.0);
        let statistics = self.statistics.iter().map(|own| own.statistic.levels.features);
        constraints.for_columns(&self.is_direct, finer, statistics)
    }

    /// How to store the columns of the training rows, given their [view](Self::view).
    pub fn layout(
        &self,
        training: Training<'_>,
        view: &Features<'_>,
        fewest_rows: usize,
    ) -> Layout {
        let is_direct = &self.is_direct;
        let finer = &self.plan.finer;
        let mut has_gaps: Vec<bool> =
            training.schema.features().map(ColumnSchema::has_gaps).collect();
        has_gaps.extend(finer.iter().map(|own| has_gaps[own.0]).collect::<Vec<_>>());
        has_gaps.resize(view.width(), false);
        let split = has_gaps
            .into_iter()
            .enumerate()
            .filter(|(column, _)| is_direct.get(*column) != Some(&false));
        Layout::of_useful(&self.binning, view, split, fewest_rows)
    }

    /// Lends `work` a table that has all the columns. Only training rows have buckets.
    pub fn view<T>(
        &self,
        table: &Features<'_>,
        is_training: bool,
        work: impl FnOnce(&Features<'_>) -> T,
    ) -> T {
        let computed = self.statistics.iter().map(|ordered| {
            Computed(table.rows().span().end, move |rows: &Rows<'_>, out: &mut [f64]| {
                ordered.statistic.levels.visit(table, rows, |place, key| {
                    let bucket =
                        is_training.then(|| self.buckets[table.rows().count_below(rows.at(place))]);
                    out[place] = ordered.bin(key, bucket.unwrap_or(LAST_BUCKET)).into();
                });
            })
        });
        let computed: Vec<_> = computed.collect();
        let read = (0..table.width())
            .chain(self.plan.finer.iter().map(|own| own.0))
            .map(|own| table.column(own));
        work(&table.with(read.chain(computed.iter().map(|own| own as &dyn Numbers))))
    }
}
