//! The rule by which a model turns cells into bins, as a thing of its own.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tabmill_base::memory::zeros;
use tabmill_base::{Context, Error, Note, Observer, Result, Silent, catch_panic};
use tabmill_table::bins::{self, Binned, ColumnBins, Edges};
use tabmill_table::{Encoder, Features, Role, Rows, Schema};
use tabmill_trees::{BinArray, CudaBins};

use crate::batches::merge_notes;
use crate::needs::{Needs, Remembered};
use crate::{Input, Model, PredictOptions};

const FORMAT: u64 = 1;
const FORMAT_KEY: &str = "tabmill_binning";
const ROWS_PER_TASK: usize = 4096;

/// How a tree model turns each feature into a byte. Bin 0 is a gap or an unseen level.
#[derive(Clone, Debug)]
pub struct Binning {
    schema: Schema,
    read: Remembered,
    rules: bins::Binning,
}

/// The bins of a table, from [`Binning::transform`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bins {
    /// Row after row, one for each feature.
    pub bins: Vec<u8>,
    /// Levels that the binning did not know.
    pub notes: Vec<Note>,
}

/// JSON has no infinities, so an edge that is one is written as text.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Rule {
    Edges(Vec<Value>),
    LevelBins(Vec<u8>),
}

#[derive(Deserialize)]
struct Written {
    schema: Schema,
    read: Remembered,
    features: Vec<Rule>,
}

impl Model {
    /// The rule by which it bins its features, if it is a model that does.
    pub fn binning(&self) -> Option<Binning> {
        let schema = self.manifest.schema.clone();
        let read = self.manifest.read.clone();
        self.predictor.binning().map(|rules| Binning { schema, read, rules: rules.clone() })
    }
}

impl Binning {
    /// The columns that it takes. There is a bin for each of the features.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// How many bins each feature has, with that of gaps.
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
            let encoder = Encoder::of_model(&self.schema, self.read.notation, []);
            let needs = Needs::to_predict((&self.schema, &encoder), &self.read, &options.read);
            let mut stream = input.stream(needs, &context)?;
            let mut all = Bins { bins: vec![], notes: vec![] };
            while let Some(bins) = stream.next(&context, |table, reading, _| {
                let rows = Rows::Span(0..table.rows());
                let (features, notes) =
                    Features::new(&encoder, table, rows, reading, options.strict)?;
                merge_notes(&mut all.notes, &notes);
                self.bin(&features, &context)
            })? {
                if all.bins.is_empty() { all.bins = bins } else { all.bins.extend(bins) }
            }
            Ok(all)
        })
    }

    fn bin(&self, features: &Features<'_>, context: &Context<'_>) -> Result<Vec<u8>> {
        let width = features.width();
        let mut all = zeros(features.len() * width, "the bins")?;
        let tasks =
            features.rows().chunks(ROWS_PER_TASK).zip(all.chunks_mut(ROWS_PER_TASK * width));
        context.for_each(tasks, |(rows, out), _| {
            let mut values = vec![0.0; rows.len()];
            let mut bins = vec![0; rows.len()];
            for (column, rule) in self.rules.columns.iter().enumerate() {
                features.bin(column, rule, &rows, &mut values, &mut bins);
                out.chunks_mut(width).zip(&bins).for_each(|(row, &bin)| row[column] = bin);
            }
        })?;
        Ok(all)
    }

    /// The text that [`Self::from_json`] reads, in this version and all later ones.
    pub fn to_json(&self) -> String {
        let edge =
            |&edge: &f64| if edge.is_finite() { edge.into() } else { edge.to_string().into() };
        let rule = |rule: &ColumnBins| match rule {
            ColumnBins::Edges(edges) => Rule::Edges(edges.values().iter().map(edge).collect()),
            ColumnBins::Levels(bins) => Rule::LevelBins(bins.clone()),
        };
        let features: Vec<Rule> = self.rules.columns.iter().map(rule).collect();
        json!({ FORMAT_KEY: FORMAT, "schema": self.schema, "read": self.read, "features": features }).to_string()
    }

    /// Reads what [`Self::to_json`] wrote.
    ///
    /// # Errors
    /// If it is something else, or from a later version.
    pub fn from_json(text: &str) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::model_file(format!("this is not a binning ({cause}). Give the text of to_json"))
        };
        let value: Value = serde_json::from_str(text).map_err(|error| damaged(&error))?;
        match value[FORMAT_KEY].as_u64() {
            Some(FORMAT) => {}
            Some(2..) => {
                return Err(Error::model_file("the binning has a later format. Upgrade tabmill"));
            }
            _ => return Err(damaged(&"it has no format version")),
        }
        let Written { schema, read, features } =
            Written::deserialize(value).map_err(|e| damaged(&e))?;
        let is_whole = !features.is_empty() && features.len() == schema.features().count();
        let rules =
            schema.features().zip(features).map(|(column, rule)| match (column.role, rule) {
                (Role::Categorical, Rule::LevelBins(bins)) if bins.len() == column.levels.len() => {
                    Some(ColumnBins::Levels(bins))
                }
                (Role::Numeric | Role::Datetime, Rule::Edges(edges)) => {
                    let edge = |edge: &Value| edge.as_f64().or_else(|| edge.as_str()?.parse().ok());
                    Edges::checked(edges.iter().map(edge).collect::<Option<_>>()?)
                        .map(ColumnBins::Edges)
                }
                _ => None,
            });
        let columns = rules.collect::<Option<_>>().filter(|_| is_whole);
        let columns = columns.ok_or_else(|| damaged(&"its bins do not suit its columns"))?;
        Ok(Self { schema, read, rules: bins::Binning { columns } })
    }

    /// Takes a copy of bins that this gave, on the CUDA device that has them.
    #[doc(hidden)]
    pub fn import(&self, array: BinArray) -> Result<Binned> {
        // They describe the rows that the binning came from, not these.
        let mut schema = self.schema.clone();
        schema.columns.iter_mut().for_each(|column| column.summary = None);
        catch_panic(|| CudaBins::import(array, schema, self.rules.clone()))
    }
}

/// Whether both give the same bins for columns of the same names.
impl PartialEq for Binning {
    fn eq(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| it.schema.features().map(|c| (&c.name, c.role, c.labels())));
        self.rules == other.rules && own.eq(others)
    }
}
