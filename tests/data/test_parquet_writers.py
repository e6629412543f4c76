"""Parquet as other writers than Arrow's leave it."""

import datetime
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import quick_fit
from reading import Inspection, fingerprint

import tabmill


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_may_be_far_from_today(cli, store_schema):
    days = [datetime.datetime(year, 12, 31) for year in (1600, 2020, 9999)]
    table = pa.table({"day": pa.array(days, pa.timestamp("us"))})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pq.write_table(table, cli.folder / "t", **options)
    summary = Inspection(cli, "t").columns["day"]["summary"]
    seconds = [(day - datetime.datetime(1970, 1, 1)).total_seconds() for day in days]
    assert [summary["min"], summary["max"]] == seconds[::2]


def with_footer_changed(table, old, new):
    """The file of `table`, with some bytes of its Thrift footer replaced."""
    file = io.BytesIO()
    pq.write_table(table, file, use_dictionary=False, store_schema=False, write_statistics=False)
    content = file.getvalue()
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8]
    assert footer.count(old) == 1
    footer = footer.replace(old, new)
    return content[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


TABLE = pa.table({"x": range(60), "y": [n % 30 / 2 for n in range(60)]})


def test_a_dictionary_offset_of_0_means_none(tmp_path):
    # Field 11 is put between the data page's offset, which is field 9, and field 13.
    content = with_footer_changed(TABLE, b"\x26\x08\x49", b"\x26\x08\x26\x00\x29")
    (path := tmp_path / "t").write_bytes(content)
    assert pq.read_table(path) == TABLE
    assert fingerprint(path) == fingerprint(TABLE)


def test_the_row_groups_give_the_count_of_rows(tmp_path):
    table = TABLE.append_column("tags", [[[n] * (n % 3) for n in range(60)]])
    # The row count in the footer, 60, is followed by the list of its one row group.
    content = with_footer_changed(table, b"\x16\x78\x19\x1c\x19", b"\x16\x00\x19\x1c\x19")
    (path := tmp_path / "t").write_bytes(content)
    assert pq.read_metadata(path).num_rows == 0
    assert fingerprint(path, drop="tags") == fingerprint(TABLE)
    with pytest.raises(tabmill.DataError, match=r'"tags".*--drop'):
        quick_fit(path)
