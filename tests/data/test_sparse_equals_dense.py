import numpy as np
import pytest
import scipy.sparse

import tabmill

ROUNDS = {"n_estimators": 100, "early_stopping": False}
LEARNERS = [
    ("boost", ROUNDS),
    ("boost", ROUNDS | {"min_samples_leaf": 15, "max_features": 0.5}),
    ("boost", ROUNDS | {"growth": "leafwise", "split_noise": 1.0}),
    ("boost", ROUNDS | {"split": "conditional", "split_significance": 0.5}),
    ("forest", {"n_estimators": 10}),
    ("forest", {"n_estimators": 10, "extra_trees": True}),
    ("glm", {"alpha": 0.01}),
    ("rulefit", {"n_estimators": 10}),
    ("additive", {"max_rounds": 20}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "settings"), LEARNERS)
@pytest.mark.parametrize("missing", [0, 0.01])
def test_a_sparse_table_gives_the_model_of_the_dense_one(family, settings, missing):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 6)) * (random.random((400, 6)) < 0.2) + 0.0
    y = 3 * (X[:, 0] == 0) + X[:, 1]
    X[random.random(X.shape) < missing] = np.nan
    params = {f"{family}.{name}": value for name, value in settings.items()}
    dense, sparse = (
        tabmill.fit(table, y, models=family, params=params)
        for table in (X, scipy.sparse.csr_matrix(X))
    )
    assert dense.fingerprint == sparse.fingerprint
