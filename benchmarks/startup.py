"""What a process takes to start, beyond the interpreter."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import processes
import report

import tabmill

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
RUNS = 21


def milliseconds(commands: list[list[str]], folder: str) -> list[float]:
    """The median of each. They take turns."""

    def once(command: list[str]) -> float:
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        return 1000 * (time.perf_counter() - started)

    turns = [list(map(once, commands)) for _ in range(RUNS)]
    return list(map(median, zip(*turns, strict=True)))


def run(threads: int) -> None:
    report.heading("Start-up", ["Process", "ms", "Beyond", "ms more"])
    python = [sys.executable, "-c"]
    command = str(Path(sys.executable).with_name("tabmill"))
    bases = {"Python": [*python, "pass"], "Python and NumPy": [*python, "import numpy"]}
    cases = [
        ("`import tabmill`", [*python, "import tabmill"], "Python"),
        ("`from tabmill import *`", [*python, "from tabmill import *"], "Python and NumPy"),
    ]
    with processes.scratch() as folder:
        Path(folder, "row.csv").write_text("\n".join(PENGUINS.read_text().splitlines()[:2]))
        for effort in ("fast", "balanced"):
            model = tabmill.fit(PENGUINS, "body_mass_g", effort=effort, n_jobs=threads)
            model.save(path := Path(folder, f"{effort}.tabmill"))
            name = f"`tabmill predict`, one row, `{effort}` ({path.stat().st_size / 1e6:.1f} MB)"
            cases.append((name, [command, "predict", path.name, "row.csv"], "Python"))
        for name, arguments, base in cases:
            taken, baseline = milliseconds([arguments, bases[base]], folder)
            report.row([name, f"{taken:.0f}", base, f"{taken - baseline:.0f}"])
