//! Keeping a time limit that is too short for even the least that the first learner must do. It gets
//! one split, smaller settings and fewer rows, until that least is estimated to fit.

use tabmill_base::{Context, Error, ErrorKind, Note, Result};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Form, Guest, Manner, Training};

use super::ladder::{self, MIN_ROWS};
use super::lineup::{Entry, lineup};
use super::watch::{LAST_ROUND, Watch};
use super::work::Size;
use super::{Brief, Entrant, Found, portfolio, run_in_time};
use crate::Splits;

/// Of the limit. A learner gets this much even if reading has left it less.
const MIN_SHARE: f64 = 0.25;
const MIN_ROWS_PER_CLASS: usize = 2;
const HELD_OUT_SHARE: f64 = 0.2;
/// A forest loses less by going down so many steps than by losing its folds.
const FIRST_STEPS_OF_FOREST: usize = 3;
/// That of a booster which has time for only a few rounds.
const HURRIED_RATE: f64 = 0.3;

pub struct Economy<'a> {
    entrant: &'a Entrant,
    /// Whether it takes the place of a first learner that is far slower.
    is_substitute: bool,
    cheaper: Settings,
    single_split: Option<Splits>,
    rows: usize,
}

/// One way to train a learner.
#[derive(Clone, Copy)]
struct Plan<'a> {
    entry: &'a Entry<'a>,
    /// How far it has gone down its family's cheaper settings.
    steps: usize,
    size: Size,
}

/// None beyond the last `step`, counted from 0.
fn cheaper_settings(manner: Manner, step: usize) -> Option<Settings> {
    let value = |values: &[u64]| values.get(step).copied();
    let settings = match manner {
        Manner::Boosting => json!({"max_depth": value(&[4, 3, 2])?}),
        Manner::Averaging => json!({"n_estimators": value(&[64, 32, 16, 8, 4, 2, 1])?}),
        Manner::Conditioning => {
            json!({"solver": "sparse", "n_inducing": value(&[64, 32, 16, 8, 4])?})
        }
        Manner::Voting => json!({"n_clauses": value(&[200, 100, 50, 20, 10, 4])?}),
        Manner::Transparent(Form::Coefficients) if step == 0 => json!({"choose_alpha": true}),
        _ => return None,
    };
    settings.as_object().cloned()
}

fn is_given(entrant: &Entrant, name: &str) -> bool {
    entrant.settings.get(name).is_some_and(|value| !value.is_null())
}

impl Plan<'_> {
    fn manner(&self) -> Manner {
        self.entry.entrant.family.manner
    }

    /// What the user gave stays as it is.
    fn cheaper(&self) -> Settings {
        let settings =
            self.steps.checked_sub(1).and_then(|step| cheaper_settings(self.manner(), step));
        settings
            .into_iter()
            .flatten()
            .filter(|(name, _)| !is_given(self.entry.entrant, name))
            .collect()
    }

    fn work(&self) -> f64 {
        let Entry { entrant, idea, .. } = self.entry;
        let mut settings = idea.settings.clone();
        settings.extend(entrant.settings.clone());
        settings.extend(self.cheaper());
        self.size.min_work(entrant.family, &settings)
    }

    fn simpler(self) -> Option<Self> {
        let next = Self { steps: self.steps + 1, ..self };
        (cheaper_settings(self.manner(), self.steps).is_some() && next.work() < self.work())
            .then_some(next)
    }

    fn smaller(self, min_rows: usize) -> Option<Self> {
        let rows = (self.size.rows as usize * 3 / 4).max(min_rows);
        (rows < self.size.rows as usize).then(|| Self { size: self.size.with_rows(rows), ..self })
    }
}

/// The fold that is nearest to the usual share of the `rows`, or the last period.
fn single_split(splits: &Splits, rows: usize) -> Option<Splits> {
    let usual = (HELD_OUT_SHARE * rows as f64) as usize;
    match splits {
        Splits::Folds(folds) if folds.len() > 1 => {
            let fold = folds.iter().min_by_key(|fold| fold.len().abs_diff(usual))?;
            Some(Splits::Folds(vec![fold.clone()]))
        }
        Splits::Forward(periods) if periods.len() > 1 => {
            Some(Splits::Forward(vec![periods.last()?.clone()]))
        }
        Splits::Given(given) if given.len() > 1 => Some(Splits::Given(vec![given.last()?.clone()])),
        _ => None,
    }
}

