//! Builds one column from many chunks of rows.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use tabmill_base::text::quoted;
use tabmill_base::{Error, Result};

use super::longer_order;
use crate::numbers::{AllMissing, Chunks, Strided, page};
use crate::{
    Coded, Codes, Column, Data, Label, Numbers, Order, Origin, Rows, SparseMatrix, Storage,
    StorageKind,
};

const MIN_BUFFERED_ROWS: usize = 256;
const MAX_BUFFERED_ROWS: usize = 1 << 16;
/// The rows that wait to be spilled take the budget divided by this, at eight bytes a cell.
const BUFFER_BUDGET_DIVISOR: usize = 16;

/// Joins the chunks of a column. In memory it keeps them as they are; under a budget it spills
/// them.
pub struct ColumnBuilder {
    name: String,
    cells: CellBuffer,
    content: Content,
    order: Option<Order>,
    zones: Option<Box<ZoneOffsets>>,
}

/// The offsets of times from UTC, up to the last chunk that had some.
struct ZoneOffsets {
    offsets: CellBuffer,
    name: Option<String>,
}

enum Content {
    /// No cell has had a value yet.
    AllMissing,
    Numbers,
    Times,
    /// Every chunk was sparse. Such a column stays in memory.
    Sparse {
        rows: usize,
        row_numbers: Vec<u32>,
        values: Vec<f64>,
    },
    /// The cells are positions among these labels.
    Codes(IndexSet<LabelKey, RandomState>, Origin),
}

struct LabelKey(Label);

impl PartialEq for LabelKey {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for LabelKey {}

impl Hash for LabelKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Label::Text(text) => text.hash(state),
            Label::Int(integer) => integer.hash(state),
            other => other.value().number().map(|number| (number + 0.0).to_bits()).hash(state),
        }
    }
}

/// Collects chunks of numbers, and spills them to disk if there is a memory budget.
struct CellBuffer {
    storage: Storage,
    max_buffered_rows: usize,
    spilled: Chunks,
    buffered: Chunks,
    /// Codes that stay in memory, which are quicker to read from one array.
    codes: Vec<u32>,
}

impl CellBuffer {
    fn new(storage: &Storage, max_buffered_rows: usize) -> Self {
        Self {
            storage: storage.clone(),
            max_buffered_rows,
            spilled: Chunks::default(),
            buffered: Chunks::default(),
            codes: Vec::new(),
        }
    }

    fn rows(&self) -> usize {
        self.spilled.rows() + self.buffered.rows()
    }

    fn pad(&mut self, rows: usize) -> Result<()> {
        self.push(Box::new(AllMissing(rows - self.rows())))
    }

    fn push(&mut self, chunk: Box<dyn Numbers>) -> Result<()> {
        self.buffered.push(chunk);
        if let Some(spill) =
            self.storage.spill().filter(|_| self.buffered.rows() >= self.max_buffered_rows)
        {
            let buffered = std::mem::take(&mut self.buffered);
            self.spilled.append(page::copy(&buffered, Some(spill))?);
        }
        Ok(())
    }

    fn push_codes(&mut self, codes: Vec<u32>) -> Result<()> {
        if self.storage.spill().is_none() {
            self.codes.extend(codes);
            return Ok(());
        }
        // A missing cell wraps round to 0, so that a page of few labels takes one byte a row.
        let shifted: Vec<u32> = codes.into_iter().map(|code| code.wrapping_add(1)).collect();
        self.push(Box::new(Strided {
            values: ndarray::Array1::from(shifted).into(),
            missing: None,
        }))
    }

    fn take(&mut self) -> Box<dyn Numbers> {
        let mut all = std::mem::take(&mut self.spilled);
        all.append(std::mem::take(&mut self.buffered));
        all.into_numbers()
    }
}

impl ColumnBuilder {
    /// An empty column, which shares the budget of `storage` equally among `columns` columns.
    pub fn new(name: impl Into<String>, storage: &Storage, columns: usize) -> Self {
        let budget = storage.spill().map_or(0, |spill| spill.budget);
        let rows = budget / BUFFER_BUDGET_DIVISOR / size_of::<f64>() / columns.max(1);
        let cells = CellBuffer::new(storage, rows.clamp(MIN_BUFFERED_ROWS, MAX_BUFFERED_ROWS));
        Self { name: name.into(), cells, content: Content::AllMissing, order: None, zones: None }
    }

