import contextlib
import hashlib
import json
import pickle
import re

import numpy as np
import pytest
import safetensors.numpy
from conftest import quick_fit
from dependent_tables import growing, search

import tabmill


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.tabmill")
    return tmp_path / "m.tabmill"


def rewrite(path, arrays, version="1"):
    """Writes a file with a right checksum, from the documented format alone."""
    content = safetensors.numpy.save(arrays, {"tabmill_format": version})[:-32]
    path.write_bytes(content + hashlib.sha256(content).digest())


def test_saving_and_pickling_keep_everything(frame, model, path):
    for copy in (tabmill.load(path), pickle.loads(pickle.dumps(model))):
        assert (copy.predict_proba(frame) == model.predict_proba(frame)).all()
        for name in ("fingerprint", "schema", "leaderboard", "plan", "notes"):
            assert getattr(copy, name) == getattr(model, name)


def test_other_programs_can_read_and_write_the_container(model, path):
    arrays = safetensors.numpy.load_file(path)
    assert json.loads(arrays["manifest"].tobytes())["fingerprint"] == model.fingerprint
    rewrite(path, arrays)
    assert tabmill.load(path).fingerprint == model.fingerprint


def test_a_cut_flipped_or_converted_file_is_called_damaged(path):
    whole = path.read_bytes()
    flipped = whole[:900] + bytes([whole[900] ^ 1]) + whole[901:]
    for content in (b"", whole[:-1], whole + b"\n", flipped, whole.replace(b"\n", b"\r\n")):
        path.write_bytes(content)
        with pytest.raises(tabmill.ModelFileError, match="damaged"):
            tabmill.load(path)


def test_a_later_format_asks_for_an_upgrade(path):
    rewrite(path, safetensors.numpy.load_file(path), version="2")
    with pytest.raises(tabmill.ModelFileError, match=r"format 2.*Upgrade"):
        tabmill.load(path)


def spoiled(path):
    """Spoils the file's arrays in turn, and yields whether one was cut short."""
    arrays, random = safetensors.numpy.load_file(path), np.random.default_rng(0)
    for name in sorted(key for key in arrays if key.startswith("predictor.") and arrays[key].size):
        for attempt in range(20):
            changed = arrays[name].copy()
            changed.view(np.uint8)[random.integers(changed.nbytes)] = random.integers(256)
            rewrite(path, arrays | {name: changed if attempt else changed[:-1]})
            yield attempt == 0 and name != "predictor.words"


def forged(path):
    """Loads a spoiled file, having given it the fingerprint of its content as a forger would."""
    try:
        return tabmill.load(path)
    except tabmill.ModelFileError as error:
        if not (right := re.search(r"its content, (\w+)", str(error))):
            raise
    arrays = safetensors.numpy.load_file(path)
    manifest = json.loads(arrays["manifest"].tobytes()) | {"fingerprint": right[1]}
    rewrite(path, arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})
    return tabmill.load(path)


def refusals(path, use, errors=tabmill.ModelFileError):
    count = 0
    for is_short in spoiled(path):
        try:
            use(tabmill.load(path))
        except errors:
            count += 1
        else:
            assert not is_short
        with contextlib.suppress(errors):
            use(forged(path))
    return count


@pytest.mark.slow
def test_nonsense_behind_a_right_checksum_is_refused_or_harmless(frame, path):
    def use(model):
        assert np.isfinite(model.predict_proba(frame)).all()

    quick_fit(frame, params={"boost.categorical": "statistics", "boost.max_bins": 400}).save(path)
    assert refusals(path, use) > 50


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["cholesky", "cg", "sparse", "ski"])
def test_nonsense_in_a_gaussian_process_is_refused_or_harmless(solver, path):
    X = np.random.default_rng(0).random((40, 2))
    params = {"gp.solver": solver, "gp.n_inducing": 9, "gp.grid_size": 8, "gp.mean": "linear"}
    tabmill.fit(X, np.sin(3 * X[:, 0]), models="gp", params=params | {"gp.noise": 0.1}).save(path)
    errors = (tabmill.ModelFileError, tabmill.DataError)
    assert refusals(path, lambda model: model.predict_interval(X[:2]), errors) > 20


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["table", "image"])
def test_nonsense_in_a_tsetlin_machine_is_refused_or_harmless(kind, frame, path):
    X, y = frame[:40].drop(columns="y").assign(note=["a b", "b c"] * 20), frame.y[:40]
    params, options = {"n_clauses": 4, "epochs": 2}, {"roles": {"note": "text"}}
    if kind == "image":
        X, y, options = np.random.default_rng(0).random((40, 4, 4)), np.arange(40) / 3, {}
        params |= {"patch": 2, "encoder": "adaptive", "fuzzy_literals": 2}
    options |= {"models": "tsetlin", "params": {"tsetlin": params}}

    def use(model):
        model.explain(X[:2])
        tabmill.fit(X, y, init_model=model, **options)

    tabmill.fit(X, y, **options).save(path)
    errors = (tabmill.ModelFileError, tabmill.DataError, tabmill.ParameterError)
    assert refusals(path, use, errors) > 50


@pytest.mark.slow
def test_nonsense_in_an_ensemble_is_refused_or_harmless(frame, path):
    params = {"boost.n_estimators": 2, "mlp.width": 4, "mlp.epochs": 40}
    model = tabmill.fit(frame, "age", models="boost,mlp", effort="fast", cv=2, params=params)
    model.save(path)

    def use(model):
        model.predict_interval(frame[:2])
        model.explain(frame[:2])

    assert refusals(path, use) > 100


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
@pytest.mark.parametrize("options", [{"group": "shop"}, {"series": "shop", "horizon": 2}], ids=str)
def test_nonsense_in_a_routed_ensemble_is_refused_or_harmless(options, path):
    frame = growing(45)
    params = {"boost.n_estimators": 2, "boost.max_depth": 1}
    search(frame[:120], order_by="day", params=params, **options).save(path)

    def use(model):
        model.predict_interval(frame[118:122])
        model.explain(frame[118:122])
        if "horizon" in options:
            model.forecast(frame[120:])

    errors = (tabmill.ModelFileError, tabmill.DataError, tabmill.ParameterError)
    assert refusals(path, use, errors) > 100
