//! The training table: with a schema of its own, or with that of the model to go on from.

use tabmill_auto::Arrangement;
use tabmill_base::text::{listed, quoted};
use tabmill_base::{Context, Error, Note, Result, Shard};
use tabmill_learn::{Examples, Manner, Objective, Target, Task};
use tabmill_table::census::Counted;
use tabmill_table::read::Wanted;
use tabmill_table::spelling::Reading;
use tabmill_table::{
    Column, ColumnSchema, Declared, Encoder, Features, Role, Rows, Schema, Storage, Table,
};

use super::{Trainer, arrangement, names, novelties};
use crate::answers::{self, Known};
use crate::further::Further;
use crate::input::Loaded;
use crate::needs::{Needs, Remembered};
use crate::{Input, Model, classes};

/// The rows to learn from, and their meaning.
pub(super) struct First<'a> {
    pub schema: Schema,
    pub target: Target,
    pub examples: Examples<'a>,
    pub arrangement: Arrangement,
    /// With those that are left out.
    pub table_rows: usize,
    pub read: Remembered,
    pub notes: Vec<Note>,
}

pub(super) fn require_features(features: &Features<'_>) -> Result<()> {
    let problem = "there is no column to learn from, besides identifiers and dropped ones. Add one, or give \
                   one a role (--role, or roles=)";
    if features.width() == 0 { Err(Error::data(problem)) } else { Ok(()) }
}

impl Trainer {
    pub(super) fn remembered(&self, schema: &Schema, reading: &Reading) -> Remembered {
        let unit =
            |own: &ColumnSchema| Some((own.name.clone(), reading.unit(&own.name)?.to_owned()));
        let missing = self.options.read.missing().to_vec();
        let units = schema.features().filter_map(unit).collect();
        Remembered { notation: reading.notation(), missing, units }
    }

