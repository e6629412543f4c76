//! Builds an ONNX graph. [`graph`] has nodes and constants, [`columns`] has the operations on
//! columns that all families share, and [`messages`] has the part of `onnx.proto` that they need.

mod columns;
mod graph;
mod messages;

pub use graph::{Attribute, DataType, Graph, Tensor, ValueId};
