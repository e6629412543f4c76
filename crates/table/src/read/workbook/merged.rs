//! Merged cells. A workbook stores the value only in the first cell of a region, but it holds for all.

use std::collections::HashSet;
use std::ops::Range;

use calamine::Dimensions;

use super::cells::{Row, in_quotes, unquoted};
use crate::read::pivot::{self, Detection};
use crate::spelling::Kind;

/// The header is looked for among so many rows.
const TOP_ROWS: usize = 100;

/// What must be known of a sheet before its merged cells are filled.
#[derive(Default)]
pub(super) struct Survey {
    top: Vec<Row>,
    /// For each column, whether a cell is stored in it.
    is_used: Vec<bool>,
}

impl Survey {
    pub fn add(&mut self, row: &Row) {
        if self.top.len() < TOP_ROWS {
            self.top.push(row.clone());
        }
        self.is_used.resize(self.is_used.len().max(row.cells.len()), false);
        for (is_used, cell) in self.is_used.iter_mut().zip(&row.cells) {
            *is_used |= !cell.is_empty();
        }
    }
}

/// Fills the rows of one sheet, from the top.
#[derive(Clone)]
pub(super) struct Merged {
    /// Those that have not begun, with the next one last.
    waiting: Vec<Dimensions>,
    /// Those that have begun, each with its value.
    open: Vec<(Dimensions, String)>,
    is_used: Vec<bool>,
    header: Option<Header>,
}

#[derive(Clone)]
struct Header {
    /// The rows above the names that name groups of columns.
    groups: Range<u32>,
    /// The row that `names` replaces.
    names_index: u32,
    /// Its index is the header's last row, so that empty rows of the header are not read as data.
    names: Row,
}

impl Merged {
    pub fn new(mut regions: Vec<Dimensions>, survey: Survey, header_row: Option<usize>) -> Self {
        regions.sort_by_key(|region| std::cmp::Reverse(region.start));
        let plain =
            Self { waiting: regions, open: Vec::new(), is_used: survey.is_used, header: None };
        if header_row == Some(0) {
            return plain;
        }
        let mut trial = plain.clone();
        let filled = |stored: Row| {
            let mut row = stored.clone();
            trial.fill(&mut row);
            let regions = trial.open.iter().map(|(region, _)| *region).collect();
            TopRow { stored, row, regions }
        };
        let top: Vec<TopRow> = survey.top.into_iter().map(filled).collect();
        Self { header: Header::find(&top, header_row), ..plain }
    }

    pub fn fill(&mut self, row: &mut Row) {
        self.open.retain(|(region, _)| region.end.0 >= row.index);
        while let Some(region) = self.waiting.pop_if(|region| region.start.0 <= row.index) {
            let value = row.cell(region.start.1 as usize);
            if region.start.0 == row.index && !value.is_empty() {
                self.open.push((region, value.to_owned()));
            }
        }
        match &self.header {
            Some(header) if row.index == header.names_index => row.clone_from(&header.names),
            Some(header) if header.groups.contains(&row.index) => row.cells.clear(),
            Some(header) if row.index < header.groups.start => {}
            _ if self.is_banner(row) => {}
            _ => self.spread(row),
        }
    }

    /// A title or a footnote: one text across every column.
    fn is_banner(&self, row: &Row) -> bool {
        let [(region, _)] = &self.open[..] else { return false };
        let columns = region.start.1 as usize..=region.end.1 as usize;
        let mut used = (0..self.is_used.len()).filter(|&column| self.is_used[column]);
        row.filled() == 1 && region.end.1 > region.start.1 && used.all(|c| columns.contains(&c))
    }

    /// A column that stores no cell only widens its neighbour, and stays empty.
    fn spread(&self, row: &mut Row) {
        for (region, value) in &self.open {
            let columns =
                region.start.1 as usize..self.is_used.len().min(region.end.1 as usize + 1);
            for column in columns.filter(|&column| self.is_used[column]) {
                row.cells.resize(row.cells.len().max(column + 1), String::new());
                row.cells[column].clone_from(value);
            }
        }
    }
}

/// A row near the top, as it is stored and as it is filled.
struct TopRow {
    stored: Row,
    row: Row,
    regions: Vec<Dimensions>,
}

impl TopRow {
    fn has_merge_across(&self) -> bool {
        self.regions.iter().any(|region| region.end.1 > region.start.1)
    }

    fn merges_down_to(&self, below: &Self) -> bool {
        self.regions.iter().any(|region| region.end.0 >= below.row.index)
    }

