"""Small pickles that a released version wrote, and what they predicted then.

Run this file, with a released version installed, to add those that are missing. One that is there
must never be made again: it stands for the files that users have.

They hold only tabmill's classes and built-in types, since other libraries change their pickles.
That is why the estimators are regressors fitted on arrays: `classes_` and `feature_names_in_` are
NumPy arrays.
"""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from stored import HERE, NEW, NUMBERS, PLAIN, TRAIN, TREES

import tabmill

PICKLES = HERE / "pickles"
# One estimator from each module of the release.
ESTIMATORS = {
    "AutoRegressor": {"models": ["glm"], "effort": "fast"},
    "BoostRegressor": TREES,
    "ForestRegressor": TREES,
    "GLMRegressor": {},
    "GPRegressor": {"max_iter": 3},
    "MLPRegressor": {"width": 4, "epochs": 30, "n_pieces": 3},
    "TsetlinRegressor": {"n_clauses": 6, "epochs": 3},
}
NAMES = [*ESTIMATORS, "Model", "Model-multiindex", "Round"]
LEVELS = {"size": ("box", "size"), "count": ("box", 2024), "amount": ("paid", "")}


def with_multiindex(table: pd.DataFrame) -> pd.DataFrame:
    return table[list(LEVELS)].set_axis(pd.MultiIndex.from_tuples(LEVELS.values()), axis=1)


def make(name: str) -> object:
    booster = {"models": "boost", "params": {"boost": TREES}}
    if name == "Model":
        return tabmill.fit(TRAIN[[*PLAIN, "paid"]], "paid", **booster)
    if name == "Model-multiindex":
        return tabmill.fit(with_multiindex(TRAIN), str(LEVELS["amount"]), **booster)
    if name == "Round":
        return tabmill.Round("training", 1, 2, "rmse", {"held_out": 0.5})
    estimator = getattr(tabmill, name)(**ESTIMATORS[name])
    return estimator.fit(TRAIN[NUMBERS].to_numpy(), TRAIN["amount"].to_numpy())


def result(name: str, loaded) -> list[float] | str:
    """The predictions for the new rows, or the printed form of an object that makes none."""
    if name == "Model":
        return loaded.predict_raw(NEW).tolist()
    if name == "Model-multiindex":
        return loaded.predict(with_multiindex(NEW)).tolist()
    if name == "Round":
        return repr(loaded)
    return loaded.predict(NEW[NUMBERS].to_numpy(np.float64)).tolist()


def path_of(name: str) -> Path:
    return PICKLES / f"{name}.pickle"


if __name__ == "__main__":
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    PICKLES.mkdir(exist_ok=True)
    for name in NAMES:
        if not (path := path_of(name)).exists():
            made = make(name)
            path.write_bytes(pickle.dumps(made, protocol=4))
            path.with_suffix(".json").write_text(json.dumps(result(name, made)) + "\n")
