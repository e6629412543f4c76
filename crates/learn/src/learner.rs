//! The two traits through which everything above sees a model family.

use tabmill_base::{Context, Note, Result};
use tabmill_device::{Demand, KernelSet, Seat};
use tabmill_onnx::{Graph, Wire};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows, Schema, Storage, TextUse};

use crate::parameters::{Parameter, Settings};
use crate::per_target::PerTarget;
use crate::{
    Clipped, CustomLoss, Direction, Division, Explainer, Form, HeldOut, Loss, Metric, Objective,
    Posterior, Stored, Target, Truth, full_folds,
};

/// Rows with their right answers.
#[derive(Clone, Copy)]
pub struct Examples<'a> {
    /// What is known of each row.
    pub features: &'a Features<'a>,
    /// What is to be predicted.
    pub truth: &'a Truth,
}

/// What a learner is given.
#[derive(Clone, Copy)]
pub struct Training<'a> {
    /// The meaning of the features.
    pub schema: &'a Schema,
    /// The meaning of the targets.
    pub target: &'a Target,
    /// The rows to learn from.
    pub examples: Examples<'a>,
    /// Tables to score on, never to be learned from. The last decides when to stop.
    pub valid: &'a [Examples<'a>],
    /// The number of folds to stop and score on, if the user chose it.
    pub folds: Option<usize>,
    /// The rows of each of those folds, if they are given too.
    pub parts: &'a [Vec<usize>],
    /// What decides when to stop.
    pub metric: Metric,
    /// How much more each class counts in the loss; empty if all count alike.
    pub class_weights: &'a [f64],
    /// The derivatives of [`Objective::Custom`](crate::Objective::Custom).
    pub custom_loss: Option<&'a dyn CustomLoss>,
    /// A model of the same family, schema and target to go on from.
    pub earlier: Option<&'a Stored>,
    /// Where to keep what is done so far.
    pub checkpoint: Option<&'a dyn Checkpoint>,
    /// The part of the fit that is to be done.
    pub division: Division<'a>,
    /// The way that each feature must move the prediction; empty if none must.
    pub directions: &'a [Option<Direction>],
    /// Whether the family was chosen for the user, so that its model must not extrapolate.
    pub clips_inputs: bool,
    /// The source of all random choices.
    pub seed: u64,
    /// How long it may take, for a learner that must share that among its folds itself.
    pub seconds: f64,
    /// The memory budget, and where to put what exceeds it.
    pub storage: &'a Storage,
}

impl<'a> Training<'a> {
    /// Training on `examples` in memory, with no option set.
    pub fn new(schema: &'a Schema, target: &'a Target, examples: Examples<'a>) -> Self {
        Self {
            schema,
            target,
            examples,
            valid: &[],
            folds: None,
            parts: &[],
            metric: Metric::of(target)[0],
            class_weights: &[],
            custom_loss: None,
            earlier: None,
            checkpoint: None,
            division: Division::WHOLE,
            directions: &[],
            clips_inputs: false,
            seed: 0,
            seconds: f64::INFINITY,
            storage: &Storage::Memory,
        }
    }

    /// The same with these folds, or with none.
    pub fn with_parts(self, parts: &'a [Vec<usize>]) -> Self {
        Self { folds: (!parts.is_empty()).then_some(parts.len()), parts, ..self }
    }

