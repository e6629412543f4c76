//! The columns that could be a time or an entity, judged by their values alone.

use tabmill_base::{Context, Result};
use tabmill_learn::{FitInput, Task};
use tabmill_table::{ColumnSchema, Role, Rows, has_id_name};

use super::pairs::{RowVectors, order_by, pairs_within};
use crate::splits::time_blocks;
use crate::time::{TimeAxis, TimeUnit};

const SAMPLED_ROWS: usize = 100_000;
/// So many rows rule out most columns.
const FIRST_ROWS: usize = 200;
const MAX_CANDIDATES: usize = 3;
/// The fraction of the rows that must have a time or an entity.
const MIN_PRESENT_FRACTION: f64 = 0.75;
const MIN_TIMES: usize = 4;
const MIN_COUNTER_STEPS: usize = 20;
/// A counter that starts again after so many steps is a part of the calendar.
const CALENDAR_CYCLES: [usize; 9] = [24, 31, 48, 52, 53, 60, 96, 365, 366];
/// A column with fewer levels is a plain category.
const MIN_ENTITIES: usize = 15;
/// So is one with fewer than this, if a level has over twice as many rows as there are levels.
const MANY_ENTITIES: usize = 200;
/// The fraction of the rows that must follow another of their entity.
const MIN_REPEATED_FRACTION: f64 = 0.2;
/// A value with a greater fraction of the rows is a common case, and names no entity.
const MAX_ENTITY_FRACTION: f64 = 0.2;
/// Whole numbers are a quantity if the rows of neighbouring ones are this fraction as alike as those of one.
const MAX_NEIGHBOUR_CORRELATION: f64 = 0.5;
/// Less than this between neighbouring values may be noise.
const MIN_QUANTITY_CORRELATION: f64 = 0.05;
/// A category gets a trend for each level if it accounts for this fraction of the variance.
const MIN_TREND_GROUP_CORRELATION: f64 = 0.25;
const TREND_BLOCKS: usize = 16;

fn are_whole(values: &[f64]) -> bool {
    values.iter().all(|value| value.is_nan() || value.fract() == 0.0)
}

fn is_plain_number(column: &ColumnSchema) -> bool {
    column.role == Role::Numeric && !column.has_labels()
}

/// The sizes of the groups of equal `keys`.
fn group_sizes(keys: &[f64]) -> Vec<usize> {
    order_by(keys).chunk_by(|&a, &b| keys[a] == keys[b]).map(<[_]>::len).collect()
}

/// The first rows, in the order of the table.
fn leading_values(input: FitInput<'_>, feature: usize, rows: usize) -> Vec<f64> {
    let features = input.train.features;
    features.values(feature, &features.rows().slice(0..features.len().min(rows)))
}

/// The features whose values are dates or years.
pub fn calendar_times(input: FitInput<'_>) -> Vec<TimeAxis> {
    let axis = |(feature, column): (usize, &ColumnSchema)| {
        let axis_of = |rows| TimeAxis::new(feature, column, &leading_values(input, feature, rows));
        let may_be_time = column.role == Role::Datetime
            || (is_plain_number(column)
                && !column.was_empty()
                && axis_of(FIRST_ROWS).unit != TimeUnit::Other);
        may_be_time.then(|| axis_of(usize::MAX)).filter(|axis| axis.unit != TimeUnit::Other)
    };
    input.schema.features().enumerate().filter_map(axis).collect()
}

