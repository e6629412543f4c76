//! The options of a fit, checked and resolved as far as that is possible without the data.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tabmill_auto::SearchMode;
use tabmill_base::memory::parse_size;
use tabmill_base::{Error, Result, catch_panic};
use tabmill_device::Policy;
use tabmill_learn::{CustomLoss, Family, FeatureInput, Objective, SharedMetric, WarmStart};
use tabmill_table::{Column, Declared, Storage, TextUse};

use super::candidates::{Candidates, has_text_role};
use super::{names, support};
use crate::data::input::SourceTable;
use crate::data::roles::declared_columns;
use crate::families::FAMILIES;
use crate::options::forecast;
use crate::options::task::TaskSpec;
use crate::{FitOptions, Model, devices};

/// The numbers of folds that a user may ask for.
pub const FOLD_COUNTS: RangeInclusive<usize> = 2..=100;

/// How the job of a snapshot ran, if it was written before a single learner shared the search's
/// features and splits. Such a job is resumed as it began.
#[derive(Clone, Copy)]
pub enum SnapshotOrigin {
    /// As a learner on the table's own columns, with duplicate rows split at random.
    PlainLearner,
    /// As a search.
    Search,
}

#[derive(Clone)]
pub struct FitSpec {
    pub options: FitOptions,
    pub task: TaskSpec,
    pub declared: Declared,
    pub candidates: Candidates,
    pub memory_budget: Option<usize>,
    pub device_policy: Policy,
    pub custom_loss: Option<Arc<dyn CustomLoss>>,
    pub custom_metric: Option<SharedMetric>,
    /// If set, out-of-fold predictions come with the identifiers and with these columns.
    pub kept_columns: Option<Vec<String>>,
    pub init_model: Option<Model>,
    /// Of a larger table, only a sample is used.
    pub max_rows: Option<usize>,
    /// Set if it resumes a snapshot as that began.
    pub snapshot_origin: Option<SnapshotOrigin>,
}

impl FitSpec {
    pub fn new(options: &FitOptions) -> Result<Self> {
        let memory_budget = options.memory.as_deref().map(parse_size).transpose()?;
        if memory_budget.is_none() && options.spill_dir.is_some() {
            return Err(Error::parameter(
                "a folder to spill to is given, but no memory budget. Give one, such as 2GB",
            ));
        }
        if let Some(folds) = options.fold_count().filter(|folds| !FOLD_COUNTS.contains(folds)) {
            return Err(Error::parameter(format!(
                "cv is {folds}. Give a number of folds from 2 to 100"
            )));
        }
        if options.order_by.is_some() && options.cv.is_some() && options.fold_count().is_none() {
            return Err(Error::parameter(
                "both order_by and a column of folds or a splitter are given. Choose one",
            ));
        }
        let task = TaskSpec::new(options)?;
        forecast::check(options, &task)?;
        let candidates = Candidates::new(options, &task)?;
        let declared = declared_columns(options, &task.columns, text_use(&candidates)?)?;
        let kernels =
            devices::kernel_sets(candidates.list.iter().map(|candidate| candidate.family));
        let device_policy = catch_panic(|| Policy::new(options.device.as_deref(), &kernels))?;
        candidates.check_devices(options, &device_policy)?;
        Ok(Self {
            options: options.clone(),
            task,
            declared,
            candidates,
            memory_budget,
            device_policy,
            custom_loss: None,
            custom_metric: None,
            kept_columns: None,
            init_model: None,
            max_rows: None,
            snapshot_origin: None,
        })
    }

