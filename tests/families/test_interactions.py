"""SHAP interaction values, beside their definition."""

import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from conftest import quick_fit
from numpy.testing import assert_allclose

import tabmill


def expected_value(nodes, row, known, node=0):
    """The tree's mean value if only the `known` columns of the row are."""
    term = nodes[node]
    if term["column"] is None:
        return term["value"]
    sides = [term["yes"], term["no"]]
    if term["column"] in known:
        edge = float(term["condition"].split()[1])
        return expected_value(nodes, row, known, sides[int(row[term["column"]] > edge)])
    values = [expected_value(nodes, row, known, side) for side in sides]
    return np.average(values, weights=[nodes[side]["rows"] for side in sides])


def test_each_pair_has_half_of_its_shapley_interaction_index():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 4)), columns=list("abcd"))
    params = {"boost.n_estimators": 3, "boost.max_depth": 6, "boost.subsample": 1.0}
    model = quick_fit(X, X.a * X.b + X.c * X.a**2 + X.d, params)
    terms = model.explain().terms
    trees = [list(nodes) for _, nodes in itertools.groupby(terms, lambda term: term["tree"])]
    found = model.explain(X[:3], interactions=True).interactions
    for row, (i, j) in itertools.product(range(3), itertools.permutations(range(4), 2)):
        one, other = X.columns[[i, j]]
        rest = set(X) - {one, other}
        index = 0
        for known in (set(s) for size in range(3) for s in itertools.combinations(rest, size)):
            weight = 1 / (3 * math.comb(2, len(known)))
            for added, sign in [({one, other}, 1), ({one}, -1), ({other}, -1), (set(), 1)]:
                value = sum(expected_value(nodes, X.iloc[row], known | added) for nodes in trees)
                index += sign * weight * value
        assert found[row, i, j] == pytest.approx(index / 2, abs=1e-6)
    assert np.abs(found[:, 0, 1]).max() > 1e-3


@pytest.mark.parametrize("target", ["y", "plan"])
def test_they_add_up_to_the_contributions_in_python_and_in_the_command(cli, frame, target):
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.age * 9, "D")
    frame["order_id"] = [f"A{number}" for number in range(600)]
    model = quick_fit(frame, target, **({"positive": "no"} if target == "y" else {}))
    model.save(cli.folder / "m.tabmill")
    frame[:5].to_csv(cli.folder / "new.csv", index=False)
    explanation = model.explain(frame[:5], interactions=True)
    values = explanation.interactions
    assert_allclose(values.sum(axis=2), explanation.values, atol=1e-12)
    assert_allclose(values, values.swapaxes(1, 2), atol=1e-12)
    text = cli("explain", "m.tabmill", "new.csv", "--interactions", "--keep", "age").stdout
    lines = pd.read_csv(io.StringIO(text))
    matrices = values if target == "y" else np.moveaxis(values, 3, 1)
    assert_allclose(lines.filter(like="c_"), matrices.reshape(len(lines), -1))
    kept = frame.loc[lines.row - 1, ["order_id", "age"]]
    assert lines[["order_id", "age"]].to_dict("list") == kept.to_dict("list")


def test_a_model_that_is_not_of_trees_says_so(frame):
    with pytest.raises(tabmill.ParameterError, match="Fit with --models boost or forest"):
        tabmill.fit(frame, "y", models="glm").explain(frame, interactions=True)