/// Those of them that have enough values, and else whole numbers that count up through the table.
pub fn times(input: FitInput<'_>) -> Vec<TimeAxis> {
    let features = input.train.features;
    let calendar = calendar_times(input);
    let mut times = calendar.clone();
    times.retain(|&axis| !calendar.iter().any(|&other| is_date_of_origin(input, axis, other)));
    times.retain(|axis| {
        let times = axis.times(features, features.rows());
        let sizes = group_sizes(&times);
        sizes.iter().sum::<usize>() as f64 >= MIN_PRESENT_FRACTION * times.len() as f64
            && sizes.len() >= MIN_TIMES
    });
    times.truncate(MAX_CANDIDATES);
    if times.is_empty() && !is_sorted_by_target(input, 0.995) {
        let numbers = input
            .schema
            .features()
            .enumerate()
            .filter(|(_, column)| is_plain_number(column) && !has_id_name(&column.name));
        let counters = numbers.filter(|&(feature, column)| {
            // Only its name shows that a column such as 70 to 82 could be years.
            let is_short_year = column.name.eq_ignore_ascii_case("year")
                && group_sizes(&leading_values(input, feature, usize::MAX)).len() >= MIN_TIMES;
            is_short_year
                || rises(&leading_values(input, feature, FIRST_ROWS))
                    && is_counter(&leading_values(input, feature, usize::MAX))
        });
        times.extend(
            counters
                .map(|(feature, _)| TimeAxis { feature, unit: TimeUnit::Other })
                .take(MAX_CANDIDATES),
        );
    }
    times
}

/// Whether an `axis` is when something began, such as a birth or a building, and an `other` the time
/// of the row: it is hardly ever the later one, and spans far more years.
fn is_date_of_origin(input: FitInput<'_>, axis: TimeAxis, other: TimeAxis) -> bool {
    let features = input.train.features;
    let rows = features.rows().stratified_sample(10 * FIRST_ROWS);
    let [years, other_years] = [axis, other].map(|axis| {
        let epoch = if axis.is_in_seconds() { 1970.0 } else { 0.0 };
        let times = axis.times(features, &Rows::List(&rows)).into_iter();
        Vec::from_iter(times.map(|time| epoch + time / axis.year().unwrap_or(1.0)))
    });
    let span = |years: &[f64]| {
        years.iter().copied().fold(f64::MIN, f64::max)
            - years.iter().copied().fold(f64::MAX, f64::min)
    };
    let later = years
        .iter()
        .zip(&other_years)
        .filter(|&(year, other)| other.is_nan() || *year >= other + 1.0)
        .count();
    20 * later < rows.len() && span(&years) > 3.0 * span(&other_years).max(MIN_TIMES as f64)
}

fn descents(values: &[f64]) -> usize {
    values.windows(2).filter(|pair| pair[1] < pair[0]).count()
}

fn rises(values: &[f64]) -> bool {
    are_whole(values) && descents(values) * MIN_COUNTER_STEPS <= values.len()
}

/// Whether the `values` count steps of time: through the whole table, or again in each series. A
/// table that is sorted by a quantity such as age has uneven numbers of rows at its values.
fn is_counter(values: &[f64]) -> bool {
    let sizes = group_sizes(values);
    if sizes.len() < MIN_COUNTER_STEPS || !rises(values) {
        return false;
    }
    if descents(values) > 0 {
        let steps = values.windows(2).filter(|pair| pair[1] - pair[0] == 1.0).count();
        return 10 * steps >= 9 * values.len() && !CALENDAR_CYCLES.contains(&sizes.len());
    }
    let middle = (values[values.len() / 2] - values[0]) / (values[values.len() - 1] - values[0]);
    let are_even = sizes.iter().all(|&size| size == sizes[0]);
    (0.35..0.65).contains(&middle) && (are_even || sizes.len() >= 5 * MIN_COUNTER_STEPS)
}

/// Whether at least this `fraction` of the target's changes go one way, or each class is in a few runs.
fn is_sorted_by_target(input: FitInput<'_>, fraction: f64) -> bool {
    let targets = &input.train.labels.targets;
    let changes = targets.windows(2).filter(|pair| pair[0] != pair[1]).count();
    if input.target.task.has_probabilities() {
        return changes <= 3 * input.target.response_count();
    }
    let down = descents(targets);
    down.max(changes - down) as f64 >= fraction * changes as f64
}

/// Whether the order of the rows could be that of time.
pub fn may_be_in_time_order(input: FitInput<'_>) -> bool {
    !is_sorted_by_target(input, 0.9)
}

