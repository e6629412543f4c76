//! Turning a group or query column into integer ids.

use std::collections::{HashMap, HashSet};

use tabmill_base::text::quoted;
use tabmill_base::{Error, Result, Shard};
use tabmill_table::census::hash;
use tabmill_table::{Coded, Column, Rows};

/// An id for the value of each of `rows`, counted in order of first appearance across all shards.
/// `what` names the column's purpose in errors.
pub(crate) fn read_group_ids(
    column: &Column<'_>,
    rows: &Rows<'_>,
    shard: &Shard,
    what: &str,
) -> Result<Vec<u32>> {
    let coded = column.to_coded();
    let mut ids = HashMap::new();
    let mut id_of_code = vec![None; coded.labels.len()];
    let is_missing = |level: &String| coded.origin.is_missing(level);
    let mut groups = Vec::with_capacity(rows.len());
    coded.codes.visit(rows, |code| {
        let assign_id = || {
            let level = coded.labels[code as usize].level();
            let next = ids.len() as u32;
            if is_missing(&level) { Coded::MISSING } else { *ids.entry(level).or_insert(next) }
        };
        let id = id_of_code.get_mut(code as usize);
        groups.push(id.map_or(Coded::MISSING, |id| *id.get_or_insert_with(assign_id)));
    });
    if let Some(position) = groups.iter().position(|&group| group == Coded::MISSING) {
        return Err(Error::data(format!(
            "column {}, row {}: the {what} is missing. Give every row one",
            quoted(column.name()),
            rows.at(position) + 1
        )));
    }
    if shard.is_single_process() {
        return Ok(groups);
    }
    let mut hashes = vec![0; ids.len()];
    ids.into_iter().for_each(|(level, id)| hashes[id as usize] = hash(level));
    let mut keys = Vec::new();
    let group_shard = shard.recounted(|partition| {
        let distinct: HashSet<u32> = groups[partition].iter().copied().collect();
        keys.extend(distinct.iter().map(|&id| hashes[id as usize]));
        distinct.len()
    });
    if !shard.are_distinct(keys) {
        return Err(Error::data(format!(
            "a {what} of column {0} is split across partitions, and sharded training needs the rows of each \
             together. Shuffle the frame on that column first: frame.shuffle({0})",
            quoted(column.name())
        )));
    }
    Ok(groups.into_iter().map(|id| group_shard.position(id as usize) as u32).collect())
}
