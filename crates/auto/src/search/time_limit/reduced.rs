//! A smaller job, for a time limit that is too short for even the least that the first learner must
//! do. It gets one split, cheaper settings and fewer rows, until that least is estimated to fit.

use tabmill_base::Note;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{Family, Shape, Stopping};

use super::sample::MIN_ROWS;
use crate::Splits;
use crate::search::budget::work_per_second;
use crate::search::config::Candidate;
use crate::search::deadline::{STOP_TRAINING, TimeLimit};
use crate::search::run::Job;
use crate::search::schedule::{ScheduledTrial, schedule};

/// A learner gets this fraction of the limit even if reading the table has left it less.
const MIN_TIME_FRACTION: f64 = 0.25;
const MIN_ROWS_PER_CLASS: usize = 2;
const HOLDOUT_FRACTION: f64 = 0.2;
/// The cost of ensemble selection, metrics and checks, for each validation row and output.
const NANOSECONDS_PER_SCORE: f64 = 250.0;

pub struct ReducedJob<'a> {
    candidate: &'a Candidate,
    /// Whether it replaces a first learner that is far slower.
    is_substitute: bool,
    cheaper_settings: Settings,
    pub single_split: Option<Splits>,
    pub rows: usize,
}

/// One way to train the first learner.
#[derive(Clone, Copy)]
struct Plan<'a> {
    trial: &'a ScheduledTrial<'a>,
    /// How far it has gone down its family's list of cheaper settings.
    steps: usize,
    shape: Shape,
    /// The fraction of the rows that are scored.
    scored_fraction: f64,
}

impl Plan<'_> {
    fn family(&self) -> &'static dyn Family {
        self.trial.candidate.family
    }

    /// What the user gave stays as it is.
    fn cheaper_settings(&self) -> Settings {
        let last = self.family().cheaper_settings().into_iter().take(self.steps).next_back();
        let mut settings = last.unwrap_or_default();
        settings.retain(|name, _| !self.trial.candidate.is_given(name));
        settings
    }

    /// The least work of training and scoring; 0 if the family cannot tell, so that nothing is cut.
    fn work(&self) -> f64 {
        let mut settings = self.trial.settings.clone();
        settings.extend(self.trial.candidate.settings.clone());
        settings.extend(self.cheaper_settings());
        let scores = self.shape.rows * self.scored_fraction * self.shape.outputs;
        let training = self.family().min_work(&self.shape, &settings);
        training.map_or(0.0, |work| work + 1e-9 * NANOSECONDS_PER_SCORE * scores)
    }

    fn with_splits(self, splits: &Splits, rows: usize) -> Self {
        Self {
            shape: Shape { fits: splits.fits() as f64, ..self.shape },
            scored_fraction: splits.scored_rows().len() as f64 / rows as f64,
            ..self
        }
    }

    fn with_cheaper_settings(self) -> Option<Self> {
        let next = Self { steps: self.steps + 1, ..self };
        (self.steps < self.family().cheaper_settings().len() && next.work() < self.work())
            .then_some(next)
    }

    fn with_fewer_rows(self, min_rows: usize) -> Option<Self> {
        let rows = (self.shape.rows as usize * 3 / 4).max(min_rows);
        (rows < self.shape.rows as usize)
            .then(|| Self { shape: self.shape.with_rows(rows), ..self })
    }
}

/// The fold that is nearest to the usual size of a hold-out set, or the last split.
fn single_split(splits: &Splits, rows: usize) -> Option<Splits> {
    let wanted = (HOLDOUT_FRACTION * rows as f64) as usize;
    match splits {
        Splits::Folds(folds) if folds.len() > 1 => {
            let fold = folds.iter().min_by_key(|fold| fold.len().abs_diff(wanted))?;
            Some(Splits::Folds(vec![fold.clone()]))
        }
        Splits::TimeSeries(all) if all.len() > 1 => {
            Some(Splits::TimeSeries(vec![all.last()?.clone()]))
        }
        Splits::Predefined(all) if all.len() > 1 => {
            Some(Splits::Predefined(vec![all.last()?.clone()]))
        }
        _ => None,
    }
}

