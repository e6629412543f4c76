//! The sheets, cells and merged regions of a workbook, in any format that calamine reads.

use std::io::{BufReader, Read};

use calamine::{
    Data, DataRef, Dimensions, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx,
};
use memchr::memmem;
use tabmill_base::text::{listed, quoted, suggestion};
use tabmill_base::{Context, Error, Result};
use zip::ZipArchive;

use super::cells::{self, DecimalMarks, Row};
use super::{check_size, ods};
use crate::read::bytes::{SeekableBytes, read_block};
use crate::read::errors::damaged;
use crate::read::memory;

const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: u32 = 1 << 14;
/// A sheet with at most this many cells, each in a row of its own, holds text and not a table.
const MAX_LINES: usize = 30;
/// calamine keeps shared strings, and all cells of an ods file, in a few times their XML's size.
const BYTES_PER_XML_BYTE: usize = 3;
/// calamine keeps every cell of a binary format twice, with space for a formula.
const BYTES_PER_BINARY_BYTE: usize = 16;

type Archive = ZipArchive<BufReader<SeekableBytes>>;
type Position = (u32, u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::read) enum Format {
    Xlsx,
    Xlsb,
    Xls,
    Ods,
}

impl Format {
    /// The format of a zip archive whose members have these names, or `None` if it is no workbook.
    pub fn from_members(names: &[String]) -> Option<Self> {
        let has = |end: &str| names.iter().any(|name| name.to_lowercase().ends_with(end));
        if has("workbook.bin") {
            Some(Self::Xlsb)
        } else if has("[content_types].xml") || has("workbook.xml") {
            Some(Self::Xlsx)
        } else {
            (has("mimetype") && has("content.xml")).then_some(Self::Ods)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Xlsx => "xlsx",
            Self::Xlsb => "xlsb",
            Self::Xls => "xls",
            Self::Ods => "ods",
        }
    }
}

/// What a sheet holds. A table is preferred to a few lines of text, such as a "Read me" sheet.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Lines,
    Table,
}

impl Content {
    /// Classifies a sheet from the row index of each of its cells, in order.
    fn from_rows(rows: impl Iterator<Item = usize>) -> Option<Self> {
        let rows: Vec<usize> = rows.take(MAX_LINES + 1).collect();
        let is_table = rows.len() > MAX_LINES || rows.windows(2).any(|pair| pair[0] == pair[1]);
        rows.first().map(|_| if is_table { Self::Table } else { Self::Lines })
    }
}

/// Tracks what the formulas of a sheet have stored. A program that cannot calculate stores nothing,
/// or the same placeholder for all: 0 in xlsx, and empty text in the other formats.
#[derive(Default)]
struct Formulas {
    has_result: bool,
    has_placeholder: bool,
    has_unsaved: bool,
    rejects_placeholders: bool,
}

pub(super) struct Workbook {
    pub format: Format,
    sheets: Sheets<BufReader<SeekableBytes>>,
    /// `None` for xls, which is not a zip archive.
    archive: Option<Archive>,
    formulas: Formulas,
}

impl Workbook {
    pub fn open(bytes: SeekableBytes) -> Result<Self> {
        let mut archive = ZipArchive::new(BufReader::new(bytes.clone())).ok();
        let names = archive.as_ref().map(member_names).unwrap_or_default();
        let format = Format::from_members(&names).unwrap_or(Format::Xls);
        let mut needed_bytes = bytes.length as usize * BYTES_PER_BINARY_BYTE;
        if let Some(archive) = archive.as_mut().filter(|_| format != Format::Xls) {
            check_size(archive.decompressed_size().unwrap_or(0))?;
            let member_bytes = |(index, name): (usize, &String)| {
                let factor = match name.to_lowercase().rsplit('/').next()? {
                    "sharedstrings.xml" | "content.xml" => BYTES_PER_XML_BYTE,
                    name if name.ends_with(".bin") => BYTES_PER_BINARY_BYTE,
                    _ => return None,
                };
                Some((archive.by_index_raw(index).ok()?.size() as usize).saturating_mul(factor))
            };
            needed_bytes =
                names.iter().enumerate().filter_map(member_bytes).fold(0, usize::saturating_add);
        }
        memory::check(needed_bytes, 0)?;
        let reader = BufReader::new(bytes);
        let sheets = match format {
            Format::Xlsx => Xlsx::new(reader).map(Sheets::Xlsx).map_err(|error| error.to_string()),
            Format::Xlsb => Xlsb::new(reader).map(Sheets::Xlsb).map_err(|error| error.to_string()),
            Format::Xls => Xls::new(reader).map(Sheets::Xls).map_err(|error| error.to_string()),
            Format::Ods => Ods::new(reader).map(Sheets::Ods).map_err(|error| error.to_string()),
        };
        let sheets = sheets.map_err(|cause| {
            Error::data(format!(
                "this cannot be opened as an {} workbook ({cause}). Save the table again, with no \
                 password",
                format.name()
            ))
        })?;
        Ok(Self { format, sheets, archive, formulas: Formulas::default() })
    }

