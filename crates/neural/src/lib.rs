//! Multilayer perceptrons for tables.
//!
//! The [`encoder`] maps each feature value to learned embeddings. A [`network`] has several members
//! that share all layers but their input scales and their heads (Gorishniy et al. 2025). The
//! [`learner`] chooses the folds, [`training`] runs AdamW on each, and [`calibration`] corrects for
//! sampling weights. The [`model`] predicts with plain sums in a fixed order.

mod calibration;
mod encoder;
mod family;
mod learner;
mod math;
mod model;
mod network;
mod parameters;
mod training;

pub use family::MlpFamily;
