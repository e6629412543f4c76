"""Runs an exported graph on a frame, in the installed onnxruntime and in the oldest that works."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from conftest import HANG_SECONDS, Shell
from numpy.testing import assert_allclose, assert_array_equal

# `pip install --target` puts it here. It needs Python 3.11 or older, and NumPy 1.
OLDEST = Path(sys.prefix) / "oldest-onnxruntime"
OLDEST_VERSION = "1.15"
RUN_IN_FOLDER = f"""
import numpy as np, onnxruntime
assert onnxruntime.__version__.startswith("{OLDEST_VERSION}.")
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
given = np.load("inputs.npz")
values = session.run(None, {{port.name: given[port.name] for port in session.get_inputs()}})
np.savez("outputs.npz", *[v.astype(str) if v.dtype == object else v for v in values])
"""


def cells(column, kind):
    """A column as an input of a `kind`, by the lines that the manual gives."""
    if kind == onnx.TensorProto.STRING:
        return column.fillna("").to_numpy(str)[:, None]
    if kind == onnx.TensorProto.INT32:
        return column.fillna("").to_numpy(str)[:, None].view(np.int32)
    if not pd.api.types.is_numeric_dtype(column):
        since_1970 = pd.to_datetime(column, utc=True) - pd.Timestamp("1970", tz="UTC")
        column = since_1970.dt.total_seconds()
    return column.to_numpy(float)[:, None]


class Exported:
    """A model and its graph. That of a regression has intervals."""

    def __init__(self, model, folder):
        self.model, self.folder = model, folder
        model.save(folder / "model.tabmill")
        interval = ["--interval", 0.8] if model.task == "regression" else []
        Shell(folder)("export", "model.tabmill", *interval)
        self.file = onnx.load(folder / "model.onnx")
        onnx.checker.check_model(self.file, full_check=True)
        self.metadata = {entry.key: entry.value for entry in self.file.metadata_props}
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        self.output_names = [port.name for port in self.file.graph.output]

    def inputs(self, frame):
        ports = self.file.graph.input
        return {p.name: cells(frame[p.name], p.type.tensor_type.elem_type) for p in ports}

    def run(self, frame):
        values = self.session.run(None, self.inputs(frame))
        return dict(zip(self.output_names, values, strict=True))

    def run_in_oldest(self, frame):
        assert self.metadata["min_onnxruntime"] == OLDEST_VERSION
        np.savez(self.folder / "inputs.npz", **self.inputs(frame))
        subprocess.run(
            [sys.executable, "-c", RUN_IN_FOLDER],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": str(OLDEST)},
            timeout=HANG_SECONDS,
            check=True,
        )
        values = np.load(self.folder / "outputs.npz").values()
        return dict(zip(self.output_names, values, strict=True))

    def check(self, frame, tolerance=1e-9):
        """Holds the graph to `predict`, also in the oldest runtime if that is installed."""
        expected = {"prediction": self.model.predict(frame)}
        if "lower" in self.output_names:
            ends = self.model.predict_interval(frame, 0.8)
            expected |= {"lower": ends[..., 0], "upper": ends[..., 1]}
        if "probabilities" in self.output_names:
            expected["probabilities"] = self.model.predict_proba(frame)
        for run in [self.run, self.run_in_oldest] if OLDEST.exists() else [self.run]:
            found = run(frame)
            for name, values in expected.items():
                shaped = found[name].reshape(values.shape)
                if values.dtype.kind == "f":
                    assert_allclose(shaped, values, tolerance, tolerance, err_msg=name)
                else:
                    assert_array_equal(shaped, values)

    def dates(self):
        return json.loads(self.metadata["dates"])


def with_missing(frame, fraction=0.05):
    """The rows, and copies of them in which some cells are missing."""
    is_missing = np.random.default_rng(0).random(frame.shape) < fraction
    return pd.concat([frame, frame.mask(is_missing)], ignore_index=True)
