//! A table of named columns.

use std::sync::Arc;

use foldhash::HashMap;
use tabmill_base::text::{count, quoted, suggestion};
use tabmill_base::{Error, Result};

use crate::binning::Binned;
use crate::parse::{NotationResolver, TableEvidence};
use crate::{Column, Data, Label, Origin};

/// Columns of equal length. They may borrow their values.
#[derive(Debug)]
pub struct Table<'a> {
    columns: Vec<Column<'a>>,
    rows: usize,
    /// `None` for a name that several columns have, which is an error only once it is needed.
    positions: HashMap<String, Option<usize>>,
    /// How many of the first columns came from an array, and so have generated names.
    unnamed: Option<usize>,
    /// What the text file that it came from showed about its notation.
    pub(crate) evidence: Option<TableEvidence>,
    /// Its features, if they are bins. The columns then hold only the target and the like.
    binned: Option<Arc<Binned>>,
}

impl<'a> Table<'a> {
    /// A table of `columns`.
    ///
    /// # Errors
    /// If their lengths differ.
    pub fn new(columns: impl IntoIterator<Item = Column<'a>>) -> Result<Self> {
        let mut table = Self::with_rows(0);
        columns.into_iter().try_for_each(|column| table.push(column))?;
        Ok(table)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// All columns, in order.
    pub fn columns(&self) -> &[Column<'a>] {
        &self.columns
    }

    /// The column called `name`.
    ///
    /// # Errors
    /// If there is none, or more than one.
    pub fn column(&self, name: &str) -> Result<&Column<'a>> {
        match self.positions.get(name) {
            Some(Some(position)) => Ok(&self.columns[*position]),
            Some(None) => Err(Error::data(format!(
                "more than one column is called {}. Rename or remove all but one",
                quoted(name)
            ))),
            None => Err(Error::data(format!(
                "there is no column {}. {}",
                quoted(name),
                suggestion(name, self.columns.iter().map(Column::name))
            ))),
        }
    }
}

#[doc(hidden)]
impl<'a> Table<'a> {
    /// A table that has rows but no columns yet.
    pub fn with_rows(rows: usize) -> Self {
        Self {
            columns: Vec::new(),
            rows,
            positions: HashMap::default(),
            unnamed: None,
            evidence: None,
            binned: None,
        }
    }

    pub fn from_bins(binned: Arc<Binned>) -> Self {
        Self { rows: binned.rows, binned: Some(binned), ..Self::with_rows(0) }
    }

    pub fn binned(&self) -> Option<&Binned> {
        self.binned.as_deref()
    }

    /// Marks the names so far as generated, so that a model matches those columns by position.
    pub fn unnamed(self) -> Self {
        Self { unnamed: Some(self.columns.len()), ..self }
    }

    pub fn unnamed_columns(&self) -> Option<&[Column<'a>]> {
        self.unnamed.map(|count| &self.columns[..count])
    }

    pub fn into_columns(self) -> Vec<Column<'a>> {
        self.columns
    }

    pub fn contains(&self, name: &str) -> bool {
        self.positions.contains_key(name)
    }

    pub fn push(&mut self, column: Column<'a>) -> Result<()> {
        let bins = self.binned.as_ref().map(|_| "the array of bins".to_owned());
        if column.len() != self.rows
            && let Some(first) = bins.or_else(|| Some(quoted(self.columns.first()?.name())))
        {
            return Err(Error::data(format!(
                "{} has {} but {first} has {}. Give every column one value for each row",
                quoted(column.name()),
                count(column.len(), "row"),
                count(self.rows, "row"),
            )));
        }
        self.rows = column.len();
        let position = self.positions.entry(column.name.clone());
        position.and_modify(|known| *known = None).or_insert(Some(self.columns.len()));
        self.columns.push(column);
        Ok(())
    }
}

impl NotationResolver {
    /// Records the formats that are proven by the text columns that `may_vote`.
    pub fn collect_votes(&mut self, table: &Table<'_>, may_vote: impl Fn(&str) -> bool) {
        self.table_evidence = table.evidence.unwrap_or(self.table_evidence);
        for column in table.columns() {
            if let Data::Coded(coded) = column.data()
                && coded.origin != Origin::Declared
                && may_vote(column.name())
            {
                self.vote_cells(coded.labels.iter().filter_map(Label::text));
            }
        }
    }
}