    /// Gives `work` the job of only some rising `rows`, with nothing to score.
    pub fn on_rows<T>(self, rows: &[usize], work: impl FnOnce(Training<'_>) -> T) -> T {
        let Examples { features, truth } = self.examples;
        let in_table: Vec<usize> = rows.iter().map(|&own| features.rows().at(own)).collect();
        let examples = Examples {
            features: &features.select(Rows::List(&in_table)),
            truth: &truth.select(rows),
        };
        work(Training {
            examples,
            valid: &[],
            checkpoint: None,
            division: Division::WHOLE,
            ..self.with_parts(&[])
        })
    }

    /// The rows of each fold, if the number of folds was chosen.
    pub fn chosen_folds(&self) -> Option<Result<Vec<Vec<usize>>>> {
        self.folds.map(|count| match self.parts {
            [] => full_folds(self.target, self.examples.truth, count, self.seed),
            given => Ok(given.to_vec()),
        })
    }

    /// The raw scores of the best model that looks at no feature.
    pub fn constant_scores(&self) -> Vec<f64> {
        let truth = self.examples.truth;
        Loss::of(self.target, truth).base_scores(truth, 0..truth.rows())
    }
}

/// A place for the state of one job, which is known to be this one.
pub trait Checkpoint: Sync {
    /// What an earlier attempt saved last.
    fn saved(&self) -> Option<&Stored>;

    /// Replaces that, whole or not at all.
    fn save(&self, state: &Stored) -> Result<()>;
}

/// What a learner returns.
pub struct Fitted {
    /// The model.
    pub predictor: Box<dyn Predictor>,
    /// Evidence of its quality, if any rows were set aside.
    pub held_out: Option<HeldOut>,
    /// For each set of rows that was scored, by name, the metric after each round.
    pub history: Vec<(String, Vec<f64>)>,
    /// The parameters as they were used, with those chosen from the data filled in.
    pub parameters: Settings,
    /// Findings.
    pub notes: Vec<Note>,
}

/// A family's training algorithm, with its parameters checked.
pub trait Learner: Send + Sync {
    /// What training would ask of a device. It fails for a job that is too large to start.
    fn demand(&self, training: Training<'_>, threads: usize) -> Result<Demand>;

    /// Which columns it would read as text.
    fn text_use(&self) -> TextUse {
        TextUse::Never
    }

    /// How many of its first folds can be [jobs of their own](Division).
    fn separable_folds(&self, _training: Training<'_>) -> usize {
        0
    }

    /// Trains a model.
    fn fit(&self, training: Training<'_>, seat: &Seat, context: &Context<'_>) -> Result<Fitted>;
}

/// A trained model, from encoded features to raw scores.
pub trait Predictor: Explainer + Send + Sync {
    /// Readies what it needs of other libraries, which may run code that it holds.
    fn open(&self) -> Result<()> {
        Ok(())
    }

    /// The raw scores of `rows`, which are among those of `features`, row after row.
    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>>;

    /// What predicting all rows of `features` would ask of a device.
    fn demand(&self, features: &Features<'_>) -> Demand;

    /// The rule by which it bins its features, if it does.
    fn binning(&self) -> Option<&Binning>;

    /// The raw scores of one encoded row, bit for bit those of [`Self::predict`], on this thread.
    fn predict_row(&self, row: &[f64], scores: &mut [f64]);

    /// Adds a constant to its raw scores, and says whether it could. All that can fit a log link do.
    fn shift(&mut self, _by: f64) -> bool {
        false
    }

    /// What the family's loader needs to make the same predictor.
    fn store(&self) -> Stored;

    /// What only further training needs, under names that start with [`Stored::FOR_TRAINING`].
    fn store_for_training(&self) -> Stored {
        Stored::default()
    }

    /// Adds to a `graph` the raw scores of its `features`, if its family [can](Manner::is_exportable).
    fn export(&self, _graph: &Graph, _features: &[Wire]) -> Option<Wire> {
        None
    }

    /// The names of the families that it mixes, if it is an ensemble.
    fn members(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Itself, if it knows how sure it is.
    fn posterior(&self) -> Option<&dyn Posterior> {
        None
    }
}

/// The function that rebuilds a predictor. It must refuse arrays that could make prediction fail.
pub type Loader = fn(&Stored, &Schema, &Target) -> Result<Box<dyn Predictor>>;

/// How a family learns, which decides what options it can take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// In rounds that build on each other, under any loss.
    Boosting,
    /// By averaging its targets, so there is no loss to choose.
    Averaging,
    /// By conditioning a prior on the rows, under the task's own likelihood.
    Conditioning,
    /// By rewarding and punishing rules that vote, so there is no loss to choose.
    Voting,
    /// By small steps down the gradient of the task's usual loss.
    Descending,
    /// By fitting a sum of terms that a person can read, under a likelihood.
    Transparent(Form),
    /// In another library, under the task's usual loss.
    Guest(Guest),
}

/// What kind of learner another library has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guest {
    /// Boosted trees.
    Booster,
    /// A network that is trained on the table.
    Network,
    /// A pretrained one that reads the training rows whenever it predicts.
    InContext,
    /// Anything with the methods of scikit-learn.
    Estimator,
}

impl Guest {
    /// Whether it stops on the rows that it is scored on, so that its model is the mean of its folds.
    pub fn stops_early(self) -> bool {
        matches!(self, Self::Booster | Self::Network)
    }
}

impl Manner {
    /// Whether its models are made of terms that a person can read.
    pub fn is_transparent(self) -> bool {
        matches!(self, Self::Transparent(_))
    }

