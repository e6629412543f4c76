//! A model's metadata as JSON, for `tabmill inspect` and the Python package.

use serde_json::{Value, json};
use tabmill_learn::Objective;

use crate::Model;

#[doc(hidden)]
impl Model {
    /// What `tabmill inspect --json` prints.
    pub fn to_json(&self) -> Value {
        let mut metadata = self.common_metadata();
        metadata["schema"] = json!(self.schema());
        metadata
    }

    /// The metadata that the Python package needs. It omits the schema, which is large for a wide
    /// table.
    pub fn python_metadata(&self) -> Value {
        let mut metadata = self.common_metadata();
        metadata["decision"] = json!(self.manifest.target.decision);
        metadata["longest_duration"] = json!(self.manifest.validation.longest_duration);
        metadata["response_names"] = json!(self.response_names());
        metadata["interval_names"] =
            json!(crate::predict::predictions::interval_names(&self.manifest.target));
        metadata
    }

    /// The name of each response's column in the output of `tabmill predict`.
    pub fn response_names(&self) -> Vec<String> {
        crate::predict::predictions::response_names(&self.manifest.target)
    }

    fn common_metadata(&self) -> Value {
        let target = &self.manifest.target;
        json!({
            "fingerprint": self.fingerprint(),
            "task": target.task,
            "loss": self.loss(),
            "tweedie_power": target.tweedie().filter(|link| link.name() == "tweedie").map(|link| link.power),
            "huber_delta": if let Objective::Huber { delta } = target.loss { Some(delta) } else { None },
            "quantiles": self.quantiles(),
            "target": if let [name] = self.targets() { json!(name) } else { self.targets().into() },
            "outputs": self.outputs(),
            "rounds": self.rounds(),
            "process": self.process(),
            "input_shape": self.input_shape(),
            "transparent": self.is_transparent(),
            "points": self.points(),
            "classes": target.classes,
            "positive": self.positive(),
            "threshold": self.threshold(),
            "costs": target.decision.costs,
            "constant_scores": self.constant_scores(),
            "signal": self.signal(),
            "dependence": self.dependence(),
            "order_by": self.manifest.validation.order_by,
            "weight": self.weight(),
            "group": self.manifest.special_columns.group,
            "noise": self.manifest.special_columns.noise,
            "query": self.manifest.special_columns.query,
            "event": self.manifest.special_columns.event,
            "baseline": self.baseline(),
            "exposure": self.exposure(),
            "monotone": self.monotone(),
            "class_weights": self.manifest.class_weights,
            "read": self.manifest.read,
            "rows": self.rows(),
            "seed": self.manifest.seed,
            "written_by": self.manifest.written_by,
            "imported_from": self.imported_from(),
            "leaderboard": self.leaderboard(),
            "history": self.manifest.history,
            "plan": self.plan(),
            "notes": self.notes(),
        })
    }
}
