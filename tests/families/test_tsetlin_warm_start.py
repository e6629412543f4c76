"""In a warm start, a Tsetlin machine gains literals for new levels and wider ranges."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import codes
from numpy.testing import assert_array_equal

import tabmill
from tabmill import TsetlinClassifier

PARAMS = {"n_clauses": 60, "epochs": 20, "early_stopping": False}


def fit(table, init_model=None, **params):
    params = {"tsetlin": PARAMS | params}
    return tabmill.fit(table, "y", models="tsetlin", params=params, init_model=init_model)


def accuracy(model, table):
    return np.mean(model.predict(table, strict=True) == table.y)


def shops(numbers):
    shop = np.random.default_rng(0).choice(numbers, 2000)
    return pd.DataFrame({"shop": [f"s{number:03}" for number in shop], "y": shop % 4 < 2})


def stripes(low, high):
    x = np.random.default_rng(0).integers(low, high, 2000)
    return pd.DataFrame({"x": x + 0.5, "y": x // 5 % 2 == 0})


@pytest.mark.parametrize("count", [8, 40])
@pytest.mark.parametrize("as_file", [False, True])
def test_new_levels_are_learned(count, as_file, tmp_path):
    more = shops(range(count))
    more.to_csv(tmp_path / "more.csv", index=False)
    later = fit(tmp_path / "more.csv" if as_file else more, fit(shops(range(0, count, 2))))
    assert "unseen_levels" not in codes(later)
    assert accuracy(pickle.loads(pickle.dumps(later)), more) == 1


@pytest.mark.parametrize("encoder", ["auto", "one_hot"])
def test_values_on_both_sides_of_the_earlier_range_are_learned(encoder):
    more = stripes(-10, 20)
    assert accuracy(fit(more, fit(stripes(0, 10), encoder=encoder)), more) == 1


@pytest.mark.parametrize("earlier", [np.nan, 7.0, 0.0])
def test_a_column_that_was_empty_or_constant_is_learned(earlier):
    more = stripes(0, 20).assign(noise=np.arange(2000) % 3)
    assert accuracy(fit(more, fit(more.assign(x=earlier))), more) == 1


def sizes(labels):
    size = pd.Categorical(list(labels) * 200, list(labels), ordered=True)
    return pd.DataFrame({"size": size, "y": list(labels.values()) * 200})


OLD_SIZES = sizes({"S": True, "L": False, "XL": True})
NEW_SIZES = sizes({"XS": False, "S": True, "M": False, "ML": True, "L": False, "XL": True})


def test_new_levels_of_an_ordered_category_are_learned():
    assert accuracy(fit(NEW_SIZES, fit(OLD_SIZES)), NEW_SIZES) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (shops(range(0, 400, 5)), shops(range(400))),
        (stripes(0, 20), stripes(-100, 100)),
        (OLD_SIZES, NEW_SIZES),
    ],
    ids=["levels", "range", "order"],
)
def test_the_earlier_clauses_vote_as_they_did(old, new):
    first = fit(old)
    # With all clauses dropped, the further epoch gives no feedback.
    later = fit(new, first, epochs=1, clause_dropout=1 - 1e-12)
    assert_array_equal(later.predict_votes(old), first.predict_votes(old))


def test_partial_fit_learns_what_each_batch_adds():
    table = stripes(0, 20).assign(shop=np.tile(list("abcd"), 500))
    table["y"] ^= table.shop == "d"
    X = table.drop(columns="y")
    is_early = (table.x < 10) & (table.shop > "a") & (table.shop < "d")
    model = TsetlinClassifier(n_clauses=100)
    model.partial_fit(X[is_early], table.y[is_early], classes=[False, True])
    for _ in range(20):
        model.partial_fit(X, table.y)
    assert model.score(X, table.y) == 1


@pytest.mark.slow
def test_a_column_that_always_grows_adds_ever_fewer_bits():
    model, sizes = TsetlinClassifier(n_clauses=100), []
    for first in range(0, 6400, 100):
        x = np.arange(first, first + 100.0)
        model.partial_fit(x[:, None], x % 2, classes=[0, 1])
        sizes.append(len(pickle.dumps(model)))
    # With 32 more bits for each batch, the file would grow about fourfold.
    assert sizes[0] < sizes[15] < sizes[63] < 1.5 * sizes[15]
