"""The C library predicts as the Python package does, and answers each misuse with a status."""

import ctypes as c
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Barrier

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from c_library import (
    INPUT_KINDS,
    CallError,
    CModel,
    Exported,
    Kind,
    Notes,
    Status,
    Value,
    call,
    library,
    library_path,
    strings,
)
from conftest import HANG_SECONDS, ROOT
from flight_models import FEATURES, NAMES, expected_columns, fitted, new_rows
from gpus import unavailable

import tabmill

pytestmark = pytest.mark.slow
RELEASED = ROOT / "tests" / "released"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the path of a model by its name."""
    folder = tmp_path_factory.mktemp("models")

    @cache
    def save(name):
        fitted(name).save(folder / name)
        return folder / name

    return save


@pytest.fixture(scope="module")
def loaded(saved):
    return CModel(saved("threshold"))


@pytest.fixture(scope="module")
def batch():
    return pa.RecordBatch.from_pandas(new_rows())


@pytest.fixture
def row():
    return new_rows().to_dict("records")[0]


@contextmanager
def fails(status, message):
    with pytest.raises(CallError, match=message) as raised:
        yield
    assert raised.value.status == status


def assert_predicts(name, model, outputs, indices):
    expected = expected_columns(name, new_rows()[: len(outputs)])
    numbers = np.column_stack([expected[output] for output in model.outputs])
    np.testing.assert_allclose(outputs, numbers, rtol=0, atol=1e-9)
    if model.classes:
        labels = [str(label).lower() for label in expected["prediction"]]
        assert [model.classes[index] for index in indices] == labels
    else:
        assert set(indices) == {-1}


@pytest.mark.parametrize("name", NAMES)
def test_rows_and_batches_get_the_results_of_predict(name, saved, batch):
    model = CModel(saved(name))
    outputs, indices, notes = model.predict_arrow(batch, threads=2)
    assert_predicts(name, model, outputs, indices)
    assert notes == []
    rows = new_rows()[:60].to_dict("records")
    outputs, indices, _ = zip(*map(model.predict_row, rows), strict=True)
    assert_predicts(name, model, outputs, indices)
    if name in ("threshold", "costs"):
        assert (np.argmax(outputs, axis=1) != indices).any()


@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
@pytest.mark.parametrize("path", sorted(RELEASED.glob("models/*.tabmill")), ids=lambda p: p.stem)
def test_a_stored_model_of_each_family_predicts_unless_it_needs_python(path):
    if path.stem == "guest":
        with fails(Status.MODEL_FILE, "only in the Python package"):
            CModel(path)
        return
    model, rows = tabmill.load(path), pd.read_csv(RELEASED / "train.csv", nrows=20)
    expected = model.predict(rows) if model.classes is None else model.predict_proba(rows)
    loaded = CModel(path)
    singles = [loaded.predict_row(row)[0] for row in rows.to_dict("records")]
    for outputs in (singles, loaded.predict_arrow(pa.RecordBatch.from_pandas(rows))[0]):
        np.testing.assert_allclose(outputs, expected.reshape(20, -1), rtol=0, atol=1e-9)
    assert loaded.description.fingerprint.decode() == model.fingerprint


def test_the_description_has_the_inputs_classes_threshold_and_notes(loaded, saved):
    model, description = fitted("threshold"), loaded.description
    assert library().tabmill_version().decode() == tabmill.__version__
    assert (description.task, description.threshold) == (b"binary", model.threshold)
    assert loaded.classes[description.positive_class] == "late"
    assert list(loaded.inputs) == FEATURES
    kinds = [INPUT_KINDS[item.kind] for item in loaded.inputs.values()]
    assert kinds == [*["numeric"] * 2, *["categorical"] * 3, "boolean", *["datetime"] * 2]
    size = loaded.inputs["size"]
    assert strings(size.levels, size.level_count) == ["short", "medium", "long"]

    counts = CModel(saved("exposure"))
    assert list(counts.inputs) == [*FEATURES, "hours"]
    assert counts.description.positive_class == -1
    assert np.isnan(counts.description.threshold)


def test_the_notes_of_training_are_in_the_description(frame, tmp_path):
    model = tabmill.fit(frame.assign(y=frame.y.where(frame.age > 20)), "y", models="glm")
    model.save(tmp_path / "model")
    loaded = CModel(tmp_path / "model")
    notes = loaded.description.notes[: loaded.description.note_count]
    assert b"missing_target" in [note.code for note in notes]
    assert [note.message.decode() for note in notes] == [note["message"] for note in model.notes]


def test_suspect_cells_get_notes(loaded, row, batch):
    outputs, _, notes = loaded.predict_row(row | {"carrier": "ZZ", "distance": 99999})
    assert sorted(notes) == [("out_of_range", "distance", 1), ("unseen_levels", "carrier", 1)]
    assert np.array_equal(
        outputs, loaded.predict_row(row | {"carrier": None, "distance": 99999})[0]
    )
    unseen = batch.drop_columns("carrier").append_column("carrier", pa.array(["ZZ"] * len(batch)))
    assert loaded.predict_arrow(unseen)[2] == [("unseen_levels", "carrier", len(batch))]


def test_a_model_loads_from_bytes_and_needs_no_place_for_classes_or_notes(loaded, saved, row):
    content, handle = bytearray(saved("threshold").read_bytes()), c.c_void_p()
    call("model_load_bytes", np.frombuffer(content, np.uint8), len(content), c.byref(handle))
    content[:] = bytes(len(content))
    row["carrier"] = "ZZ"
    outputs = np.full(3, 7.0)
    call("predict_row", handle, loaded.row(row), len(FEATURES), outputs, 3, None, None)
    library().tabmill_model_free(handle)
    assert outputs.tolist() == [*loaded.predict_row(row)[0], 7.0]


def test_a_batch_may_be_a_slice_in_any_order_with_other_columns(loaded, batch):
    expected = loaded.predict_arrow(batch)[0]
    other = batch.select(FEATURES[::-1]).rename_columns([name.upper() for name in FEATURES[::-1]])
    other = other.append_column("tags", pa.array([[1]] * len(batch)))
    for whole in (other, other.to_struct_array()):
        assert np.array_equal(loaded.predict_arrow(whole[13:50])[0], expected[13:50])
    assert loaded.predict_arrow(other[:0])[0].shape == (0, 2)


def test_a_batch_is_only_borrowed(loaded, batch):
    exported = Exported(batch)
    loaded.predict_arrow(exported)
    assert pa.RecordBatch._import_from_c(exported.array.value, exported.schema.value).equals(batch)
    with fails(Status.INVALID_ARGUMENT, "released"):
        loaded.predict_arrow(exported)


def test_threads_share_a_model_and_a_batch_and_each_has_its_own_error(saved, batch):
    model, exported = CModel(saved("ensemble")), Exported(batch[:120])
    rows = new_rows()[:120].to_dict("records")
    expected = model.predict_arrow(exported)[0]
    barrier = Barrier(6, timeout=HANG_SECONDS)

    def work(thread):
        bad_row = model.row(rows[0] | {"distance": f"word{thread}"})
        with pytest.raises(CallError):
            call("predict_row", model.handle, bad_row, len(bad_row), np.empty(2), 2, None, None)
        barrier.wait()
        singles = [model.predict_row(row)[0] for row in rows[thread::6]]
        return model.predict_arrow(exported, 2)[0], singles, library().tabmill_last_error()

    with ThreadPoolExecutor(6) as pool:
        for thread, (whole, singles, error) in enumerate(pool.map(work, range(6))):
            assert np.array_equal(whole, expected)
            assert np.array_equal(singles, expected[thread::6])
            assert f"word{thread}".encode() in error


def test_each_null_pointer_and_short_buffer_has_a_status(loaded, saved, row, batch):
    exported, rows, place = Exported(batch), len(batch), c.byref(c.c_void_p())
    outputs, classes = np.full(2 * rows, 7.0), np.empty(rows, np.int32)
    model = {"model": loaded.handle}
    arrow = {"array": exported.array, "schema": exported.schema, "threads": 1}
    calls = {
        "model_load": {"path": bytes(saved("threshold")), "model": place},
        "model_load_bytes": {"bytes": b"abc", "length": 3, "model": place},
        "model_describe": model | {"description": place},
        "predict_row": model | {"row": loaded.row(row), "cells": len(FEATURES)},
        "predict_arrow": model | arrow,
    }
    calls["predict_row"] |= {"outputs": outputs, "room": 2, "class": None, "notes": None}
    calls["predict_arrow"] |= {"outputs": outputs, "room": 2 * rows}
    calls["predict_arrow"] |= {"classes": classes, "class_room": rows, "notes": None}
    required = {"model", "path", "bytes", "description", "row", "outputs", "array", "schema"}
    for function, arguments in calls.items():
        for name in required & set(arguments):
            with fails(Status.NULL_POINTER, f"^{name} is NULL"):
                call(function, *(arguments | {name: None}).values())
        for name in {"room", "class_room"} & set(arguments):
            with fails(Status.SHORT_BUFFER, f"Give room for {arguments[name]}$"):
                call(function, *(arguments | {name: arguments[name] - 1}).values())
    assert set(outputs) == {7.0}
    library().tabmill_model_free(None)
    library().tabmill_notes_free(None)


@pytest.mark.parametrize(
    ("cells", "status", "message"),
    [
        ({"carrier": Value(Kind.TEXT, text=b"\xff")}, Status.INVALID_UTF8, '"carrier".*UTF-8'),
        ({"carrier": Value(Kind.TEXT)}, Status.NULL_POINTER, '"carrier".*NULL'),
        ({"distance": Value(9)}, Status.INVALID_ARGUMENT, '"distance": kind is 9'),
        ({"distance": "far"}, Status.DATA, '"distance".*"far"'),
        ({"day": 1.5e9}, Status.DATA, '"day".*date'),
    ],
)
def test_a_bad_cell_names_its_column(cells, status, message, loaded, row):
    with fails(status, message):
        loaded.predict_row(row | cells)


def test_a_row_of_the_wrong_length_leaves_no_notes_to_free(loaded, row):
    notes = c.pointer(Notes())
    with fails(Status.INVALID_ARGUMENT, "row has 3 cells. Give 8"):
        call("predict_row", loaded.handle, loaded.row(row), 3, np.empty(2), 2, None, c.byref(notes))
    assert not notes


def test_bad_batches_are_refused(loaded, batch):
    def with_carrier(array):
        return batch[:1].drop_columns("carrier").append_column("carrier", array)

    not_text = pa.array([b"\xff"]).view(pa.string())
    for array in (not_text, pa.array([b"\xff"], pa.binary_view()).view(pa.string_view())):
        with fails(Status.INVALID_UTF8, '"carrier"'):
            loaded.predict_arrow(with_carrier(array))
    with fails(Status.INVALID_ARGUMENT, '"carrier".*out of bounds'):
        loaded.predict_arrow(with_carrier(pa.DictionaryArray.from_arrays([5], ["a"], safe=False)))
    with fails(Status.DATA, '"carrier" has the type'):
        loaded.predict_arrow(with_carrier(pa.array([[1]])))
    with fails(Status.DATA, 'lacks.*"carrier"'):
        loaded.predict_arrow(batch.drop_columns("carrier"))
    with fails(Status.INVALID_ARGUMENT, "not a struct"):
        loaded.predict_arrow(batch["distance"])
    with fails(Status.INVALID_ARGUMENT, "whole rows are null"):
        loaded.predict_arrow(batch.to_struct_array().take([0, None]))
    with fails(Status.INVALID_ARGUMENT, "number of threads"):
        loaded.predict_arrow(batch, threads=10**9)


def test_a_schema_of_another_batch_is_refused_with_nothing_printed(loaded, batch, capfd):
    exported, fewer = Exported(batch), Exported(batch.select([0]))
    exported.schema = fewer.schema
    with fails(Status.INVALID_ARGUMENT, "number of columns"):
        loaded.predict_arrow(exported)
    # Arrow's importer panics at a dictionary that the schema does not have.
    plain = Exported(batch.set_column(3, "origin", batch["origin"].indices))
    exported.schema = plain.schema
    with fails(Status.INVALID_ARGUMENT, "not valid"):
        loaded.predict_arrow(exported)
    assert capfd.readouterr().err == ""


def test_a_model_that_cannot_be_loaded_leaves_a_null(saved, tmp_path):
    content, handle = saved("threshold").read_bytes(), c.c_void_p(1)
    for length in (0, len(content) - 1):
        with fails(Status.MODEL_FILE, "model"):
            call("model_load_bytes", content, length, c.byref(handle))
    assert handle.value is None
    with fails(Status.MODEL_FILE, "cannot read"):
        CModel(tmp_path / "absent")
    with fails(Status.INVALID_UTF8, "path"):
        CModel(b"\xff")


def test_the_example_compiles_as_c_and_predicts(saved, row, tmp_path):
    if not shutil.which("cc"):
        unavailable("the example needs a C compiler")
    folder, program = library_path().parent, tmp_path / "predict"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{ROOT}/crates/c/include"]
    linking = [f"-L{folder}", "-ltabmill_c", f"-Wl,-rpath,{folder}", "-o", program]
    subprocess.run(["cc", ROOT / "examples" / "predict.c", *flags, *linking], check=True)

    def run(**cells):
        arguments = [f"{name}={cell}" for name, cell in cells.items()]
        command = [program, saved("ensemble"), *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    done = run(**{name: row[name] for name in FEATURES[1:]} | {"carrier": "ZZ"})
    assert done.returncode == 0
    assert done.stderr.startswith('note: column "carrier"')
    printed = dict(line.split("=") for line in done.stdout.splitlines())
    expected = expected_columns("ensemble", row | {"dep_delay": None, "carrier": None})
    assert printed.pop("prediction") == expected.pop("prediction")[0]
    assert {name: float(text) for name, text in printed.items()} == pytest.approx(
        {name: cells[0] for name, cells in expected.items()}, rel=0, abs=1e-9
    )
    done = run(distance="far")
    assert (done.returncode, done.stderr[:24]) == (1, 'error: column "distance"')
