"""Explanations, against the dumped trees followed by hand."""

import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import explained_score, quick_fit

import tabmill


def holds(condition, cell):
    if pd.isna(cell):
        return condition.endswith("missing")
    word, _, rest = condition.removesuffix(" or missing").partition(" ")
    if word in ("present", "missing"):
        return word == "present"
    return cell <= float(rest) if word == "<=" else cell in json.loads(rest)


def expected_score(terms, known):
    """The sum of the trees, where a column that is not known sends a row both ways."""
    nodes = {(term["tree"], term["node"]): term for term in terms}

    def below(term):
        if term["column"] is None:
            return term["value"]
        yes, no = (nodes[term["tree"], term[side]] for side in ("yes", "no"))
        if term["column"] in known:
            return below(yes if holds(term["condition"], known[term["column"]]) else no)
        return (yes["rows"] * below(yes) + no["rows"] * below(no)) / term["rows"]

    return sum(below(term) for term in terms if term["node"] == 0)


def shapley(terms, row, column):
    others = [name for name in row if name != column]
    subsets = (s for size in range(len(row)) for s in itertools.combinations(others, size))
    return sum(
        (
            expected_score(terms, {name: row[name] for name in (*subset, column)})
            - expected_score(terms, {name: row[name] for name in subset})
        )
        / (len(row) * math.comb(len(others), len(subset)))
        for subset in subsets
    )


def test_contributions_are_the_shapley_values_of_the_dumped_trees(frame):
    X = frame.drop(columns="y").assign(
        **dict(zip("uvw", np.random.default_rng(0).random((3, 600)), strict=True))
    )
    params = {"boost.n_estimators": 3, "boost.max_leaf_nodes": 60, "boost.min_samples_leaf": 2}
    model = quick_fit(X, frame.y, params=params | {"boost.subsample": 0.8})
    explanation, rows = model.explain(X.head(8)), X.head(8).to_dict("records")
    by_hand = [
        explanation.start[0] + expected_score(explanation.terms, row)
        for row in X.head(99).to_dict("records")
    ]
    assert model.predict_raw(X.head(99)) == pytest.approx(by_hand)
    assert explanation.base == pytest.approx(
        explanation.start[0] + expected_score(explanation.terms, {})
    )
    brute = [
        [shapley(explanation.terms, row, column) for column in explanation.feature_names]
        for row in rows
    ]
    assert (explanation.exact, explanation.values) == (
        True,
        pytest.approx(np.array(brute), abs=1e-12),
    )


@pytest.mark.parametrize(
    ("target", "options", "scale"),
    [
        ("y", {}, "log_odds"),
        ("plan", {}, "softmax"),
        ("age", {"baseline": "years"}, "value"),
        ("age", {"loss": "poisson", "exposure": "years"}, "log"),
    ],
)
def test_contributions_sum_to_the_raw_score_after_a_reload(frame, target, options, scale):
    frame["years"] = 1 + frame.index % 3
    model = pickle.loads(pickle.dumps(quick_fit(frame, target, **options)))
    explanation = pickle.loads(pickle.dumps(model.explain(frame)))
    assert explanation.scale == scale
    assert explained_score(explanation) == pytest.approx(model.predict_raw(frame), rel=1e-9)


def test_a_path_through_forty_columns_loses_no_precision():
    X = np.repeat(np.eye(41)[:, :40], 3, axis=0)
    params = {
        "boost.n_estimators": 1,
        "boost.max_leaf_nodes": 99,
        "boost.min_samples_leaf": 1,
        "boost.l2_regularization": 0,
    }
    model = quick_fit(X, X @ 1.3 ** np.arange(40), params=params)
    explanation = model.explain(X)
    assert explained_score(explanation) == pytest.approx(model.predict(X), rel=1e-9)


def test_importance_is_the_fraction_of_the_variance_that_a_column_explains():
    X = np.array(list(itertools.product([0, 1], repeat=3)) * 50)
    explanation = quick_fit(X, X @ [1.0, 3.0, 0.0], task="regression").explain()
    assert explanation.importance == pytest.approx({"x1": 0.9, "x0": 0.1, "x2": 0}, abs=0.01)
    assert (list(explanation.importance), explanation.values) == (["x1", "x0", "x2"], None)