    /// Adds the next rows. Numbers that are mixed with labels become labels; times cannot be mixed.
    pub fn push(&mut self, chunk: Column<'static>) -> Result<()> {
        if chunk.is_empty() {
            return Ok(());
        }
        if let Data::Coded(coded) = chunk.data() {
            self.order = longer_order(self.order.take(), coded.order.clone());
        }
        self.push_offsets(&chunk)?;
        let is_blank = match chunk.data() {
            Data::Numbers(numbers) => numbers.typical_value().is_none(),
            Data::Times(_) => false,
            Data::Coded(coded) => coded.labels.is_empty(),
        };
        let data = if is_blank { Column::all_missing("", chunk.len()).data } else { chunk.data };
        if self.push_sparse(&data)? {
            return Ok(());
        }
        match (&self.content, data) {
            (Content::Times, Data::Times(seconds)) => self.cells.push(seconds),
            (Content::AllMissing, Data::Times(seconds)) => {
                self.content = Content::Times;
                self.cells.push(seconds)
            }
            (Content::AllMissing | Content::Times, Data::Numbers(missing)) if is_blank => {
                self.cells.push(missing)
            }
            (Content::Times, _) | (_, Data::Times(_)) => Err(Error::data(format!(
                "column {} has times in some rows and other values in others. Give it one type",
                quoted(&self.name)
            ))),
            (Content::Codes(..), Data::Numbers(numbers)) => self.push_as_labels(&*numbers),
            (_, Data::Numbers(numbers)) => {
                self.content = Content::Numbers;
                self.cells.push(numbers)
            }
            (Content::Codes(..), Data::Coded(coded)) => self.push_coded(&coded),
            (_, Data::Coded(coded)) => {
                self.content = Content::Codes(IndexSet::default(), coded.origin);
                let earlier = self.cells.take();
                self.push_as_labels(&*earlier)?;
                self.push_coded(&coded)
            }
        }
    }

    fn push_offsets(&mut self, chunk: &Column<'_>) -> Result<()> {
        let Some(zoned) = chunk.zoned() else { return Ok(()) };
        let zones = self.zones.get_or_insert_with(|| {
            let offsets = CellBuffer::new(&self.cells.storage, self.cells.max_buffered_rows);
            Box::new(ZoneOffsets { offsets, name: zoned.zone.clone() })
        });
        zones.name.take_if(|name| Some(&*name) != zoned.zone.as_ref());
        zones.offsets.pad(self.cells.rows())?;
        zones.offsets.push(page::copy(&*zoned.offsets, None)?.into_numbers())
    }

    /// Takes the chunk if it and all before it are sparse. Otherwise makes the earlier ones dense,
    /// and returns `false`.
    fn push_sparse(&mut self, data: &Data<'_>) -> Result<bool> {
        let sparse = match data {
            Data::Numbers(chunk) if matches!(chunk.storage_kind(), StorageKind::Sparse(_)) => {
                Some(chunk)
            }
            _ => None,
        };
        let is_first = self.cells.rows() == 0;
        if sparse.is_some() && is_first && matches!(self.content, Content::AllMissing) {
            self.content = Content::Sparse { rows: 0, row_numbers: vec![], values: vec![] };
        }
        let Content::Sparse { rows, row_numbers, values } = &mut self.content else {
            return Ok(false);
        };
        if let Some(chunk) = sparse {
            chunk.visit_stored(0..chunk.rows(), &mut |stored_rows, stored_values| {
                row_numbers.extend(stored_rows.iter().map(|row| (*rows + row) as u32));
                values.extend(stored_values);
            });
            *rows += chunk.rows();
            return Ok(true);
        }
        let content = std::mem::replace(&mut self.content, Content::Numbers);
        self.push(Self { content, ..Self::new("", &Storage::Memory, 1) }.finish()?).map(|()| false)
    }

    fn push_as_labels(&mut self, numbers: &dyn Numbers) -> Result<()> {
        Rows::Span(0..numbers.rows()).chunks(MAX_BUFFERED_ROWS).try_for_each(|rows| {
            let values = rows.iter().map(|row| numbers.value(row));
            self.push_coded(&Coded::from_values(values, Origin::Typed))
        })
    }

