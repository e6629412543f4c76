//! How each column of a file is to be read for training, predicting or scoring.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::SpecialColumns;
use tabmill_table::parse::{Notation, NotationResolver};
use tabmill_table::read::{ColumnRequest, ReadAs, ReadJob, ReadOptions};
use tabmill_table::{Encoder, Role, Schema};

use crate::data::labels::LabelReader;
use crate::options::task::TaskSpec;

/// What a model keeps of the way its training file was read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReadSettings {
    #[serde(flatten)]
    pub notation: Notation,
    pub missing: Vec<String>,
    /// The units of the features whose numbers were written with one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, String>,
    /// For each target of a regression, the deciles of a sample of its training values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub target_deciles: BTreeMap<String, Vec<f64>>,
}

pub(crate) struct ReadPlan<'a> {
    options: ReadOptions,
    /// Whether the user named words for missing values in this call.
    has_missing_words: bool,
    training_notation: Notation,
    target_deciles: BTreeMap<String, Vec<f64>>,
    requests: HashMap<&'a str, ColumnRequest>,
    default: ReadAs,
    /// Matches a model's names loosely.
    encoder: Option<&'a Encoder>,
    target: Option<&'a str>,
    features: Vec<&'a str>,
    pub memory_budget: Option<usize>,
    /// Whether an empty row is a row of missing values, as it must be if each row gets a result.
    pub keeps_empty_rows: bool,
}

impl<'a> ReadPlan<'a> {
    /// Every column, in its declared role or else as whatever it holds.
    pub fn for_roles(roles: &'a BTreeMap<String, Role>, options: &ReadOptions) -> Self {
        Self {
            options: options.clone(),
            has_missing_words: !options.missing().is_empty(),
            training_notation: Notation::default(),
            target_deciles: BTreeMap::new(),
            requests: roles
                .iter()
                .map(|(name, role)| (&**name, ReadAs::of(*role).into()))
                .collect(),
            default: ReadAs::Any,
            encoder: None,
            target: None,
            features: Vec::new(),
            memory_budget: None,
            keeps_empty_rows: false,
        }
    }

    pub fn for_training(
        task: &'a TaskSpec,
        roles: &'a BTreeMap<String, Role>,
        options: &ReadOptions,
    ) -> Self {
        let read_as = match task.task {
            None => ReadAs::Target,
            Some(task) if task.has_probabilities() => ReadAs::Text,
            Some(_) => ReadAs::Number,
        };
        Self::for_roles(roles, options).with_special_columns(&task.columns, read_as)
    }

    /// Only a model's features.
    pub fn for_prediction(
        schema: &'a Schema,
        encoder: &'a Encoder,
        settings: &ReadSettings,
        options: &ReadOptions,
    ) -> Self {
        static NO_ROLES: BTreeMap<String, Role> = BTreeMap::new();
        let mut plan = Self::for_roles(&NO_ROLES, options);
        plan.options.add_missing(&settings.missing);
        for column in schema.features() {
            let read_as = if column.was_empty() || column.has_labels() {
                ReadAs::Text
            } else {
                ReadAs::of(column.role)
            };
            plan.request([&column.name], read_as);
            plan.features.push(&column.name);
        }
        plan.options.add_known_levels(schema, encoder);
        let training_notation = settings.notation;
        let encoder = Some(encoder);
        let target_deciles = settings.target_deciles.clone();
        Self { training_notation, target_deciles, encoder, default: ReadAs::NameOnly, ..plan }
    }

    /// Adds the columns that scoring needs.
    pub fn with_labels(self, LabelReader { target, columns }: LabelReader<'a>) -> Self {
        self.with_special_columns(
            columns,
            if target.task.has_probabilities() { ReadAs::Text } else { ReadAs::Number },
        )
    }

    fn with_special_columns(
        mut self,
        columns: &'a SpecialColumns<String>,
        targets_as: ReadAs,
    ) -> Self {
        self.target = columns.targets.first().map(String::as_str);
        self.request(&columns.targets, targets_as);
        self.request(
            columns.weight.iter().chain(&columns.baseline).chain(&columns.noise),
            ReadAs::Number,
        );
        self.request(
            [&columns.event, &columns.query, &columns.group].into_iter().flatten(),
            ReadAs::Text,
        );
        self
    }

    pub fn request(&mut self, names: impl IntoIterator<Item = &'a String>, read_as: ReadAs) {
        self.requests.extend(names.into_iter().map(|name| (name.as_str(), read_as.into())));
    }

    /// Also applies the request for a name to any column that `matcher` takes for it.
    pub fn match_names(&mut self, matcher: &'a Encoder) {
        self.encoder = Some(matcher);
    }

    pub fn keep(&mut self, name: &'a str) {
        self.requests.entry(name).or_insert(ReadAs::NameOnly.into()).is_kept = true;
    }

    /// Like [`Self::keep`], but a column that is read anyway is read as before.
    pub fn keep_if_unread(&mut self, name: &'a str) {
        if self.requests.get(name).map_or(self.default, |request| request.read_as)
            == ReadAs::NameOnly
        {
            self.keep(name);
        }
    }

    pub fn resolver(&self) -> NotationResolver {
        let mut resolver = NotationResolver::new(self.options.notation(), self.training_notation)
            .with_hints(self.encoder);
        resolver.has_fixed_roles = self.default == ReadAs::NameOnly;
        for (name, deciles) in self.target_deciles.iter().filter(|_| self.target.is_some()) {
            resolver.add_scale(name, deciles);
        }
        resolver
    }

    pub fn may_vote(&self, name: &str) -> bool {
        self.requests.get(name).map_or(self.default, |request| request.read_as).may_vote()
    }

    /// Fails if an option is given that has no effect on a table in memory.
    pub fn check_in_memory(&self) -> Result<()> {
        if !self.has_missing_words {
            return Ok(());
        }
        Err(Error::parameter(
            "missing applies to files. In a table in memory, replace those cells by missing values",
        ))
    }

    pub fn with_job<T>(&self, work: impl FnOnce(&ReadJob<'_>) -> T) -> T {
        let requests = |names: &[String]| {
            let respelled =
                self.encoder.map(|encoder| encoder.inexact_matches(names.iter().map(|n| &**n)));
            let known_as: HashMap<_, _> =
                respelled.into_iter().flatten().map(|(a, b)| (b, a)).collect();
            let request_for = |name: &String| {
                let exact = self.requests.get(name.as_str());
                let matched =
                    known_as.get(name.as_str()).and_then(|matched| self.requests.get(matched));
                let read_as = matched.or(exact).map_or(self.default, |request| request.read_as);
                ColumnRequest {
                    read_as,
                    is_kept: exact.into_iter().chain(matched).any(|request| request.is_kept),
                }
            };
            names.iter().map(request_for).collect()
        };
        let Self { options, target, features, memory_budget: budget, .. } = self;
        work(&ReadJob {
            options,
            requests: &requests,
            target: *target,
            features,
            keeps_empty_rows: self.keeps_empty_rows,
            budget: *budget,
        })
    }
}
