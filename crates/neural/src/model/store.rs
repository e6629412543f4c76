//! Saving and loading the model. docs/deployment/model-file.md describes the arrays.

use tabmill_base::{Error, Result};
use tabmill_learn::{Stored, Target, Tensor};
use tabmill_table::{Role, Schema};

use super::Mlp;
use crate::encoder::{Encoder, FeatureEncoder};
use crate::network::{EMBEDDING_DIM, MAX_LAYERS, MAX_MEMBERS, MAX_WIDTH, Network, Shape};

pub fn store(model: &Mlp) -> Stored {
    let mut knot_counts = Vec::new();
    let mut knots = Vec::new();
    let mut levels = Vec::new();
    for feature in &model.encoder.features {
        match feature {
            FeatureEncoder::PiecewiseLinear(feature_knots) => knots.extend(feature_knots),
            FeatureEncoder::Sparse(unit) => knots.push(*unit),
            FeatureEncoder::Levels(embeddings) => levels.extend(embeddings),
        }
        knot_counts.push(if let FeatureEncoder::PiecewiseLinear(feature_knots) = feature {
            feature_knots.len() as u32
        } else {
            0
        });
    }
    let networks = model
        .networks
        .iter()
        .flat_map(|network| network.weights.iter().chain(network.embeddings.as_flattened()));
    let Shape { width, n_layers: layers, n_members: members, .. } = model.shape;
    Stored::from([
        ("shape", Tensor::U32([width, layers, members].map(|size| size as u32).to_vec())),
        ("knot_counts", Tensor::U32(knot_counts)),
        ("knots", Tensor::F64(knots)),
        ("level_vectors", Tensor::U32(levels)),
        ("networks", Tensor::F32(networks.copied().collect())),
        ("shares", Tensor::F32(model.mean_coefficients.clone())),
        ("offsets", Tensor::F64(model.offsets.clone())),
        ("units", Tensor::F64(model.output_scales.clone())),
        ("importance", Tensor::F64(model.importance.clone())),
    ])
}

pub fn load(stored: &Stored, schema: &Schema, target: &Target) -> Result<Mlp> {
    let corrupt = || Error::model_file("the arrays of its network do not fit together");
    let encoder = load_encoder(
        stored.u32s("knot_counts")?,
        stored.f64s("knots")?,
        stored.u32s("level_vectors")?,
        schema,
    );
    let encoder = encoder.ok_or_else(corrupt)?;
    let outputs = target.outputs();
    let [width, n_layers, n_members] = <[u32; 3]>::try_from(stored.u32s("shape")?)
        .map_err(|_| corrupt())?
        .map(|size| size as usize);
    if !(1..=MAX_WIDTH).contains(&width)
        || !(1..=MAX_LAYERS).contains(&n_layers)
        || !(1..=MAX_MEMBERS).contains(&n_members)
    {
        return Err(corrupt());
    }
    let shape = Shape::new(encoder.features.len(), width, n_layers, n_members, outputs);
    let numbers = stored.f32s("networks")?;
    let length = shape.weight_count() + encoder.embedding_count() * EMBEDDING_DIM;
    let mean_coefficients = stored.f32s("shares")?.to_vec();
    let list = |name: &str, length: usize| {
        let values = stored.f64s(name)?;
        (values.len() == length && values.iter().all(|value| value.is_finite()))
            .then(|| values.to_vec())
            .ok_or_else(corrupt)
    };
    let is_valid = !numbers.is_empty()
        && numbers.len().is_multiple_of(length)
        && mean_coefficients.len() == encoder.embedding_count()
        && numbers.iter().chain(&mean_coefficients).all(|value| value.is_finite());
    if !is_valid {
        return Err(corrupt());
    }
    let network = |values: &[f32]| {
        let (weights, embeddings) = values.split_at(shape.weight_count());
        Network { weights: weights.to_vec(), embeddings: embeddings.as_chunks().0.to_vec() }
    };
    Ok(Mlp {
        networks: numbers.chunks(length).map(network).collect(),
        offsets: list("offsets", outputs)?,
        output_scales: list("units", outputs)?,
        importance: list("importance", encoder.features.len())?,
        encoder,
        shape,
        mean_coefficients,
    })
}

fn load_encoder(
    counts: &[u32],
    mut knots: &[f64],
    mut levels: &[u32],
    schema: &Schema,
) -> Option<Encoder> {
    let load_feature =
        |(column, &count): (&tabmill_table::ColumnSchema, &u32)| match (column.role, count) {
            (Role::Categorical, _) => {
                let embeddings = levels.split_off(..column.levels.len())?;
                let feature = FeatureEncoder::Levels(embeddings.to_vec());
                embeddings
                    .iter()
                    .all(|&embedding| (embedding as usize) < feature.embedding_count())
                    .then_some(feature)
            }
            (_, 0) => knots
                .split_off_first()
                .filter(|&&unit| unit > 0.0 && unit.is_finite())
                .map(|&unit| FeatureEncoder::Sparse(unit)),
            _ => {
                let feature_knots = knots.split_off(..count as usize)?;
                (feature_knots.is_sorted_by(|a, b| a < b)
                    && feature_knots.iter().all(|knot| knot.is_finite()))
                .then(|| FeatureEncoder::PiecewiseLinear(feature_knots.to_vec()))
            }
        };
    let features: Vec<FeatureEncoder> =
        schema.features().zip(counts).map(load_feature).collect::<Option<_>>()?;
    (features.len() == schema.features().count()).then(|| Encoder::new(features))
}
