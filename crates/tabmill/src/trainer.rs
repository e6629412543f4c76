//! From options and a table to a model.

use std::time::Instant;

use tabmill_base::memory::parse_size;
use tabmill_base::text::{quoted, suggestion};
use tabmill_base::{Context, Error, Note, Observer, Progress, Result, Silent, catch_panic};
use tabmill_device::{Policy, Seat};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{
    Examples, Family, Fitted, HeldOut, Labelled, Learner, LogLink, Metric, Target, Training,
};
use tabmill_table::spelling::Reading;
use tabmill_table::{
    Column, ColumnSchema, Declared, Encoder, Features, Role, Rows, Schema, Storage, Table,
};

use crate::answers::{Answers, Known};
use crate::declared::{declared, reserved};
use crate::evaluate::score;
use crate::families::{self, FAMILIES};
use crate::model::Manifest;
use crate::needs::{Needs, Remembered};
use crate::{Entry, FitOptions, Input, Model, aims, devices, file};

const EFFORTS: [&str; 1] = ["fast"];
const TIMED_ROWS: usize = 1000;

/// Trains a model on a table. [`Trainer`] adds a validation table, progress and interruption.
///
/// # Errors
/// If an option is wrong, the device is refused, or the table does not suit the job.
pub fn fit<'a>(input: impl Into<Input<'a>>, options: &FitOptions) -> Result<Model> {
    Trainer::new(options)?.fit(input.into(), None, &Silent)
}

/// Options that have been checked, ready to train.
pub struct Trainer {
    options: FitOptions,
    link: Option<LogLink>,
    declared: Declared,
    budget: Option<usize>,
    policy: Policy,
    family: &'static Family,
    learner: Box<dyn Learner>,
}

impl Trainer {
    /// Checks all that can be checked before any data is read.
    ///
    /// # Errors
    /// If an option is wrong or the device is refused.
    pub fn new(options: &FitOptions) -> Result<Self> {
        if let Some(effort) = options.effort.as_deref().filter(|effort| !EFFORTS.contains(effort)) {
            let cure = suggestion(effort, EFFORTS);
            return Err(Error::parameter(format!("there is no effort {}. {cure}", quoted(effort))));
        }
        let family = options.models.iter().try_fold(FAMILIES[0], |_, name| families::find(name))?;
        let learner = (family.learner)(&settings(options, family)?)?;
        let budget = options.memory.as_deref().map(parse_size).transpose()?;
        if budget.is_none() && options.spill_dir.is_some() {
            return Err(Error::parameter(
                "a folder to spill to is given, but no memory budget. Give one, such as 2GB",
            ));
        }
        let (options, link) = aims::settled(options.clone())?;
        let declared = declared(&options)?;
        let policy = catch_panic(|| Policy::new(options.device.as_deref(), devices::self_test))?;
        Ok(Self { options, link, declared, budget, policy, family, learner })
    }

    /// Trains on `input`. `valid` is used to stop and to score, and is never trained on.
    ///
    /// # Errors
    /// If a table does not suit the job, or `observer` interrupts.
    pub fn fit(
        &self,
        input: Input<'_>,
        valid: Option<Input<'_>>,
        observer: &dyn Observer,
    ) -> Result<Model> {
        catch_panic(|| {
            let context = Context::new(self.options.threads, observer)?;
            let storage = Storage::new(self.budget, self.options.spill_dir.as_deref())?;
            let mut needs = Needs::to_train(&self.options, &self.declared.roles);
            needs.budget = self.budget;
            let loaded = input.read(&needs, &storage, &context)?;
            let (table, reading) = (loaded.table(), &loaded.reading);
            let blame = |error| input.blame(error);
            let (target, labelled) = self.read_target(table, reading).map_err(blame)?;
            let (schema, features, notes) =
                self.features(table, labelled.rows(), reading, &context).map_err(blame)?;
            if features.width() == 0 {
                return Err(blame(Error::data(
                    "there is no column to learn from, besides identifiers and dropped ones. Add \
                     one, or give one a role (--role, or roles=)",
                )));
            }
            let notes = [loaded.dialect.notes.clone(), labelled.notes.clone(), notes].concat();
            let missing = self.options.read.missing().to_vec();
            let unit =
                |own: &ColumnSchema| Some((own.name.clone(), reading.unit(&own.name)?.to_owned()));
            let units = schema.features().filter_map(unit).collect();
            let read = Remembered { notation: reading.notation(), missing, units };
            let examples = Examples { features: &features, truth: &labelled.truth };
            let training = Training {
                schema: &schema,
                target: &target,
                examples,
                valid: None,
                directions: &aims::directions(&self.options, &schema, &target)?,
                seed: self.options.seed,
                storage: &storage,
            };
            match valid {
                Some(valid) => self.train_with_valid(training, valid, read, notes, &context),
                None => self.train(training, read, notes, &context),
            }
        })
    }

    fn read_target(&self, table: &Table<'_>, reading: &Reading) -> Result<(Target, Labelled)> {
        let (target, mut labelled) = Answers::infer(table, &self.options, self.link, reading)?;
        if let Some(name) = &self.options.group {
            labelled.read_groups(table.column(name)?)?;
        }
        Ok((target, labelled))
    }

