//! The folds of one fit as jobs of their own, which other machines may do first.

use std::sync::OnceLock;

use tabmill_base::{Error, Result};

use crate::Stored;

/// Which part of a fit this is. The model is the same however it is divided.
#[derive(Clone, Copy)]
pub enum Division<'a> {
    /// The work for one fold, and the place for its result.
    Only(usize, &'a OnceLock<Stored>),
    /// All the rest, given those results; or all, given none.
    After(&'a [Stored]),
}

impl<'a> Division<'a> {
    /// No work is done elsewhere.
    pub const WHOLE: Self = Self::After(&[]);

    /// The results of the [separable folds](crate::Learner::separable_folds), or none. In the job of one
    /// fold, it does that `work` and ends the fit with an error, which [`Self::only`] expects.
    pub fn results(self, work: impl FnOnce(usize) -> Result<Stored>) -> Result<&'a [Stored]> {
        match self {
            Self::After(results) => Ok(results),
            Self::Only(fold, place) => {
                let result = work(fold)?;
                place.get_or_init(|| result);
                Err(Error::interrupted())
            }
        }
    }

    /// The result of one `fold` of a `fit`.
    pub fn only<T>(fold: usize, fit: impl FnOnce(Division<'_>) -> Result<T>) -> Result<Stored> {
        let place = OnceLock::new();
        let error = fit(Division::Only(fold, &place)).err();
        place.into_inner().ok_or_else(|| {
            error.expect("a learner that has separable folds asks for their results")
        })
    }
}
