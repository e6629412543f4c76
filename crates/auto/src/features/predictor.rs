//! The model of one learner that was trained with generated features.

use std::cell::RefCell;

use tabmill_base::memory::zeros;
use tabmill_base::{Context, Error, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_learn::onnx::{Graph, ValueId};
use tabmill_learn::parameters::Settings;
use tabmill_learn::{
    Contributions, Explainer, Family, PathStep, Predictor, Signature, Stored, Target, Tensor,
    TreeExplainer,
};
use tabmill_table::bins::Binning;
use tabmill_table::{Features, Rows, Schema};

use super::FeatureSet;

/// The array that describes the features. docs/deployment/model-file.md lists it.
const ARRAY: &str = "generated_features";
/// Contributions of generated features are held for at most so many values at a time.
const MAX_CHUNK_VALUES: usize = 1 << 22;

/// A predictor behind the step that generates its features. It keeps its family's name and
/// abilities, and explains itself in terms of the table's columns.
pub struct WithFeatures {
    inner: Box<dyn Predictor>,
    features: FeatureSet,
    /// For each of the inner model's features, the two of the table that share its credit.
    sources: Vec<[usize; 2]>,
    /// The number of the table's features.
    width: usize,
    /// The inner model's bins of those features, unless some are text.
    binning: Option<Binning>,
}

impl WithFeatures {
    /// Puts `features` in front of a model, unless they are the table's own.
    pub(crate) fn wrap(
        inner: Box<dyn Predictor>,
        features: FeatureSet,
        schema: &Schema,
    ) -> Box<dyn Predictor> {
        if features == FeatureSet::default() {
            return inner;
        }
        let sources = features.source_features(schema);
        let width = schema.features().count();
        let binning = inner.trees().and_then(TreeExplainer::binning);
        let mut binning = binning.filter(|_| !features.hides_text).cloned();
        binning.iter_mut().for_each(|binning| binning.columns.truncate(width));
        Box::new(Self { inner, features, sources, width, binning })
    }

    /// The features of a stored model of one learner.
    pub(crate) fn stored_features(stored: &Stored, schema: &Schema) -> Result<FeatureSet> {
        if !stored.0.contains_key(ARRAY) {
            return Ok(FeatureSet::default());
        }
        let features: FeatureSet = stored.json(ARRAY)?;
        if !features.is_valid(schema) || features.embedding.is_some() || !features.hidden.is_empty()
        {
            return Err(Error::model_file("its generated features do not suit its columns"));
        }
        Ok(features)
    }

    /// Reads a model of one learner of this `family`, with or without generated features.
    pub fn load(
        family: &'static dyn Family,
        stored: &Stored,
        schema: &Schema,
        target: &Target,
    ) -> Result<Box<dyn Predictor>> {
        let features = Self::stored_features(stored, schema)?;
        let inner = family.load_model(stored, &features.schema(schema), target)?;
        Ok(Self::wrap(inner, features, schema))
    }

    /// [`Family::extend_model`] for a model with or without generated features.
    pub fn extend_model(
        family: &dyn Family,
        stored: Stored,
        before: Signature<'_>,
        after: Signature<'_>,
        new_rows: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Stored> {
        let features = Self::stored_features(&stored, before.schema)?;
        let description = stored.0.get(ARRAY).cloned();
        let mut extended = family.extend_model(
            stored,
            Signature { schema: &features.schema(before.schema), ..before },
            Signature { schema: &features.schema(after.schema), ..after },
            &features.transform(new_rows, new_rows.rows(), context)?.features(),
        )?;
        extended.0.extend(description.map(|array| (ARRAY.to_owned(), array)));
        Ok(extended)
    }

    fn inner_trees(&self) -> &dyn TreeExplainer {
        self.inner.trees().expect("only a model of trees is asked about them")
    }
}

impl Predictor for WithFeatures {
    fn load_external_models(&self) -> Result<()> {
        self.inner.load_external_models()
    }

    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        device: &DeviceHandle,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let columns = self.features.transform(features, rows, context)?;
        self.inner.predict(&columns.features(), rows, device, context)
    }

    fn estimate_resources(&self, features: &Features<'_>) -> ResourceEstimate {
        self.inner.estimate_resources(features)
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static ROW: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
        }
        ROW.with_borrow_mut(|extended| {
            self.features.transform_row(row, extended);
            self.inner.predict_row(extended, scores);
        });
    }

    fn shift_scores(&mut self, by: f64) -> bool {
        self.inner.shift_scores(by)
    }

    fn store(&self) -> Stored {
        let mut stored = self.inner.store();
        stored.0.insert(ARRAY.to_owned(), Tensor::json(&self.features));
        stored
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        self.inner.export(graph, &self.features.export(graph, features)?)
    }
}

