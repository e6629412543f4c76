import numpy as np
import pandas as pd
import pytest

import tabmill


@pytest.mark.slow
@pytest.mark.parametrize("bags", [3, 8])
@pytest.mark.parametrize("is_binary", [False, True])
def test_two_standard_errors_cover_the_true_curve_95_times_in_100(bags, is_binary):
    coverages = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        X = random.uniform(-3, 3, (2000, 4))
        curves = np.column_stack([np.sin(X[:, 0]), X[:, 1] / 2, X[:, 2] ** 2 / 7, 0 * X[:, 3]])
        y = curves.sum(axis=1) + random.logistic(size=len(X))
        params = {"additive.n_pairs": 0, "additive.n_bags": bags}
        model = tabmill.fit(X, y > 0 if is_binary else y, models="additive", params=params)
        table = pd.DataFrame(model.explain().terms).query("level != 'missing'")
        for column, true_curve in enumerate((curves - curves.mean(axis=0)).T):
            lines = table[table.term == f"x{column}"]
            lines = lines.iloc[np.searchsorted(lines.up_to[:-1], X[:, column])]
            coverages.append((np.abs(lines.score - true_curve) <= 2 * lines.error).mean())
    assert 0.93 < np.mean(coverages) < 0.995
