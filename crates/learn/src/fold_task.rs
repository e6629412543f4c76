//! Training the folds of one fit as separate tasks, which other machines may run.

use std::sync::OnceLock;

use tabmill_base::{Error, Result};

use crate::Stored;

/// Which part of a fit to do. The model is the same however the fit is divided.
#[derive(Clone, Copy)]
pub enum FoldTask<'a> {
    /// Train only this fold, and put its result in the slot.
    OneFold(usize, &'a OnceLock<Stored>),
    /// Finish the fit from these folds' results. With no results, do the whole fit.
    Finish(&'a [Stored]),
}

impl<'a> FoldTask<'a> {
    /// The whole fit, with no fold trained elsewhere.
    pub const WHOLE: Self = Self::Finish(&[]);

    /// The results of the folds that were trained elsewhere, which may be none.
    ///
    /// In the task of a single fold, this instead calls `train_fold`, saves its result, and ends
    /// the fit with an error that [`Self::run_fold`] expects.
    pub fn fold_results(
        self,
        train_fold: impl FnOnce(usize) -> Result<Stored>,
    ) -> Result<&'a [Stored]> {
        match self {
            Self::Finish(results) => Ok(results),
            Self::OneFold(fold, slot) => {
                let result = train_fold(fold)?;
                slot.get_or_init(|| result);
                Err(Error::interrupted())
            }
        }
    }

    /// Runs `fit` as the task of one `fold`, and returns that fold's result.
    pub fn run_fold<T>(fold: usize, fit: impl FnOnce(FoldTask<'_>) -> Result<T>) -> Result<Stored> {
        let slot = OnceLock::new();
        let error = fit(FoldTask::OneFold(fold, &slot)).err();
        slot.into_inner().ok_or_else(|| {
            error.expect("a learner that has separable folds asks for their results")
        })
    }
}
