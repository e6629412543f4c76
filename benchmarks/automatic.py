"""The automatic run at each effort beside AutoGluon and CatBoost, and what its intervals cover."""

import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from statistics import geometric_mean

import accuracy
import pandas as pd
import processes
import report
import tables

import tabmill

EFFORTS = ("fast", "balanced", "best")


def autogluon(python: Path, table: tables.Table, folder: Path, threads: int) -> tuple[float, float]:
    script = Path(__file__).with_name("gluon.py")
    done = subprocess.run(
        [python, script, folder, table.target, table.task, str(threads)],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"AutoGluon failed on {table.name}:\n{done.stderr}")
    labels = pd.read_csv(folder / "test.csv")[table.target]
    predicted = pd.read_csv(folder / "autogluon.csv")
    return tables.loss(table, labels, predicted), float(done.stdout.split()[-1])


def ours(effort: str, table: tables.Table, folder: Path, threads: int) -> tuple[float, float, str]:
    """The test loss, the seconds, and for a regression the coverage of 90% intervals."""
    test = folder / "test.csv"
    started = time.perf_counter()
    model = tabmill.fit(
        folder / "train.csv",
        table.target,
        task=table.task,
        effort=effort,
        n_jobs=threads,
        verbose=False,
    )
    if table.task == "regression":
        predicted = model.predict(test, n_jobs=threads)
    else:
        predicted = pd.DataFrame(model.predict_proba(test, n_jobs=threads), columns=model.classes)
    seconds = time.perf_counter() - started
    labels = pd.read_csv(test)[table.target]
    covered = ""
    if table.task == "regression":
        covered = f"{labels.between(*model.predict_interval(test, 0.9).T).mean():.1%}"
    return tables.loss(table, labels, predicted), seconds, covered


def run(threads: int) -> None:
    warnings.simplefilter("ignore", tabmill.TabmillWarning)
    python = processes.environment("autogluon")
    results = []
    report.heading("The automatic run", ["Table", "AutoGluon", "CatBoost", *EFFORTS, "Covered"])
    with tempfile.TemporaryDirectory() as scratch:
        tables.write(tables.SUITE, Path(scratch))
        for table in tables.SUITE:
            job = (table, Path(scratch) / table.name, threads)
            efforts = [ours(effort, *job) for effort in EFFORTS]
            peers = [autogluon(python, *job), accuracy.loss_and_seconds("CatBoost", *job)]
            results.append(peers + [result[:2] for result in efforts])
            cells = [f"{loss:.5g} in {seconds:.0f} s" for loss, seconds in results[-1]]
            report.row([table.name, *cells, efforts[1][2]])
    columns = range(2 + len(EFFORTS))
    for peer, name in enumerate(("AutoGluon", "CatBoost")):
        means = [
            geometric_mean(row[column][0] / row[peer][0] for row in results) for column in columns
        ]
        report.row([f"**Loss / {name}'s**", *(f"**{mean:.3f}**" for mean in means), ""])
    report.row(
        [
            "**Seconds**",
            *(f"**{sum(row[column][1] for row in results):.0f}**" for column in columns),
            "",
        ]
    )