    /// Whether this names groups of columns, which `below` then names one by one.
    fn names_groups_of(&self, below: &Self) -> bool {
        let names = || below.row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        let is_value = |cell: &str| Kind::ALL.iter().any(|k| k.spelled(unquoted(cell)).is_some());
        let divides_a_merge = names().any(|(column, _)| {
            let is_inside = |region: &Dimensions| region.contains(self.row.index, column as u32);
            self.stored.cell(column).is_empty()
                && !below.stored.cell(column).is_empty()
                && self.regions.iter().any(is_inside)
        });
        // Years can be names, but then the upper row leaves the first column to the lower.
        let leaves_first = names().next().is_some_and(|(first, _)| self.row.cell(first).is_empty());
        let are_names = leaves_first || !names().any(|(_, cell)| is_value(cell));
        below.row.index == self.row.index + 1 && divides_a_merge && are_names
    }
}

impl Header {
    fn find(top: &[TopRow], header_row: Option<usize>) -> Option<Self> {
        let widest = top.iter().map(|row| row.row.filled()).max()?;
        let mut last = match header_row {
            Some(line) => top.iter().position(|row| row.row.index as usize + 1 >= line)?,
            None => top.iter().position(|row| row.row.filled() * 2 > widest)?,
        };
        if header_row.is_none()
            && let Some(first) = Self::pivot_start(top, last)
        {
            let index = first.index;
            return Some(Self { groups: index..index, names_index: index, names: first.clone() });
        }
        while let Some(below) = top.get(last + 1)
            && (top[last].merges_down_to(below)
                || (header_row.is_none() && top[last].names_groups_of(below)))
        {
            last += 1;
        }
        let is_group = |upper: usize| {
            let (upper, lower) = (&top[upper], &top[upper + 1]);
            let is_title = upper.row.filled() == 1;
            upper.merges_down_to(lower)
                || (upper.has_merge_across() && !is_title && upper.row.index + 1 == lower.row.index)
        };
        let first = (0..last).rev().take_while(|&upper| is_group(upper)).last().unwrap_or(last);
        let index = top[last].row.index;
        // Names may be merged down over rows that store no cell, and pandas leaves a row empty
        // below a header of several rows.
        let merged_end = top[last].regions.iter().map(|region| region.end.0).max().unwrap_or(index);
        let end = merged_end.max(index + u32::from(first < last));
        let end = top.get(last + 1).map_or(index, |below| end.min(below.row.index - 1));
        let names = Row { index: end, cells: names(&top[first..=last]) };
        Some(Self { groups: top[first].row.index..index, names_index: index, names })
    }

    /// The first row of a header that pandas wrote for a pivot table. Such a header only has its
    /// merged cells filled here, so that the CSV reader names its columns as it does in a CSV file.
    fn pivot_start(top: &[TopRow], header: usize) -> Option<&Row> {
        let width = top.iter().map(|top_row| top_row.row.cells.len()).max()?;
        let rows: Vec<Vec<&str>> = top
            .iter()
            .map(|TopRow { row, .. }| (0..width).map(|column| unquoted(row.cell(column))).collect())
            .collect();
        let Detection::Pivot(pivot) = pivot::detect(&rows, header)? else { return None };
        let (levels, below) = top[pivot.first_row..].split_at(pivot.levels);
        let has_empty_row = below.first()?.row.index > levels.last()?.row.index + 1;
        let merges_down = |level: &TopRow| level.regions.iter().any(|r| r.end.0 > r.start.0);
        let is_from_pandas = (pivot.has_index_names || has_empty_row)
            && !pivot.last_level_suffices
            && !levels.iter().any(merges_down);
        is_from_pandas.then_some(&levels[0].row)
    }
}

/// The lowest name of each column. If those repeat, each follows the names of its groups.
fn names(rows: &[TopRow]) -> Vec<String> {
    let width = rows.iter().map(|row| row.row.cells.len()).max().unwrap_or(0);
    let path = |column: usize| {
        let cells = rows.iter().map(|row| unquoted(row.row.cell(column)).trim());
        let mut path: Vec<&str> = cells.filter(|cell| !cell.is_empty()).collect();
        path.dedup();
        path
    };
    let paths: Vec<Vec<&str>> = (0..width).map(path).collect();
    let mut seen = HashSet::new();
    let are_distinct = paths.iter().filter_map(|path| path.last()).all(|name| seen.insert(name));
    let lowest = &rows[rows.len() - 1];
    let name = |(column, path): (usize, &Vec<&str>)| {
        let name = match path.last() {
            None => return String::new(),
            Some(name) if are_distinct => (*name).to_owned(),
            Some(_) => path.join(" "),
        };
        // Columns under one merged name, with none of their own, are numbered from the second on.
        let is_inside = |region: &&Dimensions| region.contains(lowest.row.index, column as u32);
        let first = lowest.regions.iter().find(is_inside).map_or(column, |r| r.start.1 as usize);
        let name = name.replace("\"\"", "\"");
        match paths[first..column].iter().filter(|earlier| !earlier.is_empty()).count() {
            0 => in_quotes(&name),
            earlier => in_quotes(&format!("{name} {}", earlier + 1)),
        }
    };
    paths.iter().enumerate().map(name).collect()
}
