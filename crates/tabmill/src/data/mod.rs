//! Reading a user's tables for training, predicting and scoring.

pub(crate) mod describe;
pub(crate) mod histogram;
pub(crate) mod input;
pub(crate) mod labelled_table;
pub(crate) mod labels;
pub(crate) mod read_plan;
pub(crate) mod roles;
