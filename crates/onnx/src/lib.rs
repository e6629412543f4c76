//! Builds an ONNX graph. [`graph`] has nodes and constants, [`columns`] what all families do with a
//! column, and [`messages`] the part of `onnx.proto` that they need.

mod columns;
mod graph;
mod messages;

pub use graph::{Attribute, Graph, Kind, Tensor, Wire};
