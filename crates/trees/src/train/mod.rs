//! Training, from a table to an ensemble.
//!
//! [`learner`] runs the stages of a fit, with the rows that [`validation`] chooses and [`scoring`]
//! scores. A [`job`] prepares each fold's [`columns`] and [`bins`] within the memory [`budget`]. A
//! [`stage`] then takes one booster per fold through its rounds of [`boosting`], with
//! [`early_stopping`] and a [`checkpoint`].

mod bins;
mod boosting;
mod budget;
mod checkpoint;
mod columns;
mod dropout;
mod early_stopping;
mod job;
mod leafwise;
mod learner;
mod residency;
mod scoring;
mod selection;
mod stage;
mod validation;

pub use selection::MIN_COLUMNS_TO_SELECT;
