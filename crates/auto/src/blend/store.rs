//! The arrays of a model file. docs/model-file.md describes them.

use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::{Family, Predictor, Stored, Target, Tensor};
use tabmill_table::Schema;

use super::{Blend, Member};
use crate::view::View;

#[derive(Serialize, Deserialize)]
struct Described {
    family: String,
    weight: f64,
    view: View,
}

pub fn store(Blend { members, centres, offsets, .. }: &Blend) -> Stored {
    let describe = |own: &Member| Described {
        family: own.family.kind().to_owned(),
        weight: own.weight,
        view: own.view.clone(),
    };
    let mut stored = Stored::from([
        ("members", Tensor::json(&members.iter().map(describe).collect::<Vec<_>>())),
        ("centres", Tensor::F64(centres.clone())),
        ("offsets", Tensor::F64(offsets.clone())),
    ]);
    for (number, member) in members.iter().enumerate() {
        stored.nest(&format!("{number}."), member.predictor.store());
    }
    stored
}

/// Reads an ensemble whose members are of families that `find` knows.
pub fn load(
    stored: &Stored,
    (schema, target): (&Schema, &Target),
    find: impl Fn(&str) -> Result<&'static Family>,
) -> Result<Box<dyn Predictor>> {
    let described: Vec<Described> = stored.json("members")?;
    let centres = stored.numbers("centres")?;
    let offsets = stored.numbers("offsets")?;
    let is_sound = [centres.len(), offsets.len()] == [target.outputs(); 2]
        && centres.iter().chain(offsets).all(|own| own.is_finite())
        && !described.is_empty()
        && described.iter().all(|own| own.view.is_sound(schema));
    if !is_sound {
        return Err(Error::model_file("the members of its ensemble do not suit its columns"));
    }
    let shared = described.iter().find_map(|own| own.view.embedding.clone());
    let member = |(number, Described { family, weight, mut view }): (usize, _)| {
        if view.embedding == shared {
            view.embedding.clone_from(&shared);
        }
        let family = find(&family)?;
        let own = stored.nested(&format!("{number}."));
        let predictor = family.load_model(&own, &view.schema(schema), &family.target(target))?;
        Ok(Member { family, view, weight, predictor })
    };
    let members = described.into_iter().enumerate().map(member).collect::<Result<_>>()?;
    Ok(Box::new(Blend::new(members, [centres.to_vec(), offsets.to_vec()], schema, target)))
}
