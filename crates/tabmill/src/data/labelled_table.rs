//! A labelled table that is read in the terms of a training table, for validation or scoring.

use tabmill_base::{Context, Note, Result};
use tabmill_learn::LabelledRows;
use tabmill_table::{Encoder, Features, Storage};

use crate::Input;
use crate::data::input::LoadedTable;
use crate::data::labels::LabelReader;
use crate::data::read_plan::ReadPlan;

pub(crate) struct LabelledTable<'a> {
    input: Input<'a>,
    encoder: &'a Encoder,
    pub loaded: LoadedTable<'a>,
    pub labelled: LabelledRows,
}

impl<'a> LabelledTable<'a> {
    /// `plan` says how to read the features.
    pub fn read(
        input: Input<'a>,
        plan: ReadPlan<'_>,
        encoder: &'a Encoder,
        label_reader: LabelReader<'_>,
        storage: &Storage,
        context: &Context<'_>,
    ) -> Result<Self> {
        let loaded = input.read(&plan.with_labels(label_reader), storage, context)?;
        let columns = label_reader.read(&encoder.lookup(loaded.table()), &loaded.resolver);
        let labelled = columns
            .and_then(|columns| label_reader.labelled(&columns))
            .map_err(|error| input.add_context(error))?;
        Ok(Self { input, encoder, loaded, labelled })
    }

    /// The features of the labelled rows, and all that reading has noted.
    pub fn features(&self, strict: bool) -> Result<(Features<'_>, Vec<Note>)> {
        encode_like(self.encoder, &self.loaded, &self.labelled, strict)
            .map_err(|error| self.input.add_context(error))
    }
}

/// The features of the `labelled` rows in the terms of an `encoder`, and all that reading has
/// noted.
pub(crate) fn encode_like<'t>(
    encoder: &Encoder,
    loaded: &'t LoadedTable<'t>,
    labelled: &'t LabelledRows,
    strict: bool,
) -> Result<(Features<'t>, Vec<Note>)> {
    let (features, unseen) =
        Features::new(encoder, loaded.table(), labelled.rows(), &loaded.resolver, strict)?;
    let left_out = loaded.dialect.notes.iter().filter(|note| note.count.is_some()).cloned();
    Ok((features, [left_out.collect(), labelled.notes.clone(), unseen].concat()))
}
