"""A limit that is too short for a family's first round gets less work, not an overrun."""

import numpy as np
import pytest

import tabmill

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("clock")]


def many_classes(count, rows):
    random = np.random.default_rng(0)
    y = np.arange(rows) % count
    X = 2 * random.normal(size=(count, 20))[y] + random.normal(size=(rows, 20))
    return X, np.char.add("k", y.astype(str))


def fit_in_a_second(X, y, **options):
    """The model, and what it says of the limit."""
    model = tabmill.fit(X, y, time_limit=1, n_jobs=1, **options)
    (message,) = (note["message"] for note in model.notes if note["code"] == "time_limit")
    return model, message


def test_with_many_classes_a_network_takes_the_place_of_the_booster():
    X, y = many_classes(1000, 15_000)
    model, message = fit_in_a_second(X, y)
    assert "mlp was trained with a single validation split" in message
    assert len(model.classes) == 1000
    assert (model.predict(X[:500]) == y[:500]).mean() > 0.01


@pytest.mark.parametrize(
    ("family", "cheaper"),
    [
        ("boost", "max_depth"),
        ("forest", "n_estimators"),
        ("gp", "n_inducing"),
        ("tsetlin", "n_clauses"),
    ],
)
def test_a_named_family_gets_cheaper_settings_and_says_so(family, cheaper):
    X, y = many_classes(400, 4000)
    model, message = fit_in_a_second(X, y, models=family)
    assert f"{cheaper}={model.leaderboard[-1]['params'][cheaper]}" in message
    assert model.predict_proba(X[:3]).shape == (3, 400)


def test_a_glm_of_many_classes_gets_a_penalty_in_place_of_its_hessian():
    model, message = fit_in_a_second(*many_classes(90, 2000), models="glm")
    assert "choose_alpha=true" in message
    assert model.leaderboard[-1]["params"]["alpha"] > 0


def test_what_the_user_set_is_not_made_cheaper():
    X, y = many_classes(200, 2000)
    model, message = fit_in_a_second(X, y, models="boost", params={"boost.max_depth": 5})
    assert model.leaderboard[-1]["params"]["max_depth"] == 5
    assert "max_depth" not in message


@pytest.mark.parametrize(
    ("family", "params"),
    [("gp", {"max_iter": 10**6}), ("tsetlin", {"epochs": 10**6, "n_iter_no_change": 10**6})],
)
def test_the_first_fit_on_thousands_of_columns_is_cut_short(family, params):
    X = np.random.default_rng(0).normal(size=(400, 3000))
    model, _ = fit_in_a_second(X, X[:, 0], models=family, params={family: params})
    assert np.isfinite(model.predict(X[:5])).all()
    assert sum(model.explain().importance.values()) == pytest.approx(1)
