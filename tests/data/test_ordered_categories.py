"""The order of an ordered category is kept, and its cells are still matched by label."""

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pytest
import small_models
from conftest import quick_fit, roles

import tabmill

GRADES = ["poor", "weak", "fair", "sound", "good", "fine", "great", "best"]
RANKS = np.random.default_rng(0).choice([0, 1, 2, 3, 4, 5, 7], 420)
FRAME = pd.DataFrame(
    {
        "grade": pd.Categorical.from_codes(RANKS, GRADES, ordered=True),
        "y": RANKS + np.random.default_rng(1).normal(0, 0.1, 420),
    }
)


def enum(frame):
    return pl.DataFrame(
        {"grade": pl.Series(list(frame.grade), dtype=pl.Enum(GRADES)), "y": frame.y}
    )


def saved(write):
    def convert(path):
        write(path)
        return path

    return convert


FORMS = {
    "arrow": lambda _: pa.table(FRAME),
    "polars": lambda _: enum(FRAME),
    "dict of series": lambda _: {"grade": enum(FRAME)["grade"], "y": FRAME.y},
    "batches": lambda _: tabmill.Dataset.from_batches([FRAME[:3], FRAME[3:]]),
    "feather": saved(lambda path: pyarrow.feather.write_feather(FRAME, path)),
    "parquet": saved(lambda path: FRAME.to_parquet(path, row_group_size=50)),
    "parquet of polars": saved(enum(FRAME).write_parquet),
}


@pytest.mark.parametrize("make", FORMS.values(), ids=FORMS)
def test_every_container_keeps_the_order(make, tmp_path):
    model = quick_fit(make(tmp_path / "t"))
    assert model.schema["columns"][0]["order"] == GRADES
    assert model.fingerprint == quick_fit(FRAME).fingerprint


@pytest.mark.filterwarnings("ignore::tabmill.TabmillWarning")
@pytest.mark.parametrize("family", small_models.GENERAL)
def test_a_level_with_no_rows_lies_between_its_neighbours(family):
    fine, great, best = small_models.fit(family, FRAME).predict({"grade": GRADES[-3:]})
    assert fine - 0.05 <= great <= best + 0.05


@pytest.mark.parametrize("family", ["boost", "glm", "additive"])
def test_monotone_follows_the_order(family):
    predicted = small_models.fit(family, FRAME, monotone={"grade": "up"}).predict({"grade": GRADES})
    assert (np.diff(predicted) >= 0).all()
    assert predicted[-1] - predicted[0] > 5


def test_cells_are_matched_by_label(tmp_path):
    model = quick_fit(FRAME)
    expected = model.predict(FRAME)
    FRAME.to_csv(tmp_path / "t.csv")
    reversed_ = FRAME.assign(grade=FRAME.grade.cat.reorder_categories(GRADES[::-1]))
    for data in (tmp_path / "t.csv", reversed_, FRAME.astype({"grade": str})):
        assert (model.predict(data, strict=True) == expected).all()
    with pytest.warns(tabmill.TabmillWarning, match="training did not have"):
        assert model.predict({"grade": "odd"}) == model.predict({"grade": None})
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    cells = FRAME.grade.to_numpy(object).reshape(-1, *session.get_inputs()[0].shape[1:])
    assert session.run(["prediction"], {"grade": cells})[0].ravel() == pytest.approx(expected)


def test_a_glm_has_a_coefficient_for_each_level():
    frame = FRAME.assign(y=(RANKS - 3.0) ** 2)
    params = {"glm": {"reference": {"grade": "sound"}}}
    model = tabmill.fit(frame, "y", models="glm", task="regression", params=params)
    coefficients = {term["level"]: term["coefficient"] for term in model.explain().terms}
    assert coefficients["sound"] == 0
    assert [coefficients["poor"], coefficients["fine, great"]] == pytest.approx([9, 4])


def test_parquet_keeps_the_order_of_numbers_and_after_a_missing_value(tmp_path):
    frame = FRAME.assign(stars=pd.Categorical(RANKS * 10, ordered=True))
    frame.loc[0, "grade"] = None
    frame.to_parquet(tmp_path / "t")
    assert quick_fit(tmp_path / "t").fingerprint == quick_fit(frame).fingerprint


def test_the_role_categorical_drops_the_order():
    assert roles(quick_fit(FRAME, roles={"grade": "categorical"})) == {"grade": "categorical"}
