//! The model file. An input chooses a stored model, and then edits it.

use std::sync::LazyLock;

use arbitrary::Unstructured;
use tabmill::{Model, PredictOptions, Silent, Spread, Table, Value};

use crate::forgery::Forgery;
use crate::{released, unless_refused};

/// A finding has a place in this list, so new ones go at its end.
const NAMES: &str = "additive boost-aft boost-classes boost-cox boost-exposure boost-quantiles \
    boost-ranking boost-threshold ensemble-classes ensemble-interval forest glm \
    gp-cg gp-cholesky gp-ski gp-sparse guest mlp \
    rulefit scorecard tsetlin tsetlin-image";
const MOST_EDITS: usize = 6;

static MODELS: LazyLock<Vec<Forgery>> = LazyLock::new(|| {
    let read = |name| std::fs::read(released(&format!("models/{name}.tabmill")));
    NAMES.split(' ').map(|name| Forgery::of(&read(name).expect("it is stored"))).collect()
});

pub fn seeds() -> Vec<Vec<u8>> {
    (0..MODELS.len() as u8).map(|place| vec![place]).collect()
}

pub fn feed(bytes: &[u8]) {
    let Some((&place, script)) = bytes.split_first() else { return };
    let Some(mut forgery) = MODELS.get(usize::from(place)).cloned() else { return };
    let mut script = Unstructured::new(script);
    for _ in 0..MOST_EDITS {
        if script.is_empty() || forgery.edit(&mut script).is_err() {
            break;
        }
    }
    if let Some(model) = unless_refused(forgery.open()) {
        look_at(&model);
        apply(&model);
    }
}

fn look_at(model: &Model) {
    let _ = (model.to_json(), model.facts(), model.summary_html(), model.leaderboard_lines());
    let _ = (model.importance(), model.start(), model.term_lines(&model.terms()), model.recipe());
    let _ = (model.outputs(), model.process(), model.input_shape(), model.positive());
    let _ = (model.threshold(), model.binning().map(|own| (own.counts(), own.to_json())));
    unless_refused(model.dump());
    unless_refused(model.to_onnx());
    unless_refused(model.for_prediction().and_then(|own| own.to_bytes()));
}

fn apply(model: &Model) {
    static NEW: LazyLock<Table<'_>> =
        LazyLock::new(|| Table::read(released("new.csv")).expect("it is stored"));
    let input = (&*NEW).into();
    let mut plain = PredictOptions::default();
    plain.threads = Some(1);
    let extras: [fn(&mut PredictOptions); 7] = [
        |_| {},
        |own| own.interval = Some(0.8),
        |own| own.label_set = Some(0.8),
        |own| own.times = vec![0.5, 2.0],
        |own| own.reasons = Some(2),
        |own| own.rounds = Some(1),
        |own| own.leaves = true,
    ];
    for extra in extras {
        let mut options = plain.clone();
        extra(&mut options);
        unless_refused(
            model.predict_with(input, &options, &Silent).and_then(|own| own.into_table()),
        );
    }
    let gaps = vec![Value::Missing; model.schema().features().count()];
    unless_refused(model.predict_row(&gaps, &mut vec![0.0; model.response_count()]));
    unless_refused(model.evaluate_with(input, &[], &plain, &Silent));
    unless_refused(model.check(input, &plain, &Silent));
    unless_refused(model.latent(input, Spread::Covariances, &plain, &Silent));
    unless_refused(model.rules(input, &plain, &Silent));
    unless_refused(model.report(Some(input), &plain, &Silent));
}
