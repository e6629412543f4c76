"""Ordinary rows and columns that resemble something else are kept, or get a note."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, quick_fit, roles

import tabmill


def test_rows_of_only_delimiters_keep_their_place(model, frame, tmp_path):
    frame.loc[[3, 7]] = None
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert (model.predict_proba(tmp_path / "t.csv") == model.predict_proba(frame)).all()


def test_a_third_answer_in_a_column_of_yes_and_no_is_an_unseen_level():
    frame = customers().assign(member=np.where(np.arange(600) % 2, "Yes", "No"))
    model = quick_fit(frame)
    with pytest.warns(tabmill.TabmillWarning, match="a level that training did not have"):
        found = model.predict_proba(frame.assign(member="Undecided"))
    assert (found == model.predict_proba(frame.assign(member=np.nan))).all()
    with pytest.raises(tabmill.DataError, match="not a plain number"):
        model.predict(frame.assign(age="Undecided"))


def test_small_numbers_that_add_up_by_coincidence_are_no_totals(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 5)), columns=list("abcdy"))
    signs = [1, -1] * 9 + [1, 1]
    frame.assign(left=signs, right=signs).to_csv(tmp_path / "t.csv", index=False)
    assert quick_fit(tmp_path / "t.csv").schema["columns"][0]["summary"]["present"] == 20


def test_several_columns_of_ranks_are_no_serial_numbers():
    random = np.random.default_rng(0)
    ranks = {name: random.permutation(600) + 1 for name in ("wealth", "lottery")}
    found = roles(quick_fit(customers().assign(entry=np.arange(600), **ranks)))
    assert [found[name] for name in ("entry", *ranks)] == ["id", "numeric", "numeric"]


def test_durations_that_may_be_hours_or_minutes_are_noted():
    times = [f"{20 + row % 30}:{row % 4 * 15:02}" for row in range(600)]
    assert "minutes_and_seconds" in codes(quick_fit(customers().assign(time=times)))