    pub(super) fn read_new_table<'a>(
        &self,
        input: Input<'a>,
        storage: &Storage,
        context: &Context<'_>,
    ) -> Result<Loaded<'a>> {
        let matcher = names::matcher(&self.options);
        let mut needs = Needs::to_train(&self.aims, &self.declared.roles, &self.options.read);
        needs.budget = self.budget;
        needs.want(self.options.fold_column(), Wanted::Spelling);
        let is_unused =
            |name: &&String| self.declared.roles.get(*name).is_some_and(|own| !own.is_feature());
        needs.want(self.options.order_by.iter().filter(is_unused), Wanted::Any);
        needs.match_names(&matcher);
        input.read(&needs, storage, context)
    }

    pub(super) fn with_new_table<T>(
        &self,
        input: Input<'_>,
        loaded: &Loaded<'_>,
        context: &Context<'_>,
        train: impl FnOnce(First<'_>) -> Result<T>,
    ) -> Result<T> {
        let table = loaded.table();
        let reading = &loaded.reading;
        let blame = |error| input.blame(error);
        let (mut target, mut labelled) =
            answers::infer(table, &self.aims, reading).map_err(blame)?;
        if let Some(most) = self.most_rows.filter(|&most| most < labelled.truth.rows()) {
            let sample = Rows::Span(0..labelled.truth.rows()).spread(most);
            labelled.kept = Some(sample.iter().map(|&own| labelled.rows().at(own)).collect());
            labelled.truth = labelled.truth.select(&sample);
        }
        let arrangement =
            arrangement::read(&self.options, (table, labelled.rows()), reading, context)
                .map_err(blame)?;
        target.settle(&labelled.truth);
        let (schema, features, notes) = self
            .features(table, labelled.rows(), &labelled.truth.targets, reading, context)
            .map_err(blame)?;
        require_features(&features).map_err(blame)?;
        let notes = [loaded.dialect.notes.clone(), labelled.notes.clone(), notes].concat();
        let read = self.remembered(&schema, reading);
        train(First {
            schema,
            target,
            examples: Examples { features: &features, truth: &labelled.truth },
            arrangement,
            table_rows: table.rows(),
            read,
            notes,
        })
    }

    pub(super) fn with_known_table<T>(
        &self,
        model: &Model,
        input: Input<'_>,
        storage: &Storage,
        context: &Context<'_>,
        train: impl FnOnce(First<'_>) -> Result<T>,
    ) -> Result<T> {
        self.suit_earlier(model)?;
        let target = model.manifest.target.clone();
        let mut read = model.manifest.read.clone();
        read.missing.extend_from_slice(self.options.read.missing());
        let mut needs =
            Needs::to_predict((model.schema(), &model.encoder), &read, &self.options.read);
        needs.budget = self.budget;
        needs.want(self.options.fold_column(), Wanted::Spelling);
        let known = Known { target: &target, uses: &self.aims.uses };
        let mut table = Further::read(input, needs, (&model.encoder, known), storage, context)?;
        let is_booster = self.family.manner == Manner::Boosting;
        let mut wider = None;
        if is_booster
            && table.labelled.unseen_classes.is_some()
            && self.aims.task != Some(Task::Binary)
        {
            let answers =
                known.read(&model.encoder.lookup(table.loaded.table()), &table.loaded.reading)?;
            if let Some((target, note)) = novelties::wider_target(model, &answers) {
                table.labelled = Known { target: &target, ..known }.labelled(&answers)?;
                table.labelled.notes.push(note);
                wider = Some(target);
            }
        }
        let target = wider.unwrap_or(target);
        table.labelled =
            table.labelled.without_unseen_classes().map_err(|error| input.blame(error))?;
        table.labelled.check_learnable(&target).map_err(|error| input.blame(error))?;
        if !self.aims.classes.is_empty()
            && answers::of_classes(&self.aims)?.classes != target.classes
        {
            return Err(Error::parameter(format!(
                "the model to go on from has the classes {}. Give those, or leave classes out",
                listed(&target.class_names)
            )));
        }
        let loaded = &table.loaded;
        let rows = table.labelled.rows();
        let arrangement =
            arrangement::read(&self.options, (loaded.table(), rows), &loaded.reading, context)?;
        let (mut features, mut notes) = table.features(false)?;
        let mut schema = model.schema().clone();
        if (is_booster || self.family.manner == Manner::Voting) && features.binned().is_none() {
            schema = novelties::wider_schema(model, loaded, features.rows(), &notes, context)
                .map_err(|error| input.blame(error))?;
        }
        if schema != *model.schema() {
            let others = self.aims.uses.iter().map(|(name, _)| name.clone());
            (features, notes) =
                table.features_in(&Encoder::of_model(&schema, read.notation, others), false)?;
        }
        if features.binned().is_none() {
            schema.summarise(&features, context)?;
            for (now, then) in schema.columns.iter_mut().zip(&model.schema().columns) {
                if now.was_empty() {
                    // A column that only these rows lack must stay in use.
                    now.clone_from(then);
                } else if let Some((now, then)) = now.summary.as_mut().zip(then.summary.as_ref()) {
                    // The model knows the values of both tables.
                    now.min = now.min.into_iter().chain(then.min).reduce(f64::min);
                    now.max = now.max.into_iter().chain(then.max).reduce(f64::max);
                }
            }
        }
        train(First {
            schema,
            target,
            examples: Examples { features: &features, truth: &table.labelled.truth },
            arrangement,
            table_rows: loaded.table().rows(),
            read,
            notes,
        })
    }

    /// Fails if the options say something else than `model` was trained with.
    fn suit_earlier(&self, model: &Model) -> Result<()> {
        let own = &model.manifest.target;
        let uses = &self.aims.uses;
        let then = &model.manifest.uses;
        let is_same_loss = |loss: &Objective| match loss {
            Objective::Huber { delta: 0.0 } | Objective::Cox { .. } | Objective::Aft { .. } => {
                loss.name() == own.loss.name()
            }
            loss => *loss == own.loss,
        };
        let is_same_task = |task: crate::Task| {
            task == own.task || (task.has_classes() && own.task.has_probabilities())
        };
        let is_reserved = |name: &String| {
            uses.iter().any(|own| own.0 == name)
                || self.options.drop.contains(name)
                || self.options.fold_column() == Some(name)
        };
        let named = |what: &str, columns: &[String]| match columns {
            [] => format!("{what} (none)"),
            _ => format!("{what} ({})", listed(columns)),
        };
        let target = named("target", &then.targets);
        let loss = format!("loss ({}), or other settings of it", own.loss.name());
        let baseline = named("baseline or exposure", &then.baseline);
        let has_direction = !model.manifest.monotone.is_empty() || !then.baseline.is_empty();
        let is_same_positive = !has_direction
            || classes::decision(&self.options, own)?.positive.unwrap_or(1) == own.positive();
        let alike = [
            (&*target, uses.targets == then.targets),
            ("task", self.aims.task.is_none_or(is_same_task)),
            (&loss, self.aims.loss.as_ref().map_or(own.loss != Objective::Custom, is_same_loss)),
            (&baseline, uses.baseline == then.baseline),
            (
                "query or event",
                [&uses.query, &uses.event].map(Option::is_some)
                    == [&then.query, &then.event].map(Option::is_some),
            ),
            ("positive class, which its constraints or baseline are about", is_same_positive),
            ("monotone", self.options.monotone == model.manifest.monotone),
            ("set of features", !model.schema().features().any(|column| is_reserved(&column.name))),
        ];
        match alike.into_iter().find(|(_, is_alike)| !is_alike) {
            Some((what, _)) => Err(Error::parameter(format!(
                "the model to go on from had another {what}. Give the same as for that model"
            ))),
            None => Ok(()),
        }
    }

    fn features<'t>(
        &self,
        table: &'t Table<'t>,
        rows: Rows<'t>,
        targets: &[f64],
        reading: &Reading,
        context: &Context<'_>,
    ) -> Result<(Schema, Features<'t>, Vec<Note>)> {
        match (table.binned(), self.declared.names().next()) {
            (None, _) => {
                let columns = self.feature_columns(table)?;
                let counted = Counted { rows: &rows, shard: &Shard::default() };
                let (declared, serials) = self.with_serial_numbers(&columns, counted, targets);
                let (schema, features, notes) =
                    Schema::infer(&columns, rows, &declared, reading, context)?;
                Ok((schema, features, [serials, notes].concat()))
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

    /// A column that orders the rows or has a direction is no identifier.
    pub(super) fn with_serial_numbers(
        &self,
        columns: &[&Column<'_>],
        counted: Counted<'_>,
        targets: &[f64],
    ) -> (Declared, Vec<Note>) {
        let is_needed = |name: &str| {
            self.options.order_by.as_deref() == Some(name)
                || self.options.monotone.contains_key(name)
        };
        self.declared.with_serial_numbers(columns, is_needed, counted, targets)
    }

    pub(super) fn feature_columns<'t>(&self, table: &'t Table<'t>) -> Result<Vec<&'t Column<'t>>> {
        for name in self.declared.names().filter(|name| !table.contains(name)) {
            table.column(name)?;
        }
        let is_given = |name: &str| self.aims.uses.iter().all(|(other, _)| other != name);
        let columns = table.columns().iter().filter(|column| is_given(column.name()));
        // Going by name refuses two features of one name.
        let checked = |column: &'t Column<'t>| match self.declared.roles.get(column.name()) {
            Some(Role::Dropped) => Ok(column),
            _ => table.column(column.name()),
        };
        columns.map(checked).collect()
    }
}
