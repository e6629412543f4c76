"""Selecting the columns of a wide table inside each fold."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tabmill

SELECTING = {"boost.select_columns": True, "boost.n_estimators": 40, "boost.learning_rate": 0.2}


def table(rows=500, columns=400, seed=0):
    """Three columns carry the signal, and the others nothing."""
    random = np.random.default_rng(seed)
    X = random.integers(0, 6, (rows, columns)) * (random.random((rows, columns)) < 0.3)
    return X.astype(float), X[:, [7, 150, 390]] @ [2, 1.5, 1] + random.normal(size=rows)


def fit(X, y, params=SELECTING, **options):
    return tabmill.fit(X, y, models="boost", params=params, cv=2, **options)


def used_columns(model):
    return set(pd.DataFrame(model.explain().terms).column.dropna())


def test_the_signal_is_kept_and_most_of_the_noise_is_left_out():
    (X, y), (X_new, y_new) = table(), table(seed=1)
    params = SELECTING | {"boost.max_leaf_nodes": 31, "boost.early_stopping": False}
    selected, full = fit(X, y, params), fit(X, y, params | {"boost.select_columns": False})
    assert {"x7", "x150", "x390"} <= used_columns(selected)
    assert len(used_columns(selected)) < 120 < len(used_columns(full))
    assert np.std(selected.predict(X_new) - y_new) < 1.05 * np.std(full.predict(X_new) - y_new)


def test_the_model_is_the_same_for_any_threads_and_storage():
    X, y = table()
    models = [fit(X, y, n_jobs=1), fit(X, y, n_jobs=3), fit(scipy.sparse.csr_array(X), y)]
    assert len({model.fingerprint for model in models}) == 1


def test_held_out_rows_do_not_take_part_in_the_selection():
    X, _ = table(rows=200, columns=1000)
    noise = np.random.default_rng(2).normal(size=200)
    params = SELECTING | {"boost.early_stopping": False}
    assert np.corrcoef(fit(X, noise, params).oof, noise)[0, 1] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "selects"), [(199, False), (200, True)])
def test_the_effort_fast_selects_on_a_wide_table(columns, selects):
    X, y = table()
    model = tabmill.fit(X[:, :columns], y, effort="fast")
    boosters = [row for row in model.leaderboard if row["name"].startswith("boost")]
    assert {row["params"]["select_columns"] for row in boosters} == {selects}


def test_explain_lists_only_the_first_columns_of_a_wide_table(cli):
    fit(*table()).save(cli.folder / "wide.tabmill")
    lines = cli("explain", "wide.tabmill").stdout.splitlines()
    assert lines[1].split()[0] == "x7"
    assert "and 380 more columns; --json has all" in lines
