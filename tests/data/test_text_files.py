"""Encodings, escaped quotes and archives."""

import csv
import gzip
import io
import tarfile
import zipfile

import pandas as pd
import pytest
from conftest import quick_fit
from reading import Inspection, fingerprint

import tabmill

CITIES = {
    "shift_jis": ["東京", "大阪"],
    "gbk": ["北京", "上海"],
    "cp1251": ["Москва", "Омск"],
    "cp1252": ["Köln", "Forlì"],
}


def levels(path, **read):
    return quick_fit(path, read=read).schema["columns"][0]["levels"]


@pytest.mark.parametrize("row", ["{},{}", '{{"city": "{}", "y": {}}}'], ids=["csv", "jsonl"])
@pytest.mark.parametrize("encoding", CITIES)
def test_a_legacy_encoding_is_refused_until_it_is_named(tmp_path, encoding, row):
    lines = ["city,y"] * row.startswith("{}") + [row.format("Rome", 0)] * 3
    lines += [row.format(city, 1) for city in CITIES[encoding]]
    (path := tmp_path / "t").write_text("\n".join(lines), encoding=encoding)
    message = f"line {len(lines) - 1} .*--read encoding=windows-1252"
    with pytest.raises(tabmill.DataError, match=message):
        quick_fit(path)
    assert levels(path, encoding=encoding) == sorted(["Rome", *CITIES[encoding]])


def test_a_bad_byte_far_down_has_its_line(tmp_path):
    (path := tmp_path / "t").write_bytes(b"1 1:0.5\n0 2:1\n" * 50_000 + b"1 1:1 # \xe9\n")
    with pytest.raises(tabmill.DataError, match="line 100001 is not valid UTF-8"):
        quick_fit(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_outweighs_the_key(tmp_path, encoding):
    (path := tmp_path / "t").write_text("city,y\nKöln,1\n東京,0\n", encoding=encoding)
    assert levels(path, encoding="windows-1252") == ["Köln", "東京"]


@pytest.mark.parametrize("encoding", ["utf-16le", "utf-16be"])
def test_utf_16_with_no_mark_is_refused_until_it_is_named(tmp_path, encoding):
    (path := tmp_path / "t").write_text("city,y\nRome,0\nKöln,1\n", encoding=encoding)
    with pytest.raises(tabmill.DataError, match=f"encoding={encoding}"):
        quick_fit(path)
    assert levels(path, encoding=encoding) == ["Köln", "Rome"]


def test_a_model_does_not_carry_its_encoding_to_the_next_file(tmp_path):
    content = "city,y\n" + "Köln,a\nForlì,b\n" * 40
    (tmp_path / "old").write_text(content, encoding="cp1252")
    (tmp_path / "new").write_text(content, encoding="utf-8")
    quick_fit(tmp_path / "old", read={"encoding": "cp1252"}).save(tmp_path / "m.tabmill")
    model = tabmill.load(tmp_path / "m.tabmill")
    assert model.predict(tmp_path / "new", strict=True).tolist() == ["a", "b"] * 40


def test_json_lines_may_have_comments(tmp_path):
    (path := tmp_path / "t").write_text('// May\n{"c": "a", "y": 0}\n# June\n{"c": "b", "y": 1}')
    assert levels(path) == ["a", "b"]


def escaped(item):
    return '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"'


@pytest.mark.slow
@pytest.mark.parametrize("item", ['12" pipe', '12"', '"hi"', 'a",b', '{"a":"x","b":1}', 'a"\nb'])
@pytest.mark.parametrize("plain_rows", [1, 100_000])
def test_quotes_may_be_escaped_by_backslashes(tmp_path, item, plain_rows):
    rows = [escaped("C:\\dir") + ",0"] * plain_rows + [f"{escaped(item)},1", "bolt,0"] * 3
    (path := tmp_path / "t.csv").write_text("\n".join(["item,y", *rows]))
    model = quick_fit(path, memory="2MB", roles={"item": "categorical"})
    assert model.schema["columns"][0]["levels"] == sorted([item, "C:\\dir", "bolt"])


def test_an_unquoted_cell_may_have_an_escaped_quote(tmp_path):
    frame = pd.DataFrame({"item": ['12" pipe', "bolt"], "y": [0, 1]})
    frame.to_csv(path := tmp_path / "t.csv", index=False, doublequote=False, escapechar="\\")
    assert levels(path) == ['12" pipe', "bolt"]


@pytest.mark.parametrize("item", ["C:\\dir\\", '{"a": "x\\"y"}', '\\\\host\\"a"', "\\"])
def test_a_backslash_before_a_standard_quote_is_text(tmp_path, item):
    frame = pd.DataFrame({"item": [item, "bolt"] * 3, "y": [0, 1] * 3})
    frame.to_csv(path := tmp_path / "t.csv", index=False, quoting=csv.QUOTE_NONNUMERIC)
    assert levels(path) == sorted([item, "bolt"])


def test_the_escape_can_be_stated(tmp_path):
    (path := tmp_path / "t.csv").write_text('item,y\n"a\\\\b",0\n12\\" pipe,1\n')
    assert levels(path, escape="quote") == ['12\\" pipe', "a\\\\b"]
    assert levels(path, escape="backslash") == ['12" pipe', "a\\b"]


# The code in the last row makes the file be read a second time.
TABLE = pd.DataFrame({"code": ["10", "20"] * 1000 + ["007"], "y": range(2001)})
TEXT = TABLE.to_csv(index=False).encode()


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["t.tar", "t.tgz", "t.zip"])
@pytest.mark.parametrize(
    "members",
    [
        {"table": TEXT},
        {"README.txt": b"Hello", "d/._t.csv": b"\0\5", f"{'long' * 40}/t.csv": TEXT, "z": b"z"},
        {"t.csv.gz": gzip.compress(TEXT)},
        {"t.parquet": TABLE.to_parquet()},
    ],
    ids=["alone", "among others", "gzipped", "parquet"],
)
def test_the_one_table_in_an_archive_is_read(tmp_path, name, members):
    assert fingerprint(pack(tmp_path / name, members)) == fingerprint(TABLE)


def test_an_archive_may_come_through_a_pipe(cli):
    with pack(cli.folder / "t.tgz", {"t.csv": TEXT}).open("rb") as file:
        assert cli.json("inspect", "-", stdin=file)["rows"] == len(TABLE)
    assert Inspection(cli, "t.tgz").dialect["member"] == "t.csv"


@pytest.mark.parametrize("name", ["t.tgz", "t.zip"])
def test_an_archive_of_several_tables_is_refused_with_their_names(tmp_path, name):
    with pytest.raises(tabmill.DataError, match=r'"a\.csv", "b\.csv"'):
        quick_fit(pack(tmp_path / name, {"a.csv": TEXT, "b.csv": TEXT}))


@pytest.mark.parametrize("name", ["t.tar", "t.tgz"])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, name):
    content = pack(tmp_path / name, {"t.csv": TEXT}).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(tabmill.DataError, match="damaged"):
        quick_fit(tmp_path / name)
