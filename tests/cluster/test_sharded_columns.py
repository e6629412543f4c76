"""What only all cells of a column show is the same on many workers as on one machine."""

import numpy as np
import pandas as pd
import pytest
from clusters import cluster, fit_both
from conftest import codes, roles


@pytest.mark.slow
def test_clocks_orders_and_identifiers_are_those_of_one_machine():
    row = np.arange(900)
    noise = np.random.default_rng(0).normal(size=900)
    when = pd.date_range("2024-01-01", periods=900, freq="7h", tz="America/New_York")
    frame = pd.DataFrame(
        {
            "ticket": row + 1,
            "shop": 2**60 + row % 5,
            "grade": pd.Categorical.from_codes(row // 300, ["low", "mid", "high"], ordered=True),
            "when": when,
            "sent": when.astype(str),
            "born": [f"05/17/{(40 + number // 15) % 100:02}" for number in row],
            "y": row % 5 + noise,
        }
    )
    with cluster(2) as client:
        model, alone = fit_both(client, frame, (1, 1, 200, 650))
    assert [*roles(model).values()] == ["id", "categorical", "numeric", *["datetime"] * 3]
    assert model.notes == alone.notes


@pytest.mark.slow
def test_text_and_duplicate_rows_are_treated_as_on_one_machine():
    random = np.random.default_rng(0)
    words = [f"word{number}" for number in range(40)]
    frame = pd.DataFrame({"x": random.normal(size=400), "z": random.normal(size=400)})
    frame["text"] = [" ".join(random.choice(words, 5)) for _ in range(400)]
    frame["y"] = frame.x + 3 * frame.text.str.contains("word7")
    frame = pd.concat([frame, frame[:200]], ignore_index=True)
    # This one gets a single hold-out set, and each row's copy is on the other worker.
    numbers = pd.DataFrame(random.normal(size=(5003, 3)), columns=["x", "z", "y"])
    with cluster(2) as client:
        model, alone = fit_both(client, frame, (1, 1, 250))
        fit_both(client, pd.concat([numbers, numbers], ignore_index=True), (5003,))
    assert roles(model)["text"] == "text"
    assert "duplicate_rows" in codes(model)
    assert model.notes == alone.notes
