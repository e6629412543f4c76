//! Forecasting: the regular [`step`] of some series, their [`history`], and from that the features of a
//! future row. Exponential [`smoothing`] makes a first forecast, and learners correct it from [`lags`].
//!
//! A stored model's learners were trained on these features, so their formulas must not change.

mod backtest;
mod future;
mod history;
mod lags;
mod layout;
mod smoothing;
mod step;

pub use backtest::Backtest;
pub use future::{FutureRows, SeriesUpdate};
pub use history::History;
pub use lags::{LagTable, lag_schema};
pub use layout::SeriesLayout;
