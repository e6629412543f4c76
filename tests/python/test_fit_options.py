"""Python takes the options of a fit from the engine's declarations."""

import inspect
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import tabmill
from tabmill import _native

DECLARED = json.loads(_native.fit_options())
# These hold or return Python objects, so the engine has no option for them.
PYTHON_ONLY = {"data", "valid", "callbacks", "report", "verbose"}
DASK_ONLY = {"client", "frame", "sharded", "options"}


def named_parameters(function):
    parameters = inspect.signature(function).parameters
    return {name: parameter for name, parameter in parameters.items() if name != "unknown"}


def documented(function):
    entries = re.findall(r"^(\w[\w, ]*) : ", inspect.getdoc(function), re.MULTILINE)
    return sorted(name for entry in entries for name in entry.split(", "))


def test_the_keywords_of_fit_are_the_declared_options_with_their_defaults():
    parameters = named_parameters(tabmill.fit)
    assert parameters.keys() == {option["keyword"] for option in DECLARED} | PYTHON_ONLY
    for option in DECLARED:
        expected = None if isinstance(option["default"], list | dict) else option["default"]
        assert parameters[option["keyword"]].default == expected, option["keyword"]


def test_the_docstring_of_fit_describes_each_keyword_once():
    assert documented(tabmill.fit) == sorted(named_parameters(tabmill.fit))


def test_the_dask_fit_shows_the_same_keywords():
    pytest.importorskip("distributed")
    expected = sorted(named_parameters(tabmill.fit).keys() - {"data"} | DASK_ONLY)
    assert sorted(named_parameters(tabmill.dask.fit)) == expected
    assert documented(tabmill.dask.fit) == expected


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("threads", 'Did you mean "n_jobs"'),
        ("seed", 'Did you mean "random_state"'),
        ("time_limt", 'Did you mean "time_limit"'),
        ("unknown", "Choose from data, target, task, .*, verbose"),
    ],
)
def test_an_unknown_option_gets_a_hint(name, hint):
    with pytest.raises(tabmill.ParameterError, match=f'there is no option "{name}". {hint}'):
        tabmill.fit(np.eye(3), np.arange(3), **{name: 1})


# Declares a keyword that no Python source names. It sets `huber_delta`, so its effect can be seen.
WITH_A_NEW_OPTION = """
import inspect, json, pydoc
import numpy as np, pytest
from tabmill import _native

new = {"name": "huber_delta", "keyword": "elbow", "default": None, "description": "The bend."}
declared = json.dumps([*json.loads(_native.fit_options()), new])
_native.fit_options = lambda: declared
import tabmill

def check(function, fit):
    assert inspect.signature(function).parameters["elbow"].default is None
    assert "elbow : The bend." in pydoc.render_doc(function)
    options = {"loss": "huber", "models": "boost", "params": {"boost.n_estimators": 3}}
    models = [fit(**options, **more) for more in ({"elbow": 0.01}, {"huber_delta": 0.01}, {})]
    assert models[0].fingerprint == models[1].fingerprint != models[2].fingerprint
    with pytest.raises(tabmill.ParameterError, match='Did you mean "elbow"'):
        fit(elbw=1)

X = np.random.default_rng(0).random((200, 2))
"""
IN_ONE_PROCESS = """
check(tabmill.fit, lambda **options: tabmill.fit(X, X[:, 0], **options))
"""
ON_A_CLUSTER = """
import dask.array, distributed

local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
with distributed.Client(processes=False, n_workers=1, **local) as client:
    rows = dask.array.from_array(X, chunks=(100, 2))
    check(tabmill.dask.fit, lambda **options: tabmill.dask.fit(client, rows, X[:, 0], **options))
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [IN_ONE_PROCESS, ON_A_CLUSTER], ids=["local", "dask"])
def test_a_newly_declared_option_needs_no_python_edit(script):
    if script is ON_A_CLUSTER:
        pytest.importorskip("distributed")
    command = [sys.executable, "-c", WITH_A_NEW_OPTION + script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
