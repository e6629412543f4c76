//! Trains a booster on a teacher's scores, and makes a model of it.

use std::time::Instant;

use serde_json::json;
use tabmill_auto::{
    FeatureGeneration, Quiet, SearchConfig, SearchMode, SearchResult, Splits, predict_in_place,
    search, seconds_to_predict,
};
use tabmill_base::math::{exp, ln, sigmoid};
use tabmill_base::random::{Purpose, Stream};
use tabmill_base::text::{count, quoted};
use tabmill_base::{Context, Error, Note, Result};
use tabmill_device::Policy;
use tabmill_learn::{
    CustomLoss, Effort, FitInput, LabelledData, Labels, Metric, Objective, Predictor, Target, Task,
};
use tabmill_table::parse::NotationResolver;
use tabmill_table::{Data, Encoder, Features, Label, Role, Rows, Schema};

use super::DistillOptions;
use super::synthetic::MixedRows;
use crate::data::input::LoadedTable;
use crate::fit::candidates::Candidates;
use crate::fit::monotone::monotone_constraints;
use crate::model::{Manifest, ValidationResults, file};
use crate::options::task::TaskSpec;
use crate::{Entry, FitOptions, Model, Scores, families};

/// The learning rate times the root of the number of rounds. A teacher's scores have no noise, so
/// the steps may be large.
const STEP_SIZE: f64 = 8.0;
const MAX_LEARNING_RATE: f64 = 0.6;
const MIN_ROWS: usize = 20;

/// The rows that students learn from, with the teacher's answers.
pub struct TeacherScores<'a> {
    teacher: &'a Model,
    options: &'a DistillOptions,
    /// The teacher's, without its text.
    schema: Schema,
    rows: MixedRows,
    resolver: &'a NotationResolver,
    /// The teacher's raw scores, or for classes its probabilities.
    answers: Vec<f64>,
    notes: Vec<Note>,
    started: Instant,
}

/// The loss against a teacher's answers, which ignores the rows' own labels.
struct Imitation<'a> {
    answers: &'a [f64],
    target: &'a Target,
}

impl CustomLoss for Imitation<'_> {
    fn derivatives(&self, _: &[f64], scores: &[f64]) -> Result<Vec<[f64; 2]>> {
        let (outputs, width) = (self.target.outputs(), self.target.response_count());
        let damping = outputs as f64 / (outputs - 1).max(1) as f64;
        // Where a probability has come too near 0 or 1, a plain Newton step would be huge.
        let log_loss =
            |p: f64, wanted: f64| [p - wanted, (p * (1.0 - p) * damping).max((p - wanted).abs())];
        let mut derivatives = Vec::with_capacity(scores.len());
        let mut own = vec![0.0; width];
        for (scores, answers) in scores.chunks(outputs).zip(self.answers.chunks(width)) {
            match self.target.task {
                Task::Binary => derivatives.push(log_loss(sigmoid(scores[0]), answers[1])),
                Task::Multiclass => {
                    self.target.inverse_link_row(scores, &mut own);
                    derivatives.extend(own.iter().zip(answers).map(|(&p, &q)| log_loss(p, q)));
                }
                _ => derivatives.extend(scores.iter().zip(answers).map(|(s, a)| [s - a, 1.0])),
            }
        }
        Ok(derivatives)
    }
}

fn log_odds(probability: f64) -> f64 {
    ln(probability / (1.0 - probability))
}

/// Calls `work` with the `rows` as a `schema` encodes them, and with the same before any was moved
/// to a later time. Only those can be summarised, since a view does not tell levels from numbers.
fn with_features<T>(
    rows: &MixedRows,
    schema: &Schema,
    (encoder, resolver): (&Encoder, &NotationResolver),
    work: impl FnOnce(&Features<'_>, &Features<'_>) -> Result<T>,
) -> Result<T> {
    let all = Rows::Span(0..rows.table.rows());
    let (features, _) = Features::new(encoder, &rows.table, all, resolver, false)?;
    let times = rows.times.as_ref().and_then(|(name, times)| {
        let Data::Numbers(times) = times.data() else { return None };
        Some((schema.features().position(|column| column.name == *name)?, times))
    });
    match times {
        Some((feature, times)) => work(&features.replacing(feature, &**times), &features),
        None => work(&features, &features),
    }
}

/// The teacher's schema without its text, which not every export can hold, and a note for each such column.
fn without_text(teacher: &Model) -> Result<(Schema, Vec<Note>)> {
    let mut schema = teacher.schema().clone();
    let mut notes = Vec::new();
    for column in schema.columns.iter_mut().filter(|column| column.role == Role::Text) {
        (column.role, column.summary) = (Role::Dropped, None);
        let message =
            format!("the booster does not use the text of column {}", quoted(&column.name));
        notes.push(Note::new("text_unused", message).with_column(&column.name));
    }
    match schema.features().count() {
        0 => Err(Error::parameter(
            "a model that reads only text cannot be distilled. Use it as it is",
        )),
        _ => Ok((schema, notes)),
    }
}