    /// Whether its rounds or epochs can end at any time.
    pub fn stops_early(self) -> bool {
        match self {
            Self::Guest(own) => own.stops_early(),
            _ => matches!(self, Self::Boosting | Self::Descending),
        }
    }

    /// Whether its scores may grow without bound as a number leaves its range in training.
    pub fn extrapolates(self) -> bool {
        matches!(
            self,
            Self::Conditioning
                | Self::Descending
                | Self::Transparent(Form::Coefficients)
                | Self::Guest(_)
        )
    }

    /// Whether another library does it.
    pub fn is_guest(self) -> bool {
        matches!(self, Self::Guest(_))
    }

    /// Whether its models can be written as ONNX.
    pub fn is_exportable(self) -> bool {
        !matches!(self, Self::Conditioning | Self::Voting | Self::Guest(_))
    }
}

/// A kind of model.
pub struct Family {
    /// The name that users give.
    pub name: &'static str,
    /// How it learns.
    pub manner: Manner,
    /// Its parameters.
    pub parameters: fn() -> Vec<Parameter>,
    /// Checks settings, and makes a learner of them.
    pub learner: fn(&Settings) -> Result<Box<dyn Learner>>,
    /// Reads what [`Predictor::store`] gave.
    pub load: Loader,
    /// What it runs on a GPU.
    pub kernels: Option<&'static KernelSet>,
}

impl Family {
    /// The name of its loader, which all outside estimators share.
    pub fn kind(&self) -> &'static str {
        if self.manner == Manner::Guest(Guest::Estimator) { "estimator" } else { self.name }
    }

    /// Trains one of its learners; once for each target, if some have missing values that it cannot skip.
    pub fn fit(
        &self,
        learner: &dyn Learner,
        training: Training<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Fitted> {
        let skips_missing = matches!(self.manner, Manner::Boosting | Manner::Averaging);
        let mut tables = training.valid.iter().chain([&training.examples]);
        let is_continued = training.earlier.is_some_and(PerTarget::is_stored_in);
        if !skips_missing && (is_continued || tables.any(|table| table.truth.has_missing_targets()))
        {
            PerTarget::fit(learner, training, seat, context)
        } else {
            learner.fit(training, seat, context)
        }
    }

    /// Reads any of its models.
    pub fn load_model(
        &self,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        let predictor = if PerTarget::is_stored_in(stored) {
            PerTarget::load(self.load, stored, schema, target)?
        } else {
            (self.load)(stored, schema, target)?
        };
        Clipped::load(predictor, stored, schema)
    }

    /// A target as its raw scores have it.
    pub fn target(&self, target: &Target) -> Target {
        let averages = self.manner == Manner::Averaging && target.task.has_probabilities();
        Target {
            loss: if averages { Objective::Brier } else { target.loss.clone() },
            ..target.clone()
        }
    }
}
