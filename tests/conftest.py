import json
import os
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
# A process that has not ended after this long is taken to hang. No test asserts a duration.
HANG_SECONDS = 600
QUICK = {"boost.n_estimators": 20, "boost.early_stopping": False}
THREAD_VARIABLES = (
    "TABMILL_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# Each worker imports PyTorch and the other libraries, which takes memory and seconds.
MAX_WORKERS = 8


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One worker for each usable core. The default counts the physical cores of the whole host."""
    return min(CORES, MAX_WORKERS)


def pytest_configure(config):
    """Divides the cores among the workers of pytest-xdist, which inherit this environment."""
    if workers := getattr(config.option, "numprocesses", None):
        for variable in THREAD_VARIABLES:
            os.environ.setdefault(variable, str(max(1, CORES // workers)))


@pytest.fixture(autouse=True)
def parallel_reading(request, monkeypatch):
    """Keeps two threads for tests/data, since reading and spilling take other paths on one."""
    if request.path.parent.name == "data" and os.environ.get("TABMILL_THREADS") == "1":
        monkeypatch.setenv("TABMILL_THREADS", "2")


@pytest.fixture
def clock():
    """Gives time limits a clock that moves on by `tick` seconds whenever the engine looks at it.

    `clock(tick)` starts it again from 0, and returns where it stood. On one thread a fit then takes
    the same steps on any machine.
    """
    tabmill._native.set_clock(0, 0.001)
    yield lambda tick: tabmill._native.set_clock(0, tick)
    tabmill._native.set_clock(None, 0)


def quick_fit(data, target="y", params=None, models="boost", **options):
    """Fits a booster of 20 rounds without early stopping."""
    return tabmill.fit(data, target, params=QUICK | (params or {}), models=models, **options)


def killed_fit(folder, condition, *arguments):
    """Fits with snapshots in `saved`, in a process that is killed at the first `step` that meets
    the `condition`. `rounds` lists the numbers of the steps so far."""
    script = f"""
import os, signal, tabmill
rounds = []
def kill(step):
    rounds.append(step.number)
    if {condition}:
        os.kill(os.getpid(), signal.SIGKILL)
tabmill.fit({", ".join(arguments)}, checkpoint="saved", callbacks=kill)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=folder).returncode == -9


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
import contextlib, os, resource, signal, sys, threading, time
import numpy as np
import tabmill
X = np.random.default_rng(0).random((40_000, 8))
y = X[:, 0] > X[:, 1]
def fit(rounds=5, X=X, y=y, models="boost", **options):
    params = {"boost.n_estimators": rounds, "boost.early_stopping": False}
    return tabmill.fit(X, y, params=params, models=models, **options)
def status(field):
    return int(next(line for line in open("/proc/self/status") if field in line).split()[1])
def ctrl_c_after(cpu_seconds):
    "Sends Ctrl-C after this much more CPU time. The process is killed if it then works on and on."
    due = time.process_time() + cpu_seconds
    def send():
        while time.process_time() < due:
            time.sleep(0.005)
        resource.setrlimit(resource.RLIMIT_CPU, (int(due) + 40,) * 2)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=send, daemon=True).start()
def thread_states():
    states = {}
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with contextlib.suppress(OSError, IndexError), open(f"/proc/self/task/{thread}/stat") as f:
            states[thread] = f.read().rpartition(")")[2].split()[0]
    return states
def idle_threads():
    "Waits until each other thread has ended or sleeps, and counts those that sleep."
    while set((states := thread_states()).values()) - {"S"} or thread_states() != states:
        time.sleep(0.001)
    return len(states)
"""


def run(script, folder=None):
    """Runs `script` after PRELUDE in a new Python process, and returns the words that it prints."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=HANG_SECONDS)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()
