"""The search: its model, its honesty, and the options that steer it."""

import pickle
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
from conftest import COMMAND, codes, customers, explained_score, killed_fit, roles
from sklearn.metrics import log_loss

import tabmill

SMALL = {"boost.n_estimators": 60, "boost.learning_rate": 0.15, "mlp.epochs": 12, "mlp.width": 32}
SET_SMALL = [f"--set={name}={value}" for name, value in SMALL.items()]


def search(data, target="y", **options):
    return tabmill.fit(data, target, **{"params": SMALL, "cv": 3} | options)


def families(model):
    return {entry["family"] for entry in model.leaderboard[1:]}


def waves(rows=600, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(1, 4, (rows, 3)), columns=["a", "b", "c"])
    return frame.assign(y=frame.a + np.sin(3 * frame.b) + random.normal(0, 0.2, rows))


@pytest.fixture(scope="module")
def ensemble():
    return search(customers())


def test_the_default_tries_every_suitable_family_and_weighs_them(ensemble):
    whole, *members = ensemble.leaderboard
    assert whole["name"] == "ensemble"
    assert (
        families(ensemble)
        == {step["name"] for step in ensemble.plan}
        == {"boost", "mlp", "gp", "forest", "glm", "additive"}
    )
    assert sum(entry["weight"] for entry in members) == pytest.approx(1)
    assert [entry["score"] for entry in members] == sorted(entry["score"] for entry in members)
    assert "-fold cross-validation" in whole["scored_on"]
    assert ensemble.evaluate(customers(4000, seed=1))["log_loss"] == pytest.approx(
        whole["score"], abs=0.06
    )


def test_the_score_is_that_of_the_out_of_fold_predictions(ensemble):
    assert log_loss(customers().y, ensemble.oof) == pytest.approx(ensemble.leaderboard[0]["score"])


@pytest.mark.slow
def test_a_seed_gives_one_model_on_any_number_of_threads(ensemble, frame):
    assert (
        search(frame, n_jobs=1).fingerprint
        == search(frame, n_jobs=3).fingerprint
        == ensemble.fingerprint
    )
    assert search(frame, random_state=1).fingerprint != ensemble.fingerprint


def test_a_saved_ensemble_and_one_row_get_the_same_bits(ensemble, frame):
    copy, expected = pickle.loads(pickle.dumps(ensemble)), ensemble.predict_proba(frame)
    assert (copy.predict_proba(frame) == expected).all()
    assert (copy.predict_proba(frame.drop(columns="y").iloc[7].to_dict()) == expected[7]).all()
    assert copy.oof is None


@pytest.mark.slow
@pytest.mark.parametrize("models", [None, "forest,mlp"])
def test_contributions_add_up_in_the_original_columns(frame, models):
    random = np.random.default_rng(1)
    frame["when"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 900, 600), "D")
    frame["y"] = np.where(frame.age > 70, "old", frame.y)
    model = search(frame, models=models, params={"mlp.epochs": 4, "forest.n_estimators": 20})
    explanation = model.explain(frame[:20])
    assert explanation.feature_names == ["age", "spend", "plan", "when"]
    assert np.allclose(explained_score(explanation), model.predict_raw(frame[:20]))
    assert next(iter(explanation.importance)) == "age"
    assert not explanation.exact


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_noise_with_many_levels_shows_no_skill(task):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({f"c{n}": random.integers(0, n, 1200).astype(str) for n in (60, 400, 900)})
    frame = ("level " + frame).assign(x=random.random(1200), y=random.integers(0, 2, 1200))
    model = tabmill.fit(frame, "y", task=task, cv=4)
    assert "no_signal" in codes(model)
    assert model.signal["lower"] < 0
    assert model.signal["skill"] < 0.01
    assert model.leaderboard[0]["scores"].get("roc_auc", 0.5) < 0.55