impl<'a> Economy<'a> {
    pub fn if_needed(
        brief: Brief<'a>,
        training: Training<'_>,
        splits: &Splits,
        outer: &Context<'_>,
    ) -> Option<Self> {
        let (_, limit) = brief.limit?;
        let seconds = Watch::new(outer, brief.limit).seconds_to(LAST_ROUND);
        let budget = seconds.max(MIN_SHARE * limit.as_secs_f64()) * Size::speedup(outer.threads());
        let all = training.examples.truth.rows();
        let min_rows = MIN_ROWS.max(MIN_ROWS_PER_CLASS * training.target.classes.len()).min(all);
        let size = Size::new(training, splits.fits()).with_splits(splits, all);
        let entries = lineup(brief, training.target.task, &size);
        let first = entries.first()?;
        let manner = first.entrant.family.manner;
        // Those without short rounds start on the least sample anyway.
        let size = if manner.stops_early() { size } else { size.with_rows(min_rows) };
        let mut plan = Plan { entry: first, steps: 0, size };
        // The work of other external models is too little known.
        let is_known = !manner.is_guest() || manner == Manner::Guest(Guest::Booster);
        if !is_known || plan.work() <= budget {
            return None;
        }

        while manner == Manner::Averaging
            && plan.steps < FIRST_STEPS_OF_FOREST
            && plan.work() > budget
            && let Some(simpler) = plan.simpler()
        {
            plan = simpler;
        }
        let single_split = single_split(splits, all).filter(|_| plan.work() > budget);
        if let Some(single) = &single_split {
            plan.size = plan.size.with_splits(single, all);
        }
        // With many classes a network gets further than a booster, which grows a tree for each.
        let network =
            entries.iter().position(|entry| entry.entrant.family.manner == Manner::Descending);
        let substitute = network.filter(|&place| {
            let work = Plan { entry: &entries[place], ..plan }.work();
            !first.entrant.is_named && plan.work() > budget && work < plan.work() / 2.0
        });
        plan.entry = &entries[substitute.unwrap_or(0)];
        while plan.work() > budget {
            let options = plan.smaller(min_rows).into_iter().chain(plan.simpler());
            let Some(best) = options.min_by(|a, b| a.work().total_cmp(&b.work())) else { break };
            plan = best;
        }
        Some(Self {
            entrant: entries[substitute.unwrap_or(0)].entrant,
            is_substitute: substitute.is_some(),
            cheaper: plan.cheaper(),
            single_split,
            rows: if manner.stops_early() { plan.size.rows as usize } else { all },
        })
    }

    pub fn run(
        &self,
        brief: Brief<'_>,
        training: Training<'_>,
        splits: &Splits,
        outer: &Context<'_>,
    ) -> Result<Found> {
        let entrants = self.entrants(brief.entrants);
        // Other machines would work out the usual splits.
        let brief = Brief { entrants: &entrants, hands: None, ..brief };
        let splits = self.single_split.as_ref().unwrap_or(splits);
        let all = training.examples.truth.rows();
        let on_sample = (self.rows < all)
            .then(|| ladder::run_on_sample(brief, training, splits, self.rows, false, outer));
        let mut found = match on_sample {
            Some(Ok(ending)) => {
                let mut found = ending.found.ok_or_else(Error::interrupted)?;
                ladder::note_sample(&mut found, all, ending.was_interrupted);
                found
            }
            Some(Err(error)) if error.kind() == ErrorKind::Interrupted => return Err(error),
            // A sample can lack what the table has.
            _ => run_in_time(brief, training, splits, outer)?,
        };
        self.add_note(&mut found.notes);
        Ok(found)
    }

    fn entrants(&self, given: &[Entrant]) -> Vec<Entrant> {
        let family = self.entrant.family;
        let mut changes = portfolio::to_average(family);
        if family.manner == Manner::Boosting {
            changes.insert("learning_rate".to_owned(), json!(HURRIED_RATE));
        }
        changes.retain(|name, _| !is_given(self.entrant, name));
        changes.extend(self.cheaper.clone());
        let changed = |entrant: &Entrant| {
            let is_chosen = std::ptr::eq(entrant, self.entrant);
            let mut settings = entrant.settings.clone();
            settings.extend(changes.clone().into_iter().filter(|_| is_chosen));
            (is_chosen || !self.is_substitute).then_some(Entrant { settings, ..*entrant })
        };
        given.iter().filter_map(changed).collect()
    }

    /// A model has one note of the limit, so this joins any that is there.
    fn add_note(&self, notes: &mut Vec<Note>) {
        let settings = self.cheaper.iter().map(|(name, value)| match value.as_str() {
            Some(word) => format!("{name}={word}"),
            None => format!("{name}={value}"),
        });
        let split = self.single_split.as_ref().map(|_| "a single validation split".to_owned());
        let changes: Vec<String> = settings.chain(split).collect();
        if changes.is_empty() {
            return;
        }
        let change =
            format!("{} was trained with {}", self.entrant.family.name, changes.join(" and "));
        match notes.iter_mut().find(|note| note.code == "time_limit") {
            Some(note) => note.message += &format!(". To save time, {change}"),
            None => {
                notes.push(Note::new("time_limit", format!("to keep the time limit, {change}")))
            }
        }
    }
}
