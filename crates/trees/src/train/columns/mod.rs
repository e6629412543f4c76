//! The columns that a booster splits on: the features, extra bins of features with over 255 bins,
//! and target statistics of categorical features.

mod pairs;
mod statistics;

pub use statistics::RowGradient;
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::FitInput;
use tabmill_table::bins::{Binning, ColumnBins, Edges, Layout, MAX_BINS};
use tabmill_table::{ColumnSchema, Computed, Features, Numbers, Role, Rows};

use self::statistics::{Buckets, KeyedRows, LAST_BUCKET, OrderedStatistic};
use crate::config::TrainConfig;
use crate::config::parameters::Categorical;
use crate::constraints::Constraints;
use crate::tree::derived::DerivedColumn;

/// Up to this many levels, a feature has too few subsets for native splits to overfit.
const MAX_NATIVE_LEVELS: usize = 32;
/// A feature with more levels is also split natively if its F statistic exceeds this.
const MIN_NATIVE_F_STATISTIC: f64 = 10.0;
/// Each output's trees search every statistic, so beyond this total only some outputs get theirs.
const MAX_STATISTICS: usize = 128;
/// This many outputs always get statistics, and only these get statistics of pairs.
const LEADING_OUTPUTS: usize = 8;

/// The choices that depend only on the features, and so are shared by all folds.
pub struct ColumnPlan {
    pub binning: Binning,
    /// The further bin edges of features that have more bins than a byte holds, by feature.
    extra_bins: Vec<(usize, ColumnBins)>,
    /// For each feature, whether it is split natively whatever the targets are.
    is_direct: Vec<bool>,
    /// The features that get target statistics.
    statistic_features: Vec<usize>,
    /// The categorical features that may be paired.
    pairable: Vec<pairs::Pairable>,
}

/// What is known of a job's columns before any are built.
pub struct ColumnEstimate {
    /// An upper bound on the number of columns beyond the features.
    pub derived: usize,
    /// Whether all folds have the same columns.
    pub is_shared: bool,
}

/// The data of one fold from which its target statistics are computed.
pub struct FoldGradients<'a> {
    /// The outputs that get statistics.
    pub outputs: Vec<usize>,
    /// For each of those outputs, the gradient of each row at the initial scores.
    pub of_outputs: Vec<Vec<RowGradient>>,
    pub held_out: &'a [usize],
    pub seed: u64,
}

/// How a feature is presented to the trees.
struct Treatment {
    /// Whether its own bins are split.
    is_direct: bool,
    has_statistics: bool,
}

/// The columns of one fold: the features, then the extra-bin columns, then the statistics.
#[derive(Clone)]
pub struct SplitColumns<'a> {
    plan: &'a ColumnPlan,
    /// The bin edges or level bins of each column.
    pub binning: Binning,
    is_direct: Vec<bool>,
    statistics: Vec<OrderedStatistic>,
    /// The bucket of each training row, for the ordered statistics.
    buckets: Vec<u8>,
}

impl ColumnPlan {
    pub fn new(
        config: &TrainConfig,
        input: FitInput<'_>,
        context: &Context<'_>,
    ) -> Result<(Self, Vec<Note>)> {
        let features = input.train.features;
        let schema = input.schema;
        let Some(binned) = features.binned() else {
            let (binning, extra_bins) = Binning::fit(schema, features, config.max_bins, context)?;
            let mut plan = Self {
                binning,
                extra_bins,
                is_direct: vec![],
                statistic_features: vec![],
                pairable: vec![],
            };
            let mut notes = Vec::new();
            for (feature, column) in schema.features().enumerate() {
                let Treatment { is_direct, has_statistics } = config.categorical.treatment(column);
                plan.is_direct.push(is_direct);
                plan.statistic_features.extend(has_statistics.then_some(feature));
                let pairable = pairs::Pairable { feature, code_count: column.levels.len() + 1 };
                plan.pairable.extend((column.levels.len() > 1).then_some(pairable));
                notes.extend((!has_statistics).then(|| levels_pooled_note(column)).flatten());
            }
            let covered = plan.outputs_with_statistics();
            let outputs = input.target.outputs();
            if covered < outputs && plan.depends_on_targets() {
                if config.categorical == Categorical::Auto {
                    plan.is_direct.fill(true);
                }
                notes.push(outputs_unranked_note(covered, outputs));
            }
            return Ok((plan, notes));
        };
        let has_more_bins = |rule: &ColumnBins| {
            matches!(rule, ColumnBins::Edges(_)) && rule.count() > config.max_bins + 1
        };
        if binned.binning.columns.iter().any(has_more_bins) || config.max_bins > MAX_BINS {
            let bins = config.max_bins;
            return Err(Error::parameter(format!(
                "max_bins is {bins}, but the table's binning has other bins. Leave it unset"
            )));
        }
        if config.categorical == Categorical::Statistics {
            return Err(Error::parameter(
                "categorical is \"statistics\", which needs the levels, and the table has only bins. Leave it unset",
            ));
        }
        let binning = binned.binning.clone();
        let is_direct = vec![true; features.width()];
        Ok((
            Self {
                binning,
                extra_bins: vec![],
                is_direct,
                statistic_features: vec![],
                pairable: vec![],
            },
            Vec::new(),
        ))
    }

