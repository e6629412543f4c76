"""Fixtures for tests whose processes find the stand-in for CUDA's driver, and no other GPU."""

import functools
import json
import os
import tempfile
from pathlib import Path

import pytest
from conftest import Shell
from gpus import stand_in_folder

FIT = ("fit", "train.csv", "--target", "y", "--set", "boost.n_estimators=4")
COUNTING = """
    import ctypes
    count = lambda name: ctypes.CDLL("libcuda.so").stand_in_count(name.encode())
    X, y = X[:3000], y[:3000]
"""


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    """Gives a function that sets the faults that the stand-in simulates."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_folder()), prepend=os.pathsep)
    monkeypatch.setenv("TABMILL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("VK_ICD_FILENAMES", str(tmp_path / "none.json"))
    monkeypatch.delenv("TABMILL_SOFTWARE_GPU", raising=False)

    def set_faults(**faults):
        for name, value in faults.items():
            monkeypatch.setenv(f"STAND_IN_{name.upper()}", str(value))

    return set_faults


@functools.cache
def timings():
    """The name and the content of the cache, once the stand-in has been measured."""
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"STAND_IN_DEVICES": "1", "TABMILL_CACHE_DIR": folder}
        Shell(folder)("devices", "--measure", env=variables)
        [path] = Path(folder).iterdir()
        return path.name, path.read_text()


@pytest.fixture
def quick_gpu(host, tmp_path):
    """A cache by which the stand-in takes no time."""
    name, content = timings()
    cache = json.loads(content)
    for timing in cache["cuda Stand-in"]:
        timing["gpu"] = {"fixed": 0, "per_unit": 0}
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / name).write_text(json.dumps(cache))
    return tmp_path / "cache" / name
