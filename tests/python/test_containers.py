"""The same values give the same model and the same predictions, whatever carried them."""

import datetime
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import quick_fit, roles
from scipy import sparse

import tabmill


def as_csv(frame, folder, **options):
    frame.to_csv(folder / "t.csv", index=False, **options)
    return folder / "t.csv"


def as_parquet(frame, folder, **options):
    frame.to_parquet(folder / "t.parquet", **options)
    return folder / "t.parquet"


def with_many_categories(frame, _):
    levels = [*map(str, range(3_000_000)), "c", "b", "a"]
    return frame.assign(plan=pd.Categorical(frame.plan, categories=levels))


CONTAINERS = {
    "csv": as_csv,
    "csv with NA": lambda frame, folder: as_csv(frame, folder, na_rep="NA"),
    "tabs and CRLF": lambda frame, folder: as_csv(frame, folder, sep="\t", lineterminator="\r\n"),
    "semicolons in UTF-16": lambda frame, folder: as_csv(frame, folder, sep=";", encoding="utf-16"),
    "parquet": as_parquet,
    "parquet with a dictionary per group": lambda frame, folder: as_parquet(
        frame.astype({"plan": "category"}), folder, row_group_size=7, compression="zstd"
    ),
    "dict of lists": lambda frame, _: frame.to_dict("list"),
    "dict of arrays": lambda frame, _: {name: frame[name].to_numpy() for name in frame},
    "list of dicts": lambda frame, _: frame.to_dict("records"),
    "objects": lambda frame, _: frame.astype(object),
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "arrow-backed": lambda frame, _: frame.convert_dtypes(dtype_backend="pyarrow"),
    "structured array": lambda frame, _: frame.to_records(index=False),
    "three million categories": with_many_categories,
}


@pytest.mark.slow
@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_a_container_changes_neither_the_model_nor_its_predictions(convert, frame, model, tmp_path):
    data = convert(frame, tmp_path)
    fitted = quick_fit(data)
    assert (fitted.fingerprint, fitted.schema) == (model.fingerprint, model.schema)
    assert (model.predict_proba(data) == model.predict_proba(frame)).all()


def test_an_arrays_type_order_and_stride_change_nothing():
    X = np.random.default_rng(0).integers(0, 100, (300, 4))
    y = X[:, 0] > X[:, 1]
    types = ["u1", "i1", "i2", "u2", "i4", "u4", "u8", "f2", "f4", "f8", ">f8", "g", "O"]
    spaced = np.zeros(X.shape, dtype=[("pad", "u1"), ("value", "f8")])["value"]
    spaced[:] = X
    arrays = [X.astype(kind) for kind in types]
    arrays += [np.asfortranarray(X), X[::-1].copy()[::-1], X.repeat(2, 1)[:, ::2], spaced]
    arrays += [X.tolist(), pd.DataFrame(X), pd.DataFrame(X, columns=list("abcd"))]
    assert {quick_fit(array, y).fingerprint for array in arrays} == {quick_fit(X, y).fingerprint}
    model = quick_fit(X, y)
    assert all((model.predict_raw(array) == model.predict_raw(X)).all() for array in arrays[:-1])


def test_nullable_and_masked_columns_equal_those_with_nan(frame):
    is_missing = frame.index % 9 == 0
    plain = pd.DataFrame(
        {"n": frame.age.mask(is_missing), "b": (frame.age > 50).astype(float).mask(is_missing)}
    )
    nullable = plain.astype({"n": "Int64", "b": "boolean"})
    masked = np.ma.array(plain.fillna(5).to_numpy(), mask=plain.isna().to_numpy())
    assert len({quick_fit(data, frame.y).fingerprint for data in (plain, nullable, masked)}) == 1


def test_only_real_nulls_are_missing_in_a_frame():
    cells = pd.Series(["a", None, np.nan, pd.NA, "nan"] * 20, dtype=object)
    (column,) = quick_fit({"c": cells}, [0, 1] * 50).schema["columns"]
    assert (column["levels"], column["summary"]["missing"]) == (["a", "nan"], 60)


def test_a_level_spelled_like_a_missing_value_is_still_found_in_a_file(frame, tmp_path):
    frame["plan"] = frame.plan.replace({"b": "NA"})
    model = quick_fit(frame)
    assert (model.predict_proba(as_csv(frame, tmp_path)) == model.predict_proba(frame)).all()


