"""Faults that users of other libraries have met, looked for in every family."""

import html

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from conftest import HANG_SECONDS, codes, customers, run
from small_models import FAMILIES, GENERAL, SMALL, fit

import tabmill

FRAME = customers(300)
every_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request):
    return request.param, fit(request.param, FRAME)


def test_levels_match_by_value_and_columns_by_name(trained):
    _, model = trained
    expected, only = model.predict_proba(FRAME), FRAME.plan == "c"
    reversed_levels = FRAME.astype({"plan": pd.CategoricalDtype(["c", "b", "a"])})
    assert (model.predict_proba(reversed_levels.iloc[:, ::-1].assign(more=1)) == expected).all()
    assert (model.predict_proba(FRAME[only].astype({"plan": "category"})) == expected[only]).all()
    for broken in (FRAME.drop(columns="age"), pd.concat([FRAME, FRAME.age], axis=1)):
        with pytest.raises(tabmill.DataError, match='"age"'):
            model.predict(broken)


def test_an_unseen_level_is_counted_as_missing_and_leaves_other_rows_alone(trained):
    _, model = trained
    unseen, missing = (FRAME.assign(plan=[level, *FRAME.plan[1:]]) for level in ("z", None))
    with pytest.warns(tabmill.TabmillWarning, match="1 "):
        found = model.predict_proba(unseen)
    assert (found == model.predict_proba(missing)).all()
    assert (found[1:] == model.predict_proba(FRAME)[1:]).all()
    with pytest.raises(tabmill.DataError, match=r'"plan".*"z"'):
        model.predict(unseen, strict=True)


def test_a_first_missing_value_or_an_extreme_number_at_predict_gives_a_probability(trained):
    _, model = trained
    ages = [np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324]
    with pytest.warns(tabmill.TabmillWarning, match="4 rows far outside"):
        found = model.predict_proba(FRAME[:6].assign(age=ages))
    assert ((found > 0) & (found < 1)).all()
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_probabilities_keep_the_order_of_the_scores(trained):
    _, model = trained
    assert (np.diff(model.predict_proba(FRAME)[model.predict_raw(FRAME).argsort(), 1]) >= 0).all()


@pytest.mark.slow
def test_nullable_columns_and_unused_levels_change_nothing(trained):
    family, model = trained
    levels = pa.array(["a", "b", "c", *map(str, range(300_000))])
    plan = pa.DictionaryArray.from_arrays([ord(level) - ord("a") for level in FRAME.plan], levels)
    table = pa.Table.from_pandas(FRAME).set_column(2, "plan", plan)
    for twin in (FRAME.astype({"age": "Int64", "spend": "Float64"}), table):
        assert fit(family, twin).fingerprint == model.fingerprint


@pytest.mark.slow
@every_family
def test_rows_of_no_weight_change_nothing(family):
    wild = pd.DataFrame({"age": [1e12, -7], "spend": np.inf, "plan": "new", "y": "other", "w": 0})
    weighted = FRAME.assign(w=1.0)
    with_wild = fit(family, pd.concat([wild, weighted, wild]), weight="w")
    assert with_wild.fingerprint == fit(family, weighted, weight="w").fingerprint


@pytest.mark.slow
@every_family
def test_a_zero_is_a_zero_however_it_is_stored(family):
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 5)) * (random.random((200, 5)) < 0.2)
    X[3, 1], y = -np.nan, X.sum(axis=1) > 0
    stored = scipy.sparse.csr_matrix(np.ones_like(X))
    stored.data[:] = X.ravel()
    model = fit(family, X, y)
    for twin in (
        np.where(np.isnan(X), np.nan, X),
        scipy.sparse.csr_matrix(X),
        scipy.sparse.csc_matrix(X),
        stored,
    ):
        assert fit(family, twin, y).fingerprint == model.fingerprint
        assert (model.predict_raw(twin) == model.predict_raw(X)).all()


