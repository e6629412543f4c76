//! A model whose inputs are kept within their range in training, so that it cannot extrapolate.

use std::cell::RefCell;
use std::ops::Range;

use tabmill_base::{Context, Error, Result};
use tabmill_device::{Demand, Seat};
use tabmill_onnx::{Graph, Wire};
use tabmill_table::bins::Binning;
use tabmill_table::{ColumnSchema, Features, Keeping, Numbers, Role, Rows, Schema, Value};

use crate::parameters::Settings;
use crate::{
    Contributions, Examples, Explainer, Fitted, Form, Predictor, Stored, Target, Tensor, Training,
};

const ARRAY: &str = "input_bounds";

/// The least and the greatest value of a feature.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// It may be minus infinity.
    pub low: f64,
    /// It may be infinity.
    pub high: f64,
}

impl Bounds {
    /// Those that every value is within.
    pub const NONE: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    /// The finite range that a column of numbers or times had in training.
    pub fn of(column: &ColumnSchema) -> Option<Self> {
        let is_quantity = matches!(column.role, Role::Numeric | Role::Datetime);
        let summary = column.summary.as_ref().filter(|_| is_quantity)?;
        Some(Self { low: summary.min?, high: summary.max? })
    }

    /// A missing value is never outside.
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

    fn keeping(&self) -> Keeping {
        match self.numbers.keeping() {
            Keeping::Sparse(_) if self.bounds.excludes(0.0) => Keeping::Dense,
            keeping => keeping,
        }
    }

    fn visit_stored(&self, span: Range<usize>, visit: &mut dyn FnMut(usize, f64)) {
        if self.bounds.excludes(0.0) {
            span.for_each(|row| visit(row, self.value(row).number().unwrap_or(f64::NAN)));
        } else {
            self.numbers.visit_stored(span, &mut |row, value| visit(row, self.bounds.clip(value)));
        }
    }
}

fn clipped_columns<'a>(features: &'a Features<'_>, bounds: &[Bounds]) -> Vec<ClippedColumn<'a>> {
    let column = |(feature, &bounds)| ClippedColumn { numbers: features.column(feature), bounds };
    bounds.iter().enumerate().map(column).collect()
}

fn view<'a>(features: &'a Features<'_>, columns: &'a [ClippedColumn<'_>]) -> Features<'a> {
    features.with(columns.iter().map(|column| column as &dyn Numbers))
}

/// A predictor, and the bounds of each of its features.
pub struct Clipped {
    inner: Box<dyn Predictor>,
    bounds: Vec<Bounds>,
}

impl Clipped {
    /// Clips the model that `fit` gives, and the validation tables that it is scored on.
    pub fn fit(
        training: Training<'_>,
        context: &Context<'_>,
        fit: impl FnOnce(Training<'_>) -> Result<Fitted>,
    ) -> Result<Fitted> {
        // The schema's own summaries are of the whole table, of which these may be the earlier rows.
        let mut schema = training.schema.clone();
        schema.summarise(training.examples.features, context)?;
        let bounds: Vec<Bounds> =
            schema.features().map(|column| Bounds::of(column).unwrap_or(Bounds::NONE)).collect();
        let tables = || training.valid.iter();
        let columns: Vec<_> =
            tables().map(|table| clipped_columns(table.features, &bounds)).collect();
        let views: Vec<_> =
            tables().zip(&columns).map(|(table, columns)| view(table.features, columns)).collect();
        let valid: Vec<_> = tables()
            .zip(&views)
            .map(|(table, features)| Examples { features, truth: table.truth })
            .collect();
        let fitted = fit(Training { valid: &valid, ..training })?;
        Ok(Fitted { predictor: Box::new(Self { inner: fitted.predictor, bounds }), ..fitted })
    }

    /// `inner`, clipped if it was stored so.
    pub(crate) fn load(
        inner: Box<dyn Predictor>,
        stored: &Stored,
        schema: &Schema,
    ) -> Result<Box<dyn Predictor>> {
        let Ok(ends) = stored.numbers(ARRAY) else { return Ok(inner) };
        let bounds: Vec<Bounds> =
            ends.chunks_exact(2).map(|pair| Bounds { low: pair[0], high: pair[1] }).collect();
        let suits = |(bounds, column): (&Bounds, &ColumnSchema)| match column.role {
            Role::Numeric | Role::Datetime => bounds.low <= bounds.high,
            _ => *bounds == Bounds::NONE,
        };
        if ends.len() != 2 * schema.features().count()
            || !bounds.iter().zip(schema.features()).all(suits)
        {
            return Err(Error::model_file("the bounds of its inputs do not suit its columns"));
        }
        Ok(Box::new(Self { inner, bounds }))
    }
}

impl Predictor for Clipped {
    fn open(&self) -> Result<()> {
        self.inner.open()
    }

    fn predict(
        &self,
        features: &Features<'_>,
        rows: &Rows<'_>,
        seat: &Seat,
        context: &Context<'_>,
    ) -> Result<Vec<f64>> {
        let columns = clipped_columns(features, &self.bounds);
        self.inner.predict(&view(features, &columns), rows, seat, context)
    }

    fn demand(&self, features: &Features<'_>) -> Demand {
        self.inner.demand(features)
    }

    fn binning(&self) -> Option<&Binning> {
        None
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

    fn shift(&mut self, by: f64) -> bool {
        self.inner.shift(by)
    }

    fn store(&self) -> Stored {
        let ends = self.bounds.iter().flat_map(|bounds| [bounds.low, bounds.high]);
        let mut stored = self.inner.store();
        stored.0.insert(ARRAY.to_owned(), Tensor::F64(ends.collect()));
        stored
    }

    fn export(&self, graph: &Graph, features: &[Wire]) -> Option<Wire> {
        let clipped = |(&feature, &Bounds { low, high }): (&Wire, &Bounds)| match low.is_finite() {
            true => graph.at_gaps(feature, feature, graph.clip(feature, [low, high])),
            false => feature,
        };
        let features: Vec<Wire> = features.iter().zip(&self.bounds).map(clipped).collect();
        self.inner.export(graph, &features)
    }
}

impl Explainer for Clipped {
    fn importance(&self) -> Vec<f64> {
        self.inner.importance()
    }

    fn terms(&self, schema: &Schema, target: &Target) -> Vec<Settings> {
        self.inner.terms(schema, target)
    }

    fn start(&self) -> &[f64] {
        self.inner.start()
    }

    fn contributions(
        &self,
        features: &Features<'_>,
        context: &Context<'_>,
    ) -> Result<Contributions> {
        let columns = clipped_columns(features, &self.bounds);
        self.inner.contributions(&view(features, &columns), context)
    }

    fn is_exact(&self) -> bool {
        self.inner.is_exact()
    }

    fn is_clipped(&self) -> bool {
        true
    }

    fn form(&self) -> Option<Form> {
        self.inner.form()
    }
}