def test_best_tunes_beyond_the_portfolio():
    model = search(
        waves(200), models="boost", effort="best", params={"boost.n_estimators": 20}, cv=4
    )
    penalties = {entry["params"]["l2_regularization"] for entry in model.leaderboard[1:]}
    assert len([penalty for penalty in penalties if penalty % 1]) >= 4
    assert {entry["params"]["n_estimators"] <= 20 for entry in model.leaderboard[1:]} == {True}


def test_max_models_gives_few_members_that_are_refitted(frame, tmp_path):
    small, default = (
        search(frame, models="boost", effort="balanced", params={}, max_models=n) for n in (1, None)
    )
    assert sum(entry["weight"] > 0 for entry in small.leaderboard[1:]) == 1
    assert "refitted" in small.leaderboard[0]["scored_on"]
    assert len(pickle.dumps(small)) < len(pickle.dumps(default)) * 0.6


def test_monotone_holds_and_names_the_families_that_stay_out():
    frame = waves()
    model = search(frame, monotone={"b": "up"})
    left_out = [
        note["message"].split()[0] for note in model.notes if note["code"] == "family_left_out"
    ]
    assert (families(model), left_out) == ({"additive", "boost", "forest", "glm"}, ["gp", "mlp"])
    sweeps = np.array(
        [model.predict(frame[:50].assign(b=value)) for value in np.linspace(0, 5, 60)]
    )
    assert (np.diff(sweeps, axis=0) >= -1e-12).all()
    assert (sweeps[-1] > sweeps[0]).any()


def test_a_learner_that_fails_is_noted_and_the_rest_continue(frame):
    model = search(frame, models="boost,gp", effort="fast", params={"gp.solver": "ski"})
    assert [step["name"] for step in model.plan] == ["boost"]
    assert (
        "gp failed"
        in next(note for note in model.notes if note["code"] == "learner_failed")["message"]
    )
    with pytest.raises(tabmill.ParameterError, match="ski is for regression"):
        search(frame, models="gp", effort="balanced", params={"gp.solver": "ski"})


def test_parts_of_dates_and_words_of_text_are_learned():
    random = np.random.default_rng(0)
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 2000, 900), "D")
    words = random.choice(
        ["late", "parcel", "thanks", "again", "the", "box", "very", "refund"], (900, 5)
    )
    frame = pd.DataFrame({"when": when, "note": [" ".join(sentence) for sentence in words]})
    frame["y"] = (
        2.0 * (when.day_of_week >= 5)
        + frame.note.str.contains("refund")
        + random.normal(0, 0.01, 900)
    )
    frame.loc[3, "note"] = None
    model = pickle.loads(pickle.dumps(search(frame, effort="fast")))
    assert roles(model) == {"when": "datetime", "note": "text"}
    saturday = {"when": pd.Timestamp("2030-06-01"), "note": "very late again, a REFUND"}
    monday = {"when": pd.Timestamp("2030-06-03"), "note": "thanks the box again parcel"}
    assert model.predict([saturday, monday]) == pytest.approx([3, 0], abs=0.2)
    assert model.predict(saturday)[0] == model.predict([saturday, monday])[0]


def test_arithmetic_is_kept_where_it_helps():
    X = np.random.default_rng(0).uniform(1, 9, (800, 4))
    model = search(
        X,
        np.sign(X[:, 0] - X[:, 1]) + X[:, 2] / 100,
        models="boost",
        effort="balanced",
        params={"boost.n_estimators": 80, "boost.learning_rate": 0.15},
    )
    assert model.explain().terms[0]["made_columns"] > 0
    first = next(entry for entry in model.leaderboard if entry["name"] == "boost")
    assert model.leaderboard[0]["score"] < 0.7 * first["score"]


@pytest.mark.slow
def test_groups_and_copies_never_leak_their_target_into_the_score():
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.random((200, 4)), columns=list("abcd")).assign(
        y=random.integers(0, 2, 200)
    )
    copies = people.loc[np.tile(people.index, 4)]
    visits = copies.assign(person=copies.index, a=copies.a + random.normal(0, 1e-6, 800))
    by_copy, by_group = (
        search(copies, effort="fast", params={}),
        search(visits, effort="fast", group="person", params={}),
    )
    assert {"duplicate_rows", "no_signal"} <= set(codes(by_copy))
    assert "no_signal" in codes(by_group)
    assert "no_signal" not in codes(search(visits, effort="fast", drop="person", params={}))


