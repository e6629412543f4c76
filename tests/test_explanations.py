"""Explanations, against the dumped trees followed by hand."""

import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import quick_fit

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
    why, rows = model.explain(X.head(8)), X.head(8).to_dict("records")
    by_hand = [
        why.start[0] + expected_score(why.terms, row) for row in X.head(99).to_dict("records")
    ]
    assert model.predict_raw(X.head(99)) == pytest.approx(by_hand)
    assert why.base == pytest.approx(why.start[0] + expected_score(why.terms, {}))
    brute = [[shapley(why.terms, row, column) for column in why.feature_names] for row in rows]
    assert (why.exact, why.values) == (True, pytest.approx(np.array(brute), abs=1e-12))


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
    why = pickle.loads(pickle.dumps(model.explain(frame)))
    assert why.scale == scale
    assert why.base + why.values.sum(axis=1) == pytest.approx(model.predict_raw(frame), rel=1e-9)


def test_a_path_through_forty_columns_loses_no_precision():
    X = np.repeat(np.eye(41)[:, :40], 3, axis=0)
    params = {
        "boost.n_estimators": 1,
        "boost.max_leaf_nodes": 99,
        "boost.min_samples_leaf": 1,
        "boost.l2_regularization": 0,
    }
    model = quick_fit(X, X @ 1.3 ** np.arange(40), params=params)
    why = model.explain(X)
    assert why.base + why.values.sum(axis=1) == pytest.approx(model.predict(X), rel=1e-9)


def test_importance_is_the_share_of_the_variance_that_a_column_explains():
    X = np.array(list(itertools.product([0, 1], repeat=3)) * 50)
    why = quick_fit(X, X @ [1.0, 3.0, 0.0], task="regression").explain()
    assert why.importance == pytest.approx({"x1": 0.9, "x0": 0.1, "x2": 0}, abs=0.01)
    assert (list(why.importance), why.values) == (["x1", "x0", "x2"], None)


def test_a_constant_model_explains_nothing():
    why = quick_fit(np.ones((30, 1)), np.arange(30.0)).explain(np.ones((2, 1)))
    assert (why.importance, why.values.tolist(), why.base.tolist()) == (
        {"x0": 0},
        [[0], [0]],
        [14.5] * 2,
    )


def test_the_command_writes_what_python_gives(cli, frame):
    cli("fit", "train.csv", "--target", "plan")
    why = tabmill.load(cli.folder / "train.tabmill").explain(frame)
    assert cli.json("explain", "train.tabmill")["importance"] == why.importance
    assert "%" in cli("explain", "train.tabmill").stdout
    assert cli.json("explain", "train.tabmill", "-o", "-") == why.terms
    cli("explain", "train.tabmill", "train.csv", "-o", "c.parquet")
    written = pd.read_parquet(cli.folder / "c.parquet")
    assert list(written) == ["row", "class", "scale", "base", "c_age", "c_spend", "c_y"]
    assert (written[written["class"] == "b"].c_spend == why.values[:, 1, 1]).all()
