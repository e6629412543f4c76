//! A guest's models as their library saved them. docs/model-file.md describes the arrays.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Error, Result};
use tabmill_device::{Demand, Seat};
use tabmill_learn::parameters::{Settings, json};
use tabmill_learn::{Contributions, Examples, Explainer, Predictor, Stored, Target, Task, Tensor};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows, Schema};

use crate::host::{Job, Opened, host};

/// A guest is given about so many at a time, so that Ctrl-C is seen.
const CELLS_AT_ONCE: usize = 1 << 22;
const ROWS_FOR_IMPORTANCE: usize = 2000;
const PICKLE: &str = ".pickle";

/// Whether opening a model of these arrays could run code that is in them.
pub fn has_pickle(stored: &Stored) -> bool {
    stored.0.keys().any(|name| name.ends_with(PICKLE))
}

fn array_name(guest: &str, number: usize) -> String {
    format!("{number}{}", if guest == crate::ESTIMATOR.name { PICKLE } else { ".model" })
}

/// Column after column.
pub fn cells(features: &Features<'_>, rows: &Rows<'_>) -> Result<Vec<f64>> {
    let mut all = zeros(rows.len() * features.width(), "a guest's copy of the rows")?;
    for (column, own) in all.chunks_mut(rows.len().max(1)).enumerate() {
        features.read(column, rows, own);
    }
    Ok(all)
}

/// The cells of training rows at even steps of their weight, so that a heavy one may be there several times.
fn sample_for_importance(Examples { features, truth }: Examples<'_>) -> Result<Vec<f64>> {
    let Some(weights) = &truth.weights else {
        return cells(features, &Rows::List(&features.rows().spread(ROWS_FOR_IMPORTANCE)));
    };
    let step = weights.iter().sum::<f64>() / ROWS_FOR_IMPORTANCE.min(weights.len()) as f64;
    let mut total = 0.0;
    let mut rows = Vec::new();
    // For each draw, its position in `rows`.
    let mut draws = Vec::new();
    for (row, weight) in features.rows().iter().zip(weights) {
        total += weight;
        let due = (total / step).round() as usize;
        if due > draws.len() {
            draws.resize(due, rows.len());
            rows.push(row);
        }
    }
    let distinct = cells(features, &Rows::List(&rows))?;
    Ok(distinct.chunks(rows.len()).flat_map(|column| draws.iter().map(|&at| column[at])).collect())
}

/// One model. It is always run from its saved form, so a loaded one cannot differ from a new one.
pub struct Lodger {
    pub bytes: Vec<u8>,
    opened: OnceLock<Box<dyn Opened>>,
}

impl Job {
    fn outputs(&self) -> usize {
        if self.task == Some(Task::Multiclass) { self.classes } else { 1 }
    }

    fn checked(&self, numbers: Vec<f64>, wanted: usize) -> Result<Vec<f64>> {
        let problem = match numbers.len() {
            given if given != wanted => format!("gave {given} numbers in place of {wanted}"),
            _ if numbers.iter().all(|own| own.is_finite()) => return Ok(numbers),
            _ => "gave numbers that are not finite".to_owned(),
        };
        Err(Error::data(format!(
            "{} {problem}. Check its parameters, and the largest values of the table",
            self.guest
        )))
    }
}

impl Lodger {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, opened: OnceLock::new() }
    }

    /// No lock is held meanwhile, since the host has one of its own.
    fn open(&self, job: &Job) -> Result<&dyn Opened> {
        if let Some(own) = self.opened.get() {
            return Ok(&**own);
        }
        let opened = host(job.guest)?.open(job, &self.bytes)?;
        Ok(&**self.opened.get_or_init(|| opened))
    }

    pub fn predict(
        &self,
        job: &Job,
        (features, rows): (&Features<'_>, &Rows<'_>),
        request: &str,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        for rows in rows.chunks(CELLS_AT_ONCE.div_ceil(features.width())) {
            context.check()?;
            let own =
                self.open(job)?.predict(cells(features, &rows)?, request, context.threads())?;
            scores.extend(job.checked(own, rows.len() * job.outputs())?);
        }
        Ok(scores)
    }
}

#[derive(Serialize, Deserialize)]
struct Facts {
    library: String,
    models: usize,
    importance: Vec<f64>,
    start: Vec<f64>,
    is_exact: bool,
    /// What is added to each raw score, if anything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shifts: Vec<f64>,
}

/// The mean of the raw scores of some models of one guest.
pub struct Mean {
    job: Job,
    lodgers: Vec<Lodger>,
    facts: Facts,
}

