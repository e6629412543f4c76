"""What is ambiguous in a file, or beyond a limit, is refused with its place and a hint."""

import gzip

import pandas as pd
import pytest
from conftest import codes, quick_fit, roles

import tabmill

DAYS = [f"{day:02}/{month:02}/2024" for day in (3, 4) for month in range(1, 13)]
THOUSANDS = [f"{n},234" for n in range(1, 25)]


@pytest.fixture
def table(tmp_path):
    def write(*columns, foot="", name="t.csv"):
        cells = enumerate(zip(*columns, strict=True))
        lines = ["\t".join(map(str, [*row, index % 2])) for index, row in cells]
        names = "\t".join([*"cde"[: len(columns)], "y"])
        (tmp_path / name).write_text("\n".join([names, *lines, foot]))
        return tmp_path / name

    return write


def value_range(model):
    summary = model.schema["columns"][0]["summary"]
    return summary["min"], summary["max"]


JANUARY_3, MARCH_1, APRIL_12, DECEMBER_4 = 1704240000, 1709251200, 1712880000, 1733270400


@pytest.mark.parametrize(
    ("cells", "message", "read", "expected"),
    [
        (DAYS, '"03/01/2024" in row 1.*date_order', {"date_order": "dmy"}, (JANUARY_3, DECEMBER_4)),
        (DAYS, "the day first or the month first", {"date_order": "mdy"}, (MARCH_1, APRIL_12)),
        (THOUSANDS, '"1,234" in row 1.*decimal', {"decimal": "."}, (1234, 24234)),
        (THOUSANDS, "point or a decimal comma", {"decimal": ","}, (1.234, 24.234)),
        ([*range(50), "tbd"], '"tbd" in row 51.*missing', {"missing": "tbd"}, (0, 49)),
    ],
)
def test_an_ambiguity_is_named_and_a_read_option_resolves_it(table, cells, message, read, expected):
    with pytest.raises(tabmill.DataError, match=f'column "c".*{message}'):
        quick_fit(table(cells))
    assert value_range(quick_fit(table(cells), read=read)) == expected


@pytest.mark.parametrize("cells", [DAYS, THOUSANDS])
def test_a_role_resolves_an_ambiguity_too(table, cells):
    model = quick_fit(table(cells), roles={"c": "categorical"})
    assert model.schema["columns"][0]["levels"] == sorted(cells)


def test_one_cell_far_down_or_another_column_resolves_an_ambiguity(table):
    assert value_range(quick_fit(table([*DAYS * 200, "13/01/2024"]))) == (JANUARY_3, DECEMBER_4)
    assert value_range(quick_fit(table([*THOUSANDS * 200, "1,5"]))) == (1.234, 24.234)
    assert value_range(quick_fit(table(THOUSANDS, ["1,000,000"] * 24))) == (1234, 24234)


def test_a_code_far_down_makes_labels_of_the_whole_column(table):
    model = quick_fit(table([*["10", "20"] * 3000, "007"]))
    assert model.schema["columns"][0]["levels"] == ["007", "10", "20"]


def test_a_model_remembers_its_notation_for_ambiguous_files(table, tmp_path):
    days = [f"{day}/{month}/2024" for month in range(1, 13) for day in range(1, 29)]
    late = [index >= len(days) / 2 for index in range(len(days))]
    lines = [f"{day},{y}" for day, y in zip(days, late, strict=True)]
    (tmp_path / "train.csv").write_text("\n".join(["c,y", *lines]))
    quick_fit(tmp_path / "train.csv").save(tmp_path / "m.tabmill")
    model, ambiguous = tabmill.load(tmp_path / "m.tabmill"), table(["02/11/2024", "11/02/2024"])
    assert model.predict(ambiguous).tolist() == [True, False]
    assert model.predict(ambiguous, read={"date_order": "mdy"}).tolist() == [False, True]
    assert model.predict(table(["02/11/2024", "11/22/2024"])).tolist() == [False, True]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "01/13/2024"], "two ways.*row 1.*row 2"),
        (["1,5", "2.25"], "two ways.*row 2.*row 1"),
        (["$5", "€7"], "mixes units.*row 2.*row 1"),
        (["5%", "0.07"], "mixes units.*row 1.*row 2"),
    ],
)
def test_cells_that_disagree_are_refused(table, cells, message):
    with pytest.raises(tabmill.DataError, match=f'column "c".*{message}'):
        quick_fit(table(cells * 10))


