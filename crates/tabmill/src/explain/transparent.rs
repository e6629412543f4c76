//! Describes a transparent model in text, so that a person can apply it by hand.

use serde_json::{Map, Value};
use tabmill_base::text::{number, quoted};
use tabmill_learn::{Points, TermKind};

use crate::Model;

impl Model {
    /// Whether the model's [terms](Self::terms) are few and simple enough to apply by hand.
    pub fn is_transparent(&self) -> bool {
        self.predictor.transparent().is_some()
    }

    /// The scale of a scorecard's points. `None` for any other model.
    pub fn points(&self) -> Option<Points> {
        self.predictor.transparent()?.points_scale()
    }

    /// Instructions for computing a prediction from the terms. `None` unless the model is
    /// transparent.
    #[doc(hidden)]
    pub fn scoring_instructions(&self) -> Option<String> {
        let target = &self.manifest.target;
        let model = self.predictor.transparent()?;
        let sum = match (model.term_kind(), model.points_scale()) {
            (_, Some(Points { base_points, base_odds, points_to_double, favoured, .. })) => {
                let one = quoted(&target.class_names[favoured]);
                let other = quoted(&target.class_names[1 - favoured]);
                return Some(format!(
                    "Add the points of the lines that apply. {base_points} points are odds of \
                     {base_odds} to 1 for {one} against {other}, and each {points_to_double} more \
                     double them."
                ));
            }
            (TermKind::Curves, _) => "Add the scores of the lines that apply",
            (TermKind::Rules, _) => {
                "Add the coefficients of the rules that apply, and each numeric feature's \
                 coefficient times its value, clipped to between low and high"
            }
            _ if model.is_clipped() => {
                "Add the coefficients of the levels that apply, and each numeric feature's \
                 coefficient times its value, clipped to its range in training"
            }
            _ => {
                "Add the coefficients of the levels that apply, and each numeric feature's \
                 coefficient times its value"
            }
        };
        let offset = match (self.exposure(), self.baseline()) {
            (Some(name), _) => format!(", and the logarithm of {}", quoted(name)),
            (None, []) => String::new(),
            _ => ", and the baseline".to_owned(),
        };
        let meaning = match (self.scale(), &target.class_names[..]) {
            ("log_odds", both @ [_, _]) => {
                let scored = usize::from(!target.decision.scores_first_class);
                format!("the log odds of {}", quoted(&both[scored]))
            }
            ("log_odds", _) => "the log odds of each label".to_owned(),
            ("softmax", _) => {
                "a score for each class; the softmax of the scores gives the probabilities"
                    .to_owned()
            }
            ("log", _) => "the logarithm of the prediction".to_owned(),
            _ => "the prediction".to_owned(),
        };
        Some(format!("{sum}{offset}. The sum is {meaning}."))
    }

    /// Formats `terms` as a header and rows of text. Empty and redundant columns are left out.
    #[doc(hidden)]
    pub fn term_rows(&self, terms: &[Map<String, Value>]) -> Vec<Vec<String>> {
        let is_redundant = |key: &str| {
            ["above", "up_to"].contains(&key)
                || (key == "score" && self.points().is_some())
                || (["lower", "upper"].contains(&key) && self.scale() != "value")
        };
        let mut keys: Vec<&String> = terms.first().into_iter().flat_map(Map::keys).collect();
        keys.retain(|&key| !is_redundant(key) && terms.iter().any(|term| !term[key].is_null()));
        let cell = |value: &Value| match value {
            Value::String(text) => text.clone(),
            Value::Number(json_number) if json_number.is_f64() => number(json_number.as_f64()),
            Value::Null => String::new(),
            _ => value.to_string(),
        };
        let rows = terms.iter().map(|term| keys.iter().map(|&key| cell(&term[key])).collect());
        [keys.iter().map(|&key| key.clone()).collect()].into_iter().chain(rows).collect()
    }
}
