"""The family mlp."""

import os
import pickle

import numpy as np
import pytest
from conftest import customers, explained_score
from scipy import sparse

import tabmill


def network(data, target="y", options=None, **params):
    return tabmill.fit(data, target, models="mlp", params={"mlp": params}, **options or {})


@pytest.mark.slow
def test_it_follows_a_smooth_function_more_closely_than_trees():
    X = np.random.default_rng(0).normal(size=(3000, 4)) * [1, 1e9, 1e-9, 1]
    y = 1e6 + np.sin(X[:, 0] + X[:, 1] / 1e9) + X[:, 2] * 1e9 * np.tanh(X[:, 3])
    ours, trees = (
        tabmill.fit(X[:2000], y[:2000], models=family).evaluate(X[2000:], y[2000:])
        for family in ("mlp", "boost")
    )
    assert ours["rmse"] < 0.9 * trees["rmse"]


@pytest.mark.filterwarnings("ignore:.*far outside its range")
def test_levels_and_missing_and_extreme_values_are_accepted(frame):
    model = network(frame)
    assert model.evaluate(customers(3000, seed=1))["log_loss"] < 0.39
    wild = frame[:3].assign(age=[np.inf, -1e308, np.nan])
    old, young, unknown = model.predict_proba(wild.assign(plan="a", spend=9.0))[:, 1]
    assert young < unknown < old


def test_a_seed_gives_one_model_and_a_row_the_bits_of_its_batch(cli, frame):
    model = network(frame, "plan", {"n_jobs": 1}, epochs=3, width=40, n_members=5, batch_size=300)
    assert (
        network(
            frame, "plan", {"n_jobs": 3}, epochs=3, width=40, n_members=5, batch_size=300
        ).fingerprint
        == model.fingerprint
    )
    expected = model.predict_proba(frame)
    assert (
        pickle.loads(pickle.dumps(model)).predict_proba(frame.iloc[5].to_dict()) == expected[5]
    ).all()
    model.save(cli.folder / "m.tabmill")
    plain = cli.json("predict", "m.tabmill", "train.csv", env=os.environ | {"TABMILL_SIMD": "off"})
    assert [row["p_b"] for row in plain] == expected[:, 1].tolist()


@pytest.mark.slow
def test_a_wide_sparse_table_gives_the_model_of_its_dense_copy():
    X = sparse.random(1500, 150, 0.05, random_state=0, format="csr")
    y = np.asarray(X[:, :40].sum(axis=1) - X[:, 40:80].sum(axis=1)).ravel()
    model = network(X, y, epochs=25)
    assert model.fingerprint == network(X.toarray(), y, epochs=25).fingerprint
    assert model.leaderboard[0]["scores"]["r2"] > 0.8
    assert model.predict(X[3].toarray())[0] == model.predict(X)[3]


def test_weights_decide_between_rows_that_disagree():
    X, y = np.tile(np.arange(2.0), 200)[:, None], np.repeat([0, 1], 200)
    model = network(X, y, {"weight": 1 + 3 * y}, early_stopping=False)
    assert model.predict_proba(X[:2])[:, 1] == pytest.approx([0.8, 0.8], abs=0.03)


@pytest.mark.slow
def test_contributions_of_a_sum_are_its_terms():
    X = np.random.default_rng(0).uniform(-1, 1, (2000, 3))
    model = network(X, 3 * X[:, 0] - X[:, 1])
    explanation = model.explain(X[:50])
    assert explanation.values == pytest.approx((X[:50] - X.mean(axis=0)) * [3, -1, 0], abs=0.2)
    assert np.allclose(explained_score(explanation), model.predict(X[:50]))
    assert list(explanation.importance.values()) == pytest.approx([0.9, 0.1, 0], abs=0.04)


def test_what_it_cannot_do_is_refused(frame):
    with pytest.raises(tabmill.ParameterError, match="cannot take the loss huber"):
        network(frame, "age", {"loss": "huber"})
    with pytest.raises(tabmill.ParameterError, match="Raise memory"):
        network(frame, "age", {"memory": "1MB"})


def test_muon_learns_an_interaction_alike_on_any_number_of_threads():
    X = np.random.default_rng(0).normal(size=(3000, 10))
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 2] + X[:, 3])

    def fit(optimizer, threads):
        options = {"width": 32, "epochs": 16, "early_stopping": False, "n_jobs": threads}
        return tabmill.MLPRegressor(optimizer=optimizer, **options).fit(X[:2500], y[:2500])

    muon = fit("muon", 1)
    assert muon.score(X[2500:], y[2500:]) > 0.9
    assert not np.allclose(muon.predict(X), fit("adamw", 1).predict(X))
    assert muon.model_.fingerprint == fit("muon", 3).model_.fingerprint


def test_input_dropout_spreads_the_weight_over_copies_of_a_feature():
    random = np.random.default_rng(0)
    y = random.normal(size=600)
    X = np.column_stack([y, y + random.normal(0, 0.4, 600)])

    def importance_of_noisy_copy(input_dropout):
        options = {"width": 16, "epochs": 40, "early_stopping": False, "dropout": 0.0}
        model = tabmill.MLPRegressor(input_dropout=input_dropout, **options).fit(X, y)
        return model.feature_importances_[1]

    assert importance_of_noisy_copy(0.4) > 3 * importance_of_noisy_copy(0.0)
