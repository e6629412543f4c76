//! Writes a model as one SQL `SELECT`, by translating the graph that it builds for ONNX.
//!
//! | Stage | Modules |
//! |---|---|
//! | Reading a row's cells as `predict` does | `cells` |
//! | Running the graph on that row, where a tensor of k columns is k values | `graph` |
//! | Turning those values into expressions | `builder`, `arithmetic`, `reductions`, `steps`, `lookup`, `trees`, `lists` |
//! | Laying expressions out within a database's limits | `expressions`, `layers`, `statement` |
//! | Quoting | `dialect`, `names` |

mod arithmetic;
mod builder;
mod cells;
mod dialect;
mod expressions;
mod graph;
mod layers;
mod lists;
mod lookup;
mod names;
mod reductions;
mod select;
mod statement;
mod steps;
mod trees;

pub use builder::Scalar;
pub use dialect::Dialect;
pub use graph::Values;
pub use select::Select;
