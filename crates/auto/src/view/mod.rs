//! The columns that one learner sees: the features, with those that are made from them.

pub mod embedding;
mod grams;
mod made;

pub use grams::hash;
use serde::{Deserialize, Serialize};
use tabmill_base::{Context, Result};
use tabmill_learn::Training;
use tabmill_learn::onnx::{Graph, Wire};
use tabmill_table::{Column, ColumnSchema, Computed, Data, Features, Numbers, Role, Rows, Schema};

use self::embedding::{Embedding, Pretrained};
use self::grams::Grams;
use self::made::{Formula, Made};

const MOST_DATES: usize = 8;
const GRAMS_IN_ALL: usize = 2000;
const FEWEST_GRAMS: usize = 250;
/// The most important numeric columns that are paired with each other, and that are grouped.
const PAIRED: [usize; 2] = [5, 3];
const GROUPING: usize = 2;
const FEWEST_GROUPS: usize = 4;
/// In all, and for each feature. Importance has seen the held-out rows, so on fewer a choice by it
/// would flatter the score.
const ROWS_TO_CHOOSE: [usize; 2] = [500, 20];

/// The features come first, then the made columns, then the grams, then the embeddings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub hides_text: bool,
    made: Vec<Made>,
    grams: Vec<Grams>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embedding: Option<Embedding>,
}

/// The columns of a view for one table.
pub struct Seen<'a> {
    source: &'a Features<'a>,
    /// None if that is all.
    shown: Option<Vec<usize>>,
    more: Vec<Column<'a>>,
}

impl Seen<'_> {
    pub fn features(&self) -> Features<'_> {
        let Some(shown) = &self.shown else {
            return self.source.select(self.source.rows().clone());
        };
        let more = self.more.iter().filter_map(|column| match column.data() {
            Data::Numbers(numbers) => Some(&**numbers as &dyn Numbers),
            _ => None,
        });
        self.source.with(shown.iter().map(|&own| self.source.column(own)).chain(more))
    }
}

/// The features of a `role` that may be made into others. One that is monotone may not.
fn of_role(Training { schema, directions, .. }: Training<'_>, role: Role) -> Vec<usize> {
    let is_free = |feature: usize| directions.get(feature).is_none_or(Option::is_none);
    schema
        .features()
        .enumerate()
        .filter(|own| own.1.role == role && is_free(own.0))
        .map(|own| own.0)
        .collect()
}

fn pairs(features: &[usize]) -> impl Iterator<Item = [usize; 2]> {
    (0..features.len())
        .flat_map(move |later| features[..later].iter().map(move |&own| [own, features[later]]))
}

impl View {
    /// The features alone, but for text.
    pub fn without_text(schema: &Schema) -> Self {
        Self { hides_text: schema.features().any(|own| own.role == Role::Text), ..Self::default() }
    }

    /// With the parts of dates, the time between them, and the grams of text.
    pub fn usual(training: Training<'_>, context: &Context<'_>) -> Result<Self> {
        let features = training.examples.features;
        let mut dates = of_role(training, Role::Datetime);
        dates.truncate(MOST_DATES);
        let parts = dates
            .iter()
            .flat_map(|&own| Formula::OF_DATES.map(|formula| Made { features: [own; 2], formula }));
        let between = pairs(&dates).map(|features| Made { features, formula: Formula::Difference });
        let texts = of_role(training, Role::Text);
        let grams = |&own: &usize| {
            Grams::fit(features, own, (GRAMS_IN_ALL / texts.len()).max(FEWEST_GRAMS), context)
        };
        Ok(Self {
            made: parts.chain(between).filter(|own| own.varies(features)).collect(),
            grams: texts.iter().map(grams).collect::<Result<_>>()?,
            ..Self::without_text(training.schema)
        })
    }

    /// Also with the vectors that a `model` gives for each text.
    pub fn embedded(self, model: Pretrained) -> Self {
        let features = self.grams.iter().map(|own| own.feature).collect();
        Self { embedding: Some(Embedding::new(features, model)), ..self }
    }

    /// For a learner that takes each column as a token.
    pub fn without_grams(&self) -> Self {
        Self { grams: Vec::new(), ..self.clone() }
    }

    /// The feature of each column that is embedded.
    pub fn of_embeddings(&self) -> impl Iterator<Item = usize> {
        self.embedding.iter().flat_map(Embedding::owners)
    }

