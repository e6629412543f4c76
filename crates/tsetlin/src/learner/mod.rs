//! Tsetlin machines as a learner: the epochs and the scale from held-out rows, then the fit on all.

use std::time::Instant;

use tabmill_base::memory::size;
use tabmill_base::text::count;
use tabmill_base::{Context, Error, Note, Result, Silent};
use tabmill_device::{Demand, Seat};
use tabmill_learn::{Fitted, HeldOut, Learner, Training, Truth, full_folds, parts_to_score};
use tabmill_table::TextUse;

use crate::automata::Automata;
use crate::bits::Packed;
use crate::model::{Coverage, Machine, Memory, Scale, Tsetlin, breadths, disguised};
use crate::parameters::Parameters;
use crate::setup::Setup;
use crate::stopping::{Exam, Outcome, Stage};
use crate::training::Run;
use crate::training::course::{Course, by_weight};
use crate::yardstick::Yardstick;

/// The rows that support and precision are counted on.
const MOST_COVERED_ROWS: usize = 10_000;
const YARDSTICK_ROWS: usize = 1000;
/// A few further rows cannot set the scale alone, so the latest are remembered up to this number.
const RECENT_ROWS: usize = 1000;
/// The time to leave for the fit on all rows, in that of one fold.
const REFIT_COST: f64 = 1.5;
/// Weights are unequal if their effective sample size is below this share of the rows.
const EQUAL_SHARE: f64 = 0.8;
/// Below this effective sample size one held-out part says too little of the prevalence.
const MAX_ROWS_FOR_FOLDS: f64 = 2000.0;
const FOLDS: usize = 5;

/// Rows that are drawn often are learned by heart, so the prevalence cannot be read from them.
fn favours_some_rows(Training { target, examples, class_weights, .. }: Training<'_>) -> bool {
    let is_unequal = examples.truth.effective_rows() < EQUAL_SHARE * examples.truth.rows() as f64;
    target.task.has_probabilities() && (is_unequal || !class_weights.is_empty())
}

impl Parameters {
    /// The rows that each machine but the last does not learn from.
    fn held_out(&self, training: Training<'_>, notes: &mut Vec<Note>) -> Result<Vec<Vec<usize>>> {
        let truth = training.examples.truth;
        // An earlier machine may know the rows already.
        let needs_scale = favours_some_rows(training) && training.earlier.is_none();
        let share = if self.early_stopping || needs_scale { self.validation_fraction } else { 0.0 };
        let is_free = share > 0.0 && training.folds.is_none() && training.valid.is_empty();
        if needs_scale
            && is_free
            && truth.effective_rows() < MAX_ROWS_FOR_FOLDS
            && let Ok(folds) = full_folds(training.target, truth, FOLDS, training.seed)
        {
            return Ok(folds);
        }
        parts_to_score(training, share, notes)
    }
}

impl Learner for Parameters {
    fn text_use(&self) -> TextUse {
        if self.encoder == "words" { TextUse::Strings } else { TextUse::Prose }
    }

    fn demand(&self, training: Training<'_>, threads: usize) -> Result<Demand> {
        let Setup { design, tuning, epochs, .. } =
            Setup::new(self, training, &Context::new(Some(threads), &Silent)?)?;
        let rows = training.examples.truth.rows();
        let has_snapshot = self.early_stopping && !training.valid.is_empty();
        if u32::try_from(rows).is_err() {
            return Err(Error::data(
                "tsetlin takes fewer than 2^32 rows at a time. Give them in parts",
            ));
        }
        let folds = self.held_out(training, &mut Vec::new())?.len().max(1);
        let machines = folds + usize::from(has_snapshot) + usize::from(training.earlier.is_some());
        let steps = rows as f64 * (epochs * folds) as f64;
        let demand = crate::gpu::demand(&design, &tuning, [rows, machines], steps);
        match training.storage.spill().filter(|spill| spill.budget < demand.cpu_bytes) {
            Some(spill) => Err(Error::parameter(format!(
                "the machine and the rows' bits need {}, and the budget is {}. Raise memory, or lower n_clauses or n_bits",
                size(demand.cpu_bytes),
                size(spill.budget)
            ))),
            None => Ok(demand),
        }
    }