/// A sample of the rows, as rows of the table, and its centred targets, without any trend in `time`.
fn sampled_targets(input: FitInput<'_>, time: Option<TimeAxis>) -> (Vec<usize>, RowVectors) {
    let labels = input.train.labels;
    let positions = Rows::Span(0..labels.rows()).stratified_sample(SAMPLED_ROWS);
    let width = if input.target.task == Task::Multiclass { input.target.classes.len() } else { 1 };
    let vector = |&row: &usize| {
        let target = labels.targets[row];
        (0..width)
            .map(move |class| if width == 1 { target } else { f64::from(target == class as f64) })
    };
    let targets = RowVectors { width, values: positions.iter().flat_map(vector).collect() };
    let rows = positions.iter().map(|&position| input.train.features.rows().at(position));
    // Clipping would leave nothing of a target that is mostly zero.
    let is_spread = group_sizes(&targets.values).iter().all(|&size| 2 * size < positions.len());
    let rows = Vec::from_iter(rows);
    let mut targets = targets.centred(is_spread);
    if let Some(axis) = time {
        let times = axis.times(input.train.features, &Rows::List(&rows));
        let blocks = Vec::from_iter(time_blocks(&times, TREND_BLOCKS).into_iter().map(f64::from));
        for block in order_by(&blocks).chunk_by(|&a, &b| blocks[a] == blocks[b]) {
            for column in 0..width {
                let mean = block.iter().map(|&row| targets.row(row)[column]).sum::<f64>()
                    / block.len() as f64;
                block.iter().for_each(|&row| targets.values[row * width + column] -= mean);
            }
        }
    }
    (rows, targets)
}

/// The features that may name an entity, the most likely first.
pub fn entities(
    input: FitInput<'_>,
    time: Option<TimeAxis>,
    context: &Context<'_>,
) -> Result<Vec<usize>> {
    let features = input.train.features;
    let (rows, targets) = sampled_targets(input, time);
    let sampled_fraction = rows.len() as f64 / features.len() as f64;
    let columns = input.schema.features().enumerate().filter(|&(feature, column)| {
        let has_many_values =
            column.summary.as_ref().is_some_and(|summary| summary.cuts.len() >= 12);
        (column.role == Role::Categorical && column.levels.len() >= MIN_ENTITIES)
            || (is_plain_number(column)
                && has_many_values
                && are_whole(&leading_values(input, feature, FIRST_ROWS)))
    });
    let scored = context.map(columns.collect::<Vec<_>>(), |(feature, column), _| {
        let keys = features.values(feature, &Rows::List(&rows));
        let order = order_by(&keys);
        let groups = Vec::from_iter(order.chunk_by(|&a, &b| keys[a] == keys[b]));
        let repeated = (order.len() - groups.len()) as f64 / rows.len() as f64;
        let is_plausible = groups.len() >= MIN_ENTITIES
            && order.len() as f64 >= MIN_PRESENT_FRACTION * rows.len() as f64
            && (groups.len() >= MANY_ENTITIES || 2 * groups.len().pow(2) >= features.len())
            && repeated >= MIN_REPEATED_FRACTION * sampled_fraction
            && groups
                .iter()
                .all(|group| group.len() as f64 <= MAX_ENTITY_FRACTION * rows.len() as f64)
            && are_whole(&keys);
        let correlation = is_plausible.then(|| targets.correlation(pairs_within(&order, &keys)))?;
        let is_quantity = column.role == Role::Numeric
            && !has_id_name(&column.name)
            && neighbour_correlation(&targets, &groups)
                > MIN_QUANTITY_CORRELATION.max(MAX_NEIGHBOUR_CORRELATION * correlation.value);
        // The correlation only ranks them: another column may hide it, until a booster accounts for that.
        (!is_quantity && correlation.value.is_finite()).then_some((feature, correlation.value))
    })?;
    let mut scored: Vec<_> = scored.into_iter().flatten().collect();
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    // Numbers that bear on the target must not crowd out a label.
    let (labels, numbers): (Vec<_>, Vec<_>) =
        scored.into_iter().map(|(feature, _)| feature).partition(|&feature| {
            input
                .schema
                .features()
                .nth(feature)
                .is_some_and(|column| column.role == Role::Categorical)
        });
    Ok([labels, numbers]
        .into_iter()
        .flat_map(|features| features.into_iter().take(MAX_CANDIDATES - 1))
        .collect())
}

