"""Rows that summarise others are left out wherever they stand, and rows of data never are."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, quick_fit
from reading import Inspection, fingerprint

import tabmill

NUMBERS = ["units", "y"]


def sales(rows=120):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "region": np.repeat(["East", "North", "West"], rows // 3),
            "product": np.tile(np.repeat(["nut", "bolt"], rows // 6), 3),
            "units": random.integers(1, 500, rows),
            "y": random.gamma(2, 300, rows).round(2),
        }
    )


SALES = sales()


def summary(rows, statistic="sum", digits=2, **labels):
    return pd.DataFrame([labels | dict(rows[NUMBERS].agg(statistic).round(digits))])


def by_region(data, label, statistic="sum", above=False):
    for region, rows in data.groupby("region"):
        parts = [rows, summary(rows, statistic, region=label.format(region))]
        yield from reversed(parts) if above else parts


def nested(data):
    for region, rows in data.groupby("region"):
        for product, part in rows.groupby("product", sort=False):
            yield from [part, summary(part, region=region, product=f"{product} Total")]
        yield summary(rows, region=f"{region} Total")
    yield summary(data, region="Grand Total")


REPORTS = {
    "total": lambda d: [d, summary(d, region="Total")],
    "rounded": lambda d: [d, summary(d, digits=0, region="Total sales:")],
    "average": lambda d: [d, summary(d, "mean", product="Average")],
    "margins": lambda d: [d, summary(d, "mean", 6, region="All")],
    "no label": lambda d: [d, summary(d)],
    "at the top": lambda d: [summary(d, region="TOTAL"), d],
    "statistics": lambda d: [
        d,
        *(
            summary(d, name, region=name)
            for name in ["count", "mean", "std", "min", "median", "max"]
        ),
    ],
    "subtotals": lambda d: by_region(d, "{} Total"),
    "subtotals above": lambda d: by_region(d, "Total {}", above=True),
    "one word for all": lambda d: [*by_region(d, "Summe"), summary(d, region="Gesamtergebnis")],
    "unlabelled subtotals": lambda d: by_region(d, ""),
    "averages of groups": lambda d: by_region(d, "{} Average", "mean"),
    "nested": nested,
}


def report(parts):
    return pd.concat(parts)[SALES.columns]


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "decimal commas": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("layout", REPORTS.values(), ids=REPORTS)
def test_a_report_gives_the_model_of_its_data(tmp_path, layout, write):
    write(report(layout(SALES)), path := tmp_path / "t.xlsx")
    assert fingerprint(path) == fingerprint(SALES)


@pytest.mark.slow
def test_the_size_of_a_batch_makes_no_difference(tmp_path):
    data = sales(60_000)
    report(nested(data)).to_csv(path := tmp_path / "t.csv.gz", index=False)
    assert fingerprint(path, memory="2MB") == fingerprint(path) == fingerprint(data)


def test_the_note_counts_them_and_the_key_keeps_them(cli):
    report(nested(SALES)).to_csv(cli.folder / "t.csv", index=False)
    note = Inspection(cli, "t.csv").notes["summary_rows"]
    assert (note["count"], '"nut Total" on line 22' in note["message"]) == (10, True)
    assert Inspection(cli, "t.csv", "summary_rows=keep").rows == len(SALES) + 10


@pytest.mark.parametrize("label", ["{} Total", "Subtotal"])
def test_subtotals_that_do_not_add_up_are_refused_until_summary_rows_is_given(tmp_path, label):
    filtered = report(by_region(SALES, label)).query("index != 50")
    filtered.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(tabmill.DataError, match=r"line 82 .*summary_rows=drop"):
        quick_fit(path)
    assert fingerprint(path, read={"summary_rows": "drop"}) == fingerprint(SALES.drop(50))


@pytest.mark.slow
@pytest.mark.parametrize(
    "label", ["Average", "Total", "Max", "All", "Total Wine", "nut Total", "Pro Max", ""]
)
@pytest.mark.parametrize("fraction", [0.01, 0.3])
@pytest.mark.parametrize("largest", [2, 10, 1000])
def test_a_level_that_reads_like_a_label_is_data(tmp_path, label, fraction, largest):
    for seed in range(5):
        random = np.random.default_rng(seed)
        names = np.where(random.random(300) < fraction, label, "nut")
        names[-3:] = "nut"
        frame = pd.DataFrame({"name": names} | {c: random.integers(0, largest, 300) for c in "xy"})
        frame.to_csv(path := tmp_path / "t.csv", index=False)
        assert "summary_rows" not in codes(quick_fit(path, task="regression"))


def test_a_name_like_a_label_counts_towards_the_total(tmp_path):
    data = SALES.copy()
    data.loc[[7, 119], "product"] = ["Total Care", "Max"]
    report([data, summary(data, region="Total")]).to_csv(path := tmp_path / "t.csv", index=False)
    assert fingerprint(path) == fingerprint(data)


def test_a_level_of_one_column_may_label_a_summary_in_another(tmp_path):
    data = SALES.replace("nut", "Average").assign(currency="EUR")
    average = summary(data, "mean", region="Average", currency="EUR")
    pd.concat([data, average]).to_csv(path := tmp_path / "t.csv", index=False)
    assert fingerprint(path) == fingerprint(data)


def test_a_level_is_data_beside_a_total_too(tmp_path):
    data = pd.DataFrame({"rating": ["Good", "Good", "Average"] * 9, "y": [1, 1, 1] * 9})
    data.loc[0, "y"] = 500
    text = data.to_csv(index=False) + "Total,526\n"
    (path := tmp_path / "t.csv").write_text(text)
    assert fingerprint(path) == fingerprint(data)


def test_a_level_may_begin_far_down_and_still_count_towards_a_total(tmp_path):
    data = sales(60_000).replace("West", "Average").drop(columns="product")
    pd.concat([data, summary(data, region="Total")]).to_csv(path := tmp_path / "t.csv", index=False)
    assert fingerprint(path) == fingerprint(data)


def test_a_row_whose_level_the_model_knows_is_predicted(tmp_path):
    report(by_region(SALES, "Total")).to_csv(path := tmp_path / "t.csv", index=False)
    assert len(quick_fit(path, read={"summary_rows": "keep"}).predict(path)) == len(SALES) + 3


@pytest.mark.parametrize("foot", ["", "Source: ERP\n"])
def test_a_label_may_stand_far_down_in_a_column_of_numbers(tmp_path, foot):
    data = sales(3000).drop(columns="product").assign(region=np.arange(3000) % 7)
    text = data.to_csv(index=False) + f"Total,{data.units.sum()},{data.y.sum():.2f}\n{foot}"
    (path := tmp_path / "t.csv").write_text(text)
    assert fingerprint(path) == fingerprint(data)


def test_a_warm_start_notes_them_too(tmp_path):
    report(nested(SALES)).to_csv(path := tmp_path / "t.csv", index=False)
    assert "summary_rows" in codes(quick_fit(path, init_model=quick_fit(SALES)))


def test_the_names_may_be_repeated(tmp_path):
    parts = [part.to_csv(index=False) for _, part in SALES.groupby("region")]
    (path := tmp_path / "t.csv").write_text("\ufeff".join(parts), encoding="utf-8")
    assert fingerprint(path) == fingerprint(SALES)


def test_text_below_the_table_is_left_out_with_a_note(cli):
    (cli.folder / "t.csv").write_text(SALES.to_csv(index=False) + "\nSource: ERP\nAs of May,,,\n")
    shown = Inspection(cli, "t.csv")
    assert (shown.rows, shown.notes["footnotes"]["count"]) == (len(SALES), 2)


def test_predicting_and_scoring_leave_them_out_too(cli):
    report(nested(SALES)).to_csv(path := cli.folder / "t.csv", index=False)
    model = quick_fit(SALES)
    with pytest.warns(tabmill.TabmillWarning, match="left out 10 rows"):
        assert (model.predict(path) == model.predict(SALES)).all()
    model.save(cli.folder / "m.tabmill")
    piped = cli("predict", "m.tabmill", "-", input=path.read_text())
    assert (len(piped.stdout.split()), "left out 10 rows" in piped.stderr) == (len(SALES) + 1, True)
    assert "left out 10 rows" in cli("evaluate", "m.tabmill", "t.csv").stderr
