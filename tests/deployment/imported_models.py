"""Small models of LightGBM, XGBoost and CatBoost, and their import."""

import warnings

import numpy as np
import pandas as pd

import tabmill

ROWS = 600
NUMBERS = ["size", "with_nan", "count"]


def table(rows=ROWS, seed=0):
    """Numbers with missing values and zeros, two categories, and a score that depends on all."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": random.normal(size=rows),
            "with_nan": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            "count": random.integers(-2, 4, rows).astype(float),
            "plan": pd.Categorical(random.choice([*"dbca", None], rows), list("dbca")),
            "shop": pd.Categorical(random.choice([5, 9, 70, 200], rows)),
        }
    )
    score = X["size"] + X.with_nan.fillna(2) + 2 * (X["count"] == 0) + 2 * X.plan.isin(["a", "d"])
    score += X.plan.isna() - 2.0 * (X.shop == 70) + random.normal(size=rows) / 4
    return X, score.to_numpy() - score.mean()


X, SCORE = table()
NEW, _ = table(200, seed=1)
CLASSES = np.digitize(SCORE, [-1, 1])
TARGETS = {
    "value": SCORE,
    "amount": np.exp(SCORE / 3),
    "flag": (SCORE > 0.5).astype(int),
    "fraction": 1 / (1 + np.exp(-SCORE)),
    "class": CLASSES,
    "values": np.column_stack([SCORE, SCORE**2]),
    "flags": np.column_stack([SCORE > 0, SCORE**2 > 1]).astype(int),
}
QUERIES = np.arange(ROWS) // 20


def lightgbm(X=X, y=SCORE, rounds=6, dataset=None, **parameters):
    import lightgbm

    defaults = {"verbose": -1, "num_threads": 1, "num_leaves": 12, "learning_rate": 0.3}
    defaults |= {"min_data_per_group": 2, "min_data_in_leaf": 2, "cat_smooth": 1}
    return lightgbm.train(defaults | parameters, lightgbm.Dataset(X, y, **dataset or {}), rounds)


def matrix(X, y=None, **more):
    import xgboost

    return xgboost.DMatrix(X, y, enable_categorical=True, nthread=1, **more)


def xgboost(X=X, y=SCORE, rounds=6, dataset=None, **parameters):
    import xgboost

    defaults = {"nthread": 1, "max_depth": 4, "max_cat_to_onehot": 1}
    return xgboost.train(defaults | parameters, matrix(X, y, **dataset or {}), rounds)


def catboost(X=X[NUMBERS], y=SCORE, rounds=6, dataset=None, kind="CatBoost", **parameters):
    import catboost

    defaults = {"iterations": rounds, "depth": 4, "learning_rate": 0.3, "thread_count": 1}
    parameters = defaults | {"verbose": 0, "allow_writing_files": False} | parameters
    make = getattr(catboost, kind)
    model = make(parameters) if kind == "CatBoost" else make(**parameters)
    return model.fit(catboost.Pool(X, y, **dataset or {}))


def save(model, folder):
    library = type(model).__module__.partition(".")[0]
    path = folder / ("model.txt" if library == "lightgbm" else "model.json")
    model.save_model(str(path), **({"format": "json"} if library == "catboost" else {}))
    return path


def imported(cli, model, *flags):
    cli("import", save(model, cli.folder), "-o", "model.tabmill", *flags)
    return tabmill.load(cli.folder / "model.tabmill")


def refusal(cli, model, *flags):
    """The error of importing a model, or a file."""
    path = save(model, cli.folder) if hasattr(model, "save_model") else model
    error = cli("import", path, "-o", "refused.tabmill", *flags, status=2).stderr
    assert not (cli.folder / "refused.tabmill").exists()
    return error


def responses(model, X):
    """What the libraries' `predict` gives: with two classes, the probability of the second."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tabmill.TabmillWarning)
        if model.task in ("regression", "ranking"):
            return np.asarray(model.predict(X))
        probabilities = np.asarray(model.predict_proba(X))
    return probabilities[:, 1] if model.task == "binary" else probabilities


def assert_close(found, expected, tolerance=1e-12):
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


def around(thresholds, columns, seed=0):
    """Rows whose values are at each threshold, and next to it in double and in single precision."""
    single = np.float32(thresholds)
    neighbours = [np.nextafter(single, np.float32(side)) for side in (-np.inf, np.inf)]
    halfway = [(np.float64(single) + neighbour) / 2 for neighbour in neighbours]
    values = np.concatenate([thresholds, single, *neighbours, *halfway, [0.0, np.nan]], dtype=float)
    values = np.concatenate([values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf)])
    random = np.random.default_rng(seed)
    return np.column_stack([random.permutation(np.tile(values, 4)) for _ in range(columns)])
