//! A fit whose trials and folds run on other machines, each of which has the whole table.

use tabmill_auto::{Errand, Hands};
use tabmill_base::wire::{decode, encode};
use tabmill_base::{Observer, Result};
use tabmill_learn::{Division, Stored, Training};

use super::Trainer;
use crate::{Input, Model};

#[doc(hidden)]
impl Trainer {
    /// [`Self::fit`] with other `hands`, which are to [perform](Self::perform) its errands.
    pub fn fit_with_hands(
        &self,
        tables: (Input<'_>, &[Input<'_>]),
        hands: &dyn Hands,
        observer: &dyn Observer,
    ) -> Result<Model> {
        self.fit_with(tables, Some(hands), observer)
    }

    /// The result of an `errand`, given those of the errands that it comes after.
    pub fn perform(
        &self,
        tables: (Input<'_>, &[Input<'_>]),
        (errand, after): (&[u8], &[Vec<u8>]),
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        let errand: Errand = decode(errand)?;
        let done: Vec<Stored> = after.iter().map(|own| decode(own)).collect::<Result<_>>()?;
        let result =
            self.with_tables(tables, observer, |trainer, training, arrangement, _, context| {
                trainer.with_splits(training, arrangement, context, |training, search| match search
                {
                    Some((effort, splits, _)) => errand.perform(
                        trainer.brief(effort, None, None),
                        (training, splits),
                        &done,
                        context,
                    ),
                    None => Division::only(errand.fold.unwrap_or(0), |division| {
                        trainer.learn_alone(Training { division, ..training }, None, context)
                    }),
                })
            });
        result.map(|own| encode(&own))
    }
}
