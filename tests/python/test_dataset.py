"""What a `Dataset` says of its rows and columns reaches the model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import codes, customers, quick_fit, roles

import tabmill
from tabmill import BoostClassifier, Dataset


def test_a_dataset_serves_wherever_a_frame_does(frame, model):
    X = frame.drop(columns="y")
    for data in (Dataset(frame, "y"), Dataset(X.to_numpy(), frame.y, feature_names=X.columns)):
        fitted = quick_fit(data, None)
        assert (fitted.fingerprint, fitted.schema) == (model.fingerprint, model.schema)
        assert data.feature_names == ["age", "spend", "plan"]
        assert model.evaluate(data) == model.evaluate(frame)
        estimator = BoostClassifier(n_estimators=20, early_stopping=False).fit(data)
        assert (estimator.predict_proba(data) == model.predict_proba(frame)).all()


def test_the_schema_keeps_roles_categories_and_metadata(frame, cli):
    facts = {"unit": "€", "range": [0, None]}
    data = Dataset(
        frame,
        "y",
        roles={"age": "categorical"},
        categories={"plan": ["gold", "c", "b", "a"]},
        metadata={"spend": facts},
    )
    quick_fit(data, None).save(cli.folder / "m.tabmill")
    model = tabmill.load(cli.folder / "m.tabmill")
    age, spend, plan = model.schema["columns"]
    assert (age["role"], spend["metadata"]) == ("categorical", facts)
    assert plan["levels"] == ["a", "b", "c", "gold"]
    assert model.predict({"age": 30, "spend": 1, "plan": "gold"}, strict=True).shape == (1,)
    assert cli.json("inspect", "m.tabmill")["schema"] == model.schema
    assert "€" in cli("inspect", "m.tabmill").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"categories": {"plan": ["a", "b"]}}, r'"plan", row \d+: "c"'),
        ({"categories": {"plan": "abc"}}, "Give a list"),
        ({"metadata": {"spent": 1}}, 'Did you mean "spend"'),
        ({"metadata": {"age": object()}}, "cannot be stored"),
        ({"roles": {"age": "number"}}, "numeric"),
        ({"feature_names": ["a", "b"]}, "2 names, but the table has 4"),
        ({"weight": [1, 2]}, "2 rows"),
        ({"baseline": np.zeros((600, 3))}, "baseline"),
        ({"baseline": np.full(600, np.nan)}, "row 1"),
    ],
)
def test_facts_that_do_not_fit_the_table_are_refused(frame, arguments, message):
    with pytest.raises(tabmill.TabmillError, match=message):
        quick_fit(Dataset(frame, "y", **arguments), None)


def test_rows_of_one_group_are_held_out_together():
    random = np.random.default_rng(0)
    person = np.arange(100).repeat(30)
    frame = pd.DataFrame({"x": random.random(100)[person], "y": random.normal(size=100)[person]})
    leaky = tabmill.fit(
        frame, "y", params={"boost.n_estimators": 200, "boost.learning_rate": 0.1}, models="boost"
    )
    honest = tabmill.fit(frame.assign(person=person), "y", group="person", models="boost")
    assert leaky.leaderboard[0]["score"] < 0.3 < 0.7 < honest.leaderboard[0]["score"]
    assert roles(honest) == {"x": "numeric"}


def test_a_baseline_is_added_to_and_is_needed_at_predict(frame, cli):
    offset = np.random.default_rng(1).integers(-50, 50, len(frame)) * 8.0
    X, y = frame[["spend", "plan"]], frame.age
    model = quick_fit(Dataset(X, y + offset, baseline=offset), None)
    predicted = model.predict(Dataset(X, baseline=offset))
    assert predicted - offset == pytest.approx(quick_fit(X, y).predict(X))
    with pytest.raises(tabmill.DataError, match="baseline"):
        model.predict(X)
    X.assign(y=y + offset, b=offset).to_csv(cli.folder / "t.csv", index=False)
    quick = ("--set", "boost.n_estimators=20", "--set", "boost.early_stopping=false")
    cli("fit", "t.csv", "--target", "y", "--baseline", "b", *quick)
    rows = cli.json("predict", "t.tabmill", "t.csv")
    assert [row["prediction"] for row in rows] == predicted.tolist()


def test_each_of_several_classes_has_a_baseline(frame):
    y = np.arange(len(frame)) % 3
    data = Dataset(frame[["age"]], y, baseline=np.eye(3)[y] * 9)
    assert (quick_fit(data, None).predict(data) == y).all()


def test_a_validation_table_may_take_any_form(frame):
    valid = customers(300, seed=1)
    X = valid.drop(columns="y")
    forms = [valid, (X, valid.y), [(X, valid.y.tolist())], Dataset(X, valid.y.rename("other"))]
    assert (
        len({tabmill.fit(frame, "y", valid=form, models="boost").fingerprint for form in forms})
        == 1
    )


def test_evaluate_takes_weights(frame, model, cli):
    weight = 1 + np.arange(len(frame)) % 3
    expected = pytest.approx(model.evaluate(frame.loc[frame.index.repeat(weight)]))
    assert model.evaluate(frame, weight=weight) == expected
    model.save(cli.folder / "m.tabmill")
    frame.assign(w=weight).to_csv(cli.folder / "t.csv", index=False)
    assert cli.json("evaluate", "m.tabmill", "t.csv", "--weight", "w")["scores"] == expected


def test_a_series_or_a_flat_list_is_one_row(frame, model):
    expected = model.predict_proba(frame[3:4])
    for row in (frame.iloc[3], frame.iloc[3, :3].tolist()):
        assert (model.predict_proba(row) == expected).all()


def test_text_that_is_not_unicode_is_refused_by_row():
    with pytest.raises(tabmill.DataError, match='"c", row 2'):
        quick_fit({"c": ["a", "\ud800"], "y": [0, 1]})


def test_numbers_held_as_text_are_noted(frame, model):
    fitted = quick_fit(frame.astype({"age": str}))
    assert (fitted.fingerprint, codes(fitted)) == (model.fingerprint, ["text_read_as_numbers"])


def test_a_column_of_the_frame_given_as_the_target_is_no_feature(frame, model):
    for table in (frame, pl.from_pandas(frame)):
        assert quick_fit(table, table["y"]).fingerprint == model.fingerprint
    assert "age" in roles(quick_fit(frame, frame.age.shift(1)))


def test_the_columns_of_a_baseline_match_by_name(frame):
    X, y = frame[["age"]], np.arange(len(frame)) % 3
    baseline = pd.DataFrame(np.eye(3)[y] * 9, columns=[*"pqr"])
    model = quick_fit(X, y, baseline=baseline)
    assert (model.predict(Dataset(X, baseline=baseline[[*"rpq"]])) == y).all()


def test_rows_that_carry_names_match_by_them(frame, model):
    turned = frame[["spend", "age", "plan"]].head(20)
    for rows in ([row for _, row in turned.iterrows()], list(turned.itertuples())):
        assert (model.predict_proba(rows) == model.predict_proba(turned)).all()


def test_one_row_keeps_long_integers_beside_floats():
    X = pd.DataFrame({"id": pd.Categorical(2**60 + np.arange(200) % 2), "x": 0.5})
    assert quick_fit(X, np.arange(200) % 2).predict(X[1:2]) == [1]