@pytest.mark.parametrize("label", ["Total", "Sum", "TOTAL:"])
def test_totals_that_do_not_add_up_are_refused_until_footer_rows_is_given(table, label):
    path = table(["a", "b"] * 10, range(20), foot=f"{label}\t17\t3")
    with pytest.raises(tabmill.DataError, match=r"line 22.*(footer_rows=1|summary_rows=drop)"):
        quick_fit(path)
    levels = [
        quick_fit(path, read={"footer_rows": n}).schema["columns"][0]["levels"] for n in (1, 0)
    ]
    assert levels == [["a", "b"], [label, "a", "b"]]


@pytest.mark.parametrize("row", ["1", "1\t2\t3\t4"])
def test_a_ragged_row_is_named(table, row):
    with pytest.raises(tabmill.DataError, match="line 302"):
        quick_fit(table(range(300), range(300), foot=f"{row}\n1\t2\t0"))


def test_the_header_the_delimiter_and_the_encoding_can_be_stated(tmp_path):
    (path := tmp_path / "t.txt").write_bytes("a:b\n年齢:y\n1:0\n2:1\n".encode("shift_jis"))
    read = {"header_row": 2, "delimiter": ":", "encoding": "shift_jis"}
    assert roles(quick_fit(path, read=read)) == {"年齢": "numeric"}
    path.write_text("1,0\n2,1\n")
    assert value_range(quick_fit(path, "x1", read={"header_row": 0})) == (1, 2)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("decimals=,", 'Did you mean "decimal"'),
        ("date_order=x", "dmy, mdy"),
        ("sheet", "KEY=VALUE"),
    ],
)
def test_a_wrong_read_option_gets_a_hint(cli, pair, message):
    assert message in cli("inspect", "train.csv", "--read", pair, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"a," * 2**21 + b"y\n", "limit is 2,097,152"),
        (lambda: b"x,y\n" + b"7" * (65 << 20), "line 2 is longer than the limit"),
        (lambda: gzip.compress(b"x,y\n" + b"\n" * (80 << 20), 9), "500 times"),
        (lambda: gzip.compress(b"x,y\n" + b"1,2\n" * 999)[:-9], "damaged"),
        (lambda: b"1 4000000000:1\n0 1:1\n", "limit is 2,097,152"),
        (lambda: b"x,y\n" + b"".join(b"1,c%d\n" % n for n in range(1001)), "limit is 1,000"),
        (lambda: b'[{"x": 1, "y": 0}]', "array"),
        (lambda: b'{"x": 1, "y": 0}\n{"x": {"z": 2}, "y": 1}\n', '"x"'),
        (lambda: b'{"x": 1, "y": 0}\n{"x": 2, "y"\n', "line 2"),
    ],
)
def test_what_is_too_large_or_broken_is_refused(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content())
    with pytest.raises(tabmill.DataError, match=message):
        quick_fit(tmp_path / "t")


