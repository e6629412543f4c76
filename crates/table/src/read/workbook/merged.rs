//! Fills merged cells. A workbook stores a region's value only in its first cell.

use std::collections::HashSet;
use std::ops::Range;

use calamine::Dimensions;

use super::cells::{Row, in_quotes, unquoted};
use crate::read::delimited;
use crate::read::pivot::{self, Detection};

/// The number of first rows in which the header is looked for.
const TOP_ROWS: usize = 100;

/// What a first pass over a sheet collects, before its merged cells can be filled.
#[derive(Default)]
pub(super) struct SheetLayout {
    top: Vec<Row>,
    /// For each column, whether a cell is stored in it.
    is_used: Vec<bool>,
}

impl SheetLayout {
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

/// Fills the merged cells of one sheet, a row at a time from the top.
#[derive(Clone)]
pub(super) struct MergeFiller {
    /// The regions that start further down, with the next one last.
    upcoming: Vec<Dimensions>,
    /// The regions that cover the current row, each with its value.
    active: Vec<(Dimensions, String)>,
    is_used: Vec<bool>,
    header: Option<MergedHeader>,
}

#[derive(Clone)]
struct MergedHeader {
    /// The rows above the column names, which name groups of columns.
    groups: Range<u32>,
    /// The row that `names` replaces.
    names_index: u32,
    /// The final names. The index is the header's last row, so that its empty rows are not data.
    names: Row,
}

impl MergeFiller {
    pub fn new(
        mut regions: Vec<Dimensions>,
        layout: SheetLayout,
        header_row: Option<usize>,
    ) -> Self {
        regions.sort_by_key(|region| std::cmp::Reverse(region.start));
        let plain =
            Self { upcoming: regions, active: Vec::new(), is_used: layout.is_used, header: None };
        if header_row == Some(0) {
            return plain;
        }
        let mut trial = plain.clone();
        let filled = |stored: Row| {
            let mut row = stored.clone();
            trial.fill(&mut row);
            let regions = trial.active.iter().map(|(region, _)| *region).collect();
            TopRow { stored, row, regions }
        };
        let top: Vec<TopRow> = layout.top.into_iter().map(filled).collect();
        Self { header: MergedHeader::find(&top, header_row), ..plain }
    }

    pub fn fill(&mut self, row: &mut Row) {
        self.active.retain(|(region, _)| region.end.0 >= row.index);
        while let Some(region) = self.upcoming.pop_if(|region| region.start.0 <= row.index) {
            let value = row.cell(region.start.1 as usize);
            if region.start.0 == row.index && !value.is_empty() {
                self.active.push((region, value.to_owned()));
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

    /// Whether the row is a title or a footnote: one text merged across every column.
    fn is_banner(&self, row: &Row) -> bool {
        let [(region, _)] = &self.active[..] else { return false };
        let columns = region.start.1 as usize..=region.end.1 as usize;
        let mut used = (0..self.is_used.len()).filter(|&column| self.is_used[column]);
        row.filled_count() == 1
            && region.end.1 > region.start.1
            && used.all(|column| columns.contains(&column))
    }

    /// Copies each region's value into its cells. A column that stores no cell anywhere only widens
    /// its neighbour, and stays empty.
    fn spread(&self, row: &mut Row) {
        for (region, value) in &self.active {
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

    /// Whether this row names groups of columns, which `below` then names one by one.
    fn names_groups_of(&self, below: &Self) -> bool {
        let names = || below.row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
        let is_value = |cell: &str| delimited::is_value(unquoted(cell));
        let divides_a_merge = names().any(|(column, _)| {
            let is_inside = |region: &Dimensions| region.contains(self.row.index, column as u32);
            self.stored.cell(column).is_empty()
                && !below.stored.cell(column).is_empty()
                && self.regions.iter().any(is_inside)
        });
        // Numbers such as years count as names only if the upper row's first cell is empty.
        let leaves_first = names().next().is_some_and(|(first, _)| self.row.cell(first).is_empty());
        let are_names = leaves_first || !names().any(|(_, cell)| is_value(cell));
        below.row.index == self.row.index + 1 && divides_a_merge && are_names
    }
}

impl MergedHeader {
    fn find(top: &[TopRow], header_row: Option<usize>) -> Option<Self> {
        let widest = top.iter().map(|row| row.row.filled_count()).max()?;
        let mut last = match header_row {
            Some(line) => top.iter().position(|row| row.row.index as usize + 1 >= line)?,
            None => top.iter().position(|row| row.row.filled_count() * 2 > widest)?,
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
            let lower = &top[upper + 1];
            let upper = &top[upper];
            let is_title = upper.row.filled_count() == 1;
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
        let merges_down =
            |level: &TopRow| level.regions.iter().any(|region| region.end.0 > region.start.0);
        let is_from_pandas = (pivot.has_index_names || has_empty_row)
            && !pivot.last_level_suffices
            && !levels.iter().any(merges_down);
        is_from_pandas.then_some(&levels[0].row)
    }
}

/// Names each column by its lowest header cell. If those repeat, the groups' names are prefixed.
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
        let first =
            lowest.regions.iter().find(is_inside).map_or(column, |region| region.start.1 as usize);
        let name = name.replace("\"\"", "\"");
        match paths[first..column].iter().filter(|earlier| !earlier.is_empty()).count() {
            0 => in_quotes(&name),
            earlier => in_quotes(&format!("{name} {}", earlier + 1)),
        }
    };
    paths.iter().enumerate().map(name).collect()
}
