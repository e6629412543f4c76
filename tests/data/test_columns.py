"""How columns get their roles at fit, and are matched at predict."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, quick_fit, roles

import tabmill


def csv_of(cells, folder):
    lines = [f'"{cell}",{row % 2}' for row, cell in enumerate(cells)]
    (folder / "t.csv").write_text("\n".join(["c,y", *lines]))
    return folder / "t.csv"


@pytest.mark.parametrize(
    ("cells", "role", "notes"),
    [
        ([1, 2.5, "", "NA", "?", "-inf"], "numeric", []),
        (["TRUE", "false", ""], "numeric", []),
        (["007", "42"], "categorical", []),
        (["None", "Stone"], "categorical", []),
        (["2024-01-31", "2024-02-01T10:00:00Z"], "datetime", []),
        (["Y", "N", "T"], "categorical", []),
        (["New York", "new york"], "categorical", ["similar_levels"]),
        ([""], "numeric", ["empty_columns"]),
        ([0, 1, 2, "3+"], "categorical", ["read_as_categorical"]),
    ],
)
def test_a_files_column_gets_its_role_from_all_its_cells(cells, role, notes, tmp_path):
    model = quick_fit(csv_of(cells * 30, tmp_path))
    assert (roles(model)["c"], [c for c in codes(model) if c != "constant_model"]) == (role, notes)


def test_outer_spaces_make_no_level_in_a_frame_or_its_file(tmp_path):
    clean = pd.DataFrame({"c": ["cook", "nurse", "Cook"] * 40, "y": [1.5, 4.0, 9.0] * 40})
    padded = clean.assign(c=["cook ", "nurse   ", " Cook", "cook", "nurse   ", "Cook"] * 20)
    padded.to_csv(tmp_path / "padded.csv", index=False)
    models = [quick_fit(table) for table in [clean, padded, tmp_path / "padded.csv"]]
    assert len({model.fingerprint for model in models}) == 1
    assert list(models[1].predict(padded)) == list(models[0].predict(clean))


def test_a_word_far_down_a_numeric_column_is_refused_until_a_role_is_given(tmp_path):
    path = csv_of([*range(5000), "unknown"], tmp_path)
    with pytest.raises(tabmill.DataError, match=r'"c" is mostly numbers.*"unknown" in row 5001'):
        quick_fit(path)
    model = quick_fit(path, roles={"c": "numeric"})
    assert "text_read_as_missing" in codes(model)
    assert (model.predict_raw({"c": "unknown"}) == model.predict_raw({"c": None})).all()
    with pytest.raises(tabmill.DataError, match='row 1: "other" is not a plain number'):
        model.predict({"c": "other"})


def test_levels_match_by_value_not_by_code(frame, model):
    expected = model.predict_proba(frame)
    reordered = frame.assign(plan=pd.Categorical(frame.plan, categories=["c", "a", "b"]))
    assert (model.predict_proba(reordered) == expected).all()
    is_c = (frame.plan == "c").to_numpy()
    assert (model.predict_proba(frame[is_c].astype({"plan": "category"})) == expected[is_c]).all()


def test_whole_numbers_as_levels_survive_a_missing_value_turning_them_into_floats(frame, tmp_path):
    frame["plan"] = frame.plan.map({"a": 10, "b": 2, "c": 3})
    model, floats = quick_fit(frame, roles={"plan": "categorical"}), frame.astype({"plan": float})
    floats.to_csv(tmp_path / "t.csv", index=False)
    for data in (floats, tmp_path / "t.csv"):
        assert (model.predict_proba(data) == model.predict_proba(frame)).all()


def test_an_unseen_level_is_missing_and_counted_and_leaves_other_rows_alone(frame, model):
    frame = frame.head(100)
    with pytest.warns(tabmill.TabmillWarning, match="1 row") as caught:
        predicted = model.predict_proba(
            frame.assign(plan=frame.plan.mask(frame.index == 5, "gold"))
        )
    note = caught[0].message.note
    assert (note["code"], note["column"], note["count"]) == ("unseen_levels", "plan", 1)
    assert (
        predicted == model.predict_proba(frame.assign(plan=frame.plan.mask(frame.index == 5)))
    ).all()
    row = {"age": 30, "spend": 1.0, "plan": "gold"}
    with pytest.warns(tabmill.TabmillWarning):
        model.predict(row)
    with pytest.raises(tabmill.DataError, match=r'"plan".*"gold"'):
        model.predict(row, strict=True)


def test_columns_match_by_name_and_a_missing_or_repeated_one_is_named(frame, model):
    shuffled = frame[["plan", "y", "spend", "age"]].assign(extra=[[row] for row in frame.index])
    assert (model.predict_proba(shuffled) == model.predict_proba(frame)).all()
    with pytest.raises(tabmill.DataError, match=r'lacks 1 column.*"spend"'):
        model.predict(frame.drop(columns="spend"))
    with pytest.raises(tabmill.DataError, match='more than one column is called "age"'):
        model.predict(frame[["age", "spend", "plan", "age"]])
    with pytest.raises(tabmill.DataError, match="has 2 columns, but the model needs 3"):
        model.predict(np.zeros((4, 2)))


def test_awkward_names_survive_files_and_saving(tmp_path):
    names = ["mass, kg", "x[0]", '"q"', "年齢", "a b", "a_b"]
    frame = pd.DataFrame(np.random.default_rng(0).random((200, 6)), columns=names)
    frame.assign(y=frame["a b"] - frame["a_b"]).to_csv(tmp_path / "t.csv", index=False)
    quick_fit(tmp_path / "t.csv").save(tmp_path / "m.tabmill")
    model = tabmill.load(tmp_path / "m.tabmill")
    assert list(roles(model)) == names
    assert (model.predict(frame[names[::-1]]) == model.predict(tmp_path / "t.csv")).all()


def test_the_schema_summarises_each_column(frame, model):
    _, spend, plan = (column["summary"] for column in model.schema["columns"])
    assert (spend["min"], spend["max"]) == (frame.spend.min(), frame.spend.max())
    assert (spend["present"], spend["missing"]) == (frame.spend.count(), frame.spend.isna().sum())
    below = [(frame.spend <= cut).sum() for cut in spend["cuts"]]
    assert (len(below), np.cumsum(spend["counts"]).tolist()) == (19, [*below, spend["present"]])
    assert plan["counts"] == frame.plan.value_counts().sort_index().tolist()


def test_levels_beyond_the_bins_are_pooled_with_a_note():
    levels = np.concatenate([np.arange(400), np.arange(200).repeat(30)])
    model = quick_fit(
        {"c": pd.Categorical(levels)}, levels % 2, params={"boost.categorical": "native"}
    )
    assert [(note["code"], note["count"]) for note in model.notes] == [("levels_pooled", 146)]
    assert (model.predict({"c": np.arange(200).astype(str)}) == np.arange(200) % 2).all()