@pytest.mark.parametrize(
    ("rows", "foot", "footer_rows"),
    [
        (20, "Kokku\t190\t10", 1),
        (20, "Kokku\t190\t10\n\nSource: ERP\t\t", 2),
        (45_000, f"Kokku\t{sum(range(45_000))}\t22500", 1),
    ],
)
def test_totals_are_known_by_their_sums_whatever_they_are_called(table, rows, foot, footer_rows):
    with pytest.raises(tabmill.DataError, match=f"footer_rows={footer_rows} "):
        quick_fit(table(["a" * 30, "b"] * (rows // 2), range(rows), foot=foot))


def test_another_role_is_suggested_only_where_one_can_be_given(table):
    ambiguous = table(DAYS, name="ambiguous.csv")
    with pytest.raises(tabmill.DataError, match=r"shows which.*--role"):
        quick_fit(ambiguous)
    model = quick_fit(table([f"2024-03-{day:02}" for day in range(1, 25)]))
    with pytest.raises(tabmill.DataError, match="shows which") as error:
        model.predict(ambiguous)
    assert "role" not in str(error.value).removeprefix(str(ambiguous))


def test_a_short_year_may_be_first(table):
    path = table(["24-03-15", "23-07-31"] * 5)
    with pytest.raises(tabmill.DataError, match="ymd"):
        quick_fit(path)
    assert value_range(quick_fit(path, read={"date_order": "ymd"})) == (1690761600, 1710460800)


def test_columns_that_show_both_marks_resolve_no_ambiguity(table):
    with pytest.raises(tabmill.DataError, match=r'"12\.500" in row 1'):
        quick_fit(table(["12.500", "980"] * 5, ["1,5", "2,25"] * 5, ["2.1", "1.0"] * 5))


def test_commas_between_cells_outweigh_a_remembered_decimal_comma(table, tmp_path):
    model = quick_fit(table([f"{2 + n % 2 * 2000},5" for n in range(100)]))
    (tmp_path / "new.csv").write_text("c,other\n2.125,a\n")
    assert (model.predict(tmp_path / "new.csv"), model.predict(table(["2.125"]))) == ([0], [1])


def test_text_in_a_sheet_may_have_thousands_points(tmp_path):
    cells = {"c": ["3.750", "2.500"] * 5, "d": ["1,5", 2.125] * 5, "y": [0, 1] * 5}
    pd.DataFrame(cells).to_excel(path := tmp_path / "t.xlsx", index=False)
    with pytest.raises(tabmill.DataError, match=r'"3\.750" on line 2.*decimal=,'):
        quick_fit(path, drop="d")
    assert value_range(quick_fit(path, drop="d", read={"decimal": ","})) == (2500, 3750)


@pytest.mark.parametrize(("then", "now"), [("{}%", "{}"), ("{}", "{}%"), ("${}", "¥{}")])
def test_another_unit_at_predict_is_warned_of(table, then, now):
    model = quick_fit(table(map(then.format, range(50))))
    with pytest.warns(tabmill.TabmillWarning, match=r"another scale|far outside") as caught:
        model.predict(table(map(now.format, range(50))))
    assert caught[0].message.note["code"] == "other_unit"


def test_a_number_that_means_missing_does_so_with_a_fraction_too(table):
    path = table(["-99", "-99.0", "1.5", "-99.5"] * 5)
    assert quick_fit(path, read={"missing": -99}).schema["columns"][0]["summary"]["missing"] == 10


def test_data_in_the_place_of_names_is_noted(tmp_path):
    (path := tmp_path / "t.csv").write_text("7.5,1\n2.5,0\n3.5,1\n")
    assert "numbers_as_names" in codes(quick_fit(path, "1"))


@pytest.mark.parametrize(
    ("entry", "message"), [("_delta_log/0.json", "Delta"), ("a.csv", "only Parquet")]
)
def test_a_folder_that_is_not_of_plain_parts_is_refused(tmp_path, entry, message):
    (tmp_path / entry).parent.mkdir(exist_ok=True)
    (tmp_path / entry).touch()
    with pytest.raises(tabmill.DataError, match=message):
        quick_fit(tmp_path)


def test_a_key_that_a_format_has_no_use_for_is_noted(frame, tmp_path):
    frame.to_parquet(path := tmp_path / "t.parquet")
    assert codes(quick_fit(path, read={"footer_rows": 1})) == ["key_ignored"]


@pytest.mark.parametrize("rows", ["a,1 b,1 c,1 d,3", "a,100 b,100 c,100 d,300 e,200"])
def test_a_row_that_adds_up_by_coincidence_is_data(cli, rows):
    (cli.folder / "t.csv").write_text("\n".join(["name,n", *rows.split()]))
    assert cli.json("inspect", "t.csv")["rows"] == len(rows.split())
