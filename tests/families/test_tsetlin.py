"""Training Tsetlin machines: what they learn, warm starts, and what they refuse."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conftest import codes, customers, run
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

import tabmill
from tabmill import TsetlinClassifier, TsetlinRegressor

FIXED = {"n_clauses": 24, "epochs": 3, "early_stopping": False}


def marked(rows, shape, seed):
    """Noise, with a bright or a dark pair of neighbours somewhere. Only a patch can find it."""
    random = np.random.default_rng(seed)
    X, y = random.integers(90, 160, (rows, *shape)).astype(np.uint8), random.integers(0, 2, rows)
    for image, kind in zip(X, y, strict=True):
        *place, last = (random.integers(0, side - 1) for side in shape)
        image[(*place, slice(last, last + 2))] = (255, 0) if kind else (0, 255)
    return X, y


@pytest.mark.slow
def test_the_defaults_give_calibrated_probabilities_on_a_mixed_table():
    train, test = customers(3000), customers(5000, seed=1)
    model = tabmill.fit(train, "y", models="tsetlin")
    probabilities, booster_probabilities = (
        fitted.predict_proba(test) for fitted in (model, tabmill.fit(train, "y", models="boost"))
    )
    assert log_loss(test.y, probabilities) < 1.08 * log_loss(test.y, booster_probabilities)
    for _, group in test.assign(p=probabilities[:, 1]).groupby(
        pd.qcut(probabilities[:, 1], 5), observed=True
    ):
        assert abs(group.p.mean() - (group.y == "yes").mean()) < 0.06
    [entry], history = model.leaderboard, model.history["held_out"]
    assert entry["score"] == pytest.approx(min(history))
    assert entry["params"]["epochs"] == 1 + np.argmin(history) == len(history) - 10


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"weighted": False}, {"coalesced": True}], ids=str)
def test_a_regression_is_learnt_in_the_targets_unit(options):
    X = np.random.default_rng(0).random((2000, 3))
    y = np.c_[1e6 + 500 * np.sin(4 * X[:, 0]) * X[:, 1], -1e-3 * X[:, 2]]
    assert TsetlinRegressor(**options).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.9
    assert (TsetlinRegressor(**FIXED).fit(X, np.full(2000, 0.1)).predict(X) == 0.1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"weighted": False},
        {"coalesced": True},
        {"fuzzy_literals": 2, "max_literals": 8},
        {"batch_size": 16, "n_states": 64},
        {"clause_dropout": 0.3, "literal_dropout": 0.1},
    ],
    ids=str,
)
def test_every_variant_learns_classes_and_labels(options):
    X = np.random.default_rng(0).random((2000, 20)) < 0.5
    labels = np.c_[X[:, 0] ^ X[:, 1], X[:, 2] & ~X[:, 3] | X[:, 4]].astype(int)
    for y in (labels, labels @ [1, 2]):
        model = TsetlinClassifier(**{"n_clauses": 100, "epochs": 30} | options).fit(
            X[:1500], y[:1500]
        )
        assert model.score(X[1500:], y[1500:]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "patch"), [((60,), 2), ((9, 9), (1, 2)), ((4, 4, 5), (1, 1, 2))])
def test_convolution_finds_a_pattern_wherever_it_is(shape, patch):
    (X, y), new = marked(300, shape, 0), marked(200, shape, 1)
    model = TsetlinClassifier(patch=patch, n_clauses=40, encoder="bit_planes", specificity=3)
    assert model.fit(X, y, eval_set=[marked(80, shape, 2)]).score(*new) > 0.95
    assert model.model_.evaluate(*new)["accuracy"] == model.score(*new)


@pytest.mark.filterwarnings("ignore:.*far outside its range")
def test_the_adaptive_threshold_does_not_mind_the_light():
    X, y = marked(200, (8, 8), 0)
    # The bits show only what is bright: one pixel, or two.
    X[(X == 0) & (y == 1)[:, None, None]] = 255
    params = {"tsetlin": FIXED | {"encoder": "adaptive", "threshold": 50, "window": 5, "patch": 2}}
    params["tsetlin"] |= {"epochs": 20}
    model = tabmill.fit(X, y, models="tsetlin", params=params)
    assert (model.predict(X) == y).mean() > 0.9
    assert_array_equal(model.predict_votes(X + 1000.0), model.predict_votes(X))
    assert "CONTRAST(x[i" in model.explain().terms[0]["rule"]
    with pytest.raises(tabmill.DataError, match=r"shape \(4, 16\), but the model's is \(8, 8\)"):
        model.predict(X.reshape(-1, 4, 16))


def test_a_literal_budget_shortens_the_rules():
    X = np.random.default_rng(0).random((1000, 40)) < 0.5

    def length(**options):
        model = TsetlinClassifier(**FIXED, specificity=40, **options).fit(
            X, X[:, :9].sum(axis=1) > 4
        )
        return np.mean([term["rule"].count(" is ") for term in model.model_.explain().terms])

    assert length(max_literals=2) < 0.85 * length()


@pytest.mark.slow
def test_row_weights_count_and_class_weights_leave_the_prevalence():
    X = np.repeat([[0], [1]], 1500, axis=0)
    y, weights = np.arange(3000) % 2, np.where(np.arange(3000) % 2 == X[:, 0], 4.0, 1.0)
    for class_weight in (None, {1: 3}):
        model = tabmill.fit(X, y, weight=weights, class_weight=class_weight, models="tsetlin")
        assert model.predict_proba(np.array([[0], [1]]))[:, 1] == pytest.approx(
            [0.2, 0.8], abs=0.05
        )


@pytest.mark.slow
def test_one_fingerprint_at_any_thread_count_simd_level_and_container(monkeypatch):
    script = """
        X = np.random.default_rng(0).integers(0, 4, (300, 12, 12))
        y = X[:, :2, 0].sum(axis=1)
        for kind, options in [
            (tabmill.TsetlinClassifier, {"n_clauses": 40, "encoder": "adaptive"}),
            (tabmill.TsetlinClassifier, {"n_clauses": 200, "coalesced": True, "patch": 3}),
            (tabmill.TsetlinRegressor, {"n_clauses": 600, "batch_size": 8, "fuzzy_literals": 5}),
        ]:
            print(kind(epochs=2, **options).fit(X, y).model_.fingerprint)
    """
    found = []
    for threads, simd in [("1", "auto"), ("2", "off"), ("9", "auto")]:
        monkeypatch.setenv("TABMILL_THREADS", threads)
        monkeypatch.setenv("TABMILL_SIMD", simd)
        found.append(run(script))
    assert found[0] == found[1] == found[2]

    X = np.random.default_rng(0).random((300, 30)) < 0.2
    tables = [X, X.astype(np.float32), pd.DataFrame(X.astype(int)), scipy.sparse.csr_array(X)]
    models = [TsetlinClassifier(**FIXED).fit(table, X[:, 0]).model_ for table in tables]
    assert len({model.fingerprint for model in models}) == 1
    other = TsetlinClassifier(**FIXED, random_state=1).fit(X, X[:, 0])
    assert other.model_.fingerprint != models[0].fingerprint


def test_partial_fit_gives_the_machine_of_more_epochs(frame, tmp_path):
    X, stepped = frame.drop(columns="y"), TsetlinClassifier(n_clauses=24)
    for _ in range(3):
        stepped = pickle.loads(pickle.dumps(stepped.partial_fit(X, frame.y, classes=["yes", "no"])))
    whole = TsetlinClassifier(**FIXED).fit(X, frame.y).model_
    assert_array_equal(stepped.model_.predict_votes(X), whole.predict_votes(X))

    whole.save(tmp_path / "whole")
    whole.save(tmp_path / "light", prediction_only=True)
    light = tabmill.load(tmp_path / "light")
    assert light.fingerprint == whole.fingerprint
    assert light.explain().terms == whole.explain().terms
    assert (tmp_path / "light").stat().st_size < (tmp_path / "whole").stat().st_size / 2
    with pytest.raises(tabmill.ParameterError, match="saved for prediction only"):
        tabmill.fit(frame, "y", models="tsetlin", init_model=light)
    with pytest.raises(tabmill.ParameterError, match="n_clauses is 9, but the initial model had"):
        stepped.set_params(n_clauses=9).partial_fit(X, frame.y)


@pytest.mark.slow
def test_partial_fit_takes_batches_that_lack_classes_or_columns():
    X = (np.random.default_rng(0).random((1500, 8)) < 0.5).astype(float)
    y, model = (
        np.array(["a", "b", "c"])[(X[:, 0] + X[:, 1]).astype(int)],
        TsetlinClassifier(n_clauses=30),
    )
    with pytest.raises(tabmill.ParameterError, match="classes must be passed"):
        model.partial_fit(X, y)
    model.partial_fit(X[:1], y[:1], classes=["c", "b", "a"])
    model.partial_fit(np.where(np.arange(8) == 0, np.nan, X[:3]), y[:3])
    for first in range(0, 1500, 10):
        model.partial_fit(X[first : first + 10], y[first : first + 10])
    assert (model.classes_.tolist(), model.score(X, y)) == (["a", "b", "c"], 1.0)

    before = model.model_.fingerprint
    with pytest.raises(tabmill.DataError, match='row 2: "z" is not one of the training classes'):
        model.partial_fit(X[:2], ["a", "z"])
    with pytest.raises(tabmill.ParameterError, match="has the classes"):
        model.partial_fit(X, y, classes=["a", "b"])
    assert model.model_.fingerprint == before


def test_a_validation_table_chooses_the_epoch_that_is_kept(frame):
    valid = customers(300, seed=1)
    model = tabmill.fit(frame, "y", models="tsetlin", valid=valid, params={"tsetlin.n_clauses": 20})
    history = model.history["valid_0"]
    assert model.evaluate(valid)["log_loss"] == pytest.approx(min(history))
    assert len(history) == np.argmin(history) + 11
    folded = tabmill.fit(frame, "y", models="tsetlin", cv=3, params={"tsetlin.n_clauses": 20})
    assert "600 rows, by 3-fold cross-validation" in folded.leaderboard[0]["scored_on"]


def test_what_may_mislead_is_noted(frame):
    X = frame.drop(columns="y")
    with pytest.warns(tabmill.TabmillWarning, match="batches of 256 rows"):
        model = TsetlinClassifier(**FIXED, batch_size=256).fit(X, frame.y)
    assert codes(model.model_) == ["large_batch", "uncalibrated"]
    with pytest.warns(tabmill.TabmillWarning, match="go beyond"):
        TsetlinRegressor().partial_fit(X, X.age / 2).partial_fit(X, 2 * X.age)


def test_a_target_given_as_values_keeps_the_name_that_the_model_has(frame):
    X = frame.drop(columns="y")
    model = TsetlinClassifier(n_clauses=4).partial_fit(X, frame.y.rename("left"), ["no", "yes"])
    assert model.partial_fit(X, frame.y.to_numpy()).model_.target == "left"


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"specificity": 0.5}, {}, "1 or more"),
        ({"n_states": 7}, {}, "even number"),
        ({"patch": [2, 2]}, {}, "shape of an image as input_shape"),
        ({"patch": 4}, {"drop": "plan"}, r"larger than a row, whose shape is \[2\]"),
        ({"patch": 2}, {}, '"plan" is categorical'),
        ({"input_shape": [2, 2]}, {}, "a row has 3 features"),
        ({"encoder": "bit_planes"}, {}, 'whole numbers .* "spend"'),
        ({"encoder": "thermometer", "threshold": 1}, {}, "threshold is for"),
        ({"n_clauses": 10**7, "fuzzy_literals": 4000}, {}, "too many clauses"),
        ({"n_clauses": 10**5}, {"memory": "5MB"}, "the budget is 5 MB"),
        ({}, {"monotone": {"age": "up"}}, "cannot take monotone"),
        ({}, {"loss": "poisson"}, "cannot take the loss"),
    ],
    ids=str,
)
def test_what_cannot_be_done_is_refused_with_a_hint(frame, params, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        tabmill.fit(frame, "y", models="tsetlin", params={"tsetlin": params}, **options)
    assert isinstance(caught.value, tabmill.TabmillError)


@pytest.mark.slow
def test_twenty_thousand_clauses_on_784_bits_take_under_50_megabytes():
    script = """
        X = np.random.default_rng(0).integers(0, 2, (2000, 784), np.uint8)
        model = tabmill.TsetlinClassifier(n_clauses=2, epochs=1).fit(X[:99], X[:99, 0])
        open("/proc/self/clear_refs", "w").write("5")
        before = status("VmRSS")
        model.set_params(n_clauses=2000, n_jobs=2).fit(X, np.arange(2000) % 10).predict(X)
        print((status("VmHWM") - before) * 1024)
    """
    assert 31e6 < int(*run(script)) < 50e6
