//! The parameters of the family `tsetlin`.

use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::parameters;
use tabmill_learn::parameters::Domain::{
    AtLeast, BelowOne, Boolean, Choice, Integer, Number, Sizes,
};
use tabmill_learn::parameters::{Setting, Settings, json, parse};

use crate::clause_output::VOTE_MASK;

/// The parameters that cannot change when training continues from an earlier model.
const FIXED: [&str; 11] = [
    "n_clauses",
    "n_states",
    "coalesced",
    "fuzzy_literals",
    "patch",
    "input_shape",
    "encoder",
    "n_bits",
    "threshold",
    "window",
    "max_words",
];
/// The parameters that are taken from the earlier model unless they are given again.
const INHERITED: [&str; 4] = ["vote_margin", "specificity", "max_literals", "weighted"];

parameters! {
    pub struct Parameters {
        /// The number of clauses for each class, label or target; if coalesced, for all together.
        /// By default 500 for each.
        n_clauses: Option<usize> = null, Integer(1, 10_000_000);
        /// T, the vote beyond which a row gives no more feedback. By default it depends on the
        /// number of clauses.
        vote_margin: Option<usize> = null, Integer(1, 100_000_000);
        /// s: literals are forgotten with probability 1/s, so a higher value makes longer rules. By
        /// default 4.
        specificity: Option<f64> = null, AtLeast(1.0);
        /// The number of states of an automaton, which must be even. Half of them include its
        /// literal.
        n_states: usize = 256, Integer(2, 256);
        /// The number of passes over the rows, or with early stopping the maximum. By default it
        /// depends on the number of rows.
        epochs: Option<usize> = null, Integer(1, 1_000_000);
        /// The number of rows that are evaluated before their feedback is given. 1 is the
        /// sequential algorithm.
        batch_size: usize = 1, Integer(1, 65_535);
        /// Whether to choose the number of epochs, and calibrate the votes, on held-out rows.
        early_stopping: bool = true, Boolean;
        /// Early stopping ends training after this many epochs without a better score. By default
        /// 10, or more for few rows.
        n_iter_no_change: Option<usize> = null, Integer(1, 1_000_000);
        /// The fraction of rows that is held out.
        validation_fraction: f64 = 0.2, BelowOne;
        /// Whether clauses learn weights, as coalesced ones always do. By default they do, unless
        /// `vote_margin` is at most `n_clauses`.
        weighted: Option<bool> = null, Boolean;
        /// Whether all classes, labels or targets share their clauses.
        coalesced: bool = false, Boolean;
        /// A clause's vote when all its literals are true; each false one subtracts 1. With 1, all
        /// must be true.
        fuzzy_literals: usize = 1, Integer(1, VOTE_MASK as usize);
        /// The number of literals beyond which a clause stops growing. By default there is no
        /// limit.
        max_literals: Option<usize> = null, Integer(1, 1_000_000_000);
        /// The fraction of clauses that are dropped in each epoch.
        clause_dropout: f64 = 0.0, BelowOne;
        /// The fraction of literals that are dropped in each epoch.
        literal_dropout: f64 = 0.0, BelowOne;
        /// The size of the window that convolution slides, along each axis. By default there is
        /// none.
        patch: Option<Sides> = null, Sizes;
        /// The shape of one image: up to three axes, and then its channels. By default a row is
        /// flat.
        input_shape: Option<Sides> = null, Sizes;
        /// How numbers become bits. `words` takes every column of strings as text.
        encoder: String = "auto", Choice(&["auto", "threshold", "thermometer", "one_hot", "bit_planes", "adaptive", "words"]);
        /// The maximum number of bits for a number, for `thermometer` and `one_hot`. By default 32,
        /// or 4 for a pixel.
        n_bits: Option<usize> = null, Integer(1, 1024);
        /// The value that a number must exceed, for `threshold`; or exceed its neighbourhood by,
        /// for `adaptive`.
        threshold: Option<f64> = null, Number;
        /// The side of a pixel's neighbourhood for `adaptive`, an odd number.
        window: usize = 11, Integer(3, 999);
        /// The maximum number of words of a text column to use, the most frequent first.
        max_words: usize = 1000, Integer(1, 1_000_000);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Sides {
    /// For a patch, the same along every axis.
    One(usize),
    Each(Vec<usize>),
}

impl Sides {
    pub fn along(&self, axes: usize) -> Vec<usize> {
        match self {
            Self::One(side) => vec![*side; axes],
            Self::Each(sides) => sides.clone(),
        }
    }
}

impl Parameters {
    pub fn new(settings: &Settings) -> Result<Self> {
        let params: Self = parse("tsetlin", &Self::declared(), settings)?;
        let problem = match &*params.encoder {
            _ if params.n_states % 2 == 1 => "n_states is odd. Give an even number",
            _ if params.window.is_multiple_of(2) => "window is even. Give an odd number",
            "thermometer" | "one_hot" | "bit_planes" | "words" if params.threshold.is_some() => {
                "threshold is for the encoders threshold and adaptive. Choose one, or leave it out"
            }
            "threshold" | "adaptive" | "bit_planes" if params.n_bits.is_some() => {
                "n_bits is for the encoders thermometer and one_hot. Choose one, or leave it out"
            }
            "auto" if params.n_bits.is_some() && params.threshold.is_some() => {
                "threshold gives one bit, so n_bits has no use. Leave one of them out"
            }
            _ => return Ok(params),
        };
        Err(Error::parameter(format!("tsetlin.{problem}")))
    }

    pub fn settings(&self) -> Settings {
        let Setting::Object(settings) = json!(self) else { unreachable!("a struct is an object") };
        settings
    }

    /// The parameters for continuing from a model that was trained with the `earlier` settings. One
    /// that was left at its default takes the earlier value.
    pub fn continued_from(&self, earlier: &Settings) -> Result<Self> {
        let mut settings = self.settings();
        for declared in Self::declared() {
            let name = declared.name;
            let is_fixed = FIXED.contains(&declared.name);
            let Some(previous) =
                earlier.get(name).filter(|_| is_fixed || INHERITED.contains(&name))
            else {
                continue;
            };
            if settings[name] == declared.default {
                settings[name] = previous.clone();
            } else if is_fixed && settings[name] != *previous {
                return Err(Error::parameter(format!(
                    "tsetlin.{name} is {}, but the initial model had {previous}. Give that, or train anew",
                    settings[name]
                )));
            }
        }
        Self::new(&settings)
    }
}
