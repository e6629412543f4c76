//! Feature sets: the columns that one learner is trained on, both original and generated.

mod calendar;
pub mod embedding;
mod generated;
mod predictor;
mod screening;
mod tfidf;

pub use predictor::WithFeatures;
pub use screening::Residuals;
use serde::{Deserialize, Serialize};
use tabmill_base::{Context, Result};
use tabmill_learn::FitInput;
use tabmill_learn::onnx::{Graph, Source, ValueId};
use tabmill_table::{Column, ColumnSchema, Computed, Data, Features, Numbers, Role, Rows, Schema};
pub use tfidf::{export_text, hash};

use self::embedding::{Embedding, Pretrained};
use self::generated::{Formula, GeneratedFeature};
use self::tfidf::TfIdf;
use crate::time::TimeAxis;

const MAX_DATES: usize = 8;
const TOTAL_GRAMS: usize = 2000;
const MIN_GRAMS_PER_FEATURE: usize = 250;
/// Arithmetic features are generated for all pairs of this many top numeric features.
const PAIRED_NUMERIC_FEATURES: usize = 5;
/// Group means are generated for this many top numeric features.
const GROUPED_NUMERIC_FEATURES: usize = 3;
/// They are grouped by this many top categorical features.
const GROUPING_FEATURES: usize = 2;
const MIN_GROUP_LEVELS: usize = 4;
/// Features are chosen by an importance that has seen the held-out rows. On a table with fewer rows
/// than this, in all or per feature, that choice would make the score optimistic.
const MIN_ROWS_TO_SELECT: usize = 500;
const MIN_ROWS_PER_FEATURE_TO_SELECT: usize = 20;

/// Which calendar and text features a fit generates.
#[derive(Clone, Copy, PartialEq)]
pub enum FeatureGeneration {
    /// None at all.
    Off,
    /// Those that suit the table.
    Standard,
    /// Those that the trials in a snapshot of the first release were trained on.
    FirstRelease,
}

/// The recipe for a learner's columns. They are in this order: the original features, the generated
/// features, the n-grams, and the embeddings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FeatureSet {
    /// Whether the original text features are left out.
    pub hides_text: bool,
    /// Other original features that are left out, although features may be generated from them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hidden: Vec<usize>,
    #[serde(rename = "made")]
    generated: Vec<GeneratedFeature>,
    grams: Vec<TfIdf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embedding: Option<Embedding>,
}

/// A feature set's columns for one table.
pub struct FeatureSetColumns<'a> {
    source: &'a Features<'a>,
    /// The original features to include, or `None` if the feature set is exactly the source.
    originals: Option<Vec<usize>>,
    added: Vec<Column<'a>>,
}

impl FeatureSetColumns<'_> {
    pub fn features(&self) -> Features<'_> {
        let Some(shown) = &self.originals else {
            return self.source.view();
        };
        let generated = self.added.iter().filter_map(|column| match column.data() {
            Data::Numbers(numbers) => Some(&**numbers as &dyn Numbers),
            _ => None,
        });
        self.source
            .with_columns(shown.iter().map(|&feature| self.source.column(feature)).chain(generated))
    }
}

/// The features with this `role` that others may be generated from. A feature with a monotone
/// constraint is excluded, since a generated feature could break the constraint.
fn source_candidates(input: FitInput<'_>, role: Role) -> Vec<usize> {
    let is_unconstrained = |feature: usize| input.monotone.get(feature).is_none_or(Option::is_none);
    input
        .schema
        .features()
        .enumerate()
        .filter(|&(feature, column)| column.role == role && is_unconstrained(feature))
        .map(|(feature, _)| feature)
        .collect()
}

fn is_quantity(column: &ColumnSchema) -> bool {
    column.summary.as_ref().is_some_and(|summary| summary.cuts.len() > 2)
}

fn pairs(features: &[usize]) -> impl Iterator<Item = [usize; 2]> {
    (0..features.len()).flat_map(move |later| {
        features[..later].iter().map(move |&earlier| [earlier, features[later]])
    })
}

impl FeatureSet {
    /// The original features except text.
    pub fn without_text(schema: &Schema) -> Self {
        Self {
            hides_text: schema.features().any(|column| column.role == Role::Text),
            ..Self::default()
        }
    }

    /// The original features except text, with calendar features and the differences between dates.
    pub fn calendar(input: FitInput<'_>, generation: FeatureGeneration) -> Self {
        let mut dates = source_candidates(input, Role::Datetime);
        dates.truncate(MAX_DATES);
        let calendar = dates.iter().flat_map(|&feature| {
            let formulas = match generation {
                FeatureGeneration::FirstRelease => Formula::CALENDAR.into(),
                _ => calendar::formulas(input.train, feature),
            };
            formulas
                .into_iter()
                .map(move |formula| GeneratedFeature { features: [feature; 2], formula })
        });
        let differences = pairs(&dates)
            .map(|features| GeneratedFeature { features, formula: Formula::Difference });
        let generated =
            calendar.chain(differences).filter(|generated| generated.varies(input.train));
        Self { generated: generated.collect(), ..Self::without_text(input.schema) }
    }

