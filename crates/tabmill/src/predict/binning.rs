//! A tree model's mapping from cells to bins, which can be saved and applied without the model.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Error, Note, Observer, Result, Silent, catch_panic};
use tabmill_table::bins::{self, ColumnBins, Edges};
use tabmill_table::{Encoder, Features, Role, RowBinner, Rows, Schema};

use crate::data::read_plan::{ReadPlan, ReadSettings};
use crate::predict::batches::merge_notes;
use crate::{Input, Model, PredictOptions};

const FORMAT: u64 = 1;
const FORMAT_KEY: &str = "tabmill_binning";
const ROWS_PER_TASK: usize = 4096;

/// How a tree model maps each feature to a one-byte bin. Bin 0 holds missing values and unseen
/// levels.
#[derive(Clone, Debug)]
pub struct Binning {
    pub(super) schema: Schema,
    pub(super) read: ReadSettings,
    pub(super) rules: bins::Binning,
}

/// The bins of a table, from [`Binning::transform`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bins {
    /// A row-major matrix with one bin for each row and feature.
    pub bins: Vec<u8>,
    /// Notes about levels that the binning has not seen.
    pub notes: Vec<Note>,
}

/// The JSON form of one feature's bins. JSON has no infinities, so an infinite edge is a string.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredColumnBins {
    Edges(Vec<Value>),
    LevelBins(Vec<u8>),
}

#[derive(Deserialize)]
struct StoredBinning {
    schema: Schema,
    read: ReadSettings,
    features: Vec<StoredColumnBins>,
}

impl Model {
    /// The model's binning, or `None` if the model does not bin its features.
    pub fn binning(&self) -> Option<Binning> {
        let schema = self.manifest.schema.clone();
        let read = self.manifest.read.clone();
        let rules = self.predictor.trees()?.binning()?;
        Some(Binning { schema, read, rules: rules.clone() })
    }
}

impl Binning {
    /// The input columns. Each feature among them gets one bin in every row.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The number of bins of each feature, including the bin for missing values.
    pub fn counts(&self) -> Vec<usize> {
        self.rules.columns.iter().map(ColumnBins::count).collect()
    }

    /// Bins a table as the model would.
    ///
    /// # Errors
    /// As for [`Model::predict`].
    pub fn transform<'a>(&self, input: impl Into<Input<'a>>) -> Result<Bins> {
        self.transform_with(input.into(), &PredictOptions::default(), &Silent)
    }

    /// [`Self::transform`] with options.
    ///
    /// # Errors
    /// Also if `observer` interrupts.
    pub fn transform_with(
        &self,
        input: Input<'_>,
        options: &PredictOptions,
        observer: &dyn Observer,
    ) -> Result<Bins> {
        catch_panic(|| {
            let context = Context::new(options.threads, observer)?;
            let encoder = Encoder::for_model(&self.schema, self.read.notation, []);
            let plan = ReadPlan::for_prediction(&self.schema, &encoder, &self.read, &options.read);
            let mut stream = input.stream(plan, &context)?;
            let mut result = Bins { bins: vec![], notes: vec![] };
            while let Some(bins) = stream.next(&context, |table, resolver, _| {
                let rows = Rows::Span(0..table.rows());
                let (features, notes) =
                    Features::new(&encoder, table, rows, resolver, options.strict)?;
                merge_notes(&mut result.notes, &notes);
                self.bin(&features, &context)
            })? {
                if result.bins.is_empty() { result.bins = bins } else { result.bins.extend(bins) }
            }
            Ok(result)
        })
    }

    fn bin(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u8>> {
        let width = features.width();
        let mut matrix = zeros(features.len() * width, "the bins")?;
        let tasks =
            features.rows().chunks(ROWS_PER_TASK).zip(matrix.chunks_mut(ROWS_PER_TASK * width));
        context.for_each(tasks, |(rows, out), _| {
            let mut bins = vec![0; rows.len()];
            let mut binner = RowBinner::new(features, rows, context.simd);
            for (column, rule) in self.rules.columns.iter().enumerate() {
                binner.bin(column, rule, &mut bins);
                out.chunks_mut(width).zip(&bins).for_each(|(row, &bin)| row[column] = bin);
            }
        })?;
        Ok(matrix)
    }

    /// Serialises the binning. This and every later version read it with [`Self::from_json`].
    pub fn to_json(&self) -> String {
        let edge =
            |&edge: &f64| if edge.is_finite() { edge.into() } else { edge.to_string().into() };
        let rule = |rule: &ColumnBins| match rule {
            ColumnBins::Edges(edges) => {
                StoredColumnBins::Edges(edges.values().iter().map(edge).collect())
            }
            ColumnBins::Levels(bins) => StoredColumnBins::LevelBins(bins.clone()),
        };
        let features: Vec<StoredColumnBins> = self.rules.columns.iter().map(rule).collect();
        json!({ FORMAT_KEY: FORMAT, "schema": self.schema, "read": self.read, "features": features }).to_string()
    }

    /// Reads what [`Self::to_json`] wrote.
    ///
    /// # Errors
    /// If the text is not a binning, or was written by a later version.
    pub fn from_json(text: &str) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::model_file(format!("this is not a binning ({cause}). Give the text of to_json"))
        };
        let value: Value = serde_json::from_str(text).map_err(|error| invalid(&error))?;
        match value[FORMAT_KEY].as_u64() {
            Some(FORMAT) => {}
            Some(2..) => {
                return Err(Error::model_file("the binning has a later format. Upgrade tabmill"));
            }
            _ => return Err(invalid(&"it has no format version")),
        }
        let StoredBinning { schema, read, features } =
            StoredBinning::deserialize(value).map_err(|error| invalid(&error))?;
        let has_all_features = !features.is_empty() && features.len() == schema.features().count();
        let rules =
            schema.features().zip(features).map(|(column, rule)| match (column.role, rule) {
                (Role::Categorical, StoredColumnBins::LevelBins(bins))
                    if bins.len() == column.levels.len() =>
                {
                    Some(ColumnBins::Levels(bins))
                }
                (Role::Numeric | Role::Datetime, StoredColumnBins::Edges(edges)) => {
                    let edge = |edge: &Value| edge.as_f64().or_else(|| edge.as_str()?.parse().ok());
                    Edges::checked(edges.iter().map(edge).collect::<Option<_>>()?)
                        .map(ColumnBins::Edges)
                }
                _ => None,
            });
        let columns = rules.collect::<Option<_>>().filter(|_| has_all_features);
        let columns = columns.ok_or_else(|| invalid(&"its bins do not suit its columns"))?;
        Ok(Self { schema, read, rules: bins::Binning { columns } })
    }
}

/// Two binnings are equal if they give the same bins for columns of the same names.
impl PartialEq for Binning {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|binning| {
            binning.schema.features().map(|column| (&column.name, column.role, column.labels()))
        });
        self.rules == other.rules && ours.eq(theirs)
    }
}
