//! What training, predicting and scoring need of each column of a file.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::Uses;
use tabmill_table::read::{Job, ReadOptions, Want, Wanted};
use tabmill_table::spelling::{Notation, Reading};
use tabmill_table::{Encoder, Role, Schema};

use crate::aims::Aims;
use crate::answers::Known;

/// What a model keeps of the way its training file was read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Remembered {
    #[serde(flatten)]
    pub notation: Notation,
    pub missing: Vec<String>,
    /// Of the features whose numbers were written with one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub units: BTreeMap<String, String>,
}

pub(crate) struct Needs<'a> {
    options: ReadOptions,
    /// Whether the user named words for gaps in this call.
    names_gaps: bool,
    remembered: Notation,
    wants: HashMap<&'a str, Want>,
    otherwise: Wanted,
    /// Matches a model's names loosely.
    encoder: Option<&'a Encoder>,
    target: Option<&'a str>,
    features: Vec<&'a str>,
    pub budget: Option<usize>,
}

impl<'a> Needs<'a> {
    /// Every column, in its declared role or else as whatever it holds.
    pub fn of_roles(roles: &'a BTreeMap<String, Role>, options: &ReadOptions) -> Self {
        Self {
            options: options.clone(),
            names_gaps: !options.missing().is_empty(),
            remembered: Notation::default(),
            wants: roles.iter().map(|(name, role)| (&**name, Wanted::of(*role).into())).collect(),
            otherwise: Wanted::Any,
            encoder: None,
            target: None,
            features: Vec::new(),
            budget: None,
        }
    }

    pub fn to_train(
        aims: &'a Aims,
        roles: &'a BTreeMap<String, Role>,
        options: &ReadOptions,
    ) -> Self {
        let wanted = match aims.task {
            None => Wanted::Target,
            Some(task) if task.has_probabilities() => Wanted::Spelling,
            Some(_) => Wanted::Number,
        };
        Self::of_roles(roles, options).and_uses(&aims.uses, wanted)
    }

    /// Only a model's features.
    pub fn to_predict(
        (schema, encoder): (&'a Schema, &'a Encoder),
        remembered: &Remembered,
        options: &ReadOptions,
    ) -> Self {
        static NO_ROLES: BTreeMap<String, Role> = BTreeMap::new();
        let mut needs = Self::of_roles(&NO_ROLES, options);
        needs.options.add_missing(&remembered.missing);
        for column in schema.features() {
            let wanted = if column.was_empty() || column.has_labels() {
                Wanted::Spelling
            } else {
                Wanted::of(column.role)
            };
            needs.want([&column.name], wanted);
            needs.features.push(&column.name);
            needs.options.add_known_levels(&column.levels);
        }
        let remembered = remembered.notation;
        let encoder = Some(encoder);
        Self { remembered, encoder, otherwise: Wanted::Name, ..needs }
    }

    /// Adds the columns that scoring needs.
    pub fn and_answers(self, Known { target, uses }: Known<'a>) -> Self {
        self.and_uses(
            uses,
            if target.task.has_probabilities() { Wanted::Spelling } else { Wanted::Number },
        )
    }

    fn and_uses(mut self, uses: &'a Uses<String>, of_targets: Wanted) -> Self {
        self.target = uses.targets.first().map(String::as_str);
        self.want(&uses.targets, of_targets);
        self.want(uses.weight.iter().chain(&uses.baseline).chain(&uses.noise), Wanted::Number);
        self.want([&uses.event, &uses.query, &uses.group].into_iter().flatten(), Wanted::Spelling);
        self
    }

    pub fn want(&mut self, names: impl IntoIterator<Item = &'a String>, wanted: Wanted) {
        self.wants.extend(names.into_iter().map(|name| (name.as_str(), wanted.into())));
    }

    /// Also gives what is wanted of a name to a column that `matcher` takes for it.
    pub fn match_names(&mut self, matcher: &'a Encoder) {
        self.encoder = Some(matcher);
    }

    pub fn keep(&mut self, name: &'a str) {
        self.wants.entry(name).or_insert(Wanted::Name.into()).is_kept = true;
    }

    pub fn reading(&self) -> Reading {
        Reading::new(self.options.notation(), self.remembered).expecting(self.encoder)
    }

    pub fn may_vote(&self, name: &str) -> bool {
        self.wants.get(name).map_or(self.otherwise, |want| want.wanted).may_vote()
    }

    /// Fails if an option would have no effect on a table in memory, yet seem to.
    pub fn suit_memory(&self) -> Result<()> {
        if !self.names_gaps {
            return Ok(());
        }
        Err(Error::parameter(
            "missing applies to files. In a table in memory, replace those cells by missing values",
        ))
    }

    pub fn with_job<T>(&self, work: impl FnOnce(&Job<'_>) -> T) -> T {
        let wants = |names: &[String]| {
            let respelled = self.encoder.map(|known| known.respelled(names.iter().map(|n| &**n)));
            let known_as: HashMap<_, _> =
                respelled.into_iter().flatten().map(|(a, b)| (b, a)).collect();
            let want = |name: &String| {
                let own = self.wants.get(name.as_str());
                let known = known_as.get(name.as_str()).and_then(|known| self.wants.get(known));
                let wanted = known.or(own).map_or(self.otherwise, |want| want.wanted);
                Want { wanted, is_kept: own.into_iter().chain(known).any(|want| want.is_kept) }
            };
            names.iter().map(want).collect()
        };
        let Self { options, target, features, budget, .. } = self;
        work(&Job { options, wants: &wants, target: *target, features, budget: *budget })
    }
}
