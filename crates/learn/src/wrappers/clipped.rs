//! A model whose inputs are clipped to their training range, so that it cannot extrapolate.

use std::cell::RefCell;
use std::ops::Range;

use tabmill_base::{Context, Error, Result};
use tabmill_device::{DeviceHandle, ResourceEstimate};
use tabmill_onnx::{Graph, ValueId};
use tabmill_table::{ColumnSchema, Features, Numbers, Role, Rows, Schema, StorageKind, Value};

use crate::parameters::Settings;
use crate::{
    Contributions, Explainer, FitInput, FitResult, LabelledData, Predictor, Stored, Target, Tensor,
    TermKind, TransparentExplainer,
};

const BOUNDS_ARRAY: &str = "input_bounds";

/// The minimum and maximum of a feature.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// The minimum, which may be minus infinity.
    pub low: f64,
    /// The maximum, which may be infinity.
    pub high: f64,
}

impl Bounds {
    /// Bounds that exclude no value.
    pub const NONE: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    /// The finite range that a column of numbers or times had in training.
    pub fn of_column(column: &ColumnSchema) -> Option<Self> {
        let is_quantity = matches!(column.role, Role::Numeric | Role::Datetime);
        let summary = column.summary.as_ref().filter(|_| is_quantity)?;
        Some(Self { low: summary.min?, high: summary.max? })
    }

    /// Whether `value` is out of bounds. A missing value never is.
    #[inline]
    pub fn excludes(self, value: f64) -> bool {
        (value < self.low) | (value > self.high)
    }

    #[inline]
    fn clip(self, value: f64) -> f64 {
        value.clamp(self.low, self.high)
    }
}

struct ClippedColumn<'a> {
    numbers: &'a dyn Numbers,
    bounds: Bounds,
}

impl Numbers for ClippedColumn<'_> {
    fn rows(&self) -> usize {
        self.numbers.rows()
    }

    fn value(&self, row: usize) -> Value<'static> {
        let value = self.numbers.value(row);
        let outside = value.number().filter(|&number| self.bounds.excludes(number));
        outside.map_or(value, |number| self.bounds.clip(number).into())
    }

    fn read(&self, rows: &Rows<'_>, out: &mut [f64]) {
        self.numbers.read(rows, out);
        out.iter_mut().for_each(|value| *value = self.bounds.clip(*value));
    }

    fn storage_kind(&self) -> StorageKind {
        match self.numbers.storage_kind() {
            StorageKind::Sparse(_) if self.bounds.excludes(0.0) => StorageKind::Dense,
            kind => kind,
        }
    }

    fn visit_stored(&self, span: Range<usize>, visit: &mut dyn FnMut(&[usize], &[f64])) {
        if self.bounds.excludes(0.0) {
            span.for_each(|row| visit(&[row], &[self.value(row).number().unwrap_or(f64::NAN)]));
        } else {
            self.numbers.visit_stored(span, &mut |rows, values| {
                for (&row, &value) in rows.iter().zip(values) {
                    visit(&[row], &[self.bounds.clip(value)]);
                }
            });
        }
    }
}

fn clipped_columns<'a>(features: &'a Features<'_>, bounds: &[Bounds]) -> Vec<ClippedColumn<'a>> {
    let column = |(feature, &bounds)| ClippedColumn { numbers: features.column(feature), bounds };
    bounds.iter().enumerate().map(column).collect()
}

fn clipped_features<'a>(
    features: &'a Features<'_>,
    columns: &'a [ClippedColumn<'_>],
) -> Features<'a> {
    features.with_columns(columns.iter().map(|column| column as &dyn Numbers))
}

/// A predictor that clips each feature to its bounds before it calls the inner one.
pub struct ClippedPredictor {
    inner: Box<dyn Predictor>,
    bounds: Vec<Bounds>,
}

