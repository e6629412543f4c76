"""What the defaults do differently from 50,000 rows on."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, quick_fit

import tabmill

ROWS = 50_000


def cells(rows, seed=0):
    """Each cell of a grid has its own value, which takes very many splits to learn."""
    values = np.random.default_rng(9).normal(size=(40, 40))
    random = np.random.default_rng(seed)
    X = random.random((rows, 2)) * 40
    return X, values[tuple(X.astype(int).T)] + random.normal(0, 0.3, rows)


def conditions_per_tree(model):
    splits = pd.DataFrame(model.explain().terms).dropna(subset="column")
    return splits.drop_duplicates(["tree", "column", "condition"]).groupby("tree").size()


def test_trees_are_symmetric_until_leafwise_after():
    params = {"boost.leafwise_after": 3, "boost.n_estimators": 6}
    conditions = conditions_per_tree(quick_fit(*cells(4000), params))
    assert conditions.iloc[:3].max() <= 6 < 20 < conditions.iloc[3:].min()


@pytest.mark.slow
def test_a_large_table_that_keeps_improving_gets_leafwise_trees_and_no_refit():
    (X, y), (X_new, y_new) = cells(ROWS), cells(5000, seed=1)
    stages = set()
    default = tabmill.BoostRegressor(n_estimators=400)
    default.fit(X, y, callbacks=lambda step: stages.add(step.stage))
    symmetric = tabmill.BoostRegressor(n_estimators=400, growth="symmetric").fit(X, y)
    assert default.score(X_new, y_new) > symmetric.score(X_new, y_new) + 0.05
    assert stages == {"training"}
    assert default.model_.leaderboard[0]["params"]["leafwise_after"] == 300
    assert np.isfinite(default.model_.oof).sum() == ROWS // 10


def test_later_trees_seldom_split_on_levels_that_carry_nothing():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(8000), "shop": random.integers(0, 30, 8000)})
    frame = frame.assign(shop="s" + frame.shop.astype(str), y=frame.x + random.normal(size=8000))

    def fraction_on_shop(params):
        terms = pd.DataFrame(quick_fit(frame, params=params).explain().terms)
        return (terms.column.dropna() == "shop").mean()

    unpenalised = fraction_on_shop({"boost.max_leaf_nodes": 127})
    assert fraction_on_shop({"boost.leafwise_after": 0}) < 0.3 * unpenalised


def test_a_row_that_occurs_hundreds_of_times_is_a_common_case_and_no_duplicate():
    random = np.random.default_rng(0)
    kinds = random.normal(size=(200, 4))

    def has_duplicates(times):
        X = kinds.repeat(times, axis=0)
        model = tabmill.fit(X, random.normal(size=len(X)), models="glm")
        return "duplicate_rows" in codes(model)

    assert has_duplicates(100)
    assert not has_duplicates(101)


@pytest.mark.slow
def test_the_default_run_stops_adding_members_that_gain_nothing():
    def trials(rows):
        random = np.random.default_rng(0)
        X = random.random((rows, 2))
        y = (X[:, 0] > 0.5) + random.normal(size=rows)
        options = {"models": "boost", "effort": "balanced", "independent_rows": True, "cv": 2}
        return sum(
            row["name"].startswith("boost") for row in tabmill.fit(X, y, **options).leaderboard
        )

    assert trials(ROWS) <= 2
    assert trials(ROWS - 1) >= 5


@pytest.mark.slow
def test_trees_stay_symmetric_if_leafwise_ones_gain_no_more():
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, 12))
    y = np.sin(3 * X).sum(axis=1) + 3 * random.normal(size=ROWS)
    params = {"boost.n_estimators": 330, "boost.learning_rate": 0.1, "boost.n_iter_no_change": 330}
    tried = tabmill.fit(X, y, models="boost", params=params)
    symmetric = tabmill.fit(X, y, models="boost", params=params | {"boost.growth": "symmetric"})
    assert tried.leaderboard[0]["params"]["leafwise_after"] is None
    assert tried.history == symmetric.history
