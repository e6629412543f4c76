//! The arrays of a model file. docs/model-file.md describes them.

use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Tensor};
use tabmill_table::{Role, Schema};

use crate::inputs::{Input, Inputs};
use crate::model::Perceptron;
use crate::passes::Network;
use crate::shape::{MOST_LAYERS, MOST_MEMBERS, MOST_UNITS, SIZE, Shape};

pub fn store(model: &Perceptron) -> Stored {
    let mut knot_counts = Vec::new();
    let mut knots = Vec::new();
    let mut levels = Vec::new();
    for input in &model.inputs.all {
        match input {
            Input::Curve(own) => knots.extend(own),
            Input::Sparse(unit) => knots.push(*unit),
            Input::Levels(own) => levels.extend(own),
        }
        knot_counts.push(if let Input::Curve(own) = input { own.len() as u32 } else { 0 });
    }
    let networks =
        model.networks.iter().flat_map(|own| own.weights.iter().chain(own.table.as_flattened()));
    let Shape { width, layers, members, .. } = model.shape;
    Stored::from([
        ("shape", Tensor::U32([width, layers, members].map(|own| own as u32).to_vec())),
        ("knot_counts", Tensor::U32(knot_counts)),
        ("knots", Tensor::F64(knots)),
        ("level_vectors", Tensor::U32(levels)),
        ("networks", Tensor::F32(networks.copied().collect())),
        ("shares", Tensor::F32(model.shares.clone())),
        ("offsets", Tensor::F64(model.offsets.clone())),
        ("units", Tensor::F64(model.units.clone())),
        ("importance", Tensor::F64(model.importance.clone())),
    ])
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<Perceptron> {
    let unsound = || Error::model_file("the arrays of its network do not fit together");
    let inputs = inputs(
        stored.counts("knot_counts")?,
        stored.numbers("knots")?,
        stored.counts("level_vectors")?,
        schema,
    );
    let inputs = inputs.ok_or_else(unsound)?;
    let outputs = target.outputs();
    let sizes = <[u32; 3]>::try_from(stored.counts("shape")?)
        .map_err(|_| unsound())?
        .map(|own| own as usize);
    if !sizes
        .iter()
        .zip([MOST_UNITS, MOST_LAYERS, MOST_MEMBERS])
        .all(|(own, most)| (1..=most).contains(own))
    {
        return Err(unsound());
    }
    let shape = Shape::new(inputs.all.len(), sizes, outputs);
    let numbers = stored.singles("networks")?;
    let length = shape.weights() + inputs.vectors() * SIZE;
    let shares = stored.singles("shares")?.to_vec();
    let list = |name: &str, length: usize| {
        let own = stored.numbers(name)?;
        (own.len() == length && own.iter().all(|own| own.is_finite()))
            .then(|| own.to_vec())
            .ok_or_else(unsound)
    };
    let is_sound = !numbers.is_empty()
        && numbers.len().is_multiple_of(length)
        && shares.len() == inputs.vectors()
        && numbers.iter().chain(&shares).all(|own| own.is_finite());
    if !is_sound {
        return Err(unsound());
    }
    let network = |own: &[f32]| {
        let (weights, table) = own.split_at(shape.weights());
        Network { weights: weights.to_vec(), table: table.as_chunks().0.to_vec() }
    };
    Ok(Perceptron {
        networks: numbers.chunks(length).map(network).collect(),
        offsets: list("offsets", outputs)?,
        units: list("units", outputs)?,
        importance: list("importance", inputs.all.len())?,
        inputs,
        shape,
        shares,
    })
}

fn inputs(
    counts: &[u32],
    mut knots: &[f64],
    mut levels: &[u32],
    schema: &Schema,
) -> Option<Inputs> {
    let input = |(column, &count): (&tabmill_table::ColumnSchema, &u32)| match (column.role, count)
    {
        (Role::Categorical, _) => {
            let own = levels.split_off(..column.levels.len())?;
            let input = Input::Levels(own.to_vec());
            own.iter().all(|&vector| (vector as usize) < input.vectors()).then_some(input)
        }
        (_, 0) => knots
            .split_off_first()
            .filter(|&&unit| unit > 0.0 && unit.is_finite())
            .map(|&unit| Input::Sparse(unit)),
        _ => {
            let own = knots.split_off(..count as usize)?;
            (own.is_sorted_by(|a, b| a < b) && own.iter().all(|knot| knot.is_finite()))
                .then(|| Input::Curve(own.to_vec()))
        }
    };
    let all: Vec<Input> = schema.features().zip(counts).map(input).collect::<Option<_>>()?;
    (all.len() == schema.features().count()).then(|| Inputs::new(all))
}
