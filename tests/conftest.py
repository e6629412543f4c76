import json
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabmill

ROOT = Path(__file__).parent.parent
PENGUINS = ROOT / "examples" / "penguins.csv"
COMMAND = str(Path(sys.executable).with_name("tabmill"))
QUICK = {"boost.n_estimators": 20, "boost.early_stopping": False}


def quick_fit(data, target="y", params=None, models="boost", **options):
    """Fits a booster of 20 rounds without early stopping."""
    return tabmill.fit(data, target, params=QUICK | (params or {}), models=models, **options)


def codes(model):
    """The codes of a model's notes."""
    return [note["code"] for note in model.notes]


def roles(model):
    return {column["name"]: column["role"] for column in model.schema["columns"]}


def explained_score(explanation):
    """The base plus all contributions, which should be the raw score of each row."""
    return explanation.base + explanation.values.sum(axis=1)


def customers(rows=600, seed=0):
    """Numbers, levels and missing values, with a two-class target `y` that depends on all three."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "spend": np.where(
                random.random(rows) < 0.2, np.nan, random.gamma(2, 30, rows).round(2)
            ),
            "plan": random.choice(["a", "b", "c"], rows),
        }
    )
    score = (frame.age - 45) / 8 + 3 * (frame.plan == "b") - 3 * frame.spend.isna()
    return frame.assign(y=np.where(score + random.logistic(size=rows) > 0, "yes", "no"))


@pytest.fixture
def frame():
    return customers()


@pytest.fixture(scope="session")
def model():
    return quick_fit(customers())


class Shell:
    """Runs the installed command in `folder`. A fit that names no family gets `family`."""

    def __init__(self, folder, family="boost"):
        self.folder, self.family = folder, family

    def __call__(self, *arguments, status=0, **options):
        command = [COMMAND, *map(str, arguments)]
        if self.family and command[1:2] == ["fit"] and "--models" not in " ".join(command):
            command += ["--models", self.family]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture
def cli(tmp_path, frame):
    frame.to_csv(tmp_path / "train.csv", index=False)
    return Shell(tmp_path)


@pytest.fixture
def auto(cli):
    """The command with no default family, so that a fit is an automatic search."""
    return Shell(cli.folder, family=None)


PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import tabmill
X = np.random.default_rng(0).random((40_000, 8))
y = X[:, 0] > X[:, 1]
def fit(rounds=5, X=X, y=y, models="boost", **options):
    params = {"boost.n_estimators": rounds, "boost.early_stopping": False}
    return tabmill.fit(X, y, params=params, models=models, **options)
def status(field):
    return int(next(line for line in open("/proc/self/status") if field in line).split()[1])
"""


def run(script, folder=None):
    """Runs `script` after PRELUDE in a new Python process, and returns the words that it prints."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
