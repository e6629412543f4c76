//! A sample of a table's rows that does not depend on how the table is sharded.

use tabmill_learn::LabelledData;
use tabmill_table::Rows;

/// This shard's part of a sample of at most `max_rows` of all rows, as rows of its table.
pub fn sample_rows(data: LabelledData<'_>, max_rows: usize) -> Vec<usize> {
    let labels = data.labels;
    let positions = Rows::Span(0..labels.total_rows()).stratified_sample(max_rows);
    let mut rows = Vec::new();
    for (local, first) in labels.shard.contiguous_ranges(0..labels.rows()) {
        let within =
            positions.iter().filter(|&position| (first..first + local.len()).contains(position));
        rows.extend(within.map(|position| data.features.rows().at(local.start + position - first)));
    }
    rows
}