def test_order_by_scores_the_later_rows_from_earlier_ones():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"day": random.permutation(600) // 2, "x": random.random(600)})
    frame["y"] = frame.day / 10 + random.normal(0, 0.1, 600)
    options = {"models": "boost", "params": {}}
    model = search(frame, order_by="day", **options)
    assert (np.isnan(model.oof) == (frame.day < 150)).all()
    # Trees cannot follow a trend, which folds at random would hide.
    assert model.leaderboard[0]["score"] > 10 * search(frame, **options).leaderboard[0]["score"]
    assert model.predict({"day": 295, "x": 0.5})[0] > 28
    with pytest.warns(tabmill.TabmillWarning, match="have the same distribution"):
        model.predict_interval(frame[:1])
    assert roles(search(frame, order_by="day", drop="day", **options))["day"] == "dropped"


def test_a_column_can_give_the_folds(auto, frame):
    frame.assign(part=np.where(frame.y == "yes", "a", "b"))[::-1].to_csv(
        auto.folder / "t.csv", index=False
    )
    made = auto.json("fit", "t.csv", "--target=y", "--cv=part", "--effort=fast", "--oof=oof.csv")
    # Each fold has one class, and so is predicted by a model that has seen only the other.
    assert made["leaderboard"][0]["scores"]["roc_auc"] < 0.1
    assert "2-fold cross-validation" in made["leaderboard"][0]["scored_on"]
    assert list(pd.read_csv(auto.folder / "oof.csv")) == ["prediction", "p_no", "p_yes"]


def test_rows_with_no_target_have_empty_out_of_fold_predictions(auto, frame):
    frame.assign(y=frame.y.where(frame.index % 100 != 99)).to_csv(
        auto.folder / "t.csv", index=False
    )
    stderr = auto(
        "fit", "t.csv", "--target=y", "--effort=fast", "--oof=oof.parquet", "--verbose"
    ).stderr
    assert "\nplan: effort fast, about 2 learners\n" in stderr
    assert stderr.index("tried boost:") < stderr.index("plan: the search is likely to take about ")
    assert stderr.startswith("plan: no dependence on time or on a repeated entity")
    oof = pd.read_parquet(auto.folder / "oof.parquet")
    assert (oof.isna().all(axis=1) == (frame.index % 100 == 99)).all()
    assert (oof.prediction == frame.y).mean() > 0.75


def test_a_validation_table_replaces_the_folds(frame):
    model = search(frame, valid=customers(300, seed=1), cv=None, models="boost,mlp", effort="fast")
    assert model.leaderboard[0]["scored_on"].startswith("300 rows of the validation table")
    assert model.oof is None
    for entry in model.leaderboard[1:]:
        assert 0.2 < entry["score"] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"quantiles": [0.1, 0.5, 0.9]},
        {"loss": "poisson", "exposure": "c"},
        {"event": "seen"},
        {"query": "query"},
        {"target": ["y", "c"]},
        {"weight": "c", "metric": "mae"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_every_task_can_be_searched(options):
    frame = waves(300).assign(seen=np.arange(300) % 4 > 0, query=np.arange(300) % 30)
    frame["y"] = frame.y.abs().round(int("query" not in options))
    model = search(frame, **options)
    assert len(model.leaderboard) > 3
    assert model.signal["lower"] > 0
    assert np.isfinite(pickle.loads(pickle.dumps(model)).predict(frame)).all()
    assert "<svg" in model.report()


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "columns"), [(20, 3), (8, 2), (200, 1), (40, 300)])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_tiny_narrow_and_wide_tables_give_a_model(rows, columns, task):
    X = np.random.default_rng(0).random((rows, columns))
    y = X[:, 0] > np.median(X[:, 0])
    model = tabmill.fit(X, y, task=task, params=SMALL)
    assert ((model.predict(X) > 0.5) == y).mean() > 0.85


