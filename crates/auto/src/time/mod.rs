//! What a model of later rows needs of time: its axis, a trend, and weights for recent rows.

mod adaptation;
mod axis;
mod export;
mod spline;
mod trend;
mod trend_fit;

pub use adaptation::Adaptation;
pub use axis::{SECONDS_PER_DAY, TimeAxis, TimeUnit, civil_time, seconds_of};
pub use export::{CivilTime, export_local_time};
pub use trend::Trend;
pub use trend_fit::{TrendKind, TrendOptions};