    fn push_coded(&mut self, chunk: &Coded) -> Result<()> {
        let Content::Codes(labels, origin) = &mut self.content else { return Ok(()) };
        if chunk.origin == Origin::Declared {
            *origin = Origin::Declared;
        }
        // Labels that no row uses are dropped.
        let mut new_codes = vec![None; chunk.labels.len()];
        let mut codes = Vec::new();
        codes.reserve_exact(chunk.codes.len());
        chunk.codes.visit(&Rows::Span(0..chunk.codes.len()), |code| {
            codes.push(new_codes.get_mut(code as usize).map_or(Coded::MISSING, |new_code| {
                let label = || LabelKey(chunk.labels[code as usize].clone());
                *new_code.get_or_insert_with(|| labels.insert_full(label()).0 as u32)
            }));
        });
        self.cells.push_codes(codes)
    }

    /// The whole column.
    pub fn finish(mut self) -> Result<Column<'static>> {
        Ok(match self.content {
            Content::AllMissing | Content::Numbers => {
                Column::from_numbers(self.name, self.cells.take())
            }
            Content::Times => {
                let times = Column::from_numbers(self.name, self.cells.take());
                match self.zones {
                    Some(mut zones) => {
                        zones.offsets.pad(times.len())?;
                        let offsets = Column::from_numbers("", zones.offsets.take());
                        times.into_zoned(offsets, zones.name.as_deref())
                    }
                    None => times.into_times(),
                }
            }
            Content::Sparse { rows, row_numbers, values } => {
                let offsets = vec![0, values.len()];
                SparseMatrix::from_columns(rows, offsets, row_numbers.into(), values.into())?
                    .into_columns([self.name])
                    .remove(0)
            }
            Content::Codes(labels, origin) => {
                let codes = match self.cells.storage {
                    Storage::Memory => Codes::Memory(self.cells.codes),
                    Storage::Disk(_) => Codes::Paged(Arc::from(self.cells.take())),
                };
                let labels = labels.into_iter().map(|key| key.0).collect();
                Column::coded(self.name, Coded::new(codes, labels, origin)).with_order(self.order)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    fn sparse(rows: usize) -> Column<'static> {
        let matrix = SparseMatrix::from_columns(rows, vec![0, 1], vec![1].into(), vec![2.5].into());
        matrix.unwrap().into_columns(["c".to_owned()]).remove(0)
    }

    #[test]
    fn chunks_of_any_kind_give_the_cells_that_they_had_in_memory_and_on_disk() {
        type Make = fn() -> Column<'static>;
        let integers: Make = || Column::numbers("c", (0..300).collect::<Vec<i32>>());
        let floats: Make = || Column::numbers("c", vec![0.1, f64::NAN]);
        let words: Make = || Column::values("c", [Some("b"), None, Some("a")].repeat(200));
        let times: Make = || Column::numbers("c", vec![1e9; 400]).into_times();
        let missing: Make = || Column::all_missing("c", 70);
        let sparse_chunk: Make = || sparse(300);
        let orders = [
            vec![missing, integers, floats, integers, missing],
            vec![missing, integers, words, floats, missing, words],
            vec![missing, times, missing, times],
            vec![sparse_chunk, sparse_chunk],
            vec![sparse_chunk, sparse_chunk, floats, sparse_chunk, words],
        ];
        let cells = |column: &Column<'_>| -> Vec<Option<String>> {
            (0..column.len())
                .map(|row| column.value(row).label().map(|label| label.level()))
                .collect()
        };
        for storage in [Storage::Memory, Storage::new(Some(1), None).unwrap()] {
            for order in &orders {
                let mut builder = ColumnBuilder::new("c", &storage, 1);
                order.iter().for_each(|make| builder.push(make()).unwrap());
                let expected: Vec<_> = order.iter().flat_map(|make| cells(&make())).collect();
                let column = builder.finish().unwrap();
                assert_eq!(
                    [cells(&column), cells(&column.borrowed().to_owned())],
                    [&expected[..]; 2]
                );
            }
        }
    }

    #[test]
    fn sparse_chunks_stay_sparse_and_times_mix_with_nothing() {
        let mut builder = ColumnBuilder::new("c", &Storage::Memory, 1);
        [sparse(5), sparse(3)].into_iter().for_each(|chunk| builder.push(chunk).unwrap());
        let column = builder.finish().unwrap();
        assert!(
            matches!(column.data(), Data::Numbers(n) if n.storage_kind() == StorageKind::Sparse(2))
        );
        assert_eq!(column.value(6), Value::Float(2.5));

        let mut builder = ColumnBuilder::new("c", &Storage::Memory, 1);
        builder.push(Column::numbers("c", vec![1.0])).unwrap();
        assert!(builder.push(Column::numbers("c", vec![1.0]).into_times()).is_err());
    }
}