    /// Also with arithmetic and group means among the features of the most `importance`.
    pub fn enriched(&self, training: Training<'_>, importance: &[f64]) -> Self {
        let features = training.examples.features;
        let columns: Vec<_> = training.schema.features().collect();
        if features.len() < ROWS_TO_CHOOSE[0].max(ROWS_TO_CHOOSE[1] * features.width()) {
            return self.clone();
        }
        let leading = |role: Role, suits: fn(&ColumnSchema) -> bool, most: usize| {
            let mut all = of_role(training, role);
            all.retain(|&own| importance[own] > 0.0 && suits(columns[own]));
            all.sort_by(|&a, &b| importance[b].total_cmp(&importance[a]));
            all.truncate(most);
            all
        };
        let is_quantity =
            |own: &ColumnSchema| own.summary.as_ref().is_some_and(|own| own.cuts.len() > 2);
        let numbers = leading(Role::Numeric, is_quantity, PAIRED[0]);
        let mut made = Vec::new();
        made.extend(
            pairs(&numbers)
                .flat_map(|features| Formula::OF_PAIRS.map(|formula| Made { features, formula })),
        );
        for group in leading(Role::Categorical, |own| own.levels.len() >= FEWEST_GROUPS, GROUPING) {
            for &number in numbers.iter().take(PAIRED[1]) {
                made.extend(Made::of_groups(
                    features,
                    [group, number],
                    columns[group].levels.len(),
                ));
            }
        }
        made.retain(|own| own.varies(features));
        Self { made: [self.made.clone(), made].concat(), ..self.clone() }
    }

    /// The number of columns that it adds.
    pub fn added(&self) -> usize {
        self.made.len()
            + self.grams.iter().map(Grams::width).sum::<usize>()
            + self.of_embeddings().count()
    }

    pub fn is_sound(&self, schema: &Schema) -> bool {
        let columns: Vec<_> = schema.features().collect();
        let texts = self.grams.iter().map(|own| own.feature).chain(self.of_embeddings());
        self.made.iter().all(|own| own.is_sound(&columns))
            && self.embedding.iter().all(Embedding::is_sound)
            && { texts }.all(|own| columns.get(own).is_some_and(|own| own.role == Role::Text))
            && !self.owners(schema).is_empty()
    }

    /// For each of its columns, the two features that share its credit. Most are one twice.
    pub fn owners(&self, schema: &Schema) -> Vec<[usize; 2]> {
        let shown = schema
            .features()
            .enumerate()
            .filter(|own| !self.hides_text || own.1.role != Role::Text);
        let grams = self.grams.iter().flat_map(|own| vec![[own.feature; 2]; own.width()]);
        shown
            .map(|own| [own.0; 2])
            .chain(self.made.iter().map(|own| own.features))
            .chain(grams)
            .chain(self.of_embeddings().map(|own| [own; 2]))
            .collect()
    }

    /// That of its columns. The added ones have no summaries.
    pub fn schema(&self, schema: &Schema) -> Schema {
        let names: Vec<_> = schema.features().map(|own| &own.name).collect();
        let mut own = schema.clone();
        for column in own.columns.iter_mut().filter(|own| self.hides_text && own.role == Role::Text)
        {
            column.role = Role::Dropped;
        }
        let owners = self.owners(schema);
        let added = owners[owners.len() - self.added()..].iter().enumerate();
        own.columns
            .extend(added.map(|(number, own)| {
                ColumnSchema::numeric(format!("{} #{number}", names[own[0]]))
            }));
        own
    }

    /// Its columns, at least at `rows`.
    pub fn of<'a>(
        &'a self,
        source: &'a Features<'a>,
        rows: &Rows<'_>,
        context: &Context<'_>,
    ) -> Result<Seen<'a>> {
        if *self == Self::default() {
            return Ok(Seen { source, shown: None, more: Vec::new() });
        }
        source.require_values("this model")?;
        let computed = |own: &'a Made| {
            let read = move |rows: &Rows<'_>, out: &mut [f64]| own.read(source, rows, out);
            Column::of_numbers("", Box::new(Computed(source.rows().span().end, read)))
        };
        let mut more: Vec<_> = self.made.iter().map(computed).collect();
        for grams in &self.grams {
            more.extend(grams.columns(source, rows, context)?);
        }
        if let Some(embedding) = &self.embedding {
            more.extend(embedding.columns(source, rows, context)?);
        }
        let shown = (0..source.width()).filter(|&own| !self.hides_text || !source.is_text(own));
        Ok(Seen { source, shown: Some(shown.collect()), more })
    }

    /// The same in a `graph`, unless it has to do with text or dates.
    pub fn export(&self, graph: &Graph, features: &[Wire]) -> Option<Vec<Wire>> {
        (!self.hides_text).then_some(())?;
        let made = self
            .made
            .iter()
            .map(|own| own.formula.export(graph, own.features.map(|own| features[own])));
        features.iter().copied().map(Some).chain(made).collect()
    }

    /// The same for one row of a table that has no text.
    pub fn of_row(&self, row: &[f64], out: &mut Vec<f64>) {
        out.clear();
        out.extend(row);
        out.extend(
            self.made.iter().map(|own| own.formula.of(row[own.features[0]], row[own.features[1]])),
        );
    }
}