impl ClippedPredictor {
    /// Trains a model with `fit` and wraps it. The validation sets are clipped before `fit` sees
    /// them.
    pub fn fit(
        input: FitInput<'_>,
        context: &Context<'_>,
        fit: impl FnOnce(FitInput<'_>) -> Result<FitResult>,
    ) -> Result<FitResult> {
        // The schema summarises the whole table, but the training rows may be only its earlier
        // part.
        let mut schema = input.schema.clone();
        schema.summarise(input.train.features, context)?;
        let bounds: Vec<Bounds> = schema
            .features()
            .map(|column| Bounds::of_column(column).unwrap_or(Bounds::NONE))
            .collect();
        let tables = || input.valid.iter();
        let columns: Vec<_> =
            tables().map(|table| clipped_columns(table.features, &bounds)).collect();
        let features: Vec<_> = tables()
            .zip(&columns)
            .map(|(table, columns)| clipped_features(table.features, columns))
            .collect();
        let valid: Vec<_> = tables()
            .zip(&features)
            .map(|(table, features)| LabelledData { features, labels: table.labels })
            .collect();
        let fitted = fit(FitInput { valid: &valid, ..input })?;
        Ok(FitResult { predictor: Box::new(Self { inner: fitted.predictor, bounds }), ..fitted })
    }

    /// Wraps `inner` if it was stored with bounds, and otherwise returns it unchanged.
    pub(crate) fn load(
        inner: Box<dyn Predictor>,
        stored: &Stored,
        schema: &Schema,
    ) -> Result<Box<dyn Predictor>> {
        let Ok(limits) = stored.f64s(BOUNDS_ARRAY) else { return Ok(inner) };
        let bounds: Vec<Bounds> =
            limits.chunks_exact(2).map(|pair| Bounds { low: pair[0], high: pair[1] }).collect();
        let is_valid = |(bounds, column): (&Bounds, &ColumnSchema)| match column.role {
            Role::Numeric | Role::Datetime => bounds.low <= bounds.high,
            _ => *bounds == Bounds::NONE,
        };
        if limits.len() != 2 * schema.features().count()
            || !bounds.iter().zip(schema.features()).all(is_valid)
        {
            return Err(Error::model_file("the bounds of its inputs do not suit its columns"));
        }
        Ok(Box::new(Self { inner, bounds }))
    }
}

impl Predictor for ClippedPredictor {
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
        let columns = clipped_columns(features, &self.bounds);
        self.inner.predict(&clipped_features(features, &columns), rows, device, context)
    }

    fn estimate_resources(&self, features: &Features<'_>) -> ResourceEstimate {
        self.inner.estimate_resources(features)
    }

    fn predict_row(&self, row: &[f64], scores: &mut [f64]) {
        thread_local! {
            static ROW: RefCell<Vec<f64>> = const { RefCell::new(Vec::new()) };
        }
        let mut clipped = ROW.take();
        clipped.clear();
        clipped.extend(row.iter().zip(&self.bounds).map(|(&value, bounds)| bounds.clip(value)));
        self.inner.predict_row(&clipped, scores);
        ROW.set(clipped);
    }

    fn shift_scores(&mut self, offset: f64) -> bool {
        self.inner.shift_scores(offset)
    }

    fn store(&self) -> Stored {
        let limits = self.bounds.iter().flat_map(|bounds| [bounds.low, bounds.high]);
        let mut stored = self.inner.store();
        stored.0.insert(BOUNDS_ARRAY.to_owned(), Tensor::F64(limits.collect()));
        stored
    }

    fn export(&self, graph: &Graph, features: &[ValueId]) -> Option<ValueId> {
        let clipped = |(&feature, &Bounds { low, high }): (&ValueId, &Bounds)| match low.is_finite()
        {
            true => graph.where_missing(feature, feature, graph.clip(feature, low, high)),
            false => feature,
        };
        let mut columns = Vec::from_iter(features.iter().zip(&self.bounds).map(clipped));
        let in_matrix = Vec::from_iter(
            (0..features.len()).filter(|&index| graph.is_in_matrix(features[index])),
        );
        if !in_matrix.is_empty() {
            let matrix =
                graph.concat(&Vec::from_iter(in_matrix.iter().map(|&index| features[index])));
            let bounds =
                in_matrix.iter().map(|&index| [self.bounds[index].low, self.bounds[index].high]);
            let matrix = graph.clip_columns(matrix, &Vec::from_iter(bounds));
            for (&index, column) in in_matrix.iter().zip(graph.split(matrix, in_matrix.len())) {
                columns[index] = column;
            }
        }
        self.inner.export(graph, &columns)
    }
}

impl Explainer for ClippedPredictor {
    fn feature_importances(&self) -> Vec<f64> {
        self.inner.feature_importances()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        self.inner.terms(schema, target)
    }

    fn base_scores(&self) -> &[f64] {
        self.inner.base_scores()
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let columns = clipped_columns(features, &self.bounds);
        self.inner.contributions(&clipped_features(features, &columns), context)
    }

    fn is_exact(&self) -> bool {
        self.inner.is_exact()
    }

    fn transparent(&self) -> Option<&dyn TransparentExplainer> {
        self.inner.transparent().map(|_| self as _)
    }
}

impl TransparentExplainer for ClippedPredictor {
    fn term_kind(&self) -> TermKind {
        self.inner.transparent().expect("the inner model is transparent").term_kind()
    }

    fn is_clipped(&self) -> bool {
        true
    }
}