    pub fn estimate(config: &TrainConfig, input: FitInput<'_>) -> ColumnEstimate {
        let features = || input.schema.features();
        let outputs = input.target.outputs();
        if input.train.features.binned().is_some() {
            return ColumnEstimate { derived: 0, is_shared: true };
        }
        let categorical = features().filter(|column| column.levels.len() > 1).count();
        let statistic_features =
            features().filter(|column| config.categorical.treatment(column).has_statistics).count();
        let pairs = (statistic_features * categorical.saturating_sub(1)).min(config.max_pairs);
        let extra_per_feature =
            (config.max_bins.min(input.train.features.len()).max(2) - 2) / (MAX_BINS - 1);
        let derived = statistic_features
            * (outputs.min(max_outputs_with_statistics(statistic_features)) + 1)
            + pairs * outputs.min(LEADING_OUTPUTS)
            + extra_per_feature * features().filter(|column| column.levels.is_empty()).count();
        ColumnEstimate { derived, is_shared: statistic_features == 0 }
    }

    /// Whether the columns depend on the targets, and so on which rows are held out.
    pub fn depends_on_targets(&self) -> bool {
        !self.statistic_features.is_empty()
    }

    /// The maximum number of outputs that get target statistics.
    pub fn outputs_with_statistics(&self) -> usize {
        max_outputs_with_statistics(self.statistic_features.len())
    }

    /// The columns that do not depend on the targets.
    pub fn without_statistics(&self) -> SplitColumns<'_> {
        let rules = self.binning.columns.iter().chain(self.extra_bins.iter().map(|(_, rule)| rule));
        SplitColumns {
            plan: self,
            binning: Binning { columns: rules.cloned().collect() },
            is_direct: self.is_direct.clone(),
            statistics: vec![],
            buckets: vec![],
        }
    }

    /// All columns of a fold, with target statistics from the rows that it does not hold out.
    pub fn with_statistics(
        &self,
        input: FitInput<'_>,
        fold: &FoldGradients<'_>,
        config: &TrainConfig,
        constraints: &Constraints,
        context: &Context<'_>,
    ) -> Result<SplitColumns<'_>> {
        let FoldGradients { outputs, of_outputs: gradients, held_out, seed } = fold;
        let table = input.train.features;
        let buckets =
            Buckets::new(input.train.labels, held_out, Stream::new(*seed, Purpose::Buckets));
        let codes: Vec<u64> =
            input.schema.features().map(|column| column.levels.len() as u64 + 1).collect();
        // A pair of natively split features needs no statistic, since a tree can combine them
        // itself.
        let has_statistics =
            |feature: &usize| self.statistic_features.binary_search(feature).is_ok();
        let may_pair =
            |pair: [usize; 2]| pair.iter().any(has_statistics) && constraints.may_interact(pair);
        let pairs = pairs::choose(
            input.train,
            &self.pairable,
            &gradients[..gradients.len().min(LEADING_OUTPUTS)],
            config,
            &may_pair,
            context,
        )?;
        let sources = self.statistic_features.iter().map(|&feature| [feature; 2]).chain(pairs);
        let computed = buckets.shard.collective_context(context).map(sources, |features, _| {
            let keyed =
                KeyedRows::new(table, features, features.map(|feature| codes[feature]), &buckets);
            let is_single = features[0] == features[1];
            let covered = outputs.iter().take(if is_single { usize::MAX } else { LEADING_OUTPUTS });
            let target_statistics = covered
                .zip(gradients)
                .map(|(&output, gradients)| keyed.target_statistic(gradients, output));
            let may_be_direct = is_single
                && config.categorical == Categorical::Auto
                && codes[features[0]] <= MAX_BINS as u64 + 1;
            let is_significant = may_be_direct
                && gradients
                    .iter()
                    .any(|gradients| keyed.f_statistic(gradients) > MIN_NATIVE_F_STATISTIC);
            (
                target_statistics
                    .chain(is_single.then(|| keyed.count_statistic()))
                    .collect::<Vec<_>>(),
                is_significant.then_some(features[0]),
            )
        })?;
        let mut columns = SplitColumns { buckets: buckets.of_row, ..self.without_statistics() };
        for (statistics, significant) in computed {
            columns.statistics.extend(statistics);
            significant.into_iter().for_each(|feature| columns.is_direct[feature] = true);
        }
        // A statistic's values are its bin numbers, so its edges lie midway between integers.
        columns.binning.columns.extend(columns.statistics.iter().map(|ordered| {
            let top = ordered.statistic.bins.iter().copied().max().unwrap_or(1);
            ColumnBins::Edges(Edges::new((1..top).map(|bin| f64::from(bin) + 0.5).collect()))
        }));
        Ok(columns)
    }
}

