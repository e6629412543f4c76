//! A model family: how to make its learners and load its models.

use tabmill_base::{Context, Result};
use tabmill_device::{KernelSet, Seat};
use tabmill_table::Schema;

use crate::parameters::{Parameter, Settings};
use crate::predictor::Loader;
use crate::{
    Clipped, Fitted, Form, Learner, Objective, PerTarget, Predictor, Stored, Target, Training,
};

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
    /// Whether it stops on the rows that it is scored on, so that its model is the mean of its
    /// folds.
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
            Self::Guest(guest) => guest.stops_early(),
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

    /// Trains one of its learners; once for each target, if some have missing values that it cannot
    /// skip.
    pub fn fit(
        &self,
        learner: &dyn Learner,
        input: Training<'_>,
        device: &Seat,
        context: &Context<'_>,
    ) -> Result<Fitted> {
        let skips_missing = matches!(self.manner, Manner::Boosting | Manner::Averaging);
        let mut tables = input.valid.iter().chain([&input.examples]);
        let is_continued = input.earlier.is_some_and(PerTarget::is_stored_in);
        if !skips_missing && (is_continued || tables.any(|table| table.truth.has_missing_targets()))
        {
            PerTarget::fit(learner, input, device, context)
        } else {
            learner.fit(input, device, context)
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
