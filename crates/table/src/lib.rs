//! The data layer: columns as they arrive, the schema that gives them meaning, and their bins.

pub mod bins;
mod column;
mod encoder;
mod features;
pub mod read;
mod rows;
mod schema;
pub mod spelling;
mod table;
mod value;
pub mod write;

pub use column::{Coded, Column, Data, Number, Origin};
pub use encoder::{Encoded, Encoder, Levels};
pub use features::Features;
pub use rows::Rows;
pub use schema::{ColumnSchema, Role, Schema, Summary};
pub use table::Table;
pub use value::{Label, Value};
