//! A whole table with its answers, read in the terms of an earlier one.

use tabmill_base::{Context, Note, Result};
use tabmill_learn::Labelled;
use tabmill_table::{Encoder, Features, Storage};

use crate::Input;
use crate::answers::Known;
use crate::input::Loaded;
use crate::needs::Needs;

pub(crate) struct Further<'a> {
    input: Input<'a>,
    encoder: &'a Encoder,
    pub loaded: Loaded<'a>,
    pub labelled: Labelled,
}

impl<'a> Further<'a> {
    /// `needs` are those of the features.
    pub fn read(
        input: Input<'a>,
        needs: Needs<'_>,
        (encoder, known): (&'a Encoder, Known<'_>),
        storage: &Storage,
        context: &Context<'_>,
    ) -> Result<Self> {
        let loaded = input.read(&needs.and_answers(known), storage, context)?;
        let answers = known.read(&encoder.lookup(loaded.table()), &loaded.reading);
        let labelled = answers
            .and_then(|answers| known.labelled(&answers))
            .map_err(|error| input.blame(error))?;
        Ok(Self { input, encoder, loaded, labelled })
    }

    /// Those of the rows that have answers, and all that reading has noted.
    pub fn features(&self, strict: bool) -> Result<(Features<'_>, Vec<Note>)> {
        self.features_in(self.encoder, strict)
    }

    /// The same in the terms of another `encoder` of those columns.
    pub fn features_in(
        &self,
        encoder: &Encoder,
        strict: bool,
    ) -> Result<(Features<'_>, Vec<Note>)> {
        let Self { input, loaded, labelled, .. } = self;
        let read = Features::new(encoder, loaded.table(), labelled.rows(), &loaded.reading, strict);
        let (features, unseen) = read.map_err(|error| input.blame(error))?;
        let left_out = loaded.dialect.notes.iter().filter(|note| note.count.is_some()).cloned();
        Ok((features, [left_out.collect(), labelled.notes.clone(), unseen].concat()))
    }
}
