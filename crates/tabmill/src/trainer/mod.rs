//! From options and a table to a model.

mod account;
mod arrangement;
mod checkpoint;
mod course;
mod curve;
mod errand;
mod inherited;
mod learn;
mod names;
mod novelties;
mod sharded;
mod tables;
mod train;

use std::sync::Arc;
use std::time::Instant;

use tabmill_auto::{Arrangement, Entrant, Hands};
use tabmill_base::memory::parse_size;
use tabmill_base::{Context, Error, Observer, Result, Silent, catch_panic};
use tabmill_device::Policy;
use tabmill_learn::{CustomLoss, Family, Learner, Manner, Objective, Training};
use tabmill_table::{Declared, Storage, TextUse};

use self::account::Setting;
use self::checkpoint::Snapshots;
use self::course::Course;
pub use self::sharded::Share;
use crate::aims::Aims;
use crate::declared::declared;
use crate::families::FAMILIES;
use crate::{FitOptions, Input, Model, devices};

const FOLDS: std::ops::RangeInclusive<usize> = 2..=100;

/// Trains a model on a table. [`Trainer`] adds validation tables, progress and interruption.
///
/// # Errors
/// If an option is wrong, the device is refused, or the table does not suit the job.
pub fn fit<'a>(input: impl Into<Input<'a>>, options: &FitOptions) -> Result<Model> {
    Trainer::new(options)?.fit(input.into(), &[], &Silent)
}

/// Options that have been checked, ready to train.
pub struct Trainer {
    options: FitOptions,
    aims: Aims,
    declared: Declared,
    budget: Option<usize>,
    policy: Policy,
    course: Course,
    /// The first of the course, and its learner.
    family: &'static Family,
    learner: Box<dyn Learner>,
    custom_loss: Option<Arc<dyn CustomLoss>>,
    earlier: Option<Model>,
    /// Of a larger table, only a sample is used.
    pub(crate) most_rows: Option<usize>,
}

impl Trainer {
    /// Checks all that can be checked before any data is read.
    ///
    /// # Errors
    /// If an option is wrong or the device is refused.
    pub fn new(options: &FitOptions) -> Result<Self> {
        match &options.init_model {
            Some(path) => Self::from_model(options, Model::load(path)?),
            None => Self::of(options),
        }
    }

    /// [`Self::continuing`] for options that make sense only with what they take over from `model`.
    #[doc(hidden)]
    pub fn from_model(options: &FitOptions, model: Model) -> Result<Self> {
        Self::of(&inherited::options(options, &model)?)?.continuing(model)
    }

    fn of(options: &FitOptions) -> Result<Self> {
        let budget = options.memory.as_deref().map(parse_size).transpose()?;
        if budget.is_none() && options.spill_dir.is_some() {
            return Err(Error::parameter(
                "a folder to spill to is given, but no memory budget. Give one, such as 2GB",
            ));
        }
        if let Some(folds) = options.fold_count().filter(|folds| !FOLDS.contains(folds)) {
            return Err(Error::parameter(format!(
                "cv is {folds}. Give a number of folds from 2 to 100"
            )));
        }
        if options.order_by.is_some() && options.cv.is_some() && options.fold_count().is_none() {
            return Err(Error::parameter(
                "both order_by and a column of folds or a splitter are given. Choose one",
            ));
        }
        let aims = Aims::new(options)?;
        let course = Course::new(options, &aims)?;
        let Entrant { family, ref settings, .. } = course.entrants[0];
        let learner = (family.learner)(settings)?;
        let text_use = match course.effort {
            _ if course.is_transparent || options.exportable => TextUse::Never,
            Some(_) => TextUse::Prose,
            None => learner.text_use(),
        };
        let declared = declared(options, &aims.uses, text_use)?;
        let kernels = devices::kernel_sets(course.entrants.iter().map(|entrant| entrant.family));
        let policy = catch_panic(|| Policy::new(options.device.as_deref(), &kernels))?;
        course.check_devices(options, &policy)?;
        let options = options.clone();
        let (custom_loss, earlier, most_rows) = Default::default();
        Ok(Self {
            options,
            aims,
            declared,
            budget,
            policy,
            course,
            family,
            learner,
            custom_loss,
            earlier,
            most_rows,
        })
    }

    /// The same for one learner, of the family `name` unless the options have one.
    fn alone(self, name: &str, cause: &str) -> Result<Self> {
        let Self { options, custom_loss, earlier, .. } = self;
        let models = if options.models.is_empty() { vec![name.to_owned()] } else { options.models };
        let mut own = Self { custom_loss, earlier, ..Self::of(&FitOptions { models, ..options })? };
        if own.custom_loss.is_some() {
            own.aims.loss = Some(Objective::Custom);
        }
        match own.course.effort {
            None => Ok(own),
            Some(_) => Err(Error::parameter(format!(
                "{cause} is for one learner, and the options ask for a search. Name at most one family, and \
                 leave out effort, transparent, time_limit, order_by and text columns"
            ))),
        }
    }