    /// The standard feature set, which also has the n-grams of text.
    pub fn standard(
        input: FitInput<'_>,
        generation: FeatureGeneration,
        context: &Context<'_>,
    ) -> Result<Self> {
        let texts = source_candidates(input, Role::Text);
        let grams = |&feature: &usize| {
            let max_grams = (TOTAL_GRAMS / texts.len()).max(MIN_GRAMS_PER_FEATURE);
            let mut grams = TfIdf::fit(input.train, feature, max_grams, context)?;
            grams.trims = generation != FeatureGeneration::FirstRelease;
            grams.rounds = grams.trims;
            Ok(grams)
        };
        Ok(Self {
            grams: texts.iter().map(grams).collect::<Result<_>>()?,
            ..Self::calendar(input, generation)
        })
    }

    /// Adds the yearly, weekly and daily cycles of a time.
    pub fn with_cycles(mut self, input: FitInput<'_>, axis: TimeAxis) -> Self {
        if input.monotone.get(axis.feature).is_none_or(Option::is_none) {
            let features = [axis.feature; 2];
            let cycles = calendar::cycles(input.train, axis).into_iter();
            self.generated.extend(cycles.map(|formula| GeneratedFeature { features, formula }));
        }
        self
    }

    /// Leaves out some original `features`, unless nothing would remain.
    pub fn hiding(self, features: impl IntoIterator<Item = usize>, schema: &Schema) -> Self {
        let hidden: Vec<usize> = features.into_iter().collect();
        if hidden.is_empty() {
            return self;
        }
        // A view of fewer columns has no texts.
        let hiding =
            Self { hidden, hides_text: Self::without_text(schema).hides_text, ..self.clone() };
        if hiding.source_features(schema).is_empty() { self } else { hiding }
    }

    fn shows(&self, feature: usize, is_text: bool) -> bool {
        !(self.hides_text && is_text || self.hidden.contains(&feature))
    }

    /// Adds the embeddings that `model` gives for each text feature.
    pub fn with_embeddings(self, model: Pretrained) -> Self {
        let features = self.grams.iter().map(|grams| grams.feature).collect();
        Self { embedding: Some(Embedding::new(features, model)), ..self }
    }

    /// Drops the n-grams, which are too many for a learner that treats each column as a token.
    pub fn without_grams(&self) -> Self {
        Self { grams: Vec::new(), ..self.clone() }
    }

    /// The source feature of each embedding column.
    pub fn embedding_sources(&self) -> impl Iterator<Item = usize> {
        self.embedding.iter().flat_map(Embedding::source_features)
    }

    /// Adds arithmetic features and group means, generated from the most important features.
    pub fn with_interactions(&self, input: FitInput<'_>, importance: &[f64]) -> Self {
        let features = input.train.features;
        let columns: Vec<_> = input.schema.features().collect();
        if features.len()
            < MIN_ROWS_TO_SELECT.max(MIN_ROWS_PER_FEATURE_TO_SELECT * features.width())
        {
            return self.clone();
        }
        let most_important = |role: Role, is_eligible: fn(&ColumnSchema) -> bool, limit: usize| {
            let mut candidates = source_candidates(input, role);
            candidates
                .retain(|&feature| importance[feature] > 0.0 && is_eligible(columns[feature]));
            candidates.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
            candidates.truncate(limit);
            candidates
        };
        let numbers = most_important(Role::Numeric, is_quantity, PAIRED_NUMERIC_FEATURES);
        let mut generated = Vec::new();
        generated.extend(pairs(&numbers).flat_map(|features| {
            Formula::ARITHMETIC.map(|formula| GeneratedFeature { features, formula })
        }));
        let has_groups = |column: &ColumnSchema| column.levels.len() >= MIN_GROUP_LEVELS;
        for group in most_important(Role::Categorical, has_groups, GROUPING_FEATURES) {
            for &numeric in numbers.iter().take(GROUPED_NUMERIC_FEATURES) {
                generated.extend(GeneratedFeature::fit_group_features(
                    features,
                    [group, numeric],
                    columns[group].levels.len(),
                ));
            }
        }
        generated
            .retain(|feature| !self.generated.contains(feature) && feature.varies(input.train));
        Self { generated: [self.generated.clone(), generated].concat(), ..self.clone() }
    }

    /// Adds the arithmetic features that explain some of a model's `residuals`.
    pub fn with_screened(
        &self,
        input: FitInput<'_>,
        importance: &[f64],
        residuals: &Residuals,
        context: &Context<'_>,
    ) -> Result<Self> {
        let columns: Vec<_> = input.schema.features().collect();
        let mut sources = source_candidates(input, Role::Numeric);
        sources.retain(|&feature| is_quantity(columns[feature]));
        sources.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
        let mut found = residuals.screen(input.train.features, &sources, context)?;
        found.retain(|feature| !self.generated.contains(feature));
        Ok(Self { generated: [self.generated.clone(), found].concat(), ..self.clone() })
    }