impl Categorical {
    fn treatment(self, column: &ColumnSchema) -> Treatment {
        let levels = column.levels.len() + usize::from(column.has_missing());
        let has_statistics = match self {
            _ if column.role != Role::Categorical || levels <= 2 => false,
            Self::Native => false,
            Self::Statistics => true,
            Self::Auto => levels > MAX_NATIVE_LEVELS,
        };
        Treatment { is_direct: !has_statistics, has_statistics }
    }
}

fn max_outputs_with_statistics(statistic_features: usize) -> usize {
    (MAX_STATISTICS / statistic_features.max(1)).max(LEADING_OUTPUTS)
}

fn outputs_unranked_note(covered: usize, outputs: usize) -> Note {
    let message = format!(
        "only {covered} of the {outputs} classes or targets get target statistics, so the others \
         learn less from columns of many levels. Drop some such columns, or fit fewer classes or \
         targets at a time"
    );
    Note::new("outputs_unranked", message).with_count(outputs - covered)
}

fn levels_pooled_note(column: &ColumnSchema) -> Option<Note> {
    let levels = Some(column.levels.len()).filter(|&levels| levels > MAX_BINS)?;
    let message = format!(
        "column {} has {}. Native splits tell the {} most common apart and treat the rest as one",
        quoted(&column.name),
        count(levels, "level"),
        MAX_BINS - 1
    );
    Some(
        Note::new("levels_pooled", message)
            .with_column(&column.name)
            .with_count(levels - (MAX_BINS - 1)),
    )
}

impl SplitColumns<'_> {
    pub fn feature_binning(&self) -> &Binning {
        &self.plan.binning
    }

    /// The same, but with no splits on the own bins of a feature that is not `selected`.
    pub fn with_features(&self, selected: &[bool]) -> Self {
        let is_direct = self.is_direct.iter().zip(selected).map(|(a, b)| a & b).collect();
        Self { is_direct, ..self.clone() }
    }

    /// The columns after the features, in the form that a model stores.
    pub fn derived(&self) -> Vec<DerivedColumn> {
        let extra_bins = self
            .plan
            .extra_bins
            .iter()
            .map(|(feature, rule)| DerivedColumn::Rebinned(*feature, rule.clone()));
        extra_bins
            .chain(
                self.statistics
                    .iter()
                    .map(|ordered| DerivedColumn::Statistic(ordered.statistic.clone())),
            )
            .collect()
    }

    /// Extends the `constraints` on the features to all columns.
    pub fn constrain(&self, constraints: &Constraints) -> Constraints {
        let extra_bins = self.plan.extra_bins.iter().map(|&(feature, _)| feature);
        let statistics = self.statistics.iter().map(|ordered| ordered.statistic.levels.features);
        constraints.for_columns(&self.is_direct, extra_bins, statistics)
    }

    /// The memory layout of the training table's bins, given its [view](Self::view).
    pub fn layout(
        &self,
        input: FitInput<'_>,
        view: &Features<'_>,
        min_samples_leaf: usize,
    ) -> Layout {
        let is_direct = &self.is_direct;
        let extra_bins = &self.plan.extra_bins;
        let mut has_missing: Vec<bool> =
            input.schema.features().map(ColumnSchema::has_missing).collect();
        has_missing.extend(
            extra_bins.iter().map(|&(feature, _)| has_missing[feature]).collect::<Vec<_>>(),
        );
        has_missing.resize(view.width(), false);
        let splittable = has_missing
            .into_iter()
            .enumerate()
            .filter(|(column, _)| is_direct.get(*column) != Some(&false));
        Layout::for_columns(&self.binning, view, splittable, min_samples_leaf)
    }

    /// Calls `work` with a view of `table` that has all the columns. Training rows get the ordered
    /// statistics of their buckets, and other rows get the final statistics.
    pub fn view<T>(
        &self,
        table: &Features<'_>,
        is_training: bool,
        work: impl FnOnce(&Features<'_>) -> T,
    ) -> T {
        let computed = self.statistics.iter().map(|ordered| {
            let compute = move |rows: &Rows<'_>, out: &mut [f64]| {
                ordered.statistic.levels.visit(table, rows, |position, key| {
                    let bucket = is_training
                        .then(|| self.buckets[table.rows().count_below(rows.at(position))]);
                    out[position] = ordered.bin(key, bucket.unwrap_or(LAST_BUCKET)).into();
                });
            };
            Computed { rows: table.rows().span().end, compute }
        });
        let computed: Vec<_> = computed.collect();
        let read = (0..table.width())
            .chain(self.plan.extra_bins.iter().map(|&(feature, _)| feature))
            .map(|feature| table.column(feature));
        work(&table.with_columns(read.chain(computed.iter().map(|column| column as &dyn Numbers))))
    }
}