impl<'a> TeacherScores<'a> {
    pub fn new(
        teacher: &'a Model,
        (table, rows): (&'a LoadedTable<'a>, &Rows<'_>),
        options: &'a DistillOptions,
        context: &Context<'_>,
    ) -> Result<Self> {
        let started = Instant::now();
        if teacher.dependence().is_some_and(|dependence| dependence.horizon.is_some()) {
            return Err(Error::parameter("a forecaster cannot be distilled. Use it as it is"));
        }
        candidates(options, 1)?;
        let (schema, mut notes) = without_text(teacher)?;
        let resolver = &table.resolver;
        let (real, unseen) =
            Features::new(&teacher.encoder, table.table(), rows.clone(), resolver, false)?;
        real.require_values("distillation")?;
        if real.len() < MIN_ROWS {
            return Err(Error::data(format!(
                "the table has {}. Give {MIN_ROWS} or more, such as those of training",
                count(real.len(), "row")
            )));
        }
        notes.extend(unseen);
        let rows = MixedRows::new(teacher, (table.table(), &real), options.seed, context)?;
        let encoding = (&*teacher.encoder, resolver);
        let mut answers = with_features(&rows, teacher.schema(), encoding, |features, _| {
            teacher.raw_scores(features, &mut notes, context)
        })?;
        if teacher.task().has_probabilities() {
            answers = teacher.manifest.target.inverse_link(&answers, context)?;
        }
        Ok(Self { teacher, options, schema, rows, resolver, answers, notes, started })
    }

    /// The teacher's target, with the loss that gives a booster's scores their meaning.
    fn target(&self) -> Target {
        let mut target = self.teacher.manifest.target.clone();
        if target.task.has_probabilities() {
            target.loss = Objective::LogLoss;
        }
        target
    }

    /// A target with as many outputs, and its labels. Under a custom loss those give only the
    /// initial scores and the statistics of levels.
    fn stand_in(&self, target: &Target) -> (Target, Labels) {
        let (outputs, width) = (target.outputs(), target.response_count());
        let column = |index: usize| {
            let answers = self.answers[index..].iter().step_by(width).copied();
            let has_probabilities = target.task.has_probabilities();
            answers
                .map(|answer| if has_probabilities { log_odds(answer) } else { answer })
                .collect()
        };
        let mut own = Target::new(target.names.clone(), Task::Regression);
        if target.task == Task::Binary || outputs > target.names.len() {
            own.loss = Objective::Custom;
        }
        if outputs == target.names.len() {
            let extra_targets = (1..outputs).map(column).collect();
            return (
                own,
                Labels { targets: column(width - outputs), extra_targets, ..Labels::default() },
            );
        }
        own.task = Task::Multiclass;
        own.classes = (0..outputs as i64).map(Label::Int).collect();
        own.class_names = own.classes.iter().map(Label::to_string).collect();
        let stream = Stream::new(self.options.seed, Purpose::Samples);
        let class = |(answers, row): (&[f64], u64)| {
            if target.task != Task::Multiclass {
                return (row % outputs as u64) as f64;
            }
            let mut left = stream.unit(row);
            let drawn = answers.iter().position(|probability| {
                left -= probability;
                left < 0.0
            });
            drawn.unwrap_or(outputs - 1) as f64
        };
        let targets = self.answers.chunks(width).zip(0..).map(class).collect();
        (own, Labels { targets, ..Labels::default() })
    }

    /// A student of so many `rounds`, unless the options give their number.
    pub fn train(&self, rounds: usize, context: &Context<'_>) -> Result<Model> {
        let encoder = Encoder::for_model(&self.schema, self.teacher.manifest.read.notation, []);
        with_features(&self.rows, &self.schema, (&encoder, self.resolver), |features, unmoved| {
            let target = self.target();
            let (stand_in, labels) = self.stand_in(&target);
            let mut schema = self.schema.clone();
            schema.summarise(unmoved, context)?;
            let constrained = FitOptions {
                monotone: self.teacher.manifest.monotone.clone(),
                ..Default::default()
            };
            let loss = Imitation { answers: &self.answers, target: &target };
            let input = FitInput {
                custom_loss: (stand_in.loss == Objective::Custom).then_some(&loss as _),
                monotone: &monotone_constraints(&constrained, &schema, &target)?,
                seed: self.options.seed,
                ..FitInput::new(&schema, &stand_in, LabelledData { features, labels: &labels })
            };
            let config = SearchConfig {
                candidates: &candidates(self.options, rounds)?.list,
                mode: SearchMode::Single,
                effort: Effort::Fast,
                time_limit: None,
                max_models: None,
                is_transparent: false,
                feature_generation: FeatureGeneration::Standard,
                has_default_splits: true,
                embed: None,
                executor: None,
                device_policy: &Policy::default(),
                sub_model: None,
            };
            let observer = Quiet(context);
            let quiet = &Context::new(Some(context.threads()), &observer)?;
            let mut result = search(config, input, &Splits::Folds(Vec::new()), quiet)?;
            if target.score_scale() == "log" && target.outputs() == 1 {
                self.balance(&mut *result.predictor, features, context)?;
            }
            let predict_time = seconds_to_predict(&*result.predictor, features, context)?;
            self.model(result, target, predict_time)
        })
    }

    /// Under a log link, makes the predicted total of the real rows the teacher's.
    fn balance(
        &self,
        student: &mut dyn Predictor,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<()> {
        let real = 0..self.rows.real_rows;
        let scores = predict_in_place(student, features, &Rows::Span(real.clone()), context)?;
        let [own, wanted] =
            [&scores, &self.answers[real]].map(|raw| raw.iter().copied().map(exp).sum::<f64>());
        student.shift_scores(ln(wanted / own));
        Ok(())
    }

    fn model(&self, result: SearchResult, target: Target, predict_time: f64) -> Result<Model> {
        let (teacher, schema) = (self.teacher, self.schema.clone());
        let stored = result.predictor.store();
        let predictor = families::load(result.family, &stored, &schema, &target)?;
        let entry = Entry {
            name: result.family.to_owned(),
            family: result.family.to_owned(),
            weight: 1.0,
            metric: Metric::defaults_for(&target)[0].to_string(),
            score: None,
            scores: Scores::default(),
            scored_on: None,
            rows: None,
            fit_time: self.started.elapsed().as_secs_f64(),
            predict_time,
            params: result.parameters,
        };
        // The teacher's errors stand for the student's only if it sees the same columns, and if
        // they are the same for all kinds of rows.
        let keeps_errors = schema == *teacher.schema() && teacher.routed().is_none();
        let measured = &teacher.manifest.validation;
        let manifest = Manifest {
            written_by: concat!("tabmill ", env!("CARGO_PKG_VERSION")).to_owned(),
            imported_from: None,
            fingerprint: file::fingerprint(result.family, &target, &schema, &stored),
            family: result.family.to_owned(),
            rows: self.rows.distinct_rows as u64,
            seed: self.options.seed,
            weighted_summaries: Vec::new(),
            plan: result.placements,
            leaderboard: vec![entry],
            history: Default::default(),
            notes: self.notes.clone(),
            validation: ValidationResults {
                longest_duration: measured.longest_duration,
                costs: measured.costs.clone(),
                order_by: measured.order_by.clone(),
                conformal: measured.conformal.clone().filter(|_| keeps_errors),
                ..Default::default()
            },
            target,
            schema,
            ..(*teacher.manifest).clone()
        };
        let error_scale_model = teacher.error_scale_model.clone().filter(|_| keeps_errors);
        Ok(Model { error_scale_model, ..Model::new(manifest, predictor) })
    }
}

/// The booster with the user's parameters, and for the others those of a student.
fn candidates(options: &DistillOptions, rounds: usize) -> Result<Candidates> {
    let mut fit = FitOptions { models: vec!["boost".to_owned()], ..FitOptions::new("") };
    fit.params.clone_from(&options.params);
    let given = fit.params.get("boost.n_estimators").and_then(|rounds| rounds.as_f64());
    let learning_rate = (STEP_SIZE / given.unwrap_or(rounds as f64).sqrt()).min(MAX_LEARNING_RATE);
    let growth =
        if fit.params.contains_key("boost.max_leaf_nodes") { "leafwise" } else { "symmetric" };
    for (name, value) in [
        ("n_estimators", json!(rounds)),
        ("learning_rate", json!(learning_rate)),
        ("growth", json!(growth)),
        ("split_noise", json!(0)),
    ] {
        fit.params.entry(format!("boost.{name}")).or_insert(value);
    }
    let fit = fit.set("boost.early_stopping", false);
    Candidates::new(&fit, &TaskSpec::new(&fit)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confident_mistake_takes_a_bounded_newton_step() {
        let mut target = Target::new(vec!["y".to_owned()], Task::Binary);
        target.classes = vec![Label::Int(0), Label::Int(1)];
        let loss = Imitation { answers: &[0.1, 0.9, 0.9, 0.1, 0.4, 0.6], target: &target };
        let derivatives = loss.derivatives(&[], &[-30.0, 30.0, 0.0]).unwrap();
        let steps = derivatives.iter().map(|[gradient, hessian]| -gradient / hessian);
        for (step, expected) in steps.zip([1.0, -1.0, 0.4]) {
            assert!((step - expected).abs() < 1e-12, "{step}");
        }
    }
}