    /// The name of the `requested` sheet, or else of the only visible sheet that holds a table.
    pub fn chosen_sheet(&mut self, requested: Option<&str>) -> Result<String> {
        let names = self.sheets.sheet_names();
        if let Some(requested) = requested {
            let by_number = || names.get(requested.parse::<usize>().ok()?.checked_sub(1)?);
            let found = names.iter().find(|name| *name == requested).or_else(by_number);
            return found.cloned().ok_or_else(|| {
                let hint = suggestion(requested, &names);
                Error::data(format!("there is no sheet {}. {hint}", quoted(requested)))
            });
        }
        let mut filled = Vec::new();
        for sheet in self.sheets.sheets_metadata().to_vec() {
            let is_shown =
                sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible;
            if is_shown && let Some(content) = self.content(&sheet.name)? {
                filled.push((sheet.name, content));
            }
        }
        let fullest = filled.iter().map(|(_, content)| *content).max();
        let filled = filled.into_iter().filter(|(_, content)| Some(*content) == fullest);
        let filled: Vec<String> = filled.map(|(name, _)| name).collect();
        match &filled[..] {
            [only] => Ok(only.clone()),
            [] => {
                Err(Error::data("the workbook is empty. A table needs a row of names, then rows"))
            }
            [first, ..] => Err(Error::data(format!(
                "the workbook has several sheets: {}. Name one, as in sheet={} (--read, or read=)",
                listed(&filled),
                quoted(first)
            ))),
        }
    }

    /// `None` if the sheet has no cell.
    fn content(&mut self, sheet: &str) -> Result<Option<Content>> {
        let format = self.format.name();
        let Sheets::Xlsx(book) = &mut self.sheets else {
            let range =
                self.sheets.worksheet_range(sheet).map_err(|error| damaged(format, error))?;
            return Ok(Content::from_rows(range.used_cells().map(|(row, ..)| row)));
        };
        let mut cells =
            book.worksheet_cells_reader(sheet).map_err(|error| damaged(format, error))?;
        let mut failure = None;
        let cells =
            std::iter::from_fn(|| cells.next_cell().map_err(|error| failure = Some(error)).ok()?);
        let cells = cells.filter(|cell| *cell.get_value() != DataRef::Empty);
        let content = Content::from_rows(cells.map(|cell| cell.get_position().0 as usize));
        failure.map_or(Ok(content), |error| Err(damaged(format, error)))
    }

    pub fn merged_regions(
        &mut self,
        sheet: &str,
        context: &Context<'_>,
    ) -> Result<Vec<Dimensions>> {
        // Parsing the regions takes as long as reading the cells, so first search for their tag.
        let is_sheet = |name: &str| name.ends_with(".xml") && !name.ends_with("sharedstrings.xml");
        if self.format == Format::Xlsx
            && !self.archive_contains(is_sheet, "mergeCell", Some(context))?
        {
            return Ok(Vec::new());
        }
        let format = self.format.name();
        let regions = match (&mut self.sheets, &mut self.archive) {
            (Sheets::Xlsx(book), _) => {
                book.merge_cells_by_sheet_name(sheet).map_err(|error| damaged(format, error))
            }
            (Sheets::Xlsb(book), _) => {
                book.merge_cells_by_sheet_name(sheet).map_err(|error| damaged(format, error))
            }
            (Sheets::Xls(book), _) => {
                book.merge_cells_by_sheet_name(sheet).map_err(|error| damaged(format, error))
            }
            (Sheets::Ods(_), Some(archive)) => {
                let content =
                    archive.by_name("content.xml").map_err(|error| damaged(format, error))?;
                ods::merged_regions(BufReader::new(content), sheet)
                    .map_err(|error| damaged(format, error))
            }
            (Sheets::Ods(_), None) => Ok(Vec::new()),
        };
        let is_valid = |Dimensions { start, end }: &Dimensions| {
            start.0 <= end.0 && start.1 <= end.1 && end.1 < MAX_COLUMNS
        };
        Ok(regions?.into_iter().filter(is_valid).collect())
    }

    /// Whether `text` occurs in an archive member whose lower-case name passes `is_selected`.
    fn archive_contains(
        &mut self,
        is_selected: impl Fn(&str) -> bool,
        text: &str,
        context: Option<&Context<'_>>,
    ) -> Result<bool> {
        let Some(archive) = &mut self.archive else { return Ok(false) };
        let names = member_names(archive).into_iter().enumerate();
        let mut block = Vec::new();
        for (index, _) in names.filter(|(_, name)| is_selected(&name.to_lowercase())) {
            let mut file =
                archive.by_index(index).map_err(|error| damaged(self.format.name(), error))?;
            let mut tail = Vec::new();
            while read_block(&mut tail.as_slice().chain(&mut file), &mut block)? > tail.len() {
                context.map_or(Ok(()), Context::check)?;
                if memmem::find(&block, text.as_bytes()).is_some() {
                    return Ok(true);
                }
                tail = block[block.len().saturating_sub(text.len())..].to_vec();
            }
        }
        Ok(false)
    }

