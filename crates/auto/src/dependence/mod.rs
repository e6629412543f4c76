//! Finding a time or a repeated entity along which the errors of a table's rows depend on each other.
//!
//! Cheap tests of a column's values make it one of the [`candidates`]. A [`probe`] then measures
//! whether a small booster does worse when it is kept from that column's neighbouring rows.

mod candidates;
mod pairs;
mod probe;

use tabmill_base::text::quoted;
use tabmill_base::{Context, Result};
use tabmill_learn::{FitInput, Task};
use tabmill_table::Schema;

pub use self::candidates::calendar_times;
pub(crate) use self::candidates::{is_fixed_panel, trend_group};
use self::probe::Probe;
use crate::search::{Candidate, Quiet};
use crate::time::{TimeAxis, TimeUnit};

const MIN_ROWS: usize = 60;
/// With more, even a small booster is slow.
const MAX_OUTPUTS: usize = 32;

/// What tells earlier rows from later ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeOrder {
    /// A feature.
    Column(TimeAxis),
    /// Only their order in the table.
    Rows,
}

/// How the rows of a table depend on each other. The default is not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dependence {
    /// Set if rows that are near in time are alike.
    pub time: Option<TimeOrder>,
    /// The feature that names an entity, if the rows of one are alike.
    pub entity: Option<usize>,
}

impl Dependence {
    /// Whether a fit of this kind can have models for later rows and new entities.
    pub fn is_supported(input: FitInput<'_>) -> bool {
        let labels = input.train.labels;
        !matches!(input.target.task, Task::Ranking | Task::Survival)
            && !labels.has_missing_targets()
            && labels.shard.is_single_process()
            && input.train.features.binned().is_none()
    }

    /// Measures it with a small `booster`. The labels' groups, if any, must be duplicate rows.
    pub fn find(input: FitInput<'_>, booster: &Candidate, context: &Context<'_>) -> Result<Self> {
        if input.train.labels.rows() < MIN_ROWS || input.target.outputs() > MAX_OUTPUTS {
            return Ok(Self::default());
        }
        let observer = Quiet(context);
        let context = &Context::new(Some(context.threads()), &observer)?;
        let mut probe = Probe::new(input, booster, context)?;
        let (calendar, counters): (Vec<_>, Vec<_>) =
            candidates::times(input).into_iter().partition(|axis| axis.unit != TimeUnit::Other);

        let mut time = probe.best_time(&calendar)?;
        let mut entities = candidates::entities(input, time, context)?;
        entities.retain(|&feature| {
            time.is_none_or(|axis| !candidates::follows_from_time(input, feature, axis))
                && calendar
                    .iter()
                    .all(|axis| axis.feature != feature || axis.unit == TimeUnit::Seconds)
        });
        let entity = probe.best_entity(&entities)?;
        if time.is_none() {
            // Sorted whole numbers may as well number the entities.
            let counters =
                Vec::from_iter(counters.into_iter().filter(|axis| Some(axis.feature) != entity));
            time = probe.best_time(&counters)?;
        }
        let follows_row_order = time.is_none()
            && entity.is_none()
            && candidates::may_be_in_time_order(input)
            && probe.depends_on_row_order()?;
        let time = time.map(TimeOrder::Column).or(follows_row_order.then_some(TimeOrder::Rows));
        Ok(Self { time, entity })
    }

    /// The feature that holds the time.
    pub fn axis(self) -> Option<TimeAxis> {
        if let Some(TimeOrder::Column(axis)) = self.time { Some(axis) } else { None }
    }

    /// One plain line about it.
    pub fn describe(self, schema: &Schema) -> String {
        let name =
            |feature: usize| quoted(&schema.features().nth(feature).expect("it is a feature").name);
        let time = self.time.map(|time| match time {
            TimeOrder::Column(axis) => {
                (format!("are close in {}", name(axis.feature)), "later rows".to_owned())
            }
            TimeOrder::Rows => ("are close in the table".to_owned(), "later rows".to_owned()),
        });
        let entity = self.entity.map(|feature| {
            (
                format!("share a value of {}", name(feature)),
                format!("new values of {}", name(feature)),
            )
        });
        let (alike, scored): (Vec<_>, Vec<_>) = time.into_iter().chain(entity).unzip();
        if alike.is_empty() {
            return "no dependence on time or on a repeated entity was found, so the folds are \
                shuffled"
                .to_owned();
        }
        format!(
            "rows that {} are correlated, so the model is scored on {}",
            alike.join(" or that "),
            scored.join(" and on ")
        )
    }
}