def test_a_constant_target_is_predicted_exactly():
    X = np.random.default_rng(0).random((60, 2))
    assert (search(X, np.full(60, 0.1), task="regression").predict(X) == 0.1).all()


def hard(rows):
    X = np.random.default_rng(0).random((rows, 30))
    return pd.DataFrame(X).add_prefix("x").assign(y=np.sin(9 * X[:, :15] * X[:, 15:]).sum(axis=1))


def test_the_first_ctrl_c_keeps_the_best_model_beside_the_output(auto):
    hard(2000).to_csv(auto.folder / "t.csv", index=False)
    (auto.folder / "t.tabmill").write_text("finished")
    endless = ["--set=tsetlin.early_stopping=false", "--set=tsetlin.epochs=1000000"]
    command = [COMMAND, "fit", "t.csv", "--target=y", "--cv=3", "--models=boost,tsetlin"]
    command += ["--set=boost.n_estimators=100", "--verbose", *endless]
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=auto.folder, text=True, **pipes) as process:
        assert any(line.startswith("tried boost") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "best model so far" in process.stderr.read()
    assert process.returncode == 130
    assert (auto.folder / "t.tabmill").read_text() == "finished"
    assert "interrupted" in codes(tabmill.load(auto.folder / "t.partial.tabmill"))


def test_in_python_ctrl_c_returns_that_model_with_a_warning(frame):
    rounds = []

    def interrupt(step):
        rounds.append(step.number)
        if rounds.count(1) == 2:
            raise KeyboardInterrupt

    with pytest.warns(tabmill.TabmillWarning, match="interrupted after 1 learner"):
        model = search(frame, callbacks=interrupt)
    assert model.evaluate(frame)["accuracy"] > 0.8


@pytest.mark.slow
def test_a_killed_search_resumes_from_its_snapshot(auto):
    hard(1500).to_csv(auto.folder / "t.csv", index=False)
    flags = ["--models=boost,mlp", *SET_SMALL]
    options = f"'t.csv', 'y', cv=3, models='boost,mlp', params={SMALL}"
    killed_fit(auto.folder, "rounds.count(1) == 2", options)
    job = ["fit", "t.csv", "--target=y", "--cv=3", *flags]
    resumed, rounds = auto.json(*job, "--checkpoint=saved"), []
    assert resumed["fingerprint"] == auto.json(*job)["fingerprint"]
    assert "resumed" in [note["code"] for note in resumed["notes"]]
    again = search(
        auto.folder / "t.csv",
        models="boost,mlp",
        checkpoint=auto.folder / "saved",
        callbacks=rounds.append,
    )
    assert again.fingerprint == resumed["fingerprint"]
    # Only the booster of the errors' sizes is trained again.
    assert [step.number for step in rounds].count(1) == 1
    assert (
        "differs in its effort"
        in auto(*job, "--checkpoint=saved", "--effort=best", status=2).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effort": "bset"}, 'Did you mean "best"'),
        ({"time_limit": "soon"}, "such as 90s"),
        ({"time_limit": -1}, "above 0"),
        ({"max_models": 0}, "1 or more"),
        ({"order_by": "plan"}, "no order"),
        ({"order_by": "spend"}, "the time is missing"),
        ({"order_by": "age", "valid": customers(50)}, "Choose one"),
        ({"cv": "absent"}, "absent"),
        ({"loss": np.subtract, "effort": "best"}, "for one learner"),
        ({"models": "gp,mlp", "monotone": {"age": "up"}}, "cannot take monotone"),
    ],
)
def test_a_wrong_option_is_named(frame, options, message):
    with pytest.raises(ValueError, match=message):
        tabmill.fit(frame, "y", **options)


def test_columns_are_not_chosen_for_arithmetic_on_few_rows():
    random = np.random.default_rng(13)
    model = tabmill.fit(random.normal(size=(30, 60)), random.integers(0, 2, 30))
    assert {term["made_columns"] for term in model.explain().terms} == {0}
    assert "no_signal" in codes(model)