@pytest.mark.slow
@every_family
@pytest.mark.parametrize("lower", [16_777_216, 1_700_000_000])
def test_numbers_that_single_precision_would_merge_are_distinguished(family, lower):
    y = np.arange(400) % 2
    X = (lower + y)[:, None]
    assert (fit(family, X, y).predict(X) == y).all()


@pytest.mark.slow
@every_family
@pytest.mark.parametrize("labels", [[-1, 1], [0, 2, 7], ["no", "yes"], [False, True]], ids=str)
def test_labels_come_back_in_their_original_type(family, labels):
    labels = labels[-2:] if family == "scorecard" else labels
    y = np.array(labels)[FRAME.age.rank(method="first").astype(int) * len(labels) // 301]
    found = fit(family, FRAME.assign(y=y)).predict(FRAME).tolist()
    assert {(type(label), label) for label in found} == {(type(label), label) for label in labels}


@pytest.mark.slow
@pytest.mark.parametrize("family", GENERAL)
def test_classes_of_one_or_two_rows_have_a_probability_and_a_note(family):
    frame = FRAME.assign(y=["one", "two", "two", *FRAME.y[3:]])
    model = fit(family, frame)
    found = model.predict_proba(frame)
    assert found.shape == (300, 4)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert "rare_classes" in codes(model)


@pytest.mark.slow
@every_family
def test_awkward_names_survive_everything(family, tmp_path):
    names = ["mass, kg", "x[0]", '"q"', "年齢", "a b", "a_b", "<b>"]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 7)), columns=names)
    fit(family, X, X.sum(axis=1).to_numpy() > 0).save(tmp_path / "m.tabmill")
    model = tabmill.load(tmp_path / "m.tabmill")
    assert set(model.explain().importance) == set(names)
    page = model.report()
    assert "<b>" not in page.replace("<b>", "", page.count("</b>"))
    assert all(name in html.unescape(page) for name in names)
    if family not in ("gp", "tsetlin"):
        model.export(tmp_path / "m.onnx")
        inputs = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_inputs()
        assert [port.name for port in inputs] == names


@every_family
def test_a_monotone_constraint_holds_or_is_refused(family):
    frame = FRAME.assign(y=np.sin(FRAME.age / 6) + FRAME.age / 30 > 1.6)
    if family in ("gp", "tsetlin", "mlp"):
        with pytest.raises(tabmill.ParameterError, match="monotone"):
            fit(family, frame, monotone={"age": "up"})
        return
    model, ages = fit(family, frame, monotone={"age": "up"}), np.arange(0, 100, 0.5)
    swept = frame.loc[frame.index.repeat(len(ages))].assign(age=np.tile(ages, len(frame)))
    steps = np.diff(model.predict_proba(swept)[:, 1].reshape(len(frame), -1))
    assert steps.min() >= 0 < steps.max()


def test_contributions_add_up_to_the_score(trained):
    _, model = trained
    found = model.explain(FRAME[:20])
    total = found.values.sum(axis=1) + found.base
    np.testing.assert_allclose(total, model.predict_raw(FRAME[:20]), 1e-9, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("family", SMALL)
def test_a_fit_leaves_no_file_or_thread_survives_a_fork_and_heeds_ctrl_c(family, tmp_path):
    script = f"""
        def fit(X, params={SMALL[family]}):
            options = dict(models="{family}", params={{"{family}": params}}, n_jobs=2)
            return tabmill.fit(X, X[:, 0] > X[:, 1], **options)
        threads = idle_threads()
        model = fit(X[:300])
        model.predict(X[:1])
        print(idle_threads() - threads, os.listdir())
        if (child := os.fork()) == 0:
            signal.alarm({HANG_SECONDS})
            os._exit(fit(X[:300]).fingerprint != model.fingerprint)
        print(os.waitpid(child, 0)[1])
        large = np.random.default_rng(0).random((300_000, 40))
        ctrl_c_after(1)
        try:
            while True:
                fit(large, {{}})
        except KeyboardInterrupt:
            print(fit(X[:300]).fingerprint == model.fingerprint)
    """
    assert run(script, tmp_path) == ["0", "[]", "0", "True"]
