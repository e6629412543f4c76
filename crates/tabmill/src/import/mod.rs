//! Imports a model that LightGBM, XGBoost or CatBoost saved. See docs/deployment/import.md.
//!
//! Each library's reader gives a [`Source`]. Its features become the schema, its objective the
//! target, and its trees an ordinary booster.

mod catboost;
mod format;
mod json;
mod lightgbm;
mod pandas;
mod schema;
mod source;
mod target;
mod xgboost;

use std::collections::BTreeMap;
use std::path::Path;

use tabmill_base::text::{count, quoted};
use tabmill_base::{Error, Result, catch_panic};
use tabmill_learn::{Family, SpecialColumns, Task};
use tabmill_table::Label;
use tabmill_trees::Boost;
use tabmill_trees::import::import_trees;

use self::source::{Source, damaged};
use crate::model::{Manifest, file};
use crate::{Model, families};

/// What [`import_model`] cannot know from the file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The name of the target column, or of each. The default is `target`.
    pub target: Vec<String>,
    /// The class labels, in the library's order. The default is the file's, or else 0, 1 and so on.
    /// Texts that all spell numbers or booleans are read as those.
    pub classes: Vec<Label>,
    /// A name for each feature, in the library's order, in place of those in the file.
    pub feature_names: Vec<String>,
    /// By feature name, the levels that its codes 0, 1 and so on stand for.
    pub categories: BTreeMap<String, Vec<Label>>,
    /// The name of a ranking model's query column. The default is `query`.
    pub query: Option<String>,
    /// Keep only the first so many rounds.
    pub rounds: Option<usize>,
    /// Make a regression that predicts the raw scores, whatever the objective.
    pub raw: bool,
}

/// Reads LightGBM's text, XGBoost's JSON or CatBoost's JSON as a model of the family `boost`.
///
/// # Errors
/// If the file is in another format or damaged, if it uses something that is not supported, which
/// the error names, or if the options do not suit it.
pub fn import_model(path: impl AsRef<Path>, options: &ImportOptions) -> Result<Model> {
    let name = path.as_ref().display();
    let bytes = std::fs::read(&path).map_err(|error| {
        Error::model_file(format!(
            "cannot read {name}: {error}. Give a model that LightGBM, XGBoost or CatBoost saved"
        ))
    })?;
    catch_panic(|| build(format::read(&bytes, options)?, options))
        .map_err(|error| error.within(name))
}

fn build(mut source: Source, options: &ImportOptions) -> Result<Model> {
    if let Some(rounds) = options.rounds {
        if !(1..=source.rounds.len()).contains(&rounds) {
            let available = count(source.rounds.len(), "round");
            return Err(Error::parameter(format!(
                "rounds is {rounds}, and the model has {available}. Give from 1 to that number"
            )));
        }
        source.rounds.truncate(rounds);
    }
    if source.is_average {
        source.scale(1.0 / source.rounds.len().max(1) as f64);
    }
    let schema = schema::build(&mut source, options)?;
    let target = target::build(&mut source, options)?;
    if options.query.is_some() && target.task != Task::Ranking {
        return Err(Error::parameter("the option query is for a ranking model. Leave it out"));
    }
    let query = options.query.clone().unwrap_or_else(|| "query".to_owned());
    let special_columns = SpecialColumns {
        targets: target.names.clone(),
        query: (target.task == Task::Ranking).then_some(query),
        ..SpecialColumns::from_target(String::new())
    };
    let is_feature = |name: &&String| schema.features().any(|column| column.name == **name);
    if let Some(name) = target.names.iter().find(is_feature) {
        return Err(Error::parameter(format!(
            "{} is a feature. Give the target another name (--target, or target=)",
            quoted(name)
        )));
    }

    let family = Boost.name();
    let stored = import_trees(&schema, source.base_scores, &source.rounds)?;
    let predictor = families::load(family, &stored, &schema, &target).map_err(damaged)?;
    let manifest = Manifest {
        written_by: concat!("tabmill ", env!("CARGO_PKG_VERSION")).to_owned(),
        imported_from: Some(source.library.to_owned()),
        fingerprint: file::fingerprint(family, &target, &schema, &predictor.store()),
        family: family.to_owned(),
        target,
        special_columns,
        monotone: BTreeMap::new(),
        class_weights: Vec::new(),
        rows: 0,
        seed: 0,
        schema,
        read: Default::default(),
        read_options: Default::default(),
        weighted_summaries: Vec::new(),
        plan: Vec::new(),
        leaderboard: Vec::new(),
        history: Default::default(),
        notes: source.notes,
        validation: Default::default(),
    };
    if !file::is_consistent(&manifest) {
        return Err(damaged("its objective does not suit its outputs"));
    }
    Ok(Model::new(manifest, predictor))
}

impl Model {
    /// The library that trained the model, if [`import_model`] made it. Such a model has no scores
    /// and no column summaries, and its [`Self::rows`] are 0.
    pub fn imported_from(&self) -> Option<&str> {
        self.manifest.imported_from.as_deref()
    }
}
