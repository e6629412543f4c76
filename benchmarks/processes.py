"""Runs work in a separate process, to measure its peak memory (on Linux) or use other packages."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float
    # How far the peak is above the process's size when the work began.
    added_megabytes: float


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def reset_peak_memory() -> None:
    """Resets the peak memory, so that loading the data is not counted."""
    Path("/proc/self/clear_refs").write_text("5")


def measured(work: Callable[[], Result]) -> tuple[Cost, Result]:
    before = megabytes("VmRSS")
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    peak = megabytes("VmHWM")
    return Cost(seconds, peak, peak - before), result


def in_subprocess(work: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def environment(name: str) -> Path:
    """The Python of an environment that has requirements-NAME.txt."""
    folder = Path(__file__).with_name(f".venv-{name}")
    wanted = folder.with_name(f"requirements-{name}.txt")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", wanted], check=True)
    return python


def scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder on the checkout's disk, since the system's temporary folder may be in memory."""
    return tempfile.TemporaryDirectory(dir=Path(__file__).parent, prefix=".scratch-")
