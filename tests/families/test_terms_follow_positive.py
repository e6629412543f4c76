import numpy as np
import pandas as pd
import pytest
from conftest import customers
from numpy.testing import assert_allclose, assert_array_equal

import tabmill

SIGNED = [
    ("glm", "coefficient", {}),
    ("rulefit", "coefficient", {}),
    ("additive", "score", {"additive.max_rounds": 30}),
    ("boost", "value", {"boost.n_estimators": 5}),
    ("forest", "value", {"forest.n_estimators": 3}),
    ("tsetlin", "score", {}),
]


def terms(model):
    return pd.DataFrame(model.explain().terms)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "column", "params"), SIGNED)
def test_terms_are_for_the_first_class_if_that_is_positive(family, column, params):
    first, second = (
        terms(tabmill.fit(customers(200), "y", models=family, params=params, positive=positive))
        for positive in ("no", "yes")
    )
    assert second[column].abs().max() > 0
    assert_allclose(first[column], -second[column])
    if family == "glm":
        assert_allclose(first.relativity, 1 / second.relativity)
        assert_allclose(first.error, second.error)


def test_a_scorecard_does_not_depend_on_how_the_positive_class_sorts():
    frame = customers(2000).assign(shop=np.random.default_rng(1).choice(list("abcdefghijkl"), 2000))
    first, second = (
        tabmill.fit(
            frame.assign(y=frame.y.map({"yes": "bad", "no": other})),
            "y",
            models="scorecard",
            positive="bad",
        )
        for other in ("good", "able")
    )
    pd.testing.assert_frame_equal(terms(first), terms(second))
    assert_array_equal(first.predict_points(frame), second.predict_points(frame))
