//! Saves and loads a routed ensemble as the arrays of a model file. See docs/deployment/model-file.md.

use serde::{Deserialize, Serialize};
use tabmill_base::{Error, Result};
use tabmill_learn::{Family, Predictor, Stored, Target, Tensor};
use tabmill_table::Schema;

use super::{Part, PartSettings, RoutedEnsemble, Router, RowKind};
use crate::ensemble::{self, ENSEMBLE};
use crate::features::WithFeatures;
use crate::forecast::History;

const HISTORY: &str = "series.";

#[derive(Serialize, Deserialize)]
struct StoredPart {
    family: String,
    #[serde(flatten)]
    settings: PartSettings,
}

pub fn store(RoutedEnsemble { parts, router, history, .. }: &RoutedEnsemble) -> Stored {
    let describe = |part: &Part| StoredPart {
        family: part.family.to_owned(),
        settings: part.settings.clone(),
    };
    let mut stored = Stored::from([
        ("parts", Tensor::json(&Vec::from_iter(parts.iter().map(describe)))),
        ("router", Tensor::json(router)),
    ]);
    for (index, part) in parts.iter().enumerate() {
        stored.nest(&format!("{index}."), part.predictor.store());
    }
    if let Some(history) = history {
        stored.nest(HISTORY, history.store());
    }
    stored
}

impl RoutedEnsemble {
    /// Loads one. `find` looks up a family by name.
    pub fn load(
        stored: &Stored,
        schema: &Schema,
        target: &Target,
        find: impl Fn(&str) -> Result<&'static dyn Family>,
    ) -> Result<Box<dyn Predictor>> {
        let stored_parts: Vec<StoredPart> = stored.json("parts")?;
        let router: Router = stored.json("router")?;
        let series = stored.nested(HISTORY);
        let history = (!series.0.is_empty()).then(|| History::load(&series, schema)).transpose()?;
        let is_valid_part =
            |PartSettings { rows, uncertainty, correction_weight, .. }: &PartSettings| {
                let may_read_lags = history.is_some()
                    && target.outputs() == 1
                    && matches!(rows, RowKind::Later | RowKind::LaterFromHistory);
                (correction_weight.is_none() || may_read_lags)
                    && uncertainty
                        .as_ref()
                        .is_none_or(|uncertainty| uncertainty.conformal.suits(target))
            };
        if stored_parts.first().is_none_or(|first| first.settings.rows != RowKind::LikeTraining)
            || !stored_parts.iter().all(|part| is_valid_part(&part.settings))
            || router.missing_time.as_ref().is_some_and(|errors| !errors.conformal.suits(target))
            || router.features().any(|feature| feature >= schema.features().count())
        {
            return Err(Error::model_file("its sub-models do not suit its columns"));
        }
        let load_part = |(index, StoredPart { family, settings }): (usize, _)| {
            let arrays = stored.nested(&format!("{index}."));
            let lag_schema = Part::lag_schema(&settings, history.as_ref(), schema);
            let schema = lag_schema.as_ref().unwrap_or(schema);
            let (family, predictor) = if family == ENSEMBLE {
                (ENSEMBLE, ensemble::load(&arrays, schema, target, &find)?)
            } else {
                let family = find(&family)?;
                (family.stored_name(), WithFeatures::load(family, &arrays, schema, target)?)
            };
            Ok(Part { settings, family, predictor: predictor.into() })
        };
        let parts = stored_parts.into_iter().enumerate().map(load_part).collect::<Result<_>>()?;
        Ok(Box::new(Self::new(parts, router, history, schema)))
    }
}
