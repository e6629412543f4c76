//! The data layer: columns as they arrive, the schema that gives them meaning, and their bins.

pub mod bins;
mod builder;
pub mod census;
mod coded;
mod column;
mod computed;
mod encoder;
mod features;
mod numbers;
mod page;
pub mod read;
mod rows;
mod sample;
mod schema;
mod sparse;
pub mod spelling;
mod stacked;
mod storage;
mod table;
mod value;
pub mod write;
mod zoned;

pub use builder::ColumnBuilder;
pub use coded::{Coded, Codes, Order, Origin};
pub use column::{Column, Data};
pub use computed::Computed;
pub use encoder::{Encoded, Encoder, Levels};
pub use features::{Features, Lookup};
pub use numbers::{Keeping, Number, Numbers};
pub use rows::Rows;
pub use schema::{Clock, ColumnSchema, Declared, Role, Schema, Summary, TextUse};
pub use sparse::SparseMatrix;
pub use storage::{Spill, Storage};
pub use table::Table;
pub use value::{Label, Value};
pub use zoned::Zoned;