fn stops_early(family: &dyn Family) -> bool {
    family.capabilities().stopping == Stopping::Early
}

impl<'a> ReducedJob<'a> {
    pub fn if_needed(job: Job<'a>, limit: TimeLimit) -> Option<Self> {
        let seconds = limit.seconds_until(STOP_TRAINING).max(MIN_TIME_FRACTION * limit.seconds);
        let budget = seconds * work_per_second(job.context.threads());
        let all_rows = job.rows();
        let min_rows =
            MIN_ROWS.max(MIN_ROWS_PER_CLASS * job.input.target.classes.len()).min(all_rows);
        let shape = Shape::new(job.input, job.splits.fits());
        let schedule = schedule(job.config, job.input.target.task, &shape);
        let first = schedule.first()?;
        let family = first.candidate.family;
        // A learner without short rounds starts on the smallest sample anyway.
        let shape = if stops_early(family) { shape } else { shape.with_rows(min_rows) };
        let mut plan = Plan { trial: first, steps: 0, shape, scored_fraction: 1.0 }
            .with_splits(job.splits, all_rows);
        if plan.work() <= budget {
            return None;
        }

        while plan.steps < family.cheaper_steps_before_folds()
            && plan.work() > budget
            && let Some(cheaper) = plan.with_cheaper_settings()
        {
            plan = cheaper;
        }
        let single_split = single_split(job.splits, all_rows).filter(|_| plan.work() > budget);
        if let Some(split) = &single_split {
            plan = plan.with_splits(split, all_rows);
        }
        // With many classes a network gets further than a booster, which grows a tree for each.
        let alternative = schedule.iter().find(|trial| {
            let other = trial.candidate.family;
            other.name() != family.name() && stops_early(other) && job.config.is_eligible(other)
        });
        let substitute = alternative.filter(|&trial| {
            let is_far_cheaper = Plan { trial, ..plan }.work() < plan.work() / 2.0;
            !first.candidate.is_named && plan.work() > budget && is_far_cheaper
        });
        plan.trial = substitute.unwrap_or(first);
        while plan.work() > budget {
            let options =
                plan.with_fewer_rows(min_rows).into_iter().chain(plan.with_cheaper_settings());
            let Some(best) = options.min_by(|a, b| a.work().total_cmp(&b.work())) else { break };
            plan = best;
        }
        Some(Self {
            candidate: substitute.unwrap_or(first).candidate,
            is_substitute: substitute.is_some(),
            cheaper_settings: plan.cheaper_settings(),
            single_split,
            rows: if stops_early(family) { plan.shape.rows as usize } else { all_rows },
        })
    }

    /// The `given` candidates with the cheaper settings; only the substitute, if there is one.
    pub fn candidates(&self, given: &[Candidate]) -> Vec<Candidate> {
        let mut reduced = self.candidate.clone();
        let mut changes = reduced.family.short_limit_settings();
        changes.retain(|name, _| !reduced.is_given(name));
        reduced.settings.extend(changes.into_iter().chain(self.cheaper_settings.clone()));
        if self.is_substitute {
            return vec![reduced];
        }
        let replace = |candidate: &Candidate| match std::ptr::eq(candidate, self.candidate) {
            true => reduced.clone(),
            false => candidate.clone(),
        };
        given.iter().map(replace).collect()
    }

    /// A model has one note about the limit, so this joins any that is there.
    pub fn add_note(&self, notes: &mut Vec<Note>) {
        let settings = self.cheaper_settings.iter().map(|(name, value)| match value.as_str() {
            Some(word) => format!("{name}={word}"),
            None => format!("{name}={value}"),
        });
        let split = self.single_split.as_ref().map(|_| "a single validation split".to_owned());
        let changes: Vec<String> = settings.chain(split).collect();
        if changes.is_empty() {
            return;
        }
        let change =
            format!("{} was trained with {}", self.candidate.family.name(), changes.join(" and "));
        match notes.iter_mut().find(|note| note.code == "time_limit") {
            Some(note) => note.message += &format!(". To save time, {change}"),
            None => {
                notes.push(Note::new("time_limit", format!("to keep the time limit, {change}")))
            }
        }
    }
}
