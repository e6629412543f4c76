//! The labels that tie rows together, as numbers.

use std::collections::{HashMap, HashSet};

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result, Shard};
use tabmill_table::census::hash;
use tabmill_table::{Coded, Column, Rows};

/// Numbers the labels of `rows` in the order in which they first appear.
pub(crate) fn numbered(
    column: &Column<'_>,
    (rows, shard): (&Rows<'_>, &Shard),
    what: &str,
) -> Result<Vec<u32>> {
    let coded = column.to_coded();
    let mut numbers = HashMap::new();
    let mut of_code = vec![None; coded.labels.len()];
    let is_gap = |level: &String| coded.origin.is_missing(level);
    let mut groups = Vec::with_capacity(rows.len());
    coded.codes.visit(rows, |code| {
        let number = || {
            let level = coded.labels[code as usize].level();
            let next = numbers.len() as u32;
            if is_gap(&level) { Coded::MISSING } else { *numbers.entry(level).or_insert(next) }
        };
        let known = of_code.get_mut(code as usize);
        groups.push(known.map_or(Coded::MISSING, |known| *known.get_or_insert_with(number)));
    });
    if let Some(position) = groups.iter().position(|&group| group == Coded::MISSING) {
        return Err(Error::data(format!(
            "column {}, row {}: the {what} is missing. Give every row one",
            quoted(column.name()),
            rows.at(position) + 1
        )));
    }
    if shard.is_alone() {
        return Ok(groups);
    }
    let mut hashes = vec![0; numbers.len()];
    numbers.into_iter().for_each(|(level, number)| hashes[number as usize] = hash(level));
    let mut keys = Vec::new();
    let of_groups = shard.recounted(|partition| {
        let own: HashSet<u32> = groups[partition].iter().copied().collect();
        keys.extend(own.iter().map(|&number| hashes[number as usize]));
        own.len()
    });
    if !shard.are_distinct(keys) {
        return Err(Error::data(format!(
            "a {what} of column {0} is split across partitions, and sharded training needs the rows of each \
             together. Shuffle the frame on that column first: frame.shuffle({0})",
            quoted(column.name())
        )));
    }
    Ok(groups.into_iter().map(|own| of_groups.position(own as usize) as u32).collect())
}
