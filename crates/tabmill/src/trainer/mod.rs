//! From options and a table to a model.

mod checkpoint;
mod tables;
mod train;

use std::sync::Arc;

use tabmill_base::memory::parse_size;
use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Context, Error, Observer, Result, Silent, catch_panic};
use tabmill_device::Policy;
use tabmill_learn::parameters::Settings;
use tabmill_learn::{CustomLoss, Family, Learner, Manner, Objective};
use tabmill_table::{Declared, Storage};

use crate::aims::Aims;
use crate::declared::declared;
use crate::families::{self, FAMILIES};
use crate::{FitOptions, Input, Model, devices};

const EFFORTS: [&str; 1] = ["fast"];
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
    family: &'static Family,
    learner: Box<dyn Learner>,
    custom_loss: Option<Arc<dyn CustomLoss>>,
    earlier: Option<Model>,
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
        if options.models.iter().any(|name| name != family.name) {
            let names = listed(&options.models);
            return Err(Error::parameter(format!(
                "models has {names}, but a fit trains one family. Choose one"
            )));
        }
        let learner = (family.learner)(&settings(options, family)?)?;
        let budget = options.memory.as_deref().map(parse_size).transpose()?;
        if budget.is_none() && options.spill_dir.is_some() {
            return Err(Error::parameter(
                "a folder to spill to is given, but no memory budget. Give one, such as 2GB",
            ));
        }
        if let Some(folds) = options.cv.filter(|folds| !FOLDS.contains(folds)) {
            return Err(Error::parameter(format!(
                "cv is {folds}. Give a number of folds from 2 to 100"
            )));
        }
        let aims = Aims::new(options)?;
        aims.suit(family, options)?;
        let declared = declared(options, &aims.uses, learner.text_use())?;
        let policy = catch_panic(|| Policy::new(options.device.as_deref(), devices::self_test))?;
        let (options, custom_loss, earlier) = (options.clone(), None, None);
        let trainer =
            Self { options, aims, declared, budget, policy, family, learner, custom_loss, earlier };
        match trainer.options.init_model.clone() {
            Some(path) => trainer.continuing(Model::load(path)?),
            None => Ok(trainer),
        }
    }

    /// Minimises `loss` in place of the task's own. The raw scores keep their usual meaning.
    ///
    /// # Errors
    /// If the options name a loss, or a task, family or snapshot that cannot take one.
    pub fn with_loss(mut self, loss: Arc<dyn CustomLoss>) -> Result<Self> {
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

    /// Adds rounds or epochs to `model`, whose columns, levels, classes and loss then hold for the new table.
    ///
    /// # Errors
    /// If it is not a booster or a Tsetlin machine. Whether the options suit it is checked by [`Self::fit`].
    pub fn continuing(self, model: Model) -> Result<Self> {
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
        if self.options.target.is_empty() {
            return Err(Error::parameter("no target is named. Give the column to predict"));
        }
        if self.options.cv.is_some() && !valid.is_empty() {
            return Err(Error::parameter(
                "both cv and a validation table are given. Choose one to stop and score on",
            ));
        }
        catch_panic(|| {
            let context = Context::new(self.options.threads, observer)?;
            let storage = Storage::new(self.budget, self.options.spill_dir.as_deref())?;
            self.options.checkpoint.iter().try_for_each(|folder| checkpoint::prepare(folder))?;
            let train = |first: tables::First<'_>| self.train(first, valid, &storage, &context);
            match &self.earlier {
                None => self.with_new_table(input, &storage, &context, train),
                Some(model) => self.with_known_table(model, input, &storage, &context, train),
            }
        })
    }
}

/// The parameters of `family`, without its name in front.
fn settings(options: &FitOptions, family: &Family) -> Result<Settings> {
    let own = |(name, value): (&String, &serde_json::Value)| match name.split_once('.') {
        Some((owner, own)) if families::find(owner)?.name == family.name => {
            Ok((own.to_owned(), value.clone()))
        }
        Some((owner, _)) => Err(Error::parameter(format!(
            "the parameter {} is not for {}, which is being trained. Choose the family {owner} (--models, or models=)",
            quoted(name),
            family.name
        ))),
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
