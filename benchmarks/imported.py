"""Each library's model, predicted by that library and by tabmill after `import`."""

import warnings
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import report
import workloads
from compiled import microseconds
from processes import scratch
from speed import SINGLE_ROWS, seconds

import tabmill

ROUNDS = 500
TRAINING_ROWS = 100_000
TEST_ROWS = 100_000
WORKLOADS = {"dense": lambda: workloads.dense(400_000), "flights": workloads.flights}


def with_lightgbm(X: Any, y: Any, threads: int, path: Path) -> Any:
    from lightgbm import LGBMClassifier

    model = LGBMClassifier(n_estimators=ROUNDS, n_jobs=threads, verbose=-1).fit(X, y)
    model.booster_.save_model(path)
    return model.predict_proba


def with_xgboost(X: Any, y: Any, threads: int, path: Path) -> Any:
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=ROUNDS, learning_rate=0.1, n_jobs=threads)
    model.set_params(enable_categorical=True).fit(X, y).save_model(path)
    return model.predict_proba


def with_catboost(X: Any, y: Any, threads: int, path: Path) -> Any:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(ROUNDS, thread_count=threads, verbose=0, allow_writing_files=False)
    model.fit(X, y).save_model(str(path), format="json")
    return lambda X: model.predict_proba(X, thread_count=threads)


LIBRARIES = {"LightGBM": with_lightgbm, "XGBoost": with_xgboost, "CatBoost": with_catboost}


def as_codes(X: Any) -> Any:
    """CatBoost's categorical features cannot be imported, so it gets their codes as numbers."""
    if not isinstance(X, pd.DataFrame):
        return X
    return X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def one_row_microseconds(predict: Any, X: Any) -> float:
    rows = [X[row : row + 1] for row in range(SINGLE_ROWS)]
    return median(seconds(predict, row) for row in rows) * 1e6


def run(threads: int) -> None:
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    measures = {"Batch, µs a row": microseconds, "One row, µs": one_row_microseconds}
    columns = ["Workload", "Library", "Largest difference", "Measure", "Library's", "tabmill"]
    report.heading("Imported models", [*columns, "Library / tabmill"])
    for workload, make in WORKLOADS.items():
        X, y, X_test, _ = make()
        for library, train in LIBRARIES.items():
            tables = [X[:TRAINING_ROWS], X_test[:TEST_ROWS]]
            rows, new = map(as_codes, tables) if library == "CatBoost" else tables
            with scratch() as folder:
                path = Path(folder) / "model.json"
                theirs = train(rows, y[:TRAINING_ROWS], threads, path)
                model = tabmill.import_model(path)

            def ours(X: Any, model: Any = model) -> Any:
                return model.predict_proba(X, n_jobs=threads)

            difference = f"{np.abs(ours(new) - theirs(new)).max():.1e}"
            for name, measure in measures.items():
                times = [measure(predict, new) for predict in (theirs, ours)]
                cells = [*(f"{time:.3g}" for time in times), f"**{times[0] / times[1]:.3g}**"]
                report.row([workload, library, difference, name, *cells])
