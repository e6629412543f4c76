"""A model file holds no training row, unless a family that needs them was asked for."""

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from conftest import codes, customers, explained_score
from numpy.testing import assert_allclose
from sklearn.metrics import pairwise_distances
from surfaces import surface

import tabmill

WITHOUT_ROWS = {"models": "gp", "params": {"gp.store_rows": False, "gp.max_iter": 25}}


def arrays(model, folder):
    model.save(folder / "model.tabmill")
    return safetensors.numpy.load_file(folder / "model.tabmill")


def stored_points(model, folder, columns):
    found = arrays(model, folder).items()
    parts = [array for name, array in found if name.endswith((".sites", ".background"))]
    return np.vstack([part.reshape(columns, -1).T for part in parts])


def assert_apart(points, rows):
    """No point is nearer to its nearest row than half of that row's distance to another."""
    scale = rows.std(axis=0)
    spacing = np.sort(pairwise_distances(rows / scale), axis=1)[:, 1]
    distances = pairwise_distances(points / scale, rows / scale)
    assert (distances.min(axis=1) > 0.499 * spacing[distances.argmin(axis=1)]).all()


@pytest.mark.slow
@pytest.mark.parametrize("params", [{}, {"gp.max_iter": 10}])
def test_the_default_run_keeps_its_process_but_not_the_rows(params, tmp_path):
    X, y, _ = surface(120, noise=0.03)
    model = tabmill.fit(X, y, params=params)
    assert sum(entry["weight"] for entry in model.leaderboard if entry["family"] == "gp") > 0.5
    assert "stores_training_rows" not in codes(model)
    assert_apart(stored_points(model, tmp_path, 2), X)
    content = (tmp_path / "model.tabmill").read_bytes()
    # The column summaries have the range and some quantiles.
    assert sum(cell.tobytes() in content for cell in X.ravel()) <= 2 * 21
    assert b"certainty" not in content


@pytest.mark.parametrize("columns", [1, 3, 30])
def test_synthetic_points_keep_away_from_rows_and_outliers(columns, tmp_path):
    X, y, _ = surface(100, columns)
    X[0] += 50
    model = tabmill.fit(X, y, **WITHOUT_ROWS)
    assert_apart(stored_points(model, tmp_path, columns), X)


def test_a_table_of_levels_gets_points_that_are_no_row(tmp_path):
    levels = np.random.default_rng(0).integers(0, 3, (300, 3))
    frame = pd.DataFrame(np.array(list("abc"))[levels], columns=list("uvw"))
    y = (levels[:, 0] == levels[:, 1]) + 0.1 * np.random.default_rng(1).normal(size=300)
    model = tabmill.fit(frame, y, **WITHOUT_ROWS)
    # Every mixture of levels is a row, so each point must have a level that is none of them.
    assert (stored_points(model, tmp_path, 3) < 0).any(axis=1).all()
    assert model.leaderboard[0]["score"] < 0.15


@pytest.mark.parametrize("ones", [1, 20])
def test_a_lone_flag_leaves_no_room_between_its_rows_and_is_still_learned(ones, tmp_path):
    X = (np.arange(40.0) < ones)[:, None] * 1.0
    y = 5 * X[:, 0] + np.random.default_rng(0).normal(0, 0.1, 40)
    model = tabmill.fit(X, y, cv=4, **WITHOUT_ROWS)
    assert np.abs(stored_points(model, tmp_path, 1) - [0, 1]).min() > 0.1
    assert model.predict(X[:1])[0] > model.predict(X[-1:])[0] + 1


@pytest.mark.slow
@pytest.mark.parametrize("target", ["y", "plan", "age"])
def test_a_process_without_rows_is_as_accurate_and_is_saved_and_explained(target, tmp_path):
    frame, new = customers(200), customers(500, seed=1)
    model = tabmill.fit(frame, target, **WITHOUT_ROWS)
    exact = tabmill.fit(frame, target, models="gp", params={"gp.max_iter": 25})
    metric = model.leaderboard[0]["metric"]
    assert model.evaluate(new)[metric] < 1.02 * exact.evaluate(new)[metric]
    model.save(tmp_path / "model.tabmill")
    loaded = tabmill.load(tmp_path / "model.tabmill")
    assert (loaded.predict_raw(new) == model.predict_raw(new)).all()
    explanation = loaded.explain(new[:5])
    assert_allclose(explained_score(explanation), model.predict_raw(new[:5]), atol=1e-9)
    with pytest.raises(tabmill.ParameterError, match="store its rows"):
        loaded.sample(new)


@pytest.mark.parametrize("solver", ["cholesky", "cg", "sparse", "ski"])
def test_a_process_that_was_asked_for_says_that_it_stores_rows(solver):
    X, y, _ = surface(60)
    model = tabmill.fit(X, y, models="gp", params={"gp.solver": solver, "gp.max_iter": 2})
    assert codes(model).count("stores_training_rows") == 1


@pytest.mark.parametrize("models", ["gp", "gp,glm"])
def test_fit_and_inspect_report_stored_rows(cli, models):
    X, y, _ = surface(80)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv(cli.folder / "t.csv", index=False)
    done = cli("fit", "t.csv", "--target", "y", "--models", models, "-o", "m.tabmill")
    assert "stores the features of all training rows" in done.stderr
    assert "stores the features of all training rows" in cli("inspect", "m.tabmill").stdout


def test_a_tsetlin_machine_keeps_the_moments_of_its_targets_but_none_of_them(tmp_path):
    X, y, _ = surface(300)
    model = tabmill.fit(X, y, models="tsetlin", params={"tsetlin.n_clauses": 20})
    found = arrays(model, tmp_path)
    targets = found["predictor.training.targets"]
    assert np.abs(targets[:, None] - y).min() > 1e-9
    assert_allclose([targets.mean(), targets.std()], [y.mean(), y.std()])
    votes = found["predictor.training.votes"].view(np.int32)
    real = model.predict_votes(X).ravel()
    assert np.corrcoef(votes, targets)[0, 1] == pytest.approx(np.corrcoef(real, y)[0, 1], abs=0.01)


def test_a_tsetlin_machine_keeps_only_the_counts_of_its_classes(tmp_path):
    X, y, _ = surface(300)
    model = tabmill.fit(X, y > 0, models="tsetlin", params={"tsetlin.n_clauses": 20})
    targets = arrays(model, tmp_path)["predictor.training.targets"]
    assert targets.sum() == (y > 0).sum()
    assert (targets == (y > 0)).mean() < 0.65


def test_the_knots_of_a_network_are_no_cells_but_the_range(tmp_path):
    X, y, _ = surface(22, 1)
    model = tabmill.fit(X, y, models="mlp", params={"mlp.epochs": 2})
    knots = arrays(model, tmp_path)["predictor.knots"]
    assert set(knots) & set(X.ravel()) == {X.min(), X.max()}
