"""Targets, names and splits as people have them are neither refused nor thrown away."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, explained_score, quick_fit
from sklearn import model_selection
from small_models import GENERAL, fit

import tabmill

X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["a", "b"])
GRADES = X.assign(y=np.array(["low", "mid", "high"])[np.digitize(X.a, [-0.5, 0.5])])


@pytest.mark.slow
@pytest.mark.parametrize("family", GENERAL)
def test_a_class_that_training_or_a_fold_lacks_is_not_refused(family):
    later = GRADES[300:].assign(y=[*GRADES.y[300:390], *["other"] * 10])
    model = fit(family, GRADES[:300], valid=later, cv=None)
    assert model.notes[codes(model).index("unseen_classes")]["count"] == 10
    with pytest.warns(tabmill.TabmillWarning, match="10 rows with a class that training did not"):
        assert model.evaluate(later)["accuracy"] == pytest.approx(
            (model.predict(later) == later.y).mean()
        )
    with pytest.raises(tabmill.DataError, match='row 91: "other" is not one of the training'):
        model.evaluate(later, strict=True)
    whole = pd.concat([GRADES[:300], later]).assign(fold=np.arange(400) // 200)
    assert fit(family, whole, cv="fold").leaderboard[0]["scores"]["accuracy"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("family", GENERAL)
@pytest.mark.parametrize("are_labels", [False, True])
def test_each_target_is_learned_from_the_rows_that_have_it(family, are_labels, tmp_path):
    whole = pd.DataFrame({"u": X.a, "v": -X.b})
    whole = (whole > 0).astype(float) if are_labels else whole
    halves = X.assign(u=whole.u[:200], v=whole.v[200:])
    model = fit(family, halves, ["u", "v"], cv=2)
    raw = model.predict_raw(X)
    assert all(np.corrcoef(raw[:, n], whole.iloc[:, n])[0, 1] > 0.6 for n in range(2))
    assert (np.isnan(model.oof) == halves[["u", "v"]].isna()).all(axis=None)
    explanation = model.explain(X[:3])
    assert explained_score(explanation) == pytest.approx(raw[:3], abs=1e-4)
    model.save(tmp_path / "m")
    assert (tabmill.load(tmp_path / "m").predict_raw(X) == raw).all()
    if not are_labels:
        errors = (model.predict(X) - halves[["u", "v"]]).abs().mean()
        with pytest.warns(tabmill.TabmillWarning, match="no target"):
            assert model.evaluate(halves)["mae"] == pytest.approx(errors.mean())
        assert np.isfinite(model.predict_interval(X, 0.5)).all()


def test_a_few_whole_numbers_have_an_expected_value(cli):
    frame = X.assign(y=np.random.default_rng(1).poisson(0.15 * np.exp(X.a / 2)))
    frame.to_csv(cli.folder / "t.csv", index=False)
    assert cli.json("fit", "t.csv", "--target", "y")["task"] == "multiclass"
    cli("predict", "t.tabmill", "t.csv", "-o", "p.csv")
    expected = pd.read_csv(cli.folder / "p.csv").expected
    assert expected.mean() == pytest.approx(frame.y.mean(), rel=0.1)
    model = tabmill.load(cli.folder / "t.tabmill")
    assert model.predict_expected(X) == pytest.approx(expected)
    assert model.evaluate(frame)["rmse"] == pytest.approx(((expected - frame.y) ** 2).mean() ** 0.5)
    with pytest.raises(tabmill.ParameterError, match="no classes that are numbers"):
        quick_fit(GRADES).predict_expected(X)


def test_names_in_options_match_as_they_do_at_predict(tmp_path):
    frame = customers().assign(w=np.arange(600) % 3, shop=np.arange(600) % 30, junk=1)
    frame.to_csv(tmp_path / "t.csv", index=False)

    def fitted(table, respell):
        names = {"weight": "w", "group": "shop", "drop": "junk"}
        options = {option: respell(name) for option, name in names.items()}
        by_name = {"monotone": {respell("age"): "up"}, "roles": {respell("plan"): "id"}}
        return quick_fit(table, respell("y"), **options, **by_name)

    exact = fitted(frame, str)
    for table in frame, tmp_path / "t.csv":
        model = fitted(table, lambda name: f"{name.upper()} ")
        assert (model.fingerprint, model.target) == (exact.fingerprint, "y")
    with pytest.raises(tabmill.TabmillError, match="yy"):
        quick_fit(frame.assign(Yy=frame.y, yY=frame.y), "yy")


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(3),
        model_selection.StratifiedKFold(3, shuffle=True, random_state=0),
        model_selection.GroupKFold(3),
        model_selection.TimeSeriesSplit(3, gap=20),
        model_selection.ShuffleSplit(3, train_size=0.3, test_size=0.3, random_state=0),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_cv_takes_a_splitter(splitter):
    frame = X.assign(y=X.a + np.random.default_rng(1).logistic(size=400) > 0, g=np.arange(400) % 9)
    expected = np.full(400, np.nan)
    splits = list(splitter.split(X, frame.y, frame.g))
    for train, test in reversed(splits):
        alone = tabmill.fit(frame.iloc[train], "y", drop="g", models="glm")
        expected[test] = alone.predict_proba(frame.iloc[test])[:, 1]
    for cv in splitter, splits:
        model = tabmill.fit(frame, "y", group="g", cv=cv, models="glm")
        assert model.oof[:, 1] == pytest.approx(expected, nan_ok=True)
    estimator = tabmill.BoostClassifier(n_estimators=5, cv=splits).fit(X, frame.y)
    assert (np.isnan(estimator.model_.oof[:, 1]) == np.isnan(expected)).all()
    with pytest.raises(tabmill.ParameterError, match="tests rows that it also trains on"):
        quick_fit(frame, cv=[(range(300), range(200, 400))])
