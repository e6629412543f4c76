"""Each library's classifier under the same settings. Only the one asked for is imported."""

from collections.abc import Callable
from functools import partial
from typing import Any

# Rounds and leaves.
SIZES = {
    "dense": (100, 127),
    "flights": (200, 127),
    "small": (300, 31),
    "sparse": (100, 63),
    "fashion": (10, 63),
}


def _tabmill(rounds: int, leaves: int, threads: int) -> Any:
    from tabmill import BoostClassifier

    return BoostClassifier(
        n_estimators=rounds,
        learning_rate=0.1,
        growth="leafwise",
        max_leaf_nodes=leaves,
        max_bins=255,
        min_samples_leaf=20,
        l2_regularization=1.0,
        subsample=1.0,
        max_features=1.0,
        categorical="native",
        split_noise=0.0,
        early_stopping=False,
        n_jobs=threads,
    )


def _lightgbm(rounds: int, leaves: int, threads: int, quantized: bool) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        n_estimators=rounds,
        learning_rate=0.1,
        num_leaves=leaves,
        max_bin=255,
        reg_lambda=1.0,
        use_quantized_grad=quantized,
        n_jobs=threads,
        verbose=-1,
    )


def _xgboost(rounds: int, leaves: int, threads: int) -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(
        n_estimators=rounds,
        learning_rate=0.1,
        tree_method="hist",
        grow_policy="lossguide",
        max_leaves=leaves,
        max_depth=0,
        max_bin=256,
        reg_lambda=1.0,
        enable_categorical=True,
        n_jobs=threads,
    )


BOOSTERS: dict[str, Callable[[int, int, int], Any]] = {
    "tabmill": _tabmill,
    "LightGBM": partial(_lightgbm, quantized=False),
    "LightGBM quantized": partial(_lightgbm, quantized=True),
    "XGBoost": _xgboost,
}