    /// The number of columns that are not original features.
    pub fn added_columns(&self) -> usize {
        self.generated.len()
            + self.grams.iter().map(TfIdf::width).sum::<usize>()
            + self.embedding_sources().count()
    }

    pub fn is_valid(&self, schema: &Schema) -> bool {
        let columns: Vec<_> = schema.features().collect();
        let texts = self.grams.iter().map(|grams| grams.feature).chain(self.embedding_sources());
        self.generated.iter().all(|generated| generated.is_valid(&columns))
            && self.embedding.iter().all(Embedding::is_valid)
            && { texts }
                .all(|feature| columns.get(feature).is_some_and(|column| column.role == Role::Text))
            && !self.source_features(schema).is_empty()
    }

    /// For each column, the two original features that it is computed from, which share its
    /// importance. For most columns the two are the same.
    pub fn source_features(&self, schema: &Schema) -> Vec<[usize; 2]> {
        let originals = schema
            .features()
            .enumerate()
            .filter(|&(feature, column)| self.shows(feature, column.role == Role::Text));
        let grams = self.grams.iter().flat_map(|grams| vec![[grams.feature; 2]; grams.width()]);
        originals
            .map(|(feature, _)| [feature; 2])
            .chain(self.generated.iter().map(|generated| generated.features))
            .chain(grams)
            .chain(self.embedding_sources().map(|feature| [feature; 2]))
            .collect()
    }

    /// The schema of the feature set's columns. The added columns have no summaries.
    pub fn schema(&self, schema: &Schema) -> Schema {
        let names: Vec<_> = schema.features().map(|column| &column.name).collect();
        let mut extended = schema.clone();
        let features = extended.columns.iter_mut().filter(|column| column.role.is_feature());
        for (feature, column) in features.enumerate() {
            if !self.shows(feature, column.role == Role::Text) {
                column.role = Role::Dropped;
            }
        }
        let sources = self.source_features(schema);
        let added = sources[sources.len() - self.added_columns()..].iter().enumerate();
        extended
            .columns
            .extend(added.map(|(index, pair)| {
                ColumnSchema::numeric(format!("{} #{index}", names[pair[0]]))
            }));
        extended
    }

    /// The same schema, with names for the added columns that tell a reader what they are.
    pub fn readable_schema(&self, schema: &Schema) -> Schema {
        let names: Vec<&str> = schema.features().map(|column| &*column.name).collect();
        let generated = self.generated.iter().map(|generated| generated.name(&names));
        let grams = self.grams.iter().flat_map(|grams| grams.column_names(names[grams.feature]));
        let mut extended = self.schema(schema);
        for (column, name) in
            extended.columns[schema.columns.len()..].iter_mut().zip(generated.chain(grams))
        {
            column.name = name;
        }
        extended
    }

    /// Computes the columns for a table. They are valid only in `rows`.
    pub fn transform<'a>(
        &'a self,
        source: &'a Features<'a>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<FeatureSetColumns<'a>> {
        if *self == Self::default() {
            return Ok(FeatureSetColumns { source, originals: None, added: Vec::new() });
        }
        source.require_values("this model")?;
        let computed = |generated: &'a GeneratedFeature| {
            let read = move |rows: &Rows<'_>, out: &mut [f64]| generated.read(source, rows, out);
            Column::from_numbers(
                "",
                Box::new(Computed { rows: source.rows().span().end, compute: read }),
            )
        };
        let mut generated: Vec<_> = self.generated.iter().map(computed).collect();
        for grams in &self.grams {
            generated.extend(grams.columns(source, rows, context)?);
        }
        if let Some(embedding) = &self.embedding {
            generated.extend(embedding.columns(source, rows, context)?);
        }
        let shown =
            (0..source.width()).filter(|&feature| self.shows(feature, source.is_text(feature)));
        Ok(FeatureSetColumns { source, originals: Some(shown.collect()), added: generated })
    }

    /// [`Self::transform`] in an ONNX graph.
    pub fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<Vec<ValueId>> {
        if self.embedding.is_some() {
            return graph.refuse("the embeddings of a pretrained model");
        }
        let is_text =
            |feature| matches!(graph.source(features[feature]), Some(Source::Text { .. }));
        let shown = (0..features.len()).filter(|&feature| self.shows(feature, is_text(feature)));
        let mut columns = Vec::from_iter(shown.map(|feature| features[feature]));
        columns.extend(self.generated.iter().map(|generated| {
            let [first, second] = generated.features;
            generated.formula.export(graph, features[first], features[second])
        }));
        for grams in &self.grams {
            columns.extend(grams.export(graph, features)?);
        }
        Some(columns)
    }

    /// Computes the columns for one row of a table that has no text.
    pub fn transform_row(&self, row: &[f64], out: &mut Vec<f64>) {
        out.clear();
        match self.hidden.is_empty() {
            true => out.extend(row),
            false => out.extend(
                (0..row.len())
                    .filter(|&feature| self.shows(feature, false))
                    .map(|feature| row[feature]),
            ),
        }
        out.extend(self.generated.iter().map(|generated| {
            let [first, second] = generated.features;
            generated.formula.evaluate(row[first], row[second])
        }));
    }
}
