"""`NA` as a level, and a target's labels in several spellings."""

import csv
import unicodedata

import numpy as np
import pandas as pd
import pytest
from conftest import codes, quick_fit

import tabmill


def written(folder, header, rows, times=30):
    (path := folder / "t.csv").write_text("\n".join([header, *rows * times]) + "\n")
    return path


def first(model):
    column = model.schema["columns"][0]
    return column["levels"], column["summary"]["missing"]


@pytest.mark.parametrize(
    ("rows", "levels", "missing"),
    [
        (['"NA",1,0', '"Asia",2,1', ",7,0"], ["Asia", "NA"], 30),
        (["NA,1,0", "Asia,2,1", ",7,0"], ["Asia", "NA"], 30),
        (["NA,1,0", "Asia,,1"], ["Asia", "NA"], 0),
        (["NA,1,0", "EMEA,2,1", "APAC,2,1"], ["APAC", "EMEA", "NA"], 0),
        # As R's write.csv and write_csv give them.
        (["NA,1,0", '"EU",2,1', '"US",2,1'], ["EU", "US"], 30),
        (["NA,1,0", '"NA",NA,1', '"US",2,1'], ["NA", "US"], 30),
        (["NA,1,0", "EU,NA,1", "US,2,1"], ["EU", "US"], 30),
        (["NA,1,0", "red,2,1", "blue,2,1"], ["blue", "red"], 30),
        (['"NA","1","0"', '"red","NA","1"', '"blue","2","1"'], ["blue", "red"], 30),
    ],
)
def test_a_file_shows_whether_na_is_a_level(rows, levels, missing, tmp_path):
    model = quick_fit(written(tmp_path, "c,x,y", rows))
    assert first(model) == (levels, missing)
    assert ("na_as_level" in codes(model)) == ("NA" in levels)


def test_the_key_missing_makes_na_missing(tmp_path):
    path = written(tmp_path, "c,y", ["NA,0", "EU,1", "US,1"])
    assert first(quick_fit(path, read={"missing": "NA"})) == (["EU", "US"], 30)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "quoted": lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("form", WRITERS)
def test_na_is_a_level_of_features_targets_and_groups(form, tmp_path):
    places = np.array(["NA", "EU", "APAC", "US", "DE", "FR"])
    row = np.arange(180)
    frame = pd.DataFrame({"c": places[row % 3], "g": places[row // 30], "y": places[(row + 1) % 3]})
    WRITERS[form](frame, path := tmp_path / f"t.{form}")
    options = {"group": "g", "class_weight": {"NA": 2}}
    model = quick_fit(path, **options)
    assert model.fingerprint == quick_fit(frame, **options).fingerprint
    assert model.predict({"c": "NA"}, strict=True) == ["EU"]
    assert model.predict(path).tolist() == frame.y.tolist()
    assert model.evaluate(path)["accuracy"] == 1


def test_a_missing_target_of_r_is_no_class(tmp_path):
    model = quick_fit(written(tmp_path, '"x","y"', ['1,"EU"', '2,"US"', "3,NA"]))
    assert (list(model.classes), codes(model)) == (["EU", "US"], ["missing_target"])


CAFE = unicodedata.normalize("NFD", "café")


@pytest.mark.parametrize(
    ("labels", "classes", "is_noted"),
    [
        (["No", "No", "no ", "Yes", "Yes", "YES", "y"], ["No", "Yes"], True),
        (["ham", "ham", " Ham", "spam", "spam", "SPAM"], ["ham", "spam"], True),
        (["café", "café", CAFE, "tea"], ["café", "tea"], False),
        (["A", "A", "a", "A "], ["A", "a"], True),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"], True),
    ],
)
def test_spellings_of_a_class_are_one_class(labels, classes, is_noted):
    frame = pd.DataFrame({"x": list(range(len(labels))) * 30, "y": labels * 30})
    model = quick_fit(frame, valid=frame)
    assert (list(model.classes), "similar_levels" in codes(model)) == (classes, is_noted)
    assert model.evaluate(frame)["accuracy"] == 1


def test_a_class_is_found_in_another_spelling_at_evaluate():
    frame = pd.DataFrame({"x": [0, 1] * 50, "y": ["No", "Yes"] * 50})
    model = quick_fit(frame)
    for labels in ([" no", "YES"], ["N", "Y"], [False, True]):
        assert model.evaluate(frame.assign(y=labels * 50))["accuracy"] == 1
    with pytest.warns(tabmill.TabmillWarning, match="a class that training did not have"):
        model.evaluate(frame.assign(y=["No", "Maybe"] * 50))
