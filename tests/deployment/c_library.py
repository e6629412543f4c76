"""Builds the C library, and calls it through ctypes, which releases the GIL."""

import ctypes as c
import json
import os
import shutil
import subprocess
import sys
from enum import IntEnum
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from conftest import ROOT
from gpus import unavailable

Status = IntEnum(
    "Status",
    "OK NULL_POINTER INVALID_UTF8 SHORT_BUFFER INVALID_ARGUMENT DATA MODEL_FILE SYSTEM INTERNAL",
    start=0,
)
Kind = IntEnum("Kind", "MISSING NUMBER INTEGER BOOLEAN TEXT", start=0)
INPUT_KINDS = ["numeric", "boolean", "categorical", "text", "datetime"]
Text, Texts, Size = c.c_char_p, c.POINTER(c.c_char_p), c.c_size_t


def structure(**fields):
    return type("Structure", (c.Structure,), {"_fields_": list(fields.items())})


Value = structure(kind=c.c_uint32, number=c.c_double, integer=c.c_int64, text=Text)
Note = structure(code=Text, message=Text, column=Text, count=c.c_int64)
Notes = structure(items=c.POINTER(Note), count=Size)
Input = structure(name=Text, kind=c.c_int, levels=Texts, level_count=Size)
Description = structure(
    task=Text,
    fingerprint=Text,
    inputs=c.POINTER(Input),
    input_count=Size,
    outputs=Texts,
    output_count=Size,
    classes=Texts,
    class_count=Size,
    positive_class=c.c_int32,
    threshold=c.c_double,
    notes=c.POINTER(Note),
    note_count=Size,
)


@cache
def library_path():
    """The library of this checkout, unless TABMILL_C_LIBRARY names another build."""
    if named := os.environ.get("TABMILL_C_LIBRARY"):
        return Path(named).absolute()
    if sys.platform == "win32" or not shutil.which("cargo"):
        unavailable("the C library needs cargo, and Linux or macOS")
    # This asks for a part of what `cargo test --workspace` builds, with the same features.
    command = "cargo build --workspace --locked --test c_header --message-format json"
    done = subprocess.run(command.split(), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    messages = map(json.loads, done.stdout.splitlines())
    files = (Path(name) for message in messages for name in message.get("filenames", []))
    return next(file for file in files if file.name in ("libtabmill_c.so", "libtabmill_c.dylib"))


@cache
def library():
    loaded = c.CDLL(library_path())
    loaded.tabmill_last_error.restype = loaded.tabmill_version.restype = Text
    return loaded


class CallError(Exception):
    def __init__(self, status):
        self.status = Status(status)
        super().__init__(library().tabmill_last_error().decode())


def call(name, *arguments):
    """Calls `tabmill_<name>`. Integers pass as sizes, and arrays as pointers."""
    convert = {int: Size, np.ndarray: lambda array: array.ctypes}
    arguments = [convert.get(type(item), lambda same: same)(item) for item in arguments]
    if status := getattr(library(), f"tabmill_{name}")(*arguments):
        raise CallError(status)


def as_value(cell):
    if isinstance(cell, Value):
        return cell
    if pd.isna(cell):
        return Value()
    if isinstance(cell, bool | int):
        return Value(Kind.BOOLEAN if isinstance(cell, bool) else Kind.INTEGER, integer=cell)
    if isinstance(cell, float):
        return Value(Kind.NUMBER, number=cell)
    return Value(Kind.TEXT, text=(cell if isinstance(cell, str) else cell.isoformat()).encode())


def strings(pointer, count):
    return [text.decode() for text in pointer[:count]]


def take_notes(notes):
    """Frees a prediction's notes, and returns their code, column and count."""
    items = notes[0].items[: notes[0].count] if notes else []
    found = [(note.code.decode(), note.column.decode(), note.count) for note in items]
    library().tabmill_notes_free(notes)
    return found


def capsule_pointer(capsule, name):
    signature = c.PYFUNCTYPE(c.c_void_p, c.py_object, Text)
    return c.c_void_p(signature(("PyCapsule_GetPointer", c.pythonapi))(capsule, name))


class Exported:
    """An Arrow array and its schema as pointers. They are released with this object."""

    def __init__(self, batch):
        self._capsules = batch.__arrow_c_array__()
        self.schema = capsule_pointer(self._capsules[0], b"arrow_schema")
        self.array = capsule_pointer(self._capsules[1], b"arrow_array")
        self.rows = len(batch)


class CModel:
    """A model in the C library. Predictions are the outputs, the class indices and the notes."""

    def __init__(self, path):
        self.handle = c.c_void_p()
        call("model_load", os.fsencode(path), c.byref(self.handle))
        description = c.POINTER(Description)()
        call("model_describe", self.handle, c.byref(description))
        self.description = described = description[0]
        self.inputs = {
            item.name.decode(): item for item in described.inputs[: described.input_count]
        }
        self.outputs = strings(described.outputs, described.output_count)
        self.classes = strings(described.classes, described.class_count)

    def __del__(self):
        library().tabmill_model_free(self.handle)

    def row(self, cells):
        return (Value * len(self.inputs))(*(as_value(cells[name]) for name in self.inputs))

    def predict_row(self, cells):
        outputs, index, notes = np.empty(len(self.outputs)), c.c_int32(), c.POINTER(Notes)()
        row = self.row(cells)
        results = (outputs, len(outputs), c.byref(index), c.byref(notes))
        call("predict_row", self.handle, row, len(row), *results)
        return outputs, index.value, take_notes(notes)

    def predict_arrow(self, batch, threads=1):
        batch = batch if isinstance(batch, Exported) else Exported(batch)
        outputs = np.empty((batch.rows, len(self.outputs)))
        indices, notes = np.empty(batch.rows, np.int32), c.POINTER(Notes)()
        results = (outputs, outputs.size, indices, indices.size, c.byref(notes))
        call("predict_arrow", self.handle, batch.array, batch.schema, threads, *results)
        return outputs, indices, take_notes(notes)