    fn fit(&self, training: Training<'_>, seat: &Seat, context: &Context<'_>) -> Result<Fitted> {
        let started = Instant::now();
        let setup = Setup::new(self, training, context)?;
        let Training { examples, class_weights, seed, .. } = training;
        let mut notes = setup.notes(training);
        let rows = setup.encoding.pack(examples.features, examples.features.rows(), context)?;
        let Setup { design, tuning, ranges, .. } = &setup;
        let course = Course {
            design,
            tuning,
            rows: &rows,
            truth: examples.truth,
            class_weights,
            ranges,
            seed,
        };
        let parts = self.held_out(training, &mut notes)?;
        let everyone: Vec<u32> = (0..rows.rows() as u32).collect();
        let typical = |most: usize| -> Vec<usize> {
            let weight = |row| examples.truth.weight(row);
            let chosen = by_weight(&everyone, everyone.len().min(most), 0.5, weight);
            chosen.into_iter().map(|row| row as usize).collect()
        };
        let yardstick = Yardstick::new(&rows, typical(YARDSTICK_ROWS), &parts);
        let training =
            Training { seconds: training.seconds - started.elapsed().as_secs_f64(), ..training };
        let (automata, outcome, exam) = match parts.is_empty() {
            true => train_once(&setup, training, course, (seat, context))?,
            false => train_twice(&setup, training, course, (&parts, &yardstick), (seat, context))?,
        };

        let machine = Machine::new(design, &automata)?;
        let sample = typical(MOST_COVERED_ROWS);
        let sample_rows = sample.len();
        let seen = Truth { weights: None, ..examples.truth.select(&sample) };
        let (coverage, votes) = Coverage::measure(&machine, &rows.select(sample), &seen, context)?;
        let recent = with_earlier((votes, seen), setup.earlier.as_ref());

        let Outcome { chosen, history, epochs, was_cut_short, .. } = outcome;
        notes.extend(
            was_cut_short.then(|| Note::new("time_limit", "the time limit ended the epochs")),
        );
        let epochs = chosen.as_ref().map_or(epochs, |own| own.epochs);
        let (scale, held_out) = match chosen.zip(exam) {
            Some((chosen, (truth, method))) => {
                let scores = chosen.scale.scores(&chosen.votes);
                let scale = match parts.is_empty() {
                    true => chosen.scale,
                    false => {
                        let votes = machine.votes(&yardstick.rows, seat, context)?;
                        let now = breadths(design.aim, &votes, design.voters);
                        let scale = chosen.scale.carried_over(
                            design.aim,
                            [&chosen.breadths, &now],
                            &recent,
                            context,
                        )?;
                        match favours_some_rows(training) {
                            true => scale.levelled(
                                &chosen.scale,
                                &chosen.levels,
                                &yardstick.levels(&votes, design.voters),
                            ),
                            false => scale,
                        }
                    }
                };
                (scale, Some(HeldOut { truth, rows: parts.concat(), scores, method }))
            }
            None => (Scale::fit(design.aim, &recent.0, &recent.1, context)?, None),
        };
        notes.extend(held_out.as_ref().and_then(|own| own.doubt(training.target)));
        notes.extend((held_out.is_none() && training.target.task.has_probabilities()).then(|| {
            let message = "no rows were held out, so the votes were scaled on rows that the machine has learned, \
                           and its probabilities may be too sure";
            Note::new("uncalibrated", message)
        }));
        let first_real = recent.1.rows() - sample_rows;
        let (votes, seen) = thinned(recent);
        let recent = disguised(design.aim, &votes, &seen, first_real);
        let Setup { mut used, encoding, ranges, .. } = setup;
        used.epochs = Some(epochs);
        let memory = Memory { automata, settings: used.settings(), ranges, recent };
        let predictor = Box::new(Tsetlin::new(encoding, machine, (scale, coverage), Some(memory)));
        Ok(Fitted { predictor, held_out, history, parameters: used.settings(), notes })
    }
}

/// The machine, how its training went, and the rows that chose its epoch with how they are described.
type Trained = (Automata, Outcome, Option<(Truth, String)>);

