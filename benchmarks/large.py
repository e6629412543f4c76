"""Default settings on large tables, beside LightGBM with the settings that its users give it."""

import time
import warnings
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import report
import tables
import workloads
from sklearn.metrics import log_loss, root_mean_squared_error

import tabmill

# X_train, y_train, X_test, y_test. A regression has a target of floats.
Workload = tuple[Any, np.ndarray, Any, np.ndarray]


def real(table: tables.Table) -> Workload:
    """A random tenth of the rows are the test set."""
    frame = pd.concat(tables.split(table), ignore_index=True)
    target = frame.pop(table.target)
    y = target.to_numpy(float) if table.task == "regression" else pd.factorize(target, True)[0]
    X = frame.astype(dict.fromkeys(frame.select_dtypes(exclude=["number", "bool"]), "category"))
    cut = len(X) * 9 // 10
    return X[:cut], y[:cut], X[cut:], y[cut:]


REAL = (
    tables.Table("AER", "Fertility", "morekids", "binary"),
    tables.Table("causaldata", "mortgages", "home_ownership", "binary"),
    tables.Table("mosaicData", "Birthdays", "births", "regression", drop=("date",)),
    tables.Table("openintro", "military", "gender", "binary"),
    tables.Table("stevedata", "wvs_immig", "e143", "multiclass", drop=("uid",)),
    tables.Table(
        "dslabs", "movielens", "rating", "regression", drop=("title",), codes=("movieId", "userId")
    ),
)
WORKLOADS: dict[str, Callable[[], Workload]] = {
    "flights": workloads.flights,
    **{table.name: (lambda table=table: real(table)) for table in REAL},
    "dense": lambda: workloads.dense(500_000),
}


def is_regression(y: np.ndarray) -> bool:
    return y.dtype.kind == "f"


def fit_lightgbm(X: Any, y: np.ndarray) -> Any:
    """The rows are already shuffled, so their last tenth decides when to stop."""
    estimator = lightgbm.LGBMRegressor if is_regression(y) else lightgbm.LGBMClassifier
    cut = len(y) * 9 // 10
    model = estimator(n_estimators=10_000, num_leaves=127, learning_rate=0.05, n_jobs=1, verbose=-1)
    stopping = lightgbm.early_stopping(50, verbose=False)
    return model.fit(X[:cut], y[:cut], eval_X=X[cut:], eval_y=y[cut:], callbacks=[stopping])


def fit_booster(X: Any, y: np.ndarray, **parameters: Any) -> Any:
    estimator = tabmill.BoostRegressor if is_regression(y) else tabmill.BoostClassifier
    return estimator(n_jobs=1, **parameters).fit(X, y)


def fit_default(X: Any, y: np.ndarray) -> Any:
    task = "regression" if is_regression(y) else "binary" if y.max() == 1 else "multiclass"
    return tabmill.fit(X, y, task=task, n_jobs=1, verbose=False)


def loss_and_seconds(
    fit: Callable[[Any, np.ndarray], Any], workload: Workload
) -> tuple[float, float]:
    """The test RMSE or log loss, and the time of the fit."""
    X_train, y_train, X_test, y_test = workload
    started = time.perf_counter()
    model = fit(X_train, y_train)
    seconds = time.perf_counter() - started
    if is_regression(y_test):
        return root_mean_squared_error(y_test, model.predict(X_test)), seconds
    return log_loss(y_test, model.predict_proba(X_test)), seconds


def run(_threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    fits = {"LightGBM": fit_lightgbm, "Booster": fit_booster, "Default run": fit_default}
    report.heading("Large tables, on one thread", ["Table", "Rows", *fits])
    ratios = []
    for name, load in WORKLOADS.items():
        workload = load()
        results = np.array([loss_and_seconds(fit, workload) for fit in fits.values()])
        ratios.append(results / results[0])
        cells = [f"{loss:.5g} in {seconds:.1f} s" for loss, seconds in results]
        report.row([name, f"{len(workload[1]):,}", *cells])
    for index, measure in enumerate(("Loss", "Time")):
        means = [geometric_mean(column) for column in np.array(ratios)[:, :, index].T]
        report.row([f"**{measure} / LightGBM's**", "", *(f"**{mean:.3f}**" for mean in means)])