def test_a_constant_model_explains_nothing():
    explanation = quick_fit(np.ones((30, 1)), np.arange(30.0)).explain(np.ones((2, 1)))
    assert (explanation.importance, explanation.values.tolist(), explanation.base.tolist()) == (
        {"x0": 0},
        [[0], [0]],
        [14.5] * 2,
    )


def test_the_command_writes_what_python_gives(cli, frame):
    cli("fit", "train.csv", "--target", "plan")
    explanation = tabmill.load(cli.folder / "train.tabmill").explain(frame)
    assert cli.json("explain", "train.tabmill")["importance"] == explanation.importance
    assert "%" in cli("explain", "train.tabmill").stdout
    assert cli.json("explain", "train.tabmill", "-o", "-") == explanation.terms
    cli("explain", "train.tabmill", "train.csv", "-o", "c.parquet")
    written = pd.read_parquet(cli.folder / "c.parquet")
    assert list(written) == ["row", "output", "scale", "base", "c_age", "c_spend", "c_y"]
    assert (written[written.output == "b"].c_spend == explanation.values[:, 1, 1]).all()


def test_leaves_and_stages_add_up_to_the_prediction(frame):
    model = quick_fit(frame, "plan")
    explanation, leaves = model.explain(), model.predict_leaves(frame)
    values = pd.DataFrame(explanation.terms).set_index(["tree", "node"]).value
    added = np.stack([values[tree].to_numpy()[nodes] for tree, nodes in enumerate(leaves.T)], 1)
    raw = explanation.start + added.reshape(len(frame), 20, 3).cumsum(axis=1)
    assert np.allclose(raw[:, 6], model.predict_raw(frame, rounds=7))
    stages = list(model.staged_predict_proba(frame))
    assert len(stages) == 20
    assert (stages[6] == model.predict_proba(frame, rounds=7)).all()
    assert (stages[-1] == model.predict_proba(frame)).all()
    with pytest.raises(tabmill.ParameterError, match="has 20 rounds"):
        model.predict(frame, rounds=21)


def test_permutation_importance_agrees_with_scikit_learn(frame):
    from sklearn.inspection import permutation_importance

    X = frame.drop(columns="y").assign(flat=1)
    estimator = tabmill.BoostClassifier().fit(X, frame.y)
    theirs = permutation_importance(
        estimator, X, frame.y, scoring="neg_log_loss", n_repeats=20, random_state=0
    )
    found = estimator.model_.permutation_importance(X, frame.y, repeats=20)
    ours = {record["column"]: record["importance"] for record in found}
    assert ours == pytest.approx(dict(zip(X, theirs.importances_mean, strict=True)), rel=0.12)
    assert (found[0]["column"], ours["flat"]) == ("age", 0)


@pytest.mark.parametrize("column", ["age", "plan"])
def test_partial_dependence_is_the_mean_prediction_with_the_column_set(frame, column):
    model = quick_fit(frame, params={"boost.categorical": "statistics"})
    values, means = model.partial_dependence(frame, column, points=5)
    assert len(values) == (5 if column == "age" else 3)
    by_hand = [
        model.predict_proba(frame.assign(**{column: value})).mean(axis=0) for value in values
    ]
    assert np.allclose(means, by_hand)


def test_the_command_gives_the_other_explanations(cli, frame, model):
    model.save(cli.folder / "m.tabmill")
    on_table = ["explain", "m.tabmill", "train.csv"]
    assert cli.json(*on_table, "--permutation")[0]["column"] == "age"
    assert [point["value"] for point in cli.json(*on_table, "--dependence", "plan")] == [
        "a",
        "b",
        "c",
    ]
    [first, *_] = cli.json("predict", "m.tabmill", "train.csv", "--leaves", "--rounds", "3")
    assert first["leaf_19"] == model.predict_leaves(frame)[0, 19]
    assert first["p_yes"] == model.predict_proba(frame, rounds=3)[0, 1]
    text, root = cli("explain", "m.tabmill", "--trees").stdout, model.explain().terms[0]
    assert f"tree 0\n  {root['column']} {root['condition']}\n    yes: " in text
    assert text.count("rows)") == sum(term["value"] is not None for term in model.explain().terms)
