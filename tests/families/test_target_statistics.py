"""Ordered target statistics, and pairs of categorical columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import codes, explained_score, quick_fit

import tabmill

NATIVE = {"boost.categorical": "native"}


def shops(rows, seed, levels=1500):
    random = np.random.default_rng(seed)
    shop = random.integers(levels, size=rows)
    effect = np.random.default_rng(99).normal(size=levels)
    names = pd.Series(shop).map("shop {}".format)
    return pd.DataFrame({"shop": names, "y": effect[shop] + random.normal(0, 0.3, rows)})


def test_levels_are_distinguished_however_many_there_are():
    train, test = shops(20_000, 0), shops(1000, 1)
    model = pickle.loads(pickle.dumps(tabmill.fit(train, "y", models="boost")))
    assert "levels_pooled" not in codes(model)
    assert model.evaluate(test)["rmse"] < 0.4
    assert tabmill.fit(train, "y", params=NATIVE, models="boost").evaluate(test)["rmse"] > 0.8
    assert model.predict({"shop": test.shop[0]}) == model.predict(test)[0]
    assert model.predict({"shop": None}) == pytest.approx(train.y.mean(), abs=0.3)


def classes_by_level(rows, seed, columns):
    level = np.random.default_rng(seed).integers(300, size=(rows, columns))
    names = [f"class {number % 20}" for number in level[:, 0]]
    return pd.DataFrame(level).map("L{}".format).add_prefix("c").assign(y=names)


def test_each_of_many_classes_learns_from_many_levels():
    model = quick_fit(classes_by_level(4000, 0, 1), params={"boost.n_estimators": 40})
    assert model.evaluate(classes_by_level(1000, 1, 1))["accuracy"] > 0.9
    assert "outputs_unranked" not in codes(model)


@pytest.mark.slow
def test_classes_beyond_the_maximum_of_statistics_get_native_splits_and_a_note():
    model = quick_fit(classes_by_level(4000, 0, 16), params={"boost.n_estimators": 20})
    assert model.evaluate(classes_by_level(1000, 1, 16))["accuracy"] > 0.7
    assert [note["count"] for note in model.notes if note["code"] == "outputs_unranked"] == [12]


@pytest.mark.parametrize("grouped", [False, True])
def test_no_row_sees_its_target_or_those_of_its_group(grouped):
    train = shops(6000, 0, levels=3000)
    if not grouped:
        train["y"] = np.random.default_rng(1).normal(size=len(train))
    options = {"group": train.shop.to_numpy()} if grouped else {}
    model = quick_fit(train, params={"boost.n_estimators": 50}, **options)
    assert model.evaluate(train)["r2"] < 0.1
    assert tabmill.fit(train, "y", models="boost", **options).leaderboard[0]["scores"]["r2"] < 0.01


def crossed(rows, seed):
    random = np.random.default_rng(seed)
    a, b, c = (random.integers(levels, size=rows) for levels in (100, 50, 40))
    effect = np.random.default_rng(99).normal(size=(100, 50))
    table = pd.DataFrame({"a": a, "b": b, "c": c}).astype("category")
    return table.assign(y=effect[a, b] + random.normal(0, 0.2, rows))


def test_a_pair_learns_what_neither_column_says_alone_unless_that_is_forbidden():
    train, test = crossed(40_000, 0), crossed(500, 1)
    params = {"boost.learning_rate": 0.3}
    model = quick_fit(train, params=params)
    assert model.evaluate(test)["r2"] > 0.85
    assert model.predict(test.iloc[:1]) == model.predict(test)[0]
    explanation = model.explain(test)
    assert np.allclose(explained_score(explanation), model.predict(test))
    assert explanation.importance["c"] < 0.02 < 0.45 < explanation.importance["a"]
    for limit in [{"boost.max_pairs": 0}, {"boost.interaction_cst": [["a", "c"], ["b"]]}]:
        assert quick_fit(train, params=params | limit).evaluate(test)["r2"] < 0.2


def test_the_terms_of_statistics_are_the_whole_model():
    train = crossed(8000, 0)
    params = {"boost.n_estimators": 3, "boost.categorical": "statistics"}
    model = quick_fit(train, params=params)
    explanation, row = model.explain(), {name: str(train[name][0]) for name in "abc"}
    ranks = {
        (t["column"], t["condition"]): t["value"] for t in explanation.terms if t["tree"] is None
    }

    def holds(term):
        if term["column"] in row:
            return f'"{row[term["column"]]}"' in term["condition"]
        cells = [f'"{row[name]}"' for name in term["column"][:-1].split("(")[1].split(", ")]
        key = cells[0] if len(cells) == 1 else f"[{','.join(cells)}]"
        return ranks[term["column"], f"is {key}"] <= int(term["condition"].removeprefix("<= "))

    total = explanation.start[0]
    for tree in range(3):
        nodes = [term for term in explanation.terms if term["tree"] == tree]
        node = nodes[0]
        while node["column"]:
            node = nodes[node["yes" if holds(node) else "no"]]
        total += node["value"]
    assert any("a, b" in column for column, _ in ranks)
    assert total == pytest.approx(model.predict(train)[0])


def test_statistics_give_one_model_at_any_thread_count_and_from_disk(tmp_path):
    train = shops(20_000, 0).assign(y=lambda table: np.digitize(table.y, [-0.5, 0.5]))
    train.to_csv(tmp_path / "train.csv", index=False)
    padded = pd.concat([shops(50, 5, levels=9000).assign(y=0, w=0), train.assign(w=1)])
    models = [
        quick_fit(train, n_jobs=1),
        quick_fit(tmp_path / "train.csv", n_jobs=3, memory="16MB"),
        quick_fit(padded, weight="w"),
    ]
    assert len({model.fingerprint for model in models}) == 1


def test_a_pair_with_no_interaction_gets_a_statistic_only_if_pairs_are_not_tested():
    train = crossed(4000, 0)
    train["y"] = np.random.default_rng(0).normal(size=4000)

    def fingerprint(**settings):
        return quick_fit(train, params={"boost": settings}).fingerprint

    assert fingerprint() == fingerprint(max_pairs=0) != fingerprint(test_pairs=False)
