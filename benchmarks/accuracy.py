"""Test loss on real tables: the command line with no tuning, against LightGBM's defaults."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import lightgbm
import pandas as pd
import report
import tables


def tabmill_predictions(table: tables.Table, folder: Path, threads: int) -> pd.DataFrame:
    def tabmill(*arguments: str) -> None:
        command = [sys.executable, "-m", "tabmill", *arguments, "--quiet", f"--threads={threads}"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    tabmill(
        "fit",
        "train.csv",
        "--target",
        table.target,
        "--task",
        table.task,
        "--models",
        "boost",
        "--effort",
        "fast",
    )
    tabmill("predict", "train.tabmill", "test.csv", "-o", "predicted.csv")
    predicted = pd.read_csv(folder / "predicted.csv")
    if table.task == "regression":
        return predicted[["prediction"]]
    return predicted.filter(regex="^p_").rename(columns=lambda name: name.removeprefix("p_"))


def lightgbm_predictions(table: tables.Table, folder: Path, threads: int) -> pd.DataFrame:
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    both = pd.concat([train, test], ignore_index=True).drop(columns=table.target)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude=["number", "bool"]), "category"))
    # LightGBM refuses some characters in names.
    both.columns = [f"x{index}" for index in range(both.shape[1])]
    is_regression = table.task == "regression"
    kind = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    model = kind(n_jobs=threads, verbose=-1).fit(both[: len(train)], train[table.target])
    if is_regression:
        return pd.DataFrame(model.predict(both[len(train) :]))
    return pd.DataFrame(model.predict_proba(both[len(train) :]), columns=model.classes_)


def run(threads: int) -> None:
    report.heading("Accuracy", ["Table", "Loss", "tabmill", "LightGBM", "tabmill / LightGBM"])
    ratios, seconds = [], [0.0, 0.0]
    with tempfile.TemporaryDirectory() as scratch:
        tables.write(tables.SUITE, Path(scratch))
        for table in tables.SUITE:
            folder = Path(scratch) / table.name
            truth, losses = pd.read_csv(folder / "test.csv")[table.target], []
            for index, predict in enumerate((tabmill_predictions, lightgbm_predictions)):
                started = time.perf_counter()
                losses.append(tables.loss(table, truth, predict(table, folder, threads)))
                seconds[index] += time.perf_counter() - started
            ratios.append(losses[0] / losses[1])
            kind = "RMSE" if table.task == "regression" else "log loss"
            report.row([table.name, kind, *(f"{loss:.5g}" for loss in losses), f"{ratios[-1]:.3f}"])
    report.row(["Geometric mean", "", "", "", f"**{geometric_mean(ratios):.3f}**"])
    report.row(["Seconds in all", "", *(f"{total:.1f}" for total in seconds), ""])
