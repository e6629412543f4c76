import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from conftest import codes, quick_fit
from numpy.testing import assert_allclose, assert_array_equal

import tabmill

ROUNDS = {"boost.n_estimators": 100}


def quietly(predict, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tabmill.TabmillWarning)
        return predict(*arguments, **options)


def sales(shops, days, seed):
    """The target depends on the pair of both columns, of which some cells are missing."""
    random = np.random.default_rng(seed)
    shop, day = random.choice(shops, 6000), random.choice(days, 6000)
    table = pd.DataFrame(
        {"shop": [f"s{number}" for number in shop], "day": [f"d{number}" for number in day]}
    )
    table = table.mask(random.random(table.shape) < 0.05)
    return table.assign(y=5.0 * (shop % 2) + (shop // 2 + day) % 2 + random.normal(0, 0.1, 6000))


@pytest.mark.slow
@pytest.mark.parametrize("shops", [6, 80])
@pytest.mark.parametrize("as_file", [False, True])
def test_new_levels_are_learned_and_the_earlier_trees_predict_what_they_did(
    shops, as_file, tmp_path
):
    first = quick_fit(sales(range(0, 2 * shops, 2), [1, 2, 4], 0), params=ROUNDS)
    more = sales(range(2 * shops), range(5), 1)
    more.to_csv(tmp_path / "more.csv", index=False)
    later = quick_fit(tmp_path / "more.csv" if as_file else more, params=ROUNDS, init_model=first)
    later = pickle.loads(pickle.dumps(later))
    assert "unseen_levels" not in codes(later)
    assert_array_equal(later.predict(more, rounds=100), quietly(first.predict, more))
    whole = more.dropna()
    assert (later.predict(whole, strict=True) - whole.y).abs().mean() < 0.5
    assert (shops > 32) == any(
        "(shop, day)" in str(term["column"]) for term in first.explain().terms
    )


def test_values_beyond_the_old_bins_are_learned_and_both_ranges_are_known():
    low, high = (pd.DataFrame({"x": x, "y": x}) for x in np.linspace(0, 20, 1000).reshape(2, -1))
    first = quick_fit(low, params=ROUNDS)
    later = quick_fit(high, params=ROUNDS, init_model=first)
    assert_allclose(later.predict(high), high.y, atol=0.2)
    assert_array_equal(later.predict(low, rounds=100), first.predict(low))
    summary = later.schema["columns"][0]["summary"]
    assert (summary["min"], summary["max"]) == (0, 20)


@pytest.mark.parametrize("values", [[1.5, 7.0], ["a", "b"]])
def test_a_column_that_was_empty_is_learned(values):
    old = pd.DataFrame({"x": np.arange(200) % 7, "z": np.nan}).assign(y=lambda frame: frame.x + 0.5)
    new = old.assign(z=values * 100, y=old.y + np.tile([0, 10], 100))
    later = quick_fit(new, params=ROUNDS, init_model=quick_fit(old, params=ROUNDS))
    assert_allclose(later.predict(new), new.y, atol=0.1)


@pytest.mark.parametrize("earlier", [["b", "d"], ["b", "c", "e"], [1, 3]])
def test_a_warm_start_learns_new_classes(earlier):
    labels = np.array(list("abcde") if isinstance(earlier[0], str) else range(5))
    X = np.random.default_rng(0).uniform(0, 5, (1000, 1))
    y = labels[X[:, 0].astype(int)]
    is_old = np.isin(y, earlier)
    model = tabmill.BoostClassifier(n_estimators=10, early_stopping=False, warm_start=True)
    before = model.fit(X[is_old], y[is_old]).predict_proba(X[is_old])
    model.set_params(n_estimators=60).fit(X, y)
    assert_array_equal(model.classes_, labels)
    assert "new_classes" in codes(model.model_)
    assert model.score(X, y) > 0.98
    after = model.model_.predict_proba(X[is_old], rounds=10)[:, np.isin(labels, earlier)]
    assert_allclose(after / after.sum(axis=1, keepdims=True), before)


def test_costs_stay_with_their_classes_and_a_threshold_allows_no_third():
    table = pd.DataFrame({"x": np.arange(400) % 4, "y": list("abcd") * 100})
    first = quick_fit(table[table.y != "a"], cost={"c": 5})
    assert quick_fit(table, init_model=first)._facts["costs"] == [1, 1, 5, 1]
    first = quick_fit(table[table.y > "b"], cost={"c": 5})
    with pytest.raises(tabmill.DataError, match="not one of the training classes"):
        quick_fit(table, init_model=first)


def test_a_new_level_of_an_ordered_category_takes_its_place():
    def sizes(values):
        size = pd.Categorical(list(values) * 100, list(values), ordered=True)
        return pd.DataFrame({"size": size, "y": list(values.values()) * 100})

    old = sizes({"S": 1.5, "L": 3.5, "XL": 4.5})
    new = sizes({"XS": 0.5, "S": 1.5, "M": 9.5, "L": 3.5, "XL": 4.5})
    first = quick_fit(old, params=ROUNDS)
    later = quick_fit(new, params=ROUNDS, init_model=first)
    assert_allclose(later.predict(new, strict=True), new.y, atol=0.05)
    assert_array_equal(later.predict(old, rounds=100), first.predict(old))
