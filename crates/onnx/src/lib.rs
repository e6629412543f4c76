//! Builds an ONNX graph. [`graph`] has nodes and constants, [`columns`] has the operations on
//! columns that all families share, and [`messages`] has the part of `onnx.proto` that they need.
//! [`file`] writes the finished graph in the operators that old runtimes have.

mod columns;
mod file;
mod graph;
mod matrix;
pub mod messages;
mod tensor;
mod tree_regressor;

pub use file::to_bytes;
pub use graph::{Graph, Source, ValueId};
pub use tensor::{Attribute, DataType, Tensor};
pub use tree_regressor::Branch;
