"""The automatic run beside the errors that TabArena (Erickson et al. 2025) published.

docs/benchmarks.md describes the folder of tables.
"""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
import report
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import tabmill

METRICS = {"binary": "roc_auc", "multiclass": "log_loss", "regression": "rmse"}
BASELINE = "CatBoost default"


def error_and_seconds(
    folder: Path, table: pd.Series, effort: str, threads: int
) -> tuple[float, float]:
    """1 - AUC, the log loss or the RMSE of the test rows, and the processor time."""
    path = folder / "data" / f"{table.name}.csv.gz"
    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    is_test = frame.pop("is_test") == 1
    labels = frame.loc[is_test, table.target]
    test = frame[is_test].drop(columns=table.target)
    categorical = set(table.categorical.split(",")) - {"", table.target}
    started = time.process_time()
    model = tabmill.fit(
        frame[~is_test],
        table.target,
        task=table.task,
        metric=METRICS[table.task],
        roles=dict.fromkeys(categorical, "categorical"),
        effort=effort,
        n_jobs=threads,
        verbose=False,
    )
    predict = model.predict if table.task == "regression" else model.predict_proba
    predicted = predict(test, n_jobs=threads)
    seconds = time.process_time() - started
    if table.task == "regression":
        return root_mean_squared_error(labels, predicted), seconds
    if table.task == "binary":
        return 1 - roc_auc_score(labels == model.classes[1], predicted[:, 1]), seconds
    return log_loss(labels, predicted, labels=list(model.classes)), seconds


def run(folder: Path, efforts: Sequence[str], threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    tables = pd.read_csv(folder / "tables.tsv", sep="\t", index_col=0, keep_default_na=False)
    errors = pd.read_csv(folder / "published.tsv", sep="\t", index_col=0).loc[tables.index]
    ratios = errors.div(errors[BASELINE], axis=0)
    seconds = dict.fromkeys(efforts, 0.0)
    report.heading(f"TabArena: error over that of {BASELINE}", ["Table", "Rows", *efforts])
    for name, table in tables.iterrows():
        cells = []
        for effort in efforts:
            error, took = error_and_seconds(folder, table, effort, threads)
            ratios.loc[name, effort] = error / errors.loc[name, BASELINE]
            seconds[effort] += took
            cells.append(f"{ratios.loc[name, effort]:.3f} in {took:.0f} s")
        report.row([name, table.rows, *cells])
    report.heading("TabArena: geometric means", ["Model", "Error", "Processor seconds"])
    for model, mean in ratios.apply(geometric_mean).sort_values().items():
        report.row([model, f"{mean:.3f}", f"{seconds[model]:.0f}" if model in seconds else ""])