def test_times_are_the_same_in_any_unit_zone_or_file(frame, tmp_path):
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.age * 86_400_250, "ms")
    when = when.mask(frame.index % 11 == 0)
    base = pd.DataFrame({"when": when.dt.as_unit("ms"), "y": frame.y})
    utc = base.assign(when=when.dt.as_unit("ns").dt.tz_localize("UTC"))
    model = quick_fit(base)
    assert roles(model) == {"when": "datetime"}
    forms = [utc, base.astype(object), as_csv(utc, tmp_path), as_parquet(utc, tmp_path)]
    assert {quick_fit(form).fingerprint for form in forms} == {model.fingerprint}
    # Another zone has another calendar, but the same in every form.
    zoned = utc.assign(when=utc.when.dt.tz_convert("Etc/GMT-9"))
    forms = [as_csv(zoned, tmp_path), as_parquet(zoned, tmp_path)]
    assert {quick_fit(form).fingerprint for form in forms} == {quick_fit(zoned).fingerprint}
    assert model.predict({"when": datetime.date(2024, 3, 15)}) == ["yes"]
    with pytest.raises(tabmill.DataError, match="is not a date"):
        model.predict({"when": 20240315})


def test_one_row_gets_the_bits_of_the_batch(frame, model):
    batch = model.predict_proba(frame)
    for row, record in enumerate(frame.head(50).to_dict("records")):
        cells = frame.drop(columns="y").to_numpy()[row]
        for single in (record, [record], cells, cells[None, :], frame[row : row + 1]):
            assert (model.predict_proba(single) == batch[row : row + 1]).all()


def test_no_rows_give_no_predictions(frame, model):
    assert model.predict_proba(frame[:0]).shape == (0, 2)


def test_many_threads_may_share_a_model(frame, model):
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(model.predict_proba, [frame] * 32))
    assert all((result == results[0]).all() for result in results)


def test_what_is_not_a_table_is_refused_by_name(tmp_path):
    pq.write_table(pa.table({"tags": [[1], [2]], "x": [1, 2], "y": [0, 1]}), tmp_path / "t.parquet")
    refused = [
        (tmp_path / "t.parquet", 'column "tags" has the type List'),
        ({"x": [1, [2]], "y": [0, 1]}, 'column "x", row 2'),
        ({"x": [1, 2, 3], "y": [0, 1]}, '"y" has 2 rows but "x" has 3'),
        (np.zeros((2, 2, 2)), "shape"),
    ]
    for data, message in refused:
        with pytest.raises(tabmill.DataError, match=message):
            quick_fit(data)
    assert roles(quick_fit(tmp_path / "t.parquet", drop="tags")) == {
        "tags": "dropped",
        "x": "numeric",
    }


def test_a_damaged_parquet_file_is_an_error_about_the_data(frame, tmp_path):
    path = as_parquet(frame, tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(tabmill.DataError, match="damaged"):
        quick_fit(path)


def test_one_row_of_a_frame_gets_the_bits_of_the_batch_whatever_its_dtypes(frame):
    days = pd.Timestamp("2020") + pd.to_timedelta(frame.age * 9, "D")
    frame = frame.assign(
        single=frame.spend.astype(np.float32),
        masked=frame.age.astype("Int64").where(frame.age % 5 > 0),
        level=pd.Categorical(frame.plan.where(frame.age % 7 > 0)),
        objects=frame.plan.astype(object),
        flag=frame.age > 40,
        day=days,
        zoned=days.dt.tz_localize("UTC"),
        wait=pd.to_timedelta(frame.spend, "s"),
    )
    X = frame.drop(columns="y")
    model = tabmill.fit(frame, "y", models="glm", independent_rows=True)
    rows = [model.predict_proba(X[row : row + 1]) for row in range(40)]
    assert np.allclose(np.vstack(rows), model.predict_proba(X[:40]), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_rows_and_columns_in_memory_give_the_same_model_predictions_and_notes(dtype):
    random = np.random.default_rng(0)
    X = (random.integers(0, 90, (1500, 37)) * (random.random((1500, 37)) < 0.3)).astype(dtype)
    y = X[:, ::4].sum(axis=1, dtype=float)
    X[1400, 35] = 255
    params = {"boost.n_estimators": 20, "boost.max_leaf_nodes": 20}
    results = set()
    for store in (np.ascontiguousarray, np.asfortranarray, sparse.csr_array, sparse.csc_array):
        model = tabmill.fit(store(X[:800]), y[:800], models="boost", params=params)
        with pytest.warns(tabmill.TabmillWarning, match="x35.* 1 row .* 255 in row 601"):
            results.add((model.fingerprint, model.predict(store(X[800:])).tobytes()))
    assert len(results) == 1
