import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

import tabmill
from tabmill import BoostRanker


def races():
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 3))
    race = np.repeat(np.arange(20), 50)
    speed = pd.Series(X[:, 0] + random.normal(0, 0.3, 1000))
    return X, speed.groupby(race).rank().astype(int) - 1, race


@pytest.mark.parametrize("loss", ["lambdamart", "pairwise"])
@pytest.mark.parametrize("unit", [1, 1e6])
def test_places_and_large_counts_are_ranked_and_scored(loss, unit):
    X, beaten, race = races()
    ranker = BoostRanker(loss=loss, early_stopping=False).fit(X, unit * beaten, query=race)
    scores = ranker.predict(X)
    assert beaten.corr(pd.Series(scores), method="spearman") > 0.9
    gains = 2.0 ** (unit * (beaten.to_numpy() - 49)) - 2.0 ** (-49 * unit)
    # Rows of one leaf have tied scores, which may be broken either way.
    lowest, highest = (
        ndcg_score(gains.reshape(20, 50), np.reshape(scores + nudge * beaten, (20, 50)), k=10)
        for nudge in (-1e-12, 1e-12)
    )
    assert lowest - 1e-9 <= ranker.score(X, unit * beaten, race) <= highest + 1e-9
    found = ranker.model_.evaluate(tabmill.Dataset(X, unit * beaten, query=race))
    assert found["map"] > 0.99
    assert found["mrr"] == 1