    /// The first candidate, which is the only one of a single learner.
    pub fn family(&self) -> &'static dyn Family {
        self.candidates.list[0].family
    }

    pub fn resumes_plain_learner(&self) -> bool {
        matches!(self.snapshot_origin, Some(SnapshotOrigin::PlainLearner))
    }

    pub fn storage(&self) -> Result<Storage> {
        Storage::new(self.memory_budget, self.options.spill_dir.as_deref())
    }

    /// The same with other `options`, keeping what options cannot express.
    fn with_options(&self, options: &FitOptions) -> Result<Self> {
        let mut spec = Self {
            custom_loss: self.custom_loss.clone(),
            custom_metric: self.custom_metric.clone(),
            kept_columns: self.kept_columns.clone(),
            init_model: self.init_model.clone(),
            max_rows: self.max_rows,
            ..Self::new(options)?
        };
        if spec.custom_loss.is_some() {
            spec.task.loss = Some(Objective::Custom);
        }
        Ok(spec)
    }

    /// The same with the names of columns as `table` spells them, and as a snapshot's job ran.
    pub fn for_table(
        &self,
        table: &SourceTable<'_>,
        snapshot: Option<SnapshotOrigin>,
    ) -> Result<Cow<'_, Self>> {
        let present = table.loaded.table().columns().iter().map(Column::name);
        let respelled =
            names::respelled(&self.options, present).filter(|_| self.init_model.is_none());
        let mut spec = match respelled {
            Some(options) => Cow::Owned(self.with_options(&options)?),
            None => Cow::Borrowed(self),
        };
        if let Some(origin) = snapshot {
            spec.to_mut().resume_as(origin)?;
        }
        Ok(spec)
    }

    fn resume_as(&mut self, origin: SnapshotOrigin) -> Result<()> {
        self.snapshot_origin = Some(origin);
        if self.candidates.mode != SearchMode::Single {
            return Ok(());
        }
        match origin {
            SnapshotOrigin::PlainLearner => {
                self.declared.text = self.candidates.first_learner()?.text_use();
            }
            SnapshotOrigin::Search => {
                let has_text = has_text_role(&self.options);
                self.candidates.mode =
                    if has_text { SearchMode::Portfolio } else { SearchMode::Calibrated };
                self.declared.text = text_use(&self.candidates)?;
            }
        }
        Ok(())
    }

    /// The same for one learner that trains once on all rows: of the `default` family, unless the
    /// options name one. `cause` is the option that needs this.
    fn for_one_learner(self, default: &str, cause: &str) -> Result<Self> {
        let mut options = self.options.clone();
        if options.models.is_empty() {
            options.models.push(default.to_owned());
        }
        let spec = self.with_options(&options)?;
        if !spec.candidates.trains_once {
            return Err(Error::parameter(format!(
                "{cause} is for one learner, and the options ask for a search. Name at most one family, and \
                 leave out effort, transparent, time_limit, order_by, horizon and embed"
            )));
        }
        Ok(spec)
    }

    pub fn with_custom_loss(self, loss: Arc<dyn CustomLoss>) -> Result<Self> {
        let mut spec = self.for_one_learner(FAMILIES[0].name(), "a loss function")?;
        if let Some(named) = spec.task.loss.replace(Objective::Custom) {
            return Err(Error::parameter(format!(
                "both a function and {} are given as the loss. Choose one",
                named.name()
            )));
        }
        if spec.options.checkpoint.is_some() {
            return Err(Error::parameter(
                "a snapshot cannot tell whether a loss function has changed. Leave checkpoint out",
            ));
        }
        spec.task.check()?;
        if let Some(problem) = support::unsupported(spec.family(), &spec.task, &spec.options, false)
        {
            return Err(problem.into());
        }
        Ok(Self { custom_loss: Some(loss), ..spec })
    }

    pub fn with_init_model(self, model: Model) -> Result<Self> {
        let name = &model.manifest.family;
        let family = FAMILIES.iter().find(|family| family.name() == name).unwrap_or(&FAMILIES[0]);
        let spec = self.for_one_learner(family.name(), "init_model")?;
        if spec.family().capabilities().warm_start == WarmStart::Unsupported
            || spec.family().name() != name
        {
            return Err(Error::parameter(
                "only boost and tsetlin can continue training, and only a model of the same family. Leave init_model out",
            ));
        }
        Ok(Self { init_model: Some(model), ..spec })
    }
}

/// Which columns of strings are read as text.
fn text_use(candidates: &Candidates) -> Result<TextUse> {
    let first = &candidates.list[0];
    let gets_ngrams = first.family.features(&first.settings) == FeatureInput::Generated;
    Ok(if candidates.is_transparent {
        TextUse::Never
    } else if candidates.mode != SearchMode::Single || gets_ngrams {
        TextUse::Prose
    } else {
        candidates.first_learner()?.text_use()
    })
}
