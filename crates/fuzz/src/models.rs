//! The fuzz target for model files. An input's first byte chooses a released model, and the rest
//! edits it.

use std::sync::LazyLock;

use arbitrary::Unstructured;
use tabmill::{Model, PredictOptions, Silent, Spread, Table, Value};

use crate::forgery::Forgery;
use crate::{assert_not_internal, released};

/// Saved findings refer to a model by its index in this list, so add new names at the end.
const NAMES: &str = "additive boost-aft boost-classes boost-cox boost-exposure boost-quantiles \
    boost-ranking boost-threshold ensemble-classes ensemble-interval forest glm \
    gp-cg gp-cholesky gp-ski gp-sparse guest mlp \
    rulefit scorecard tsetlin tsetlin-image routed routed-forecast imported";
const MAX_EDITS: usize = 6;

static MODELS: LazyLock<Vec<Forgery>> = LazyLock::new(|| {
    let read = |name| std::fs::read(released(&format!("models/{name}.tabmill")));
    NAMES.split(' ').map(|name| Forgery::of(&read(name).expect("it is stored"))).collect()
});

pub fn seeds() -> Vec<Vec<u8>> {
    (0..MODELS.len() as u8).map(|index| vec![index]).collect()
}

pub fn feed(bytes: &[u8]) {
    let Some((&index, script)) = bytes.split_first() else { return };
    let Some(mut forgery) = MODELS.get(usize::from(index)).cloned() else { return };
    let mut script = Unstructured::new(script);
    for _ in 0..MAX_EDITS {
        if script.is_empty() || forgery.edit(&mut script).is_err() {
            break;
        }
    }
    if let Some(model) = assert_not_internal(forgery.open()) {
        inspect(&model);
        apply(&model);
    }
}

pub fn inspect(model: &Model) {
    let _ =
        (model.to_json(), model.python_metadata(), model.summary_html(), model.leaderboard_rows());
    let _ = (
        model.importance(),
        model.start(),
        model.term_rows(&model.terms()),
        model.scoring_instructions(),
    );
    let _ = (model.outputs(), model.process(), model.input_shape(), model.positive());
    let _ =
        (model.threshold(), model.binning().map(|binning| (binning.counts(), binning.to_json())));
    assert_not_internal(model.dump());
    assert_not_internal(model.to_onnx());
    assert_not_internal(model.for_prediction().and_then(|stripped| stripped.to_bytes()));
}

pub fn apply(model: &Model) {
    static NEW: LazyLock<Table<'_>> =
        LazyLock::new(|| Table::read(released("new.csv")).expect("it is stored"));
    let input = (&*NEW).into();
    let mut defaults = PredictOptions::default();
    defaults.threads = Some(1);
    let extras: [fn(&mut PredictOptions); 7] = [
        |_| {},
        |options| options.interval = Some(0.8),
        |options| options.label_set = Some(0.8),
        |options| options.times = vec![0.5, 2.0],
        |options| options.reasons = Some(2),
        |options| options.rounds = Some(1),
        |options| options.leaves = true,
    ];
    for extra in extras {
        let mut options = defaults.clone();
        extra(&mut options);
        assert_not_internal(
            model
                .predict_with(input, &options, &Silent)
                .and_then(|predictions| predictions.into_table()),
        );
    }
    let missing_row = vec![Value::Missing; model.schema().features().count()];
    assert_not_internal(model.predict_row(&missing_row, &mut vec![0.0; model.response_count()]));
    assert_not_internal(model.evaluate_with(input, &[], &defaults, &Silent));
    assert_not_internal(model.check(input, &defaults, &Silent));
    assert_not_internal(model.latent(input, Spread::Covariances, &defaults, &Silent));
    assert_not_internal(model.rules(input, &defaults, &Silent));
    assert_not_internal(model.report(Some(input), &defaults, &Silent));
}
