//! An observer for fits that the user did not ask to see.

use tabmill_base::{Context, Observer};

/// Passes on an interruption, but reports no progress.
pub struct Quiet<'a>(pub &'a Context<'a>);

impl Observer for Quiet<'_> {
    fn interrupted(&self) -> bool {
        self.0.check().is_err()
    }
}
