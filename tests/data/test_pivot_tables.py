"""Headers of several rows, as pandas writes them for `MultiIndex` columns."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, quick_fit
from reading import Inspection

import tabmill

STORES = [f"store{number:02}" for number in range(30)]
COLUMNS = {
    "words": pd.MultiIndex.from_product([["cost", "sales"], ["in", "out"]], names=[None, "way"]),
    "years": pd.MultiIndex.from_product([["cost", "sales"], [2023, 2024]], names=[None, "year"]),
    "unnamed levels": pd.MultiIndex.from_tuples([("a", "min"), ("a", "max"), ("b", "sum")]),
    "no repeats": pd.MultiIndex.from_tuples([("a", "mean"), ("b", "sum")]),
    "three levels": pd.MultiIndex.from_product([["a", "b"], ["in", "out"], [2023, 2024]]),
}
INDEXES = {
    "named": pd.Index(STORES, name="store"),
    "unnamed": pd.Index(STORES),
    "two levels": pd.MultiIndex.from_product([["n", "s"], STORES[:15]], names=["area", "store"]),
}


def pivot(columns, index):
    values = np.random.default_rng(0).integers(0, 400, (len(index), len(columns))) / 4
    return pd.DataFrame(values, index, columns)


def joined(columns):
    return [" ".join(map(str, labels)) for labels in columns]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.filterwarnings("ignore:.*as one header")
def test_a_pivot_table_reads_like_its_flat_twin(tmp_path, columns, index, suffix):
    table = pivot(columns, index)
    path = tmp_path / f"pivot.{suffix}"
    table.to_csv(path) if suffix == "csv" else table.to_excel(path)
    names = joined(columns)
    table.set_axis(names, axis=1).to_csv(flat := tmp_path / "flat.csv")
    model, twin = quick_fit(path, names[-1]), quick_fit(flat, names[-1])
    assert (model.schema, model.fingerprint) == (twin.schema, twin.fingerprint)
    assert "joined_header" in codes(model)
    np.testing.assert_array_equal(twin.predict(path), twin.predict(flat))


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.filterwarnings("ignore:.*as one header")
def test_a_frame_and_its_file_have_the_same_names(tmp_path, columns):
    table = pivot(columns, INDEXES["named"])
    table.to_csv(path := tmp_path / "pivot.csv")
    *features, target = joined(columns)
    params = {"boost.min_samples_leaf": 2}
    # The index becomes a column with an empty second level, and a column of the file.
    from_frame = quick_fit(table.reset_index(), target, params, drop="store")
    from_file = quick_fit(path, target, params, drop="store")
    for model in (from_frame, from_file):
        assert model.binning.feature_names == features
        expected = model.predict(table)
        assert np.ptp(expected) > 0
        np.testing.assert_array_equal(model.predict(path), expected)
        assert model.predict(table.iloc[3]) == expected[3]


@pytest.mark.parametrize("columns", [COLUMNS["words"], COLUMNS["years"]], ids=["words", "years"])
def test_a_pivot_table_may_have_no_index_column(cli, columns):
    table = pivot(columns, INDEXES["named"]).reset_index()
    table.to_csv(cli.folder / "pivot.csv", index=False)
    shown = Inspection(cli, "pivot.csv")
    assert (list(shown.columns), shown.rows) == (["store", *joined(columns)], 30)


def test_a_second_level_that_could_be_data_is_refused(tmp_path):
    (path := tmp_path / "pivot.csv").write_text(",sales,sales\nweek,1,2\na,5,6\nb,7,8\n")
    with pytest.raises(tabmill.DataError, match=r"line 1 repeats.*two header rows.*frame\.columns"):
        quick_fit(path, "sales")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("id,a,b\nx,1,2\ny,,\nz,3,4\n", ["id", "a", "b"]),
        (",a,b\nx,red,big\ny,,\nz,blue,big\n", ["", "a", "b"]),
        (",a,b\nx,absent,absent\ny,1,2\nz,3,4\n", ["", "a", "b"]),
        (",a,b\n,1,2\ny,3,4\nz,5,6\n", ["", "a", "b"]),
        (",,Sales\nid,a,b\nx,1,2\ny,3,4\nz,5,6\n", ["id", "a", "b"]),
    ],
)
def test_an_ordinary_table_has_one_header_row(cli, text, names):
    (cli.folder / "table.csv").write_text(text)
    shown = Inspection(cli, "table.csv")
    assert (list(shown.columns), shown.rows) == (names, 3)