    /// Returns whether the formulas visited so far store only placeholders. If so, later visits
    /// treat them as unsaved.
    pub fn detect_placeholders(&mut self) -> Result<bool> {
        let is_workbook = |name: &str| name.ends_with("workbook.xml");
        self.formulas.rejects_placeholders = self.formulas.has_placeholder
            && !self.formulas.has_result
            && (self.format != Format::Xlsx
                || self.archive_contains(is_workbook, "fullCalcOnLoad=\"1\"", None)?);
        Ok(self.formulas.rejects_placeholders)
    }

    pub fn has_unsaved_formulas(&self) -> bool {
        self.formulas.has_unsaved
    }

    /// Visits each row that has a cell, from the top.
    pub fn visit_rows(
        &mut self,
        sheet: &str,
        marks: &mut DecimalMarks,
        context: &Context<'_>,
        visit: &mut dyn FnMut(&mut Row) -> Result<()>,
    ) -> Result<()> {
        let format = self.format.name();
        let mut row = Row::default();
        let mut visited = 0_u64;
        self.visit_cells(sheet, &mut |(index, column), text| {
            visited += 1;
            if visited.is_multiple_of(4096) {
                context.check()?;
            }
            if text.is_empty() {
                return Ok(());
            }
            let is_in_order = (index, column as usize) >= (row.index, row.cells.len());
            if !is_in_order || index >= MAX_ROWS || column >= MAX_COLUMNS {
                return Err(damaged(format, "its cells are out of order"));
            }
            if index > row.index && !row.cells.is_empty() {
                visit(&mut row)?;
                row.cells.clear();
            }
            row.index = index;
            row.cells.resize(column as usize, String::new());
            row.cells.push(marks.normalize(text, index, column));
            Ok(())
        })?;
        if row.cells.is_empty() { Ok(()) } else { visit(&mut row) }
    }

    fn visit_cells(
        &mut self,
        sheet: &str,
        visit: &mut dyn FnMut(Position, String) -> Result<()>,
    ) -> Result<()> {
        let format = self.format.name();
        let formulas = &mut self.formulas;
        if let Sheets::Xlsx(book) = &mut self.sheets {
            let mut reader =
                book.worksheet_cells_reader(sheet).map_err(|error| damaged(format, error))?;
            while let Some(cell) =
                reader.next_cell_with_formula_metadata().map_err(|error| damaged(format, error))?
            {
                let is_zero = match &cell.value {
                    DataRef::DateTime(time) => time.as_f64() == 0.0,
                    value => *value == DataRef::Float(0.0),
                };
                let is_unsaved = cell.formula.is_some()
                    && formulas.record(cell.value == DataRef::Empty, is_zero);
                let (row, column) = cell.pos;
                visit(cell.pos, cells::text_of(&cell.value, is_unsaved, row, column))?;
            }
            return Ok(());
        }
        let values = self.sheets.worksheet_range(sheet).map_err(|error| damaged(format, error))?;
        // A formula that calamine cannot decode does not stop its value from being read.
        let sources = self.sheets.worksheet_formula(sheet).unwrap_or_default();
        let corners = [values.start(), values.end(), sources.start(), sources.end()];
        let span = |axis: fn(&Position) -> u32| {
            let indices = corners.iter().flatten().map(axis);
            indices.clone().min().unwrap_or(0)..=indices.max().unwrap_or(0)
        };
        let columns = span(|corner| corner.1);
        for row in span(|corner| corner.0) {
            for column in columns.clone() {
                let position = (row, column);
                let value = borrowed(values.get_value(position).unwrap_or(&Data::Empty));
                let is_blank = matches!(value, DataRef::Empty | DataRef::SharedString(""));
                let is_unsaved = sources.get_value(position).is_some_and(|text| !text.is_empty())
                    && formulas.record(false, is_blank);
                visit(position, cells::text_of(&value, is_unsaved, row, column))?;
            }
        }
        Ok(())
    }
}

impl Formulas {
    /// Records one formula, and returns whether it lacks a stored value.
    fn record(&mut self, is_absent: bool, may_be_placeholder: bool) -> bool {
        let is_unsaved = is_absent || (may_be_placeholder && self.rejects_placeholders);
        self.has_result |= !is_absent && !may_be_placeholder;
        self.has_placeholder |= may_be_placeholder;
        self.has_unsaved |= is_unsaved;
        is_unsaved
    }
}

fn member_names(archive: &Archive) -> Vec<String> {
    archive.file_names().map(|name| name.map(String::from).unwrap_or_default()).collect()
}

fn borrowed(value: &Data) -> DataRef<'_> {
    match value {
        Data::Empty => DataRef::Empty,
        Data::Int(integer) => DataRef::Int(*integer),
        Data::Float(number) => DataRef::Float(*number),
        Data::Bool(flag) => DataRef::Bool(*flag),
        Data::String(text) | Data::DateTimeIso(text) => DataRef::SharedString(text),
        Data::DateTime(time) => DataRef::DateTime(*time),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}