impl Mean {
    pub fn new(
        job: Job,
        (lodgers, examples): (Vec<Lodger>, Examples<'_>),
        library: String,
        (start, is_exact): (Vec<f64>, bool),
    ) -> Result<Self> {
        let facts = Facts {
            library,
            models: lodgers.len(),
            importance: Vec::new(),
            start,
            is_exact,
            shifts: Vec::new(),
        };
        let mut all = Self { job, lodgers, facts };
        let job = &all.job;
        let sample = sample_for_importance(examples)?;
        let sizes = all.mean(|own| {
            job.checked(
                own.open(job)?.importance(sample.clone(), &job.request, job.threads)?,
                job.columns.len(),
            )
        })?;
        let total = sizes.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        all.facts.importance = sizes.iter().map(|own| own / total).collect();
        Ok(all)
    }

    pub fn set_shifts(&mut self, shifts: Vec<f64>) {
        self.facts.shifts = shifts;
    }

    fn shifted(&self, mut scores: Vec<f64>) -> Vec<f64> {
        let shifts = self.facts.shifts.iter().cycle();
        scores.iter_mut().zip(shifts).for_each(|(score, shift)| *score += shift);
        scores
    }

    fn mean(&self, mut of: impl FnMut(&Lodger) -> Result<Vec<f64>>) -> Result<Vec<f64>> {
        let mut sums = of(&self.lodgers[0])?;
        for lodger in &self.lodgers[1..] {
            sums.iter_mut().zip(of(lodger)?).for_each(|(sum, own)| *sum += own);
        }
        Ok(sums.into_iter().map(|own| own / self.lodgers.len() as f64).collect())
    }
}

pub fn load(
    guest: &'static str,
    stored: &Stored,
    schema: &Schema,
    target: &Target,
) -> Result<Mean> {
    let facts: Facts = stored.json("guest")?;
    let job = Job::new(guest, schema, target);
    let sizes = [facts.importance.len(), facts.start.len(), job.outputs()];
    if facts.models == 0 || sizes != [job.columns.len(), target.outputs(), target.outputs()] {
        return Err(Error::model_file("its guest does not suit its columns"));
    }
    let lodger = |number| Ok(Lodger::new(stored.bytes(&array_name(guest, number))?.to_vec()));
    Ok(Mean { lodgers: (0..facts.models).map(lodger).collect::<Result<_>>()?, job, facts })
}

impl Predictor for Mean {
    fn open(&self) -> Result<()> {
        self.lodgers.iter().try_for_each(|own| own.open(&self.job).map(drop))
    }

    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        features.require_values(self.job.guest)?;
        self.mean(|own| own.predict(&self.job, (features, rows), seat.request(), context))
            .map(|scores| self.shifted(scores))
    }

    fn demand(&self, _: &Features<'_>) -> Demand {
        Demand::default()
    }

    fn binning(&self) -> Option<&Binning> {
        None
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        let job = &self.job;
        let found = self
            .mean(|own| job.checked(own.open(job)?.predict(row.to_vec(), "cpu", 1)?, scores.len()));
        scores.copy_from_slice(&self.shifted(found.unwrap_or_else(|error| error.unwind())));
    }

    fn store(&self) -> Stored {
        let mut stored = Stored::from([("guest", Tensor::json(&self.facts))]);
        for (number, own) in self.lodgers.iter().enumerate() {
            stored.0.insert(array_name(self.job.guest, number), Tensor::U8(own.bytes.clone()));
        }
        stored
    }
}

impl Explainer for Mean {
    fn importance(&self) -> Vec<f64> {
        self.facts.importance.clone()
    }

    fn terms(&self, _: &Schema, _: &Target) -> Vec<Settings> {
        let Facts { library, models, .. } = &self.facts;
        json!({"family": self.job.guest, "library": library, "models": models})
            .as_object()
            .cloned()
            .into_iter()
            .collect()
    }

    fn start(&self) -> &[f64] {
        &self.facts.start
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        const ROWS_AT_ONCE: usize = 256;
        let job = &self.job;
        let outputs = self.job.outputs();
        let mut all = Contributions { base: self.facts.start.clone(), values: Vec::new() };
        for rows in features.rows().chunks(ROWS_AT_ONCE) {
            let mut both = self.mean(|own| {
                context.check()?;
                let Contributions { base, values } =
                    own.open(job)?.contributions(cells(features, &rows)?, context.threads())?;
                job.checked([base, values].concat(), (1 + rows.len() * features.width()) * outputs)
            })?;
            all.values.extend(both.drain(outputs..));
            all.base = self.shifted(both);
        }
        Ok(all)
    }

    fn is_exact(&self) -> bool {
        self.facts.is_exact
    }
}
