"""Trains, saves and predicts with the tabmill that is installed, in an empty folder."""

import subprocess
import sys
import tempfile
from pathlib import Path

import tabmill

TABLE = str(Path(__file__).resolve().parents[1] / "examples" / "penguins.csv")

with tempfile.TemporaryDirectory() as folder:
    command = [sys.executable, "-m", "tabmill", "fit", TABLE, "--target", "species", "--quiet"]
    subprocess.run([*command, "--report", "report.html"], cwd=folder, check=True)
    accuracy = tabmill.load(Path(folder) / "penguins.tabmill").evaluate(TABLE)["accuracy"]
if accuracy is None or accuracy < 0.95:
    sys.exit(f"the accuracy is only {accuracy}")
print(f"tabmill {tabmill.__version__} works from {Path(tabmill.__file__).parent}")
