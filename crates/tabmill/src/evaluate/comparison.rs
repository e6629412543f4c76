//! Compares two models on the same rows: a paired bootstrap of each score, and the double lift.

use indexmap::IndexMap;
use serde::Serialize;
use tabmill_base::{Context, Error, Note, Result};
use tabmill_learn::{RankedRows, Task, Totals};

use super::bootstrap::Bootstrap;
use super::measures::Measures;
use super::scored_rows::{ScoredRows, TableFacts};
use crate::{Input, Model, PredictOptions, Scores};

/// How a model differs from another.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The other model's scores.
    pub scores: Scores,
    /// The probability from which the other model predicted the positive class.
    pub threshold: Option<f64>,
    /// For each metric, this model's score minus the other's.
    pub differences: IndexMap<String, Difference>,
    /// The deciles of this model's prediction over the other's, the highest first. Empty unless
    /// both predict a probability or a positive amount.
    pub double_lift: Vec<DoubleLift>,
}

/// The difference between two models in one metric.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// This model's score minus the other's.
    pub difference: Option<f64>,
    /// Its 95% bootstrap interval.
    pub interval: Option<[f64; 2]>,
    /// Whether the interval excludes 0.
    pub is_significant: bool,
    /// Whether this model's score is the better one.
    pub is_better: bool,
}

/// A tenth of the exposure, among rows in the order of the ratio of two models' predictions.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DoubleLift {
    /// 1 has the highest ratios.
    pub decile: usize,
    /// Its sums, with this model's predictions.
    #[serde(flatten)]
    pub totals: Totals,
    /// The weighted sum of the other model's predictions.
    pub expected_by_other: f64,
}

pub fn check_comparable(
    model: &Model,
    other: &Model,
    input: Input<'_>,
    options: &PredictOptions,
) -> Result<()> {
    let classes = |model: &Model| Vec::from_iter(model.classes().iter().map(|class| class.level()));
    let problem = if (model.task(), model.targets()) != (other.task(), other.targets()) {
        "the two models have different targets or tasks. Compare models of the same target"
    } else if classes(model) != classes(other) || model.quantiles() != other.quantiles() {
        "the two models have different classes or quantiles. Compare models that have the same"
    } else if model.task() == Task::Survival && model.loss() != other.loss() {
        "the scores of cox and aft are on different scales. Evaluate each, and compare the concordance"
    } else if matches!(input, Input::StandardInput) {
        "standard input can be read only once, and each model reads the table. Give a file"
    } else if options.resamples == Some(0) {
        "resamples is 0, and a comparison needs them. Leave it out"
    } else {
        return Ok(());
    };
    Err(Error::parameter(problem))
}

/// The `other` model's predictions of the `scored` rows, with their weights and positive class.
pub fn read(
    other: &Model,
    scored: &ScoredRows,
    input: Input<'_>,
    options: &PredictOptions,
    context: &Context<'_>,
) -> Result<(ScoredRows, TableFacts)> {
    let own_options = PredictOptions { by: None, threshold: None, ..options.clone() };
    let (others, facts) = ScoredRows::read(other, input, &own_options, context)
        .map_err(|error| error.within("the other model"))?;
    let bits = |rows: &ScoredRows| {
        Vec::from_iter(rows.labels.targets.iter().map(|target| target.to_bits()))
    };
    if bits(&others) != bits(scored) {
        return Err(Error::data(
            "the two models leave out different rows, as those with a weight or an exposure of 0. \
             Remove such rows from the table",
        ));
    }
    let mut target = others.target;
    if target.positive_class() != scored.target.positive_class() {
        target.decision.positive = scored.target.decision.positive;
        target.decision.threshold = target.decision.threshold.map(|threshold| 1.0 - threshold);
    }
    target.decision.threshold = options.threshold.or(target.decision.threshold);
    // The exposure is the first model's too.
    if target.task == Task::Regression {
        target.loss = scored.target.loss.clone();
    }
    Ok((ScoredRows { target, labels: scored.labels.clone(), responses: others.responses }, facts))
}

/// Those of the other model's `notes` that are not `known` from the first.
pub fn other_notes(mut notes: Vec<Note>, known: &[Note]) -> Vec<Note> {
    notes.retain(|note| note.code != "unweighted" && !known.contains(note));
    notes.iter_mut().for_each(|note| note.message.insert_str(0, "the other model: "));
    notes
}

impl Comparison {
    pub(super) fn new(
        models: [&ScoredRows; 2],
        measures: &Measures,
        bootstrap: Bootstrap,
        context: &Context<'_>,
    ) -> Result<Self> {
        let subtract = |ours: &[Option<f64>], theirs: &[Option<f64>]| {
            Vec::from_iter(ours.iter().zip(theirs).map(|(&ours, &theirs)| Some(ours? - theirs?)))
        };
        let ours = measures.values(models[0], context)?;
        let theirs = measures.values(models[1], context)?;
        let estimates = subtract(&ours, &theirs);
        let statistic = |[one, other]: &[ScoredRows; 2], context: &Context<'_>| {
            Ok(subtract(&measures.values(one, context)?, &measures.values(other, context)?))
        };
        let intervals = bootstrap.intervals(models, &estimates, statistic, context)?;
        let differences = measures.list.iter().enumerate().map(|(index, measure)| Difference {
            difference: estimates[index],
            interval: intervals[index],
            is_significant: intervals[index]
                .is_some_and(|[lower, upper]| lower > 0.0 || upper < 0.0),
            is_better: (ours[index].zip(theirs[index]))
                .is_some_and(|(ours, theirs)| measure.as_loss(ours) < measure.as_loss(theirs)),
        });
        Ok(Self {
            differences: measures.named(differences),
            scores: Scores(measures.named(theirs.iter().copied())),
            threshold: models[1].threshold(),
            double_lift: double_lift(models).unwrap_or_default(),
        })
    }
}

fn double_lift([one, other]: [&ScoredRows; 2]) -> Option<Vec<DoubleLift>> {
    let (ours, theirs) = one.amounts().zip(other.amounts())?;
    if ours.iter().chain(&theirs).any(|row| row.expected <= 0.0) {
        return None;
    }
    let ratios = || ours.iter().zip(&theirs).map(|(ours, theirs)| ours.expected / theirs.expected);
    let [our_deciles, their_deciles] =
        [&ours, &theirs].map(|rows| RankedRows::new(rows, ratios()).decile_totals());
    let deciles = our_deciles.into_iter().zip(their_deciles).zip(1..);
    Some(Vec::from_iter(deciles.map(|((totals, theirs), decile)| DoubleLift {
        decile,
        totals,
        expected_by_other: theirs.expected,
    })))
}
