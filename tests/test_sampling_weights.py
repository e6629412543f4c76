"""A weighted sample gives the answers of the population that it stands for."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers
from families import FAMILIES, fit

import tabmill


def population(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    return frame.assign(y=random.random(rows) < 1 / (1 + np.exp(3.5 - 1.5 * frame.a)))


def sampled(frame, is_rare, one_in=25):
    kept = frame.assign(w=np.where(is_rare, 1.0, one_in))
    return kept[is_rare | (np.arange(len(frame)) % one_in == 0)]


@pytest.fixture(scope="module")
def sample():
    everyone = population(15_000, 0)
    return sampled(everyone, everyone.y)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_unit_of_the_weights_changes_nothing(family):
    frame = customers(300).assign(w=np.random.default_rng(0).integers(1, 6, 300))
    prints = {
        fit(family, frame.assign(w=frame.w * unit), weight="w").fingerprint
        for unit in (1, 1e-4, 731.7)
    }
    assert len(prints) == 1
    equal = fit(family, frame.assign(w=25), weight="w")
    assert equal.fingerprint == fit(family, frame.drop(columns="w")).fingerprint


def test_sets_thresholds_and_checks_are_those_of_the_population(sample):
    model = tabmill.fit(
        sample, "y", weight="w", models=["boost", "glm"], effort="fast", metric="f1"
    )
    new = population(8000, 1)
    assert model.predict_proba(new)[:, 1].mean() == pytest.approx(new.y.mean(), abs=0.012)
    assert model.evaluate(new.assign(w=1), metric="f1")["f1"] > 0.33
    sets = model.predict_set(new, 0.96)
    assert sets[np.arange(len(new)), new.y.astype(int)].mean() == pytest.approx(0.96, abs=0.015)
    for table in new, sample:
        assert model.check(table)["a"]["stability_index"] < 0.05
    assert model.check(sample.drop(columns="w"))["a"]["drifted"]
    _, means = model.partial_dependence(sample, "b", points=2)
    assert means[:, 1] == pytest.approx(new.y.mean(), abs=0.02)


@pytest.mark.parametrize("options", [{"models": "glm"}, {"effort": "fast"}], ids=str)
def test_intervals_cover_the_population_and_not_the_sample(options):
    random = np.random.default_rng(0)
    x, is_wild = random.normal(size=30_000), random.random(30_000) < 0.04
    frame = pd.DataFrame({"x": x, "y": x + random.normal(size=30_000) * np.where(is_wild, 20, 1)})
    model = tabmill.fit(sampled(frame, is_wild), "y", weight="w", **options)
    low, high = model.predict_interval(frame, 0.8).T
    assert frame.y.between(low, high).mean() == pytest.approx(0.8, abs=0.035)


def test_a_column_that_separates_only_the_sample_is_no_leak():
    random = np.random.default_rng(0)
    y = random.random(40_000) < 0.01
    frame = pd.DataFrame({"flag": y | (random.random(40_000) < 0.015), "y": y})
    kept = sampled(frame, y, 100)
    assert "suspected_leak" in codes(tabmill.fit(kept, "y", drop="w", models="glm"))
    assert "suspected_leak" not in codes(tabmill.fit(kept, "y", weight="w", models="glm"))
