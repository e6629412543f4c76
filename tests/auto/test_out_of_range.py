"""Values far beyond those of training: bounded in an automatic model, and always noted."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from conftest import explained_score
from sklearn.linear_model import LinearRegression
from small_models import GENERAL, SMALL, fit

import tabmill


def line(rows=300):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.uniform(1, 10, rows), "z": random.normal(size=rows)})
    return frame.assign(y=3 * frame.x + random.normal(size=rows))


def noted(predict, rows):
    with pytest.warns(tabmill.TabmillWarning, match='"x" has .* far outside its range') as caught:
        result = predict(rows)
    assert [warning.message.note["code"] for warning in caught] == ["out_of_range"]
    return result


FAR = pd.DataFrame({"x": [99999.0, -np.inf], "z": 0.0})


@pytest.mark.parametrize("member", ["glm", "gp", "mlp", LinearRegression()], ids=str)
def test_an_ensemble_predicts_far_values_as_the_ends_of_the_range(member, tmp_path):
    frame = line()
    params = {name: SMALL[name] for name in ("forest", member) if name in SMALL}
    model = tabmill.fit(frame, "y", models=["forest", member], effort="fast", cv=2, params=params)
    model.save(tmp_path / "m")
    ends = model.predict(FAR.assign(x=[frame.x.max(), frame.x.min()]))
    for route in model, tabmill.load(tmp_path / "m", trust=True):
        assert noted(route.predict, FAR) == pytest.approx(ends)
    assert noted(model.predict, {"x": 99999, "z": 0}) == pytest.approx(ends[:1])
    explanation = noted(model.explain, FAR)
    assert explained_score(explanation) == pytest.approx(ends, rel=1e-4)


def test_a_chosen_glm_is_bounded_in_its_export_too(tmp_path):
    frame = line()
    model = tabmill.fit(frame, "y", transparent=True, models=["glm", "additive"], cv=2)
    assert model.leaderboard[0]["family"] == "glm"
    rows = pd.DataFrame({"x": [99999.0, np.nan, 5.0], "z": 0.0})
    expected = noted(model.predict, rows)
    assert expected[0] < frame.y.max()
    model.export(tmp_path / "m.onnx")
    inputs = {name: rows[[name]].to_numpy() for name in rows}
    [exported] = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["prediction"], inputs)
    assert exported.ravel() == pytest.approx(expected)


def test_a_sparse_value_is_bounded():
    X = scipy.sparse.random(400, 3, 0.4, format="csr", random_state=0)
    y = X @ [5.0, 0, 0]
    model = tabmill.fit(X, y, models=["forest", "glm"], effort="fast", cv=2)
    with pytest.warns(tabmill.TabmillWarning, match="far outside"):
        assert model.predict(scipy.sparse.csr_matrix([[99999.0, 0, 0]] * 2)).max() < 5.1


def test_a_glm_that_is_asked_for_extrapolates():
    assert noted(fit("glm", line()).predict, FAR[:1]) == pytest.approx(3 * 99999, rel=0.05)


@pytest.mark.parametrize("family", GENERAL)
def test_far_values_are_noted_or_refused_and_near_ones_are_not(family):
    model = fit(family, line())
    model.predict(FAR.assign(x=[12.0, np.nan]), strict=True)
    noted(model.evaluate, FAR.assign(y=[1.0, 2.0]))
    for rows in FAR, {"x": 99999, "z": 0}:
        with pytest.raises(tabmill.DataError, match='"x", row 1: 99999 is far outside'):
            model.predict(rows, strict=True)


def test_a_far_date_is_shown_as_a_date(cli):
    days = pd.date_range("2022-01-01", periods=60)
    pd.DataFrame({"ends": days, "y": np.arange(60) / 7}).to_csv(cli.folder / "t.csv", index=False)
    (cli.folder / "new.csv").write_text("ends\n2022-01-05\n9999-12-31\n")
    cli("fit", "t.csv", "--target", "y")
    assert "such as 9999-12-31" in cli("predict", "t.tabmill", "new.csv").stderr
    assert "row 2" in cli("predict", "t.tabmill", "new.csv", "--strict", status=2).stderr
