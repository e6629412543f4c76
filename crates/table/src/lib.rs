//! The data layer: from files and arrays to the encoded and binned features that learners read.
//!
//! | Stage | Modules |
//! |---|---|
//! | Storing cells | `value`, `numbers`, `column`, `table`, `storage` |
//! | Reading and writing files | `read`, `write`, `parse` |
//! | Deciding what columns mean | `schema`, `infer`, `census` |
//! | Encoding | `encoder`, `features` |
//! | Binning | `binning`, `bins` |

mod binning;
pub mod bins;
pub mod census;
mod column;
mod encoder;
mod features;
mod infer;
mod load;
mod missing;
mod numbers;
pub mod parse;
pub mod read;
mod rows;
mod schema;
mod stacked;
mod storage;
mod table;
mod time;
mod value;
pub mod write;

pub use column::{
    Coded, Codes, Column, ColumnBuilder, Data, Order, Origin, SparseMatrix, SparseRows, Tally,
};
pub use encoder::{Encoded, Encoder, Levels};
pub use features::{Features, Lookup, RowBinner};
pub use infer::{Declared, TextUse, has_id_name};
pub use numbers::{Computed, Number, Numbers, RowMajor, StorageKind, Zoned};
pub use rows::Rows;
pub use schema::{Clock, ColumnSchema, Role, Schema, Summary};
pub use storage::{Spill, Storage};
pub use table::Table;
pub use value::{Label, Value};
