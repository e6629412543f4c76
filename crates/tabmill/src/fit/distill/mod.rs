//! Distillation: one small booster, the student, learns the predictions of a model, the teacher.

mod latency;
mod student;
mod synthetic;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tabmill_base::text::{count, number};
use tabmill_base::{Context, Error, Note, Observer, Progress, Result, catch_panic};
use tabmill_table::{Rows, Storage};

use self::latency::{format_latency, row_latency};
use self::student::TeacherScores;
use super::candidates::parse_duration;
use crate::data::input::LoadedTable;
use crate::{FitOptions, Input, Model, PredictOptions, ReadOptions};

/// The rounds that a student may have, from the default down. Fixed steps keep small differences in
/// timing from changing the model.
const ROUNDS: [usize; 14] = [2000, 1400, 1000, 600, 400, 280, 200, 140, 100, 70, 50, 30, 20, 10];
/// With many outputs, the default has fewer rounds.
const MAX_TREES: f64 = 6000.0;

/// The options of [`Model::distill`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DistillOptions {
    /// The longest that predicting one row may take on this machine, such as `20us`.
    pub max_latency: Option<String>,
    /// The booster's parameters, by names such as `boost.max_depth`.
    pub params: BTreeMap<String, Value>,
    /// Settings for reading the table.
    pub read: ReadOptions,
    /// The number of threads. The default is as for a fit.
    pub threads: Option<usize>,
    /// The seed of all random choices.
    pub seed: u64,
}

/// Checks a fit's `max_latency` before any data is read.
pub(super) fn check_latency(options: &FitOptions) -> Result<()> {
    let is_given = parse_latency(options.max_latency.as_deref())?.is_some();
    if is_given && (options.transparent || options.horizon.is_some()) {
        return Err(Error::parameter(
            "max_latency may replace the model by a booster, which is not transparent and does not \
             forecast. Leave it out",
        ));
    }
    Ok(())
}

fn parse_latency(text: Option<&str>) -> Result<Option<Duration>> {
    let example = "a time above 0 with its unit, such as 20us or 1ms";
    let with_unit = |text: &str| match text.trim_end().ends_with(char::is_alphabetic) {
        true => parse_duration(text, "max_latency", example),
        false => Err(Error::parameter(format!("max_latency is {text}. Give {example}"))),
    };
    text.map(with_unit).transpose()
}

impl Model {
    /// Trains one small booster to give this model's predictions, on the rows of `input` and on
    /// synthetic rows near them. The table needs no target.
    ///
    /// # Errors
    /// If an option is wrong, the table does not suit the model, or the model is a forecaster or
    /// reads only text.
    pub fn distill(
        &self,
        input: Input<'_>,
        options: &DistillOptions,
        observer: &dyn Observer,
    ) -> Result<Self> {
        catch_panic(|| {
            let limit = parse_latency(options.max_latency.as_deref())?;
            let context = &Context::new(options.threads, observer)?;
            let reading = PredictOptions { read: options.read.clone(), ..Default::default() };
            let table = input.read(&self.read_plan(&reading)?, &Storage::Memory, context)?;
            let rows = Rows::Span(0..table.table().rows());
            distill(self, (&table, &rows), options, limit, context)
                .map_err(|error| input.add_context(error))
        })
    }
}

/// The model of a fit, or its student if it is slower than the fit's `max_latency`.
pub(super) fn within_latency(
    model: Model,
    data @ (table, rows): (&LoadedTable<'_>, &Rows<'_>),
    options: &FitOptions,
    context: &Context<'_>,
) -> Result<Model> {
    let was_interrupted = model.notes().iter().any(|note| note.code == "interrupted");
    let limit = parse_latency(options.max_latency.as_deref())?.filter(|_| !was_interrupted);
    let Some(limit) = limit else { return Ok(model) };
    let latency = row_latency(&model, table, rows);
    if latency.as_ref().is_ok_and(|&latency| latency <= limit) {
        return Ok(model);
    }
    let options = DistillOptions { seed: options.seed, ..Default::default() };
    let student = latency.and_then(|_| distill(&model, data, &options, Some(limit), context));
    // A long fit is not lost for want of a student.
    let mut kept = student.unwrap_or_else(|error| {
        let message =
            format!("the model could not be brought within {}: {error}", format_latency(limit));
        with_notes(model.clone(), [Note::new("latency_not_met", message)])
    });
    if kept.fingerprint() != model.fingerprint() {
        let manifest = std::sync::Arc::make_mut(&mut kept.manifest);
        manifest.notes.splice(..0, model.notes().iter().cloned());
        manifest.rows = model.manifest.rows;
        manifest.leaderboard[0].fit_time += model.leaderboard()[0].fit_time;
    }
    Ok(kept)
}

fn with_notes(mut model: Model, notes: impl IntoIterator<Item = Note>) -> Model {
    std::sync::Arc::make_mut(&mut model.manifest).notes.extend(notes);
    model
}

/// The largest student that predicts a row within the `limit`, or else the smallest.
fn distill(
    teacher: &Model,
    data @ (table, rows): (&LoadedTable<'_>, &Rows<'_>),
    options: &DistillOptions,
    limit: Option<Duration>,
    context: &Context<'_>,
) -> Result<Model> {
    context.report(Progress::Stage("distilling"));
    let scores = TeacherScores::new(teacher, data, options, context)?;
    let has_fixed_size = options.params.contains_key("boost.n_estimators");
    let mut rounds = rounds_up_to(MAX_TREES / teacher.manifest.target.outputs() as f64);
    loop {
        let student = scores.train(rounds, context)?;
        let Some(limit) = limit else {
            return Ok(with_notes(student, [teacher_note(teacher, "")]));
        };
        let latency = row_latency(&student, table, rows)?;
        if latency <= limit || has_fixed_size || rounds == ROUNDS[ROUNDS.len() - 1] {
            let missed = (latency > limit).then(|| {
                let [latency, limit] = [latency, limit].map(format_latency);
                let advice = if has_fixed_size {
                    "leave out boost.n_estimators"
                } else {
                    "use fewer columns"
                };
                let message = format!(
                    "the booster takes {latency} for a row, which is over {limit}. Raise \
                     max_latency, or {advice}"
                );
                Note::new("latency_not_met", message)
            });
            let rounds = count(student.rounds().unwrap_or(rounds), "round");
            let size = format!(", of {rounds} and {} for a row here,", format_latency(latency));
            let notes = [teacher_note(teacher, &size)].into_iter().chain(missed);
            return Ok(with_notes(student, notes));
        }
        rounds = rounds_up_to(rounds as f64 * limit.div_duration_f64(latency));
    }
}

fn rounds_up_to(limit: f64) -> usize {
    ROUNDS.into_iter().find(|&rounds| rounds as f64 <= limit).unwrap_or(ROUNDS[ROUNDS.len() - 1])
}

fn teacher_note(teacher: &Model, size: &str) -> Note {
    let scored = teacher.leaderboard().first().filter(|entry| entry.score.is_some());
    let score = scored.map_or(String::new(), |entry| {
        format!(" whose held-out {} was {}", entry.metric, number(entry.score))
    });
    let message = format!(
        "this booster{size} was distilled from a model{score}. To score the booster itself, evaluate it \
         on rows that neither has seen"
    );
    Note::new("distilled", message)
}
