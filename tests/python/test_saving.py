"""A save that does not finish leaves the earlier model as it was."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from conftest import COMMAND

import tabmill

FIT = ["fit", "train.csv", "--target", "y", "--models", "boost"]


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.fixture
def earlier(cli, model):
    path = cli.folder / "train.tabmill"
    model.save(path)
    content = path.read_bytes()
    yield
    assert path.read_bytes() == content
    assert tabmill.load(path).fingerprint == model.fingerprint


@pytest.mark.usefixtures("earlier")
def test_a_run_that_is_killed_in_the_middle_of_the_file(cli):
    # A write beyond the limit kills a process, unless it ignores the signal as Python does.
    script = f"""
import signal, tabmill._native
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
tabmill._native.command({["tabmill", *FIT]})"""
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, cwd=cli.folder, preexec_fn=limit_files, capture_output=True)
    assert done.returncode == -signal.SIGXFSZ
    assert [path.stat().st_size for path in cli.folder.glob(".tabmill-*")] == [2000]


@pytest.mark.usefixtures("earlier")
def test_a_run_that_finds_the_disk_full(cli, monkeypatch):
    # The limit would truncate cached bytecode too.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    done = subprocess.run(
        [COMMAND, *FIT], cwd=cli.folder, preexec_fn=limit_files, capture_output=True
    )
    assert done.returncode == 1
    assert b"cannot write train.tabmill" in done.stderr
    assert sorted(os.listdir(cli.folder)) == ["train.csv", "train.tabmill"]
