"""Frames and arrays of other libraries give the model of their plain twins."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import codes, quick_fit, roles, run

import tabmill


class Stream:
    """Offers the Arrow C stream interface and nothing else."""

    def __init__(self, frame):
        self.__arrow_c_stream__ = pa.table(frame).__arrow_c_stream__


class Tensor:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def ragged_arrow(frame):
    """Nulls, an offset, an empty chunk, and a different dictionary in each chunk."""
    cuts = [(0, 1), (1, 1), (1, 250), (250, len(frame))]
    padded = (pa.table(pd.concat([frame.tail(3), frame[a:b]], ignore_index=True)) for a, b in cuts)
    coded = (t.set_column(2, "plan", t["plan"].dictionary_encode()).slice(3) for t in padded)
    return pa.concat_tables(coded)


FRAMES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"plan": pl.Categorical}),
    "arrow table": pa.table,
    "arrow batch": pa.record_batch,
    "arrow reader": lambda frame: pa.table(frame).to_reader(max_chunksize=64),
    "ragged arrow": ragged_arrow,
    "a bare stream": Stream,
    "dict of series": lambda frame: pl.from_pandas(frame).to_dict(),
    "dict of arrow arrays": lambda frame: {name: pa.array(frame[name]) for name in frame},
}


@pytest.mark.parametrize("convert", FRAMES.values(), ids=FRAMES)
def test_a_frame_gives_the_model_of_its_pandas_twin(convert, frame, model):
    fitted = quick_fit(convert(frame))
    assert (fitted.fingerprint, fitted.schema) == (model.fingerprint, model.schema)
    assert (model.predict_proba(convert(frame)) == model.predict_proba(frame)).all()


def test_a_target_and_weights_may_come_from_any_library(frame):
    X, y, weight = frame.drop(columns="y"), frame.y, np.arange(len(frame)) % 3
    expected = quick_fit(X, y, weight=weight).fingerprint
    for convert in (pl.Series, pa.array, lambda cells: pa.chunked_array([cells])):
        assert quick_fit(X, convert(y.tolist()), weight=convert(weight)).fingerprint == expected
    assert quick_fit(X, y, weight=Tensor(weight)).fingerprint == expected


def test_polars_needs_neither_pandas_nor_pyarrow():
    script = """
        import polars
        frame = polars.DataFrame({"x": X[:, 0], "c": np.where(y, "a", "b").tolist()})
        fit(X=frame).predict(frame)
        print(*{"pandas", "pyarrow"} & set(sys.modules))
    """
    assert run(script) == []


def test_an_arrow_column_that_cannot_be_read_is_named_unless_it_is_dropped(frame):
    nested = pl.from_pandas(frame).with_columns(tags=pl.lit([1, 2]))
    with pytest.raises(tabmill.DataError, match='"tags"'):
        quick_fit(nested)
    assert roles(quick_fit(nested, drop="tags"))["tags"] == "dropped"


def test_a_dlpack_tensor_is_read_in_any_layout():
    X = np.random.default_rng(0).random((300, 6), dtype=np.float32)[:, ::2]
    model = quick_fit(Tensor(X), Tensor(X[:, 0]))
    assert model.fingerprint == quick_fit(X, X[:, 0]).fingerprint
    assert (model.predict(Tensor(X)) == model.predict(X)).all()


def test_data_on_a_gpu_is_copied_with_a_note(frame, model):
    """The stand-ins have the one method of CuPy and of cuDF that copies to the host."""
    X = frame[["age", "spend"]].to_numpy()
    array = type("ndarray", (), {"__module__": "cupy", "get": lambda _: X})()
    members = {"columns": [*frame], "to_arrow": lambda _, preserve_index: pa.table(frame)}
    table = type("DataFrame", (), {"__module__": "cudf.core.dataframe", **members})()
    for fitted, twin in (
        (quick_fit(array, frame.y), quick_fit(X, frame.y)),
        (quick_fit(table), model),
    ):
        assert (fitted.fingerprint, codes(fitted)) == (twin.fingerprint, ["copied_to_host"])
    with pytest.warns(tabmill.TabmillWarning, match="cuDF was copied"):
        model.predict(table)


def test_whole_numbers_beyond_63_bits_are_codes(tmp_path):
    frame = pd.DataFrame({"c": np.array([2**64 - 1, 2**64 - 2] * 20, "u8"), "y": [0, 1] * 20})
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, frame.convert_dtypes(), pl.from_pandas(frame), tmp_path / "t.parquet"):
        assert quick_fit(data).schema["columns"][0]["levels"] == [str(2**64 - 2), str(2**64 - 1)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["u1", "f2", "f4"])
def test_a_matrix_is_neither_copied_nor_widened_to_be_binned(kind):
    script = f"""
        wide = np.random.default_rng(0).integers(0, 200, (200_000, 256), "u1").astype("{kind}")
        open("/proc/self/clear_refs", "w").write("5")
        before = status("VmRSS")
        fit(1, X=wide, y=wide[:, 0] > 99, n_jobs=2)
        print((status("VmHWM") - before) * 1024 / wide.size)
    """
    # The bins take two bytes a cell.
    assert float(run(script)[0]) < 2.9


def test_a_polars_column_of_nulls_is_missing_values(model):
    row = {"age": 30, "spend": None, "plan": "a"}
    assert (model.predict_proba(pl.from_dicts([row])) == model.predict_proba(row)).all()


def test_dates_as_levels_are_the_same_in_every_container(tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(200) % 4, "D")
    frame = pd.DataFrame({"d": days, "y": np.arange(200) % 2})
    frame.to_csv(tmp_path / "t.csv", index=False)
    forms = [frame, frame.astype(object), frame.astype("category"), pa.table(frame)]
    forms += [frame.assign(d=days.to_period("D")), tmp_path / "t.csv"]
    assert len({quick_fit(form, roles={"d": "categorical"}).fingerprint for form in forms}) == 1


def test_parquet_from_pandas_gives_categories_of_flags_and_refuses_periods(tmp_path):
    flags = np.arange(40) % 2 == 0
    periods = pd.period_range("2020", periods=40, freq="Y")
    frame = pd.DataFrame({"c": pd.Categorical(flags), "p": periods, "y": flags})
    frame.to_parquet(path := tmp_path / "t.parquet")
    with pytest.raises(tabmill.DataError, match='"p" holds pandas periods'):
        quick_fit(path)
    assert (quick_fit(path, drop="p").predict(path) == flags).all()
