//! The options of fitting and of prediction.
//!
//! Each fit option is declared once, in [`fit`]. The command's flags, and the keys that a
//! configuration file or Python may give, are derived from that declaration.

mod declaration;
mod fit;
pub(crate) mod forecast;
mod keys;
mod predict;
pub(crate) mod task;
mod values;

pub use self::fit::{DEFAULT_EMBEDDING, FitOptions};
pub use self::predict::PredictOptions;
pub use self::values::{ClassWeight, Cv, Split};