impl Explainer for WithFeatures {
    fn feature_importances(&self) -> Vec<f64> {
        let mut importance = vec![0.0; self.width];
        for (value, sources) in self.inner.feature_importances().into_iter().zip(&self.sources) {
            sources.iter().for_each(|&source| importance[source] += value / 2.0);
        }
        importance
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        self.inner.terms(&self.features.readable_schema(schema), target)
    }

    fn base_scores(&self) -> &[f64] {
        self.inner.base_scores()
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let outputs = self.base_scores().len();
        let row_values = self.sources.len() * outputs;
        let columns = self.features.transform(features, features.rows(), context)?;
        let extended = columns.features();
        let mut base = self.base_scores().to_vec();
        let mut values = zeros(features.len() * self.width * outputs, "the contributions")?;
        let mut row_sums = values.chunks_mut(self.width * outputs);
        for rows in features.rows().chunks(MAX_CHUNK_VALUES.div_ceil(row_values)) {
            let chunk = self.inner.contributions(&extended.select(rows), context)?;
            for (row, sums) in chunk.values.chunks(row_values).zip(&mut row_sums) {
                for (position, value) in row.iter().enumerate() {
                    for source in self.sources[position / outputs] {
                        sums[source * outputs + position % outputs] += value / 2.0;
                    }
                }
            }
            base = chunk.base;
        }
        Ok(Contributions { base, values })
    }

    /// A sum of the Shapley values of generated features is not their column's Shapley value.
    fn is_exact(&self) -> bool {
        self.inner.is_exact() && self.features.added_columns() == 0
    }

    fn trees(&self) -> Option<&dyn TreeExplainer> {
        self.inner.trees().map(|_| self as _)
    }
}

impl TreeExplainer for WithFeatures {
    fn binning(&self) -> Option<&Binning> {
        self.binning.as_ref()
    }

    fn tree_count(&self) -> usize {
        self.inner_trees().tree_count()
    }

    fn rounds(&self) -> usize {
        self.inner_trees().rounds()
    }

    /// The inner model's paths are not in terms of the table's features.
    fn decision_paths(&self) -> Vec<Vec<PathStep>> {
        Vec::new()
    }

    fn leaf_indices(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u32>> {
        let columns = self.features.transform(features, features.rows(), context)?;
        self.inner_trees().leaf_indices(&columns.features(), context)
    }

    fn interactions(
        &self,
        features: &Features<'_>,
        sources: &[[usize; 2]],
        width: usize,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let columns = self.features.transform(features, features.rows(), context)?;
        let sources = self.sources.iter().map(|&[one, other]| [sources[one][0], sources[other][1]]);
        self.inner_trees().interactions(
            &columns.features(),
            &Vec::from_iter(sources),
            width,
            context,
        )
    }

    fn staged_scores(
        &self,
        features: &Features<'_>,
        rounds: &[usize],
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let columns = self.features.transform(features, features.rows(), context)?;
        self.inner_trees().staged_scores(&columns.features(), rounds, context)
    }
}
