"""Signal, leaks, identifiers and drift."""

import numpy as np
import pandas as pd
import pytest
from conftest import customers

import tabmill


def about(notes, code):
    return [note["column"] for note in notes if note["code"] == code]


def test_an_honest_table_has_signal_and_no_finding(cli):
    found = cli.json("check", "train.csv", "--target=y")
    assert 0 < found["signal"]["lower"] < found["signal"]["skill"] < found["signal"]["upper"] < 1
    assert (found["notes"], found["columns"][0]["column"]) == ([], "age")
    done = cli("check", "train.csv", "--target=y")
    assert ("There is signal" in done.stdout, done.stderr) == (True, "")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["level", "number", "missing", "quantity"])
def test_a_planted_leak_is_named_by_check_and_by_fit(frame, kind):
    random, is_yes = np.random.default_rng(1), frame.y == "yes"
    frame["after"] = {
        "level": np.where(is_yes ^ (random.random(600) < 0.01), "closed", "open"),
        "number": is_yes * 5 + random.normal(size=600),
        "missing": np.where(is_yes, random.random(600), np.nan),
        "quantity": np.log(frame.age) + random.normal(0, 0.01, 600),
    }[kind]
    frame["user_id"], target = np.arange(600), "age" if kind == "quantity" else "y"
    for notes in (
        tabmill.check(frame, target)["notes"],
        tabmill.fit(frame, target, effort="fast").notes,
    ):
        assert (about(notes, "suspected_leak"), about(notes, "identifier")) == (
            ["after"],
            ["user_id"],
        )


def test_noise_has_no_signal_and_a_large_table_is_sampled():
    random = np.random.default_rng(0)
    found = tabmill.check(
        random.random((50_000, 3)), np.sort(random.integers(0, 3, 50_000)).astype(str)
    )
    assert (found["rows"], found["notes"][-1]["code"]) == (10_000, "no_signal")


def test_rows_that_agree_by_coincidence_are_not_called_copies():
    X = np.random.default_rng(0).integers(0, 9, (3000, 3))
    assert about(tabmill.check(X, X[:, 0] + X[:, 1] > 8)["notes"], "duplicate_rows") == []


@pytest.mark.parametrize("rows", [30, 5000])
def test_rows_like_those_of_training_have_not_drifted(model, rows):
    assert not any(drift["drifted"] for drift in model.check(customers(rows, seed=1)).values())


def test_each_kind_of_drift_is_measured_and_named(cli, model):
    new = customers(2000, seed=1).drop(columns="y")
    new = new.assign(
        age=new.age + 31, spend=new.spend.where(new.index % 2 == 0), plan=new.plan.replace("c", "d")
    )
    found = model.check(new)
    assert found["age"]["out_of_range"] == (new.age > 79).mean()
    assert found["spend"]["missing"] == new.spend.isna().mean()
    assert (found["plan"]["unseen"], found["plan"]["missing"]) == ((new.plan == "d").mean(), 0)
    model.save(cli.folder / "m.tabmill")
    new.to_csv(cli.folder / "new.csv", index=False)
    assert sorted(
        about(cli.json("check", "new.csv", "--model=m.tabmill")["notes"], "drift")
    ) == sorted(new)


def test_the_stability_index_is_the_textbooks():
    then, now = np.array([0.5, 0.3, 0.2]), np.array([0.2, 0.3, 0.5])
    tables = [
        pd.DataFrame({"c": np.repeat(list("abc"), (fractions * 20_000).astype(int))})
        for fractions in (then, now)
    ]
    model = tabmill.fit(tables[0], np.arange(20_000.0), models="boost")
    index = model.check(tables[1])["c"]["stability_index"]
    assert index == pytest.approx(((now - then) * np.log(now / then)).sum(), rel=1e-3)


@pytest.mark.slow
def test_a_leak_in_a_text_is_named_and_honest_text_is_not():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"y": np.sort(random.choice(["yes", "no"], 400))})
    frame["leak"] = [f"customer {n} said that {label} it is so" for n, label in enumerate(frame.y)]
    frame["talk"] = [" ".join(f"w{n}" for n in random.integers(0, 200, 12)) for _ in frame.y]
    model = tabmill.fit(frame, "y", roles={"leak": "text", "talk": "text"}, effort="fast", cv=2)
    assert [note["column"] for note in model.notes if note["code"] == "suspected_leak"] == ["leak"]
    with pytest.warns(tabmill.TabmillWarning, match="only its missing values are compared"):
        model.check(frame)


def test_a_random_walk_has_no_signal_forward_in_time_and_its_time_is_no_leak():
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"t": pd.date_range("2020", periods=600), "a": random.normal(size=600)})
    walk = random.normal(size=600).cumsum()
    model = tabmill.fit(frame, walk, order_by="t", effort="fast")
    assert model.leaderboard[0]["scores"]["r2"] < 0
    assert {"no_signal", "suspected_leak"} & {note["code"] for note in model.notes} == {"no_signal"}
