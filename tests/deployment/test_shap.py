"""Explanations as shap's own, and the plots that shap draws of them."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shap
from conftest import quick_fit
from flight_models import FEATURES, fitted, new_rows

import tabmill

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def explained(name, rows=None):
    rows = new_rows() if rows is None else rows
    return fitted(name).explain(rows).to_shap(rows)


def drawn(plot, values, **options):
    """Draws a plot, and returns its first axes."""
    plt.close("all")
    plot(values, show=False, **options)
    plt.gcf().canvas.draw()
    return plt.gcf().axes[0]


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize("name", ["threshold", "costs", "exposure", "ensemble"])
def test_the_values_add_up_to_the_raw_score(name):
    values = explained(name)
    assert isinstance(values, shap.Explanation)
    assert values.feature_names == FEATURES
    total = values.base_values + values.values.sum(axis=1)
    np.testing.assert_allclose(total, fitted(name).predict_raw(new_rows()), rtol=0, atol=1e-9)


def test_a_waterfall_prints_each_cell_as_it_was_given():
    row = new_rows().iloc[0]
    axes = drawn(shap.plots.waterfall, explained("threshold")[0])
    assert {
        f"{row.distance} = distance",
        f"{row.carrier} = carrier",
        f"{row.day:%Y-%m-%d} = day",
        f"{row.time_hour} = time_hour",
    } <= set(texts(axes.get_yticklabels()))


def test_a_bar_plot_of_one_row_takes_levels_and_dates():
    axes = drawn(shap.plots.bar, explained("threshold")[0], show_data=True)
    labels = texts(axes.get_yticklabels())
    assert f"{new_rows().carrier[0]} = carrier" in labels
    assert any(label.startswith("2013.") and label.endswith(" = day") for label in labels)


@pytest.mark.parametrize("plot", [shap.plots.beeswarm, shap.plots.bar])
def test_summaries_put_the_strongest_feature_on_top(plot):
    axes = drawn(plot, explained("threshold"))
    ticks = dict(zip(axes.get_yticks(), texts(axes.get_yticklabels()), strict=True))
    assert ticks[max(ticks)] == "dep_delay"


def test_a_scatter_plot_has_levels_in_their_order_and_dates_as_years():
    values = explained("regression")
    axes = drawn(shap.plots.scatter, values[:, "size"], color=values[:, "origin"])
    ticks = sorted(zip(axes.get_xticks(), texts(axes.get_xticklabels()), strict=True))
    assert [text for _, text in ticks] == ["short", "medium", "long", "(missing)"]
    points = drawn(shap.plots.scatter, values[:, "day"], x_jitter=0).collections[0].get_offsets()
    days = new_rows().day.dropna().dt.day_of_year
    np.testing.assert_allclose(np.sort(points[:, 0].compressed()), np.sort(2013 + (days - 1) / 365))


def test_a_class_is_chosen_by_its_name_and_then_plotted():
    values = explained("costs")
    one_class = values[:, :, "2"]
    assert np.array_equal(one_class.values, values.values[:, :, 2])
    axes = drawn(shap.plots.waterfall, one_class[0])
    assert f"{new_rows().carrier[0]} = carrier" in texts(axes.get_yticklabels())
    for plot in (shap.plots.beeswarm, shap.plots.bar):
        assert "dep_delay" in texts(drawn(plot, one_class).get_yticklabels())
    axes = drawn(shap.plots.scatter, one_class[:, "dep_delay"], color=one_class)
    assert axes.get_xlabel() == "dep_delay"


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        tabmill.Dataset,
        lambda frame: frame.to_dict("records"),
        lambda frame: frame[FEATURES].to_numpy(),
        lambda frame: frame.iloc[:, ::-1].rename(columns=str.upper),
        lambda frame: frame.astype({"day": "string", "time_hour": "string"}),
    ],
)
def test_every_kind_of_table_gives_the_same_data(convert):
    expected = explained("regression")
    np.testing.assert_array_equal(explained("regression", convert(new_rows())).data, expected.data)


@pytest.mark.parametrize("convert", [dict, pd.Series, list])
def test_one_row_is_a_table_too(convert):
    row = new_rows()[FEATURES].iloc[0]
    values = explained("regression", convert(row))
    assert values.display_data[0, :3].tolist() == [row.dep_delay, row.distance, row.carrier]


def test_a_file_is_plotted_with_no_values_of_features(frame, tmp_path):
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    explanation = quick_fit(frame).explain(path)
    axes = drawn(shap.plots.bar, explanation.to_shap())
    assert set(texts(axes.get_yticklabels())) == {"age", "spend", "plan"}
    with pytest.raises(tabmill.DataError, match="Give a frame"):
        explanation.to_shap(path)


def test_a_pickled_explanation_converts_too():
    explanation = pickle.loads(pickle.dumps(fitted("costs").explain(new_rows())))
    values = explanation.to_shap(new_rows())
    assert values.output_names == ["0", "1", "2"]
    np.testing.assert_array_equal(values.data, explained("costs").data)


def test_no_rows_or_other_rows_are_refused():
    with pytest.raises(tabmill.ParameterError, match=r"explain\(X\)"):
        fitted("regression").explain().to_shap()
    explanation = fitted("regression").explain(new_rows())
    with pytest.raises(tabmill.DataError, match="has 5 rows"):
        explanation.to_shap(new_rows()[:5])
    with pytest.raises(tabmill.DataError, match='lacks the column "day"'):
        explanation.to_shap(new_rows().drop(columns="day"))
