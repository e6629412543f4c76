//! From what was learned to a model: its decision, scores, checks and all else that it tells.

use tabmill_auto::checks::{Signal, leak_notes, strengths};
use tabmill_auto::{Conformal, Diagnostics, ENSEMBLE, Rival, seconds_to_predict, threshold};
use tabmill_base::{Context, Note, Result};
use tabmill_learn::{
    Examples, HeldOut, Metric, Objective, Target, Task, Training, Truth, rounded_weight,
};

use super::Trainer;
use super::learn::Learned;
use crate::model::{Evidence, Manifest};
use crate::needs::Remembered;
use crate::out_of_fold::OutOfFold;
use crate::{Entry, Model, Scores, Strength, drift, file};

const KEPT_STRENGTHS: usize = 10;

/// What reading the table gave.
pub(super) struct Setting {
    pub read: Remembered,
    pub table_rows: usize,
    pub notes: Vec<Note>,
}

impl Trainer {
    pub(super) fn account(
        &self,
        training: Training<'_>,
        mut learned: Learned,
        setting: Setting,
        context: &Context<'_>,
    ) -> Result<Model> {
        let Training { schema, examples: Examples { features, .. }, seed, metric, .. } = training;
        let mut notes = setting.notes;
        let mut target = self.with_curve(training, &learned, context)?;
        let chooses_threshold = matches!(metric, Metric::F1 | Metric::BalancedAccuracy);
        if !chooses_threshold {
            decide_by_class_weights(&mut target, training.class_weights);
        }
        let leaderboard = leaderboard(Training { target: &target, ..training }, &learned, context)?;
        let mut evidence =
            Evidence { order_by: self.options.order_by.clone(), ..Evidence::default() };
        if target.task == Task::Survival {
            let truth = training.examples.truth;
            let longest = truth.targets.iter().copied().fold(0.0, f64::max);
            evidence.longest_duration = Some(truth.shard.merged(longest, f64::max));
        }
        let (sized, sizer) = learned.sizes.take().unzip();
        notes.append(&mut learned.notes);
        if let Some(held) = &learned.held_out {
            let responses = held.responses(&target, context)?;
            target.decision = threshold::choose(metric, &target, &held.truth, &responses)
                .unwrap_or(target.decision);
            let training = Training { target: &target, ..training };
            evidence.conformal = sized.or_else(|| Conformal::new(&target, &held.truth, &responses));
            evidence.diagnostics = Diagnostics::new(&target, &held.truth, &responses);
            if target.loss != Objective::Custom {
                let truth = held.truth.for_fitting(&target).unwrap_or_else(|| held.truth.clone());
                let as_fitted = HeldOut { truth, ..held.clone() };
                evidence.signal = Signal::measure(training, &as_fitted, context)?;
            }
            let strengths = strengths(training, &learned.predictor.importance(), context)?;
            let columns: Vec<_> = schema.features().collect();
            let mut leaks = leak_notes(training, &strengths);
            // The time of a row is always known.
            leaks.retain(|own| own.column != evidence.order_by);
            notes.extend(evidence.signal.iter().filter_map(Signal::note).chain(leaks));
            let named = |&(own, strength): &(usize, f64)| Strength {
                column: columns[own].name.clone(),
                strength,
            };
            evidence.strengths = strengths.iter().take(KEPT_STRENGTHS).map(named).collect();
        }
        decide_by_class_weights(&mut target, training.class_weights);
        let manifest = Manifest {
            written_by: concat!("tabmill ", env!("CARGO_PKG_VERSION")).to_owned(),
            fingerprint: file::fingerprint(
                learned.family,
                &target,
                schema,
                &learned.predictor.store(),
            ),
            family: learned.family.to_owned(),
            target,
            uses: self.aims.uses.clone(),
            monotone: self.options.monotone.clone(),
            class_weights: training.class_weights.to_vec(),
            rows: learned.rows as u64,
            seed,
            schema: schema.clone(),
            read: setting.read,
            read_options: self.options.read.clone(),
            weighted_summaries: drift::weighted_summaries(training, context)?,
            plan: learned.plan,
            leaderboard,
            history: learned.history,
            notes,
            evidence,
        };
        let out_of_fold = learned
            .held_out
            .filter(|_| training.examples.truth.shard.is_alone())
            .and_then(|own| OutOfFold::new(own, features.rows(), setting.table_rows));
        Ok(Model {
            sizer: sizer.map(Into::into),
            out_of_fold: out_of_fold.map(Into::into),
            ..Model::new(manifest, learned.predictor)
        })
    }
}

