//! Headers of several rows, as pandas writes them for a pivot table or other `MultiIndex` columns.
//!
//! ```text
//!      ,sales,sales,cost,cost     one row for each level of the column names
//! year ,2023 ,2024 ,2023,2024     the cell above the index is the name of the level
//! store,     ,     ,    ,         the names of the index, if it has any
//! north,10   ,12   ,7   ,8
//! ```

use std::collections::HashSet;
use std::hash::Hash;

use super::delimited::is_value;
use crate::parse;

const MAX_LEVELS: usize = 5;

/// A header that has one row for each level of the column names.
pub(super) struct PivotHeader {
    /// The position of its first row among the rows that were searched.
    pub first_row: usize,
    /// The number of rows that hold a level.
    pub levels: usize,
    /// Whether a row with the names of the index follows the levels.
    pub has_index_names: bool,
    /// The labels of each column, joined by spaces. An unnamed index has an empty name.
    pub names: Vec<String>,
    /// Whether the last level would also do as an ordinary row of names, below a row of groups.
    pub last_level_suffices: bool,
}

/// What the first rows of a table turned out to be.
pub(super) enum Detection {
    Pivot(PivotHeader),
    /// Every name in this row repeats, but the row below could be data as well as a second level.
    Ambiguous {
        row: usize,
    },
}

/// Looks for a pivot header in `rows`, the first non-empty rows of a table. `header` is the row
/// that would otherwise be taken for the names. Returns `None` for an ordinary table.
pub(super) fn detect(rows: &[Vec<&str>], header: usize) -> Option<Detection> {
    (0..rows.len().min(header + 1)).find_map(|first_row| detect_at(rows, first_row, header))
}

fn detect_at(rows: &[Vec<&str>], first_row: usize, header: usize) -> Option<Detection> {
    let rows = &rows[first_row..];
    let top = &rows[0];
    let width = top.len();
    let index_width = match top.iter().skip(1).take_while(|cell| cell.is_empty()).count() {
        0 => usize::from(top.first()?.is_empty()),
        empty_cells => 1 + empty_cells,
    };
    let groups = &top[index_width..];
    if groups.is_empty()
        || groups.contains(&"")
        || rows.iter().take(3).any(|row| row.len() != width)
    {
        return None;
    }

    let is_level = |levels: usize| {
        let row = rows.get(levels).filter(|row| row.len() == width && levels < MAX_LEVELS);
        row.is_some_and(|row| {
            filled(&row[..index_width]) <= 1
                && index_names_width(&rows[..levels], row).is_none()
                && (!are_distinct(
                    (index_width..width).map(|column| joined(&rows[..levels], column)),
                ) || has_words_above_values(&rows[levels..], index_width))
        })
    };
    let levels = (1..).find(|&levels| !is_level(levels)).filter(|&levels| levels > 1)?;
    let (level_rows, below) = rows.split_at(levels);
    let last_level = &level_rows[levels - 1];
    let named_index_width = index_names_width(level_rows, below.first()?);
    let has_index_names = named_index_width.is_some();
    let index_width = index_width.max(named_index_width.unwrap_or(0));
    let corner = &last_level[..index_width];
    let labels = &last_level[index_width..];
    let groups = &top[index_width..];

    let has_words = has_words_above_values(&rows[levels - 1..], index_width);
    let has_empty_corner = index_width > 0 && filled(corner) == 0;
    let is_pivot = if groups.windows(2).any(|pair| pair[0] == pair[1]) {
        has_words || has_index_names || has_empty_corner || repeats_in_each_group(groups, labels)
    } else if has_index_names {
        has_words || has_empty_corner
    } else {
        // Words above numbers may also be units, or placeholders in the first row of data.
        let has_named_level = index_width > 0
            && !corner.iter().any(|cell| is_value(cell))
            && labels.len() > 1
            && are_distinct(labels)
            && labels.iter().all(|label| label.starts_with(char::is_alphabetic));
        has_words && first_row == header && (has_empty_corner || has_named_level)
    };
    let name = |column: usize| match column < index_width {
        true if has_index_names => below[0][column].to_owned(),
        true => String::new(),
        false => joined(level_rows, column),
    };
    let names: Vec<String> = (0..width).map(name).collect();
    if !is_pivot || !are_distinct(&names[index_width..]) {
        let all_repeat = groups.chunk_by(|a, b| a == b).all(|group| group.len() > 1);
        return (all_repeat && first_row == header)
            .then_some(Detection::Ambiguous { row: first_row });
    }
    // A report has several rows that name a section, where pandas has one that names the index.
    let has_sections = below[1..].iter().any(|row| index_names_width(level_rows, row).is_some());
    let last_level_suffices =
        are_distinct(labels) && !has_empty_corner && (has_sections || !has_index_names);
    Some(Detection::Pivot(PivotHeader {
        first_row,
        levels,
        has_index_names,
        names,
        last_level_suffices,
    }))
}

/// The number of index columns, if `row` has words in those and nothing in the other columns.
fn index_names_width(level_rows: &[Vec<&str>], row: &[&str]) -> Option<usize> {
    let width = 1 + row.iter().rposition(|cell| !cell.is_empty())?;
    let is_above_index = |level: &Vec<&str>| width < level.len() && filled(&level[..width]) <= 1;
    (level_rows.iter().all(is_above_index) && !row.iter().any(|cell| is_value(cell)))
        .then_some(width)
}

/// Whether the first of `rows` has words, and no value, in the columns of numbers or dates.
fn has_words_above_values(rows: &[Vec<&str>], index_width: usize) -> bool {
    let Some((labels, below)) = rows.split_first() else { return false };
    let holds_values = |&column: &usize| {
        let cells = below.iter().filter_map(|row| row.get(column));
        let cells = cells.filter(|cell| !parse::is_missing_among_numbers(cell));
        let values = cells.clone().filter(|cell| is_value(cell)).count();
        values * 2 > cells.count()
    };
    let labels = || (index_width..labels.len()).filter(holds_values).map(|column| labels[column]);
    !labels().any(is_value) && labels().any(|label| !parse::is_missing_among_numbers(label))
}

/// Whether several groups have the same labels, as in `2023,2024,2023,2024`.
fn repeats_in_each_group(groups: &[&str], labels: &[&str]) -> bool {
    let columns: Vec<usize> = (0..groups.len()).collect();
    let sequences: Vec<Vec<&str>> = columns
        .chunk_by(|&left, &right| groups[left] == groups[right])
        .filter(|group| group.len() > 1)
        .map(|group| group.iter().map(|&column| labels[column]).collect())
        .collect();
    !are_distinct(sequences)
}

fn joined(level_rows: &[Vec<&str>], column: usize) -> String {
    let labels = level_rows.iter().map(|row| row[column]).filter(|label| !label.is_empty());
    labels.collect::<Vec<_>>().join(" ")
}

fn are_distinct<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> bool {
    let mut seen = HashSet::new();
    items.into_iter().all(|item| seen.insert(item))
}

fn filled(cells: &[&str]) -> usize {
    cells.iter().filter(|cell| !cell.is_empty()).count()
}
