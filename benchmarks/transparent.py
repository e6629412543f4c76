"""The transparent families beside interpret, OptBinning and imodels, on the smaller tables."""

import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd
import processes
import report
import tables
from sklearn.metrics import roc_auc_score

import tabmill

MAX_ROWS = 12_000


def theirs(python: Path, peer: str, table: tables.Table, folder: Path, threads: int) -> Any:
    script = Path(__file__).with_name("glassbox.py")
    command = [python, script, peer, folder, table.target, table.task, str(threads)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{peer} failed on {table.name}:\n{done.stderr}")
    return pd.read_csv(folder / "peer.csv"), float(done.stdout.split()[-1])


def ours(family: str, table: tables.Table, folder: Path, threads: int) -> Any:
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    started = time.perf_counter()
    model = tabmill.fit(train, table.target, task=table.task, models=family, n_jobs=threads)
    if table.task == "regression":
        predicted = model.predict(test, n_jobs=threads)
    else:
        predicted = pd.DataFrame(model.predict_proba(test, n_jobs=threads), columns=model.classes)
    return predicted, time.perf_counter() - started


def race(
    python: Path, names: tuple[str, str], suite: list[tables.Table], root: Path, threads: int
) -> None:
    report.heading(" beside ".join(names), ["Table", *names])
    results = []
    for table in suite:
        job = (table, root / table.name, threads)
        labels = pd.read_csv(root / table.name / "test.csv")[table.target]
        predictions = [ours(names[0], *job), theirs(python, names[1], *job)]
        results.append(
            [(tables.loss(table, labels, predicted), seconds) for predicted, seconds in predictions]
        )
        cells = [f"{loss:.5g} in {seconds:.3g} s" for loss, seconds in results[-1]]
        if names[0] == "scorecard":
            is_last = labels == labels.max()
            areas = [roc_auc_score(is_last, predicted.iloc[:, 1]) for predicted, _ in predictions]
            cells = [f"{cell}, AUC {area:.4f}" for cell, area in zip(cells, areas, strict=True)]
        report.row([table.name, *cells])
    ratio = geometric_mean(tabmill_result[0] / peer[0] for tabmill_result, peer in results)
    report.row([f"**Loss / {names[1]}'s**", f"**{ratio:.3f}**", ""])
    report.row(
        ["**Seconds**", *(f"**{sum(row[column][1] for row in results):.3g}**" for column in (0, 1))]
    )


def run(threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    python = processes.environment("glassbox")
    suite = [table for table in tables.SUITE if sum(map(len, tables.split(table))) < MAX_ROWS]
    chosen = {
        ("scorecard", "OptBinning"): [table for table in suite if table.name == "credit_data"],
        ("additive", "interpret"): suite,
        # imodels takes no more than two classes.
        ("rulefit", "imodels"): [table for table in suite if table.task != "multiclass"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        tables.write(suite, Path(scratch))
        for names, subset in chosen.items():
            race(python, names, subset, Path(scratch), threads)