    /// Minimises `loss` in place of the task's own. The raw scores keep their usual meaning.
    ///
    /// # Errors
    /// If the options name a loss, or a task, family or snapshot that cannot take one.
    pub fn with_loss(mut self, loss: Arc<dyn CustomLoss>) -> Result<Self> {
        self = self.alone(FAMILIES[0].name, "a loss function")?;
        if let Some(named) = self.aims.loss.replace(Objective::Custom) {
            return Err(Error::parameter(format!(
                "both a function and {} are given as the loss. Choose one",
                named.name()
            )));
        }
        if self.options.checkpoint.is_some() {
            return Err(Error::parameter(
                "a snapshot cannot tell whether a loss function has changed. Leave checkpoint out",
            ));
        }
        self.aims.check().and_then(|()| self.aims.suit(self.family, &self.options))?;
        Ok(Self { custom_loss: Some(loss), ..self })
    }

    /// Adds rounds or epochs to `model`, whose columns, classes and loss then hold for the new table.
    /// So do its costs, threshold, positive class, constraints and read options, unless others are given.
    ///
    /// # Errors
    /// If it is not a booster or a Tsetlin machine. Whether the options suit it is checked by [`Self::fit`].
    pub fn continuing(mut self, model: Model) -> Result<Self> {
        self.options = inherited::options(&self.options, &model)?;
        let family = FAMILIES.into_iter().find(|own| own.name == model.manifest.family);
        self = self.alone(family.unwrap_or(FAMILIES[0]).name, "init_model")?;
        if !matches!(self.family.manner, Manner::Boosting | Manner::Voting)
            || model.manifest.family != self.family.name
        {
            return Err(Error::parameter(
                "only boost and tsetlin can go on from a model, and only from one of their own. Leave init_model out",
            ));
        }
        Ok(Self { earlier: Some(model), ..self })
    }

    /// Trains on `input`. Each of `valid` is scored after every round and never trained on; the last
    /// decides when to stop.
    ///
    /// # Errors
    /// If a table does not suit the job, or `observer` interrupts.
    pub fn fit(
        &self,
        input: Input<'_>,
        valid: &[Input<'_>],
        observer: &dyn Observer,
    ) -> Result<Model> {
        self.fit_with((input, valid), None, observer)
    }

    fn fit_with(
        &self,
        tables: (Input<'_>, &[Input<'_>]),
        hands: Option<&dyn Hands>,
        observer: &dyn Observer,
    ) -> Result<Model> {
        let started = Instant::now();
        let folder = self.options.checkpoint.as_ref();
        folder.into_iter().try_for_each(|own| checkpoint::prepare(own))?;
        self.with_tables(
            tables,
            observer,
            |trainer, training, arrangement, mut setting, context| {
                let snapshots = folder
                    .map(|own| Snapshots::open(own, trainer, (training, arrangement), context))
                    .transpose()?;
                setting.notes.extend(snapshots.as_ref().and_then(Snapshots::note));
                let checkpoint = snapshots.as_ref().map(|own| own as _);
                let learned = trainer.learn(
                    Training { checkpoint, ..training },
                    arrangement,
                    (started, hands),
                    context,
                )?;
                trainer.account(training, learned, setting, context)
            },
        )
    }

    /// Reads the tables, and lends `work` a trainer that has their names, and all that a learner is given.
    fn with_tables<T>(
        &self,
        (input, valid): (Input<'_>, &[Input<'_>]),
        observer: &dyn Observer,
        work: impl FnOnce(&Self, Training<'_>, &Arrangement, Setting, &Context<'_>) -> Result<T>,
    ) -> Result<T> {
        if self.options.target.is_empty() {
            return Err(Error::parameter("no target is named. Give the column to predict"));
        }
        if self.options.cv.is_some() && !valid.is_empty() {
            return Err(Error::parameter(
                "both cv and a validation table are given. Choose one to stop and score on",
            ));
        }
        if self.options.order_by.is_some() && !valid.is_empty() {
            return Err(Error::parameter(
                "both order_by and a validation table are given. Choose one to stop and score on",
            ));
        }
        catch_panic(|| {
            let context = Context::new(self.options.threads, observer)?;
            let storage = Storage::new(self.budget, self.options.spill_dir.as_deref())?;
            let train = |trainer: &Self, first: tables::First<'_>| {
                trainer.with_training(
                    first,
                    valid,
                    &storage,
                    &context,
                    |training, arrangement, setting| {
                        work(trainer, training, arrangement, setting, &context)
                    },
                )
            };
            if let Some(model) = &self.earlier {
                return self.with_known_table(model, input, &storage, &context, |first| {
                    train(self, first)
                });
            }
            let loaded = self.read_new_table(input, &storage, &context)?;
            let respelled = self.for_table(loaded.table())?;
            let trainer = respelled.as_ref().unwrap_or(self);
            trainer.with_new_table(input, &loaded, &context, |first| train(trainer, first))
        })
    }
}