/// The correlation of the target between rows of neighbouring `groups`.
fn neighbour_correlation(targets: &RowVectors, groups: &[&[usize]]) -> f64 {
    let mean = |group: &[usize], column: usize| {
        group.iter().map(|&row| targets.row(row)[column]).sum::<f64>() / group.len() as f64
    };
    let covariance = |pair: &[&[usize]]| {
        pair[0].len() as f64
            * (0..targets.width)
                .map(|column| mean(pair[0], column) * mean(pair[1], column))
                .sum::<f64>()
    };
    groups.windows(2).map(covariance).sum::<f64>()
        / targets.values.iter().map(|value| value * value).sum::<f64>()
}

/// Whether a `feature` only labels stretches of the time, as the number of a week does.
pub fn follows_from_time(input: FitInput<'_>, feature: usize, axis: TimeAxis) -> bool {
    let features = input.train.features;
    let times = axis.times(features, features.rows());
    let keys = features.values(feature, features.rows());
    let order = order_by(&times);
    let changes = order.windows(2).filter(|pair| keys[pair[0]] != keys[pair[1]]).count();
    let (same_time, same_key) = pairs_within(&order, &times)
        .fold((0, 0), |(pairs, same), [a, b]| (pairs + 1, same + usize::from(keys[a] == keys[b])));
    changes < group_sizes(&keys).len() || (2 * same_time > order.len() && same_key == same_time)
}

/// The category or the `entity` that accounts for most of the target, if any does for much.
pub fn trend_group(input: FitInput<'_>, axis: TimeAxis, entity: Option<usize>) -> Option<usize> {
    let (rows, targets) = sampled_targets(input, Some(axis));
    let rows = Rows::List(&rows);
    let times = axis.times(input.train.features, &rows);
    let columns = input.schema.features().enumerate();
    let groups = columns
        .filter(|&(feature, column)| column.role == Role::Categorical || Some(feature) == entity);
    let scored = groups.filter_map(|(feature, _)| {
        let keys = input.train.features.values(feature, &rows);
        let mut order = order_by(&keys);
        let mut members: Vec<_> = order.chunk_by_mut(|&a, &b| keys[a] == keys[b]).collect();
        members.iter_mut().for_each(|rows| rows.sort_by(|&a, &b| times[a].total_cmp(&times[b])));
        // Rows that are far apart in time, so that only the group makes them alike.
        let pairs = members.iter().flat_map(|rows| {
            rows.iter().zip(&rows[rows.len().div_ceil(8)..]).map(|(&a, &b)| [a, b])
        });
        let correlation = targets.correlation(pairs).value;
        // A month's name comes and goes with the time, and is no series.
        (correlation.is_finite() && !follows_from_time(input, feature, axis))
            .then_some((feature, correlation))
    });
    let best = scored.max_by(|a, b| a.1.total_cmp(&b.1));
    best.filter(|&(_, correlation)| correlation >= MIN_TREND_GROUP_CORRELATION)
        .map(|(feature, _)| feature)
        .or(entity)
}

/// Whether the same few entities are there from the start to the end, as the states of a country
/// are. Then the rows to come are more likely later ones than those of a new entity.
pub fn is_fixed_panel(input: FitInput<'_>, entity: usize, axis: TimeAxis) -> bool {
    let features = input.train.features;
    let keys = features.values(entity, features.rows());
    let order = order_by(&axis.times(features, features.rows()));
    let entities =
        |rows: &[usize]| group_sizes(&Vec::from_iter(rows.iter().map(|&row| keys[row]))).len();
    let all = entities(&order);
    // In such a table these rows are those of the first time, and of the last.
    let ends = [&order[..all], &order[order.len() - all..]];
    all < MANY_ENTITIES && ends.into_iter().all(|rows| 50 * entities(rows) >= 49 * all)
}
