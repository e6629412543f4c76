"""Sampling weights bring back the prevalence, however the model is validated."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss

import tabmill

UNSTOPPED = {"mlp": {"width": 32, "early_stopping": False}}


def population(rows, seed):
    """About 6% of the rows are positive. Only the first of six columns matters."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 6)), columns=list("abcdef"))
    return table.assign(y=random.random(rows) < 1 / (1 + np.exp(3.5 - 1.5 * table.a)), w=1.0)


def case_control_sample(rows, seed):
    """Keeps all positive rows and one in 25 of the negative ones."""
    table = population(rows, seed)
    table = table[table.y | (table.index % 25 == 0)]
    return table.assign(w=np.where(table.y, 1.0, 25.0))


@pytest.mark.slow
@pytest.mark.parametrize("validation", ["none", "cv", "valid"])
@pytest.mark.parametrize("seed", [0, 2])
def test_a_network_without_early_stopping_has_the_prevalence(validation, seed):
    options = {"none": {}, "cv": {"cv": 3}, "valid": {"valid": case_control_sample(2500, 10)}}
    train, test = case_control_sample(5000, seed), population(10_000, 1)
    model = tabmill.fit(
        train, "y", weight="w", models="mlp", params=UNSTOPPED, **options[validation]
    )
    probabilities = model.predict_proba(test)[:, 1]
    assert probabilities.mean() == pytest.approx(test.y.mean(), rel=0.25)
    assert log_loss(test.y, probabilities) < log_loss(test.y, np.full(len(test), test.y.mean()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "models", ["lightgbm", "xgboost", RandomForestClassifier(50, min_samples_leaf=3)], ids=str
)
def test_an_external_model_with_a_validation_table_has_the_prevalence(models):
    train, valid = case_control_sample(20_000, 0), case_control_sample(10_000, 10)
    test = population(10_000, 1)
    model = tabmill.fit(train, "y", weight="w", models=[models], valid=valid)
    assert model.predict_proba(test)[:, 1].mean() == pytest.approx(test.y.mean(), rel=0.2)
    score = model.leaderboard[0]["score"]
    assert score == pytest.approx(model.evaluate(valid)["log_loss"])