/// As in scikit-learn, class weights move the decision, unless it has a threshold or costs already.
fn decide_by_class_weights(target: &mut Target, class_weights: &[f64]) {
    if target.decision.is_most_probable() {
        let costs: Vec<f64> = class_weights.iter().copied().map(rounded_weight).collect();
        target.decision = target.decision.clone().with_costs(&costs);
    }
}

/// The model itself, and then its rivals, unless the only one is the model.
fn leaderboard(
    training: Training<'_>,
    learned: &Learned,
    context: &Context<'_>,
) -> Result<Vec<Entry>> {
    let metric = training.metric.to_string();
    let held = learned.held_out.as_ref();
    let entry = |own: &Rival, scored_on: Option<&str>| {
        let scores = held
            .map(|held| scores(training, &held.truth, own.scores.clone(), context))
            .transpose()?
            .unwrap_or_default();
        Ok(Entry {
            name: own.name.clone(),
            family: own.family.to_owned(),
            weight: own.weight,
            metric: metric.clone(),
            score: scores.get(&metric),
            scores,
            scored_on: scored_on.map(str::to_owned),
            fit_time: own.times[0],
            predict_time: own.times[1],
            params: own.parameters.clone(),
        })
    };
    let method = held.map(|own| &*own.method);
    let same_rows = method.and_then(|own| own.split(';').next());
    let (family, rivals) = match &learned.rivals[..] {
        [only] if learned.family != ENSEMBLE => return Ok(vec![entry(only, method)?]),
        all @ [_, ..] if learned.predictor.form().is_some() => {
            let (chosen, others): (Vec<_>, Vec<_>) = all.iter().partition(|own| own.weight > 0.0);
            let others = others.into_iter().map(|own| entry(own, same_rows));
            return chosen.into_iter().map(|own| entry(own, method)).chain(others).collect();
        }
        [] => (learned.family, &[][..]),
        all => (ENSEMBLE, all),
    };
    let whole = Rival {
        name: family.to_owned(),
        family,
        weight: 1.0,
        scores: held.map(|own| own.scores.clone()).unwrap_or_default(),
        parameters: learned.parameters.clone(),
        history: Vec::new(),
        times: [
            learned.fit_time,
            seconds_to_predict(&*learned.predictor, training.examples.features, context)?,
        ],
    };
    [entry(&whole, method)]
        .into_iter()
        .chain(rivals.iter().map(|own| entry(own, same_rows)))
        .collect()
}

/// A metric that counts classes sees each row under a threshold that was chosen without it.
fn scores(
    Training { target, metric, seed, .. }: Training<'_>,
    truth: &Truth,
    mut raw: Vec<f64>,
    context: &Context<'_>,
) -> Result<Scores> {
    truth.baseline.add_to(&mut raw);
    let responses = target.respond(&raw, context)?;
    let decided = (metric.counts_classes() && target.task.has_classes())
        .then(|| threshold::crossed(metric, target, truth, &responses, seed));
    let score = |own: Metric| {
        let responses = decided.as_ref().filter(|_| own.counts_classes()).unwrap_or(&responses);
        Ok((own.to_string(), own.score(target, truth, responses, context)?))
    };
    [metric].into_iter().chain(Metric::of(target)).map(score).collect::<Result<_>>().map(Scores)
}