/// On all rows, scoring any validation tables.
fn train_once(
    setup: &Setup,
    training: Training<'_>,
    course: Course<'_>,
    (seat, context): (&Seat, &Context<'_>),
) -> Result<Trained> {
    let mut exams = Vec::new();
    for (number, table) in training.valid.iter().enumerate() {
        let parts = vec![setup.encoding.pack(table.features, table.features.rows(), context)?];
        exams.push(Exam { name: format!("valid_{number}"), parts, truth: table.truth.clone() });
    }
    let stage = Stage {
        name: "training",
        setup,
        training,
        epochs: setup.epochs,
        exams: &exams,
        yardstick: None,
        seconds: training.seconds,
    };
    let (automata, outcome) = on_all_rows(&stage, course, (seat, context))?;
    let exam = exams.pop().map(|Exam { truth, .. }| {
        let rows = count(truth.rows(), "row");
        (truth, format!("{rows} of the validation table, {}", uses(setup)))
    });
    Ok((automata, outcome, exam))
}

fn on_all_rows(
    stage: &Stage<'_>,
    course: Course<'_>,
    (seat, context): (&Seat, &Context<'_>),
) -> Result<(Automata, Outcome)> {
    let mut run =
        Run::new(course, (0..course.rows.rows() as u32).collect(), stage.setup.start(course.seed)?);
    let mut outcome = stage.run(std::slice::from_mut(&mut run), seat, context)?;
    Ok((outcome.snapshot.take().map_or_else(|| run.finish(seat, context), Ok)?, outcome))
}

/// Without each of `parts` to choose the epochs, and then on all rows.
fn train_twice(
    setup: &Setup,
    training: Training<'_>,
    course: Course<'_>,
    (parts, yardstick): (&[Vec<usize>], &Yardstick),
    (seat, context): (&Seat, &Context<'_>),
) -> Result<Trained> {
    let without = |held: &Vec<usize>| {
        let rest = (0..course.rows.rows()).filter(|row| held.binary_search(row).is_err());
        Ok(Run::new(course, rest.map(|row| row as u32).collect(), setup.start(course.seed)?))
    };
    let held: Vec<Packed> =
        parts.iter().map(|own| course.rows.select(own.iter().copied())).collect();
    let exams = [Exam {
        name: "held_out".to_owned(),
        parts: held,
        truth: course.truth.select(&parts.concat()),
    }];
    let stage = Stage {
        name: "choosing the epochs",
        setup,
        training,
        epochs: setup.epochs,
        exams: &exams,
        yardstick: Some(yardstick),
        seconds: training.seconds * parts.len() as f64 / (parts.len() as f64 + REFIT_COST),
    };
    let outcome =
        stage.run(&mut parts.iter().map(without).collect::<Result<Vec<_>>>()?, seat, context)?;

    let epochs = outcome.chosen.as_ref().map_or(outcome.epochs, |own| own.epochs);
    let refit = Stage {
        name: "refitting",
        epochs,
        exams: &[],
        yardstick: None,
        seconds: f64::INFINITY,
        ..stage
    };
    let (automata, _) = on_all_rows(&refit, course, (seat, context))?;
    let [Exam { truth, .. }] = exams;
    let folds = if parts.len() > 1 { format!(" in {} folds", parts.len()) } else { String::new() };
    let rows = count(truth.rows(), "held-out row");
    let method = format!("{rows}{folds}, {}; the model was then refitted on all rows", uses(setup));
    Ok((automata, outcome, Some((truth, method))))
}

fn uses(setup: &Setup) -> &'static str {
    if setup.used.early_stopping {
        "which also chose the epochs and scaled the votes"
    } else {
        "which also scaled the votes"
    }
}

/// The votes and targets of these rows, after the latest of an earlier model's if they are few.
fn with_earlier((votes, truth): (Vec<i32>, Truth), earlier: Option<&Memory>) -> (Vec<i32>, Truth) {
    let Some((old_votes, old)) = earlier.map(|own| &own.recent) else { return (votes, truth) };
    let first = (old.rows() + truth.rows()).saturating_sub(RECENT_ROWS).min(old.rows());
    let column = |at: usize| [&old.of_output(at)[first..], truth.of_output(at)].concat();
    let further = (1..=truth.further.len()).map(column).collect();
    let joined = Truth { targets: column(0), further, ..Truth::default() };
    ([&old_votes[first * (votes.len() / truth.rows())..], &votes].concat(), joined)
}

/// At most [`RECENT_ROWS`], evenly spread.
fn thinned((votes, truth): (Vec<i32>, Truth)) -> (Vec<i32>, Truth) {
    let voters = votes.len() / truth.rows();
    let kept = truth.rows().min(RECENT_ROWS);
    let rows: Vec<usize> = (0..kept).map(|at| at * truth.rows() / kept).collect();
    (
        rows.iter().flat_map(|row| &votes[row * voters..][..voters]).copied().collect(),
        truth.select(&rows),
    )
}