    fn features<'t>(
        &self,
        table: &'t Table<'t>,
        rows: Rows<'t>,
        reading: &Reading,
        context: &Context<'_>,
    ) -> Result<(Schema, Features<'t>, Vec<Note>)> {
        match (table.binned(), self.declared.names().next()) {
            (None, _) => {
                Schema::infer(&self.feature_columns(table)?, rows, &self.declared, reading, context)
            }
            (Some(binned), None) => {
                Ok((binned.schema.clone(), Features::of_bins(binned, rows), Vec::new()))
            }
            (Some(_), Some(name)) => Err(Error::parameter(format!(
                "the binning fixes every column, so {} cannot be dropped or described. Leave that out",
                quoted(name)
            ))),
        }
    }

    fn feature_columns<'t>(&self, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
        for name in self.declared.names().filter(|name| !table.contains(name)) {
            table.column(name)?;
        }
        let is_given = |name: &str| reserved(&self.options).all(|(other, _)| other != name);
        let columns = table.columns().iter().filter(|column| is_given(column.name()));
        // Going by name refuses two features of one name.
        let checked = |column: &'t Column<'t>| match self.declared.roles.get(column.name()) {
            Some(Role::Dropped) => Ok(column),
            _ => table.column(column.name()),
        };
        columns.map(checked).collect()
    }

    fn train_with_valid(
        &self,
        training: Training<'_>,
        valid: Input<'_>,
        read: Remembered,
        mut notes: Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Model> {
        const PLACE: &str = "validation table";
        let Training { schema, target, storage, .. } = training;
        let FitOptions { weight, baseline, read: asked, .. } = &self.options;
        let others = reserved(&self.options).map(|(name, _)| name.clone());
        let encoder = Encoder::of_model(schema, read.notation, others);
        let needs = Needs::to_predict((schema, &encoder), &read, asked);
        let mut needs = needs.and_answers(target, weight.iter().chain(baseline));
        needs.budget = self.budget;
        let loaded = valid.read(&needs, storage, context)?;
        let (table, reading) = (loaded.table(), &loaded.reading);
        let blame = |error| valid.blame(error).within(PLACE);
        let known = Known { target, weight: weight.as_deref(), baseline };
        let labelled = Answers::read(&encoder.lookup(table), known, reading)
            .and_then(|answers| answers.labelled(known))
            .map_err(blame)?;
        let (features, unseen) =
            Features::new(&encoder, table, labelled.rows(), reading, false).map_err(blame)?;
        for mut note in labelled.notes.iter().cloned().chain(unseen) {
            note.message = format!("{PLACE}: {}", note.message);
            notes.push(note);
        }
        let valid = Some(Examples { features: &features, truth: &labelled.truth });
        self.train(Training { valid, ..training }, read, notes, context)
    }

    fn train(
        &self,
        training: Training<'_>,
        read: Remembered,
        mut notes: Vec<Note>,
        context: &Context<'_>,
    ) -> Result<Model> {
        let Training { schema, target, examples, seed, .. } = training;
        let demand = self.learner.demand(training, context.threads());
        let (placement, seat) = self.policy.place(self.family.name, &demand, context)?;
        context.report(Progress::Planned(&placement.to_string()));

        let started = Instant::now();
        let Fitted { predictor, held_out, parameters, notes: more } =
            self.learner.fit(training, &seat, context)?;
        let fit_time = started.elapsed().as_secs_f64();
        notes.extend(more.into_iter().chain(seat.note()));

        let started = Instant::now();
        let timed = examples.features.rows().slice(0..examples.features.len().min(TIMED_ROWS));
        // A new model predicts on the CPU, unless the rows are not there.
        let home = predictor.demand(examples.features).home;
        predictor.predict(
            examples.features,
            &timed,
            &home.as_ref().map(Seat::on).unwrap_or_default(),
            context,
        )?;
        let predict_time = started.elapsed().as_secs_f64() * TIMED_ROWS as f64 / timed.len() as f64;

        let metrics = Metric::of(target);
        let (scored_on, scores) = match held_out {
            Some(HeldOut { truth, scores, method }) => {
                (Some(method), score(&metrics, target, &truth, scores, context)?)
            }
            None => Default::default(),
        };
        let metric = metrics[0].name();
        let entry = Entry {
            name: self.family.name.to_owned(),
            metric: metric.to_owned(),
            score: scores.get(metric),
            scores,
            scored_on,
            fit_time,
            predict_time,
            params: parameters,
        };
        let manifest = Manifest {
            written_by: concat!("tabmill ", env!("CARGO_PKG_VERSION")).to_owned(),
            fingerprint: file::fingerprint(self.family.name, target, schema, &predictor.store()),
            family: self.family.name.to_owned(),
            target: target.clone(),
            weight: self.options.weight.clone(),
            group: self.options.group.clone(),
            baseline: self.options.baseline.clone(),
            monotone: self.options.monotone.clone(),
            rows: examples.features.len() as u64,
            seed,
            schema: schema.clone(),
            read,
            plan: vec![placement],
            leaderboard: vec![entry],
            notes,
        };
        Ok(Model::new(manifest, predictor))
    }
}

/// The parameters of `family`, without its name in front.
fn settings(options: &FitOptions, family: &Family) -> Result<Settings> {
    let own = |(name, value): (&String, &serde_json::Value)| match name.split_once('.') {
        Some((owner, name)) => families::find(owner).map(|_| (name.to_owned(), value.clone())),
        None => {
            let known =
                (family.parameters)().into_iter().map(|p| format!("{}.{}", family.name, p.name));
            let cure = suggestion(&format!("{}.{name}", family.name), known);
            Err(Error::parameter(format!(
                "the parameter {} needs its family in front. {cure}",
                quoted(name)
            )))
        }
    };
    options.params.iter().map(own).collect()
}
