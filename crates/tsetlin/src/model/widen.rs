//! Adapting a trained model to a table with new levels or wider ranges, before training continues.

use tabmill_base::Result;
use tabmill_learn::{Predictor, Stored, Target};
use tabmill_table::{Features, Schema};

use super::{Machine, Tsetlin, load};
use crate::design::Design;
use crate::parameters::Parameters;

/// Converts a stored model from the `old` schema to the `new` one, and adds literals for what is new
/// in `features`. They start out excluded, so every clause keeps its meaning.
pub fn widened(
    stored: Stored,
    old: &Schema,
    new: &Schema,
    target: &Target,
    features: &Features<'_>,
) -> Result<Stored> {
    let Tsetlin { encoding, machine, scale, coverage, memory, .. } = load(&stored, old, target)?;
    // A model without its states is refused when training is set up.
    let Some(mut memory) = memory else { return Ok(stored) };
    if encoding.image.is_some() || features.binned().is_some() {
        return Ok(stored);
    }
    let encoding = encoding.extend(&Parameters::new(&memory.settings)?, old, new, features)?;
    let design = Design { row_bits: encoding.bits.len(), ..machine.design.clone() };
    memory.automata = memory.automata.widened(&design)?;
    let machine = Machine::new(&design, &memory.automata)?;
    let model = Tsetlin::new(encoding, machine, (scale, coverage), Some(memory));
    let mut stored = model.store();
    stored.0.extend(model.store_for_training().0);
    Ok(stored)
}
