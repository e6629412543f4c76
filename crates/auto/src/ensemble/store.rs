//! Saves and loads an ensemble as the arrays of a model file. See docs/deployment/model-file.md.

use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::{Family, Predictor, Stored, Target, Tensor};
use tabmill_table::Schema;

use super::{Ensemble, Member};
use crate::features::FeatureSet;
use crate::time::Trend;

#[derive(Serialize, Deserialize)]
struct StoredMember {
    family: String,
    weight: f64,
    #[serde(rename = "view")]
    feature_set: FeatureSet,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trend: Option<Trend>,
}

pub fn store(Ensemble { members, centres, offsets, .. }: &Ensemble) -> Stored {
    let describe = |member: &Member| StoredMember {
        family: member.family.stored_name().to_owned(),
        weight: member.weight,
        feature_set: member.feature_set.clone(),
        trend: member.trend.clone(),
    };
    let mut stored = Stored::from([
        ("members", Tensor::json(&members.iter().map(describe).collect::<Vec<_>>())),
        ("centres", Tensor::F64(centres.clone())),
        ("offsets", Tensor::F64(offsets.clone())),
    ]);
    for (index, member) in members.iter().enumerate() {
        stored.nest(&format!("{index}."), member.predictor.store());
    }
    stored
}

/// Loads an ensemble. `find` looks up a member's family by name.
pub fn load(
    stored: &Stored,
    schema: &Schema,
    target: &Target,
    find: impl Fn(&str) -> Result<&'static dyn Family>,
) -> Result<Box<dyn Predictor>> {
    let stored_members: Vec<StoredMember> = stored.json("members")?;
    let centres = stored.f64s("centres")?;
    let offsets = stored.f64s("offsets")?;
    let is_valid = [centres.len(), offsets.len()] == [target.outputs(); 2]
        && centres.iter().chain(offsets).all(|value| value.is_finite())
        && !stored_members.is_empty()
        && stored_members.iter().all(|member| member.feature_set.is_valid(schema))
        && stored_members
            .iter()
            .flat_map(|member| &member.trend)
            .all(|trend| trend.is_valid(schema.features().count()));
    if !is_valid {
        return Err(Error::model_file("the members of its ensemble do not suit its columns"));
    }
    let shared_embedding =
        stored_members.iter().find_map(|member| member.feature_set.embedding.clone());
    let load_member =
        |(index, StoredMember { family, weight, mut feature_set, trend }): (usize, _)| {
            // Equal embeddings become clones of one, so that the members share its cache.
            if feature_set.embedding == shared_embedding {
                feature_set.embedding.clone_from(&shared_embedding);
            }
            let family = find(&family)?;
            let arrays = stored.nested(&format!("{index}."));
            let predictor =
                family.load_model(&arrays, &feature_set.schema(schema), &family.target(target))?;
            Ok(Member { family, feature_set, weight, predictor, trend })
        };
    let members = stored_members.into_iter().enumerate().map(load_member).collect::<Result<_>>()?;
    Ok(Box::new(Ensemble::new(members, centres.to_vec(), offsets.to_vec(), schema, target)))
}
