//! Adapting a trained model to a table with new levels or wider ranges, before training continues.

use tabmill_base::Result;
use tabmill_learn::{Predictor, Stored, Target};
use tabmill_table::{Features, Schema};

use super::TsetlinModel;
use super::store::load;
use crate::architecture::Architecture;
use crate::machine::Machine;
use crate::parameters::Parameters;

/// Converts a stored model from the `old` schema to the `new` one, and adds literals for what is
/// new in `features`. They start out excluded, so every clause keeps its meaning.
pub fn widened(
    stored: Stored,
    old: &Schema,
    new: &Schema,
    target: &Target,
    features: &Features<'_>,
) -> Result<Stored> {
    let TsetlinModel { encoding, machine, calibration, coverage, training_state: state, .. } =
        load(&stored, old, target)?;
    // A model without its states is refused when training is set up.
    let Some(mut state) = state else { return Ok(stored) };
    if encoding.image.is_some() || features.binned().is_some() {
        return Ok(stored);
    }
    let encoding = encoding.extend(&Parameters::new(&state.settings)?, old, new, features)?;
    let arch = Architecture { row_bits: encoding.bits.len(), ..machine.arch.clone() };
    state.automata = state.automata.widened(&arch)?;
    let machine = Machine::new(&arch, &state.automata)?;
    let model = TsetlinModel::new(encoding, machine, calibration, coverage, Some(state));
    let mut stored = model.store();
    stored.0.extend(model.store_for_training().0);
    Ok(stored)
}
