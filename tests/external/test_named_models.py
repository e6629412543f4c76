"""The external boosters, the transformer and TabICL, through their real packages."""

import json
import pickle
import subprocess

import checkpoints
import numpy as np
import pytest
from conftest import ROOT, THREAD_VARIABLES, codes, customers, explained_score, run

import tabmill

BOOSTERS = ["lightgbm", "xgboost", "catboost"]
SMALL = {
    **{name: {"n_estimators": 40, "learning_rate": 0.2} for name in BOOSTERS},
    "ft_transformer": {"epochs": 12, "width": 16, "n_layers": 1, "learning_rate": 0.01},
}


def fit(name, frame, target="y", params=None, **options):
    params = {name: SMALL.get(name, {}) | (params or {})}
    options = {"models": name, "cv": 2} | options
    return tabmill.fit(frame, target, params=params, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_an_external_model_joins_the_ensemble_and_survives_saving(name, frame, tmp_path):
    # Two stumps leave room for the external model.
    params = {name: SMALL[name], "boost": {"n_estimators": 2, "max_depth": 1}}
    model = tabmill.fit(frame, "y", models=["boost", name], effort="fast", params=params)
    whole, entries = model.leaderboard[0], {entry["name"]: entry for entry in model.leaderboard}
    assert (whole["name"], set(entries)) == ("ensemble", {"ensemble", "boost", name})
    assert entries[name]["weight"] > 0.5
    assert whole["score"] < 0.45
    assert [(step["name"], step["device"]) for step in model.plan] == [
        ("boost", "cpu"),
        (name, "cpu"),
    ]
    assert "not_repeatable" in codes(model)

    model.save(tmp_path / "model.tabmill")
    loaded, new = tabmill.load(tmp_path / "model.tabmill"), customers(50, seed=1)
    assert loaded.fingerprint == model.fingerprint
    assert np.array_equal(loaded.predict_proba(new), model.predict_proba(new))
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).predict_raw(new), model.predict_raw(new)
    )
    row = new.iloc[3].to_dict()
    np.testing.assert_allclose(loaded.predict_proba(row)[0], model.predict_proba(new)[3], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("target", ["y", "band", "amount"])
def test_each_task_is_learned_explained_and_repeated(name, target, frame):
    amount = frame.age + 40.0 * (frame.plan == "b") + 1000
    made = {"y": frame.y, "band": np.digitize(amount, [1045, 1080]).astype(str), "amount": amount}
    frame = frame.drop(columns="y").assign(y=made[target], noise=np.sin(np.arange(600.0) ** 2))
    frame.loc[0, "spend"] = np.inf
    model = fit(name, frame)
    assert model.signal["lower"] > 0.25
    explanation, raw = model.explain(frame[:5]), model.predict_raw(frame[:5])
    np.testing.assert_allclose(explained_score(explanation), raw, 1e-4, 1e-4)
    assert explanation.exact == (name in BOOSTERS)
    assert explanation.importance["age"] > 2 * explanation.importance["noise"]
    assert fit(name, frame).fingerprint == model.fingerprint


@pytest.mark.parametrize("name", SMALL)
def test_weights_count(name):
    X, y = np.tile(np.linspace(0, 1, 100), 4)[:, None], np.repeat([0.0, 0.5, 10.0, 10.5], 100)
    model = fit(name, X, y, weight=np.where(y > 5, 9.0, 1.0))
    assert model.predict(X).mean() == pytest.approx(9.25, abs=0.6)


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.parametrize(("unit", "shift"), [(1e-6, 0), (1e20, 0), (1, 1.7e9)])
def test_the_size_of_the_numbers_does_not_matter(name, unit, shift):
    x = np.random.default_rng(0).random(300)
    model = fit(name, x[:, None] + shift, unit * x + shift, weight=np.full(300, 1 / 300))
    assert model.leaderboard[0]["scores"]["r2"] > 0.97


def test_lightgbm_as_a_forest_is_a_mean(frame):
    params = {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}
    model = fit("lightgbm", frame[["age"]], frame.age + 0.5, params)
    assert model.leaderboard[0]["scores"]["r2"] > 0.9


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_booster_keeps_to_monotone_and_the_others_stay_out(name, frame):
    model = fit(name, frame, models=[name, "ft_transformer"], monotone={"age": "down"})
    by_age = frame.iloc[[0] * 60].assign(age=range(20, 80))
    assert (np.diff(model.predict_raw(by_age)) <= 1e-9).all()
    assert "family_left_out" in codes(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_a_class_may_be_absent_from_a_fold(name, frame):
    frame = frame.assign(y=frame.y.mask(frame.index < 20, "maybe"), fold=frame.index < 300)
    assert fit(name, frame, cv="fold").predict_proba(frame).shape == (600, 3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lightgbm", "ft_transformer"])
@pytest.mark.parametrize(
    "options",
    [{"order_by": "age"}, {"max_models": 1}, {"valid": customers(200, 1), "cv": None}],
    ids=lambda options: next(iter(options)),
)
def test_an_external_model_is_one_model_of_all_rows_where_the_others_are(name, options, frame):
    model = fit(name, frame, **options)
    terms = model.explain().terms
    assert terms[0].get("models", 1) == 1
    assert model.evaluate(customers(seed=2))["log_loss"] < 0.5


@pytest.mark.slow
def test_under_best_a_booster_is_tuned_around_what_the_user_set(frame):
    model = fit("lightgbm", frame, params={"min_child_samples": 7}, effort="best")
    tried = [entry["params"] for entry in model.leaderboard if entry["family"] == "lightgbm"]
    assert len({params.get("num_leaves") for params in tried}) > 2
    assert {params["min_data_in_leaf"] for params in tried} == {7}


@pytest.mark.slow
def test_a_time_limit_is_shared_among_the_folds(frame, clock):
    clock(0.01)
    endless = {"epochs": 10**6, "n_iter_no_change": 10**6}
    model = fit("ft_transformer", frame, params=endless, time_limit=4)
    assert "time_limit" in codes(model)
    assert model.signal["lower"] > 0


@pytest.mark.parametrize("name", SMALL)
def test_a_callback_or_ctrl_c_ends_an_external_models_rounds(name, frame):
    def interrupt(_):
        raise KeyboardInterrupt

    rounds = []
    fit(name, frame, callbacks=lambda step: rounds.append(step.number) or step.number == 3)
    assert rounds == [1, 2, 3] * 2
    with pytest.raises(KeyboardInterrupt):
        fit(name, frame, callbacks=interrupt)


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_one_thread_is_one_thread(name, monkeypatch):
    # Without these, a library that ignored n_jobs would use every core.
    for variable in THREAD_VARIABLES:
        monkeypatch.delenv(variable, raising=False)
    params = SMALL[name] | ({} if name in BOOSTERS else {"epochs": 1})
    script = f"""
        def fit(rows):
            options = dict(models="{name}", cv=2, params={ {name: params} }, n_jobs=1)
            tabmill.fit(X[:rows], y[:rows], **options)
        fit(100)
        idle_threads()
        all_threads, this_thread = time.process_time(), time.thread_time()
        fit(8000)
        print((time.process_time() - all_threads) / (time.thread_time() - this_thread))
    """
    assert float(run(script)[0]) < 1.25


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("lightgbm", {"num_leavs": 3}, 'Did you mean "num_leaves"'),
        ("xgboost", {"max_dept": 3}, 'Did you mean "max_depth"'),
        ("catboost", {"dept": 3}, 'Did you mean "depth"'),
        ("lightgbm", {"device": "gpu"}, "is set by tabmill"),
        ("catboost", {"task_type": "GPU"}, "is set by tabmill"),
        ("xgboost", {"n_estimators": 0}, "whole number above 0"),
        ("ft_transformer", {"width": 20}, "multiple of 8"),
        ("tabicl", {"disk_offload_dir": "here"}, "no parameter"),
    ],
)
def test_a_wrong_parameter_is_refused_before_the_table_is_read(name, params, message):
    with pytest.raises(tabmill.ParameterError, match=message):
        fit(name, "absent.csv", params=params)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["y", "age"])
def test_tabicl_runs_from_a_checkpoint_and_insists_on_it(target, frame, tmp_path, monkeypatch):
    path, saved = tmp_path / "tiny.ckpt", tmp_path / "model.tabmill"
    params = {"model_path": checkpoints.write(path, target == "y"), "n_estimators": 2}
    model = fit("tabicl", frame[:200], target, params)
    model.save(saved)
    scores = model.predict_raw(frame[200:])
    assert scores.std() > 0
    assert np.array_equal(tabmill.load(saved).predict_raw(frame[200:]), scores)

    (tmp_path / "moved").mkdir()
    path.rename(tmp_path / "moved" / path.name)
    with pytest.raises(tabmill.ModelFileError, match="TABMILL_WEIGHTS"):
        tabmill.load(saved)
    checkpoints.write(path, target == "y", seed=1)
    with pytest.raises(tabmill.ModelFileError, match="not those that the model was made with"):
        tabmill.load(saved)
    monkeypatch.setenv("TABMILL_WEIGHTS", str(tmp_path / "moved"))
    assert np.array_equal(tabmill.load(saved).predict_raw(frame[200:]), scores)


@pytest.mark.slow
def test_tabicl_gives_what_its_scikit_learn_estimator_gives(tmp_path):
    import tabicl

    X, path = np.random.default_rng(0).random((120, 3)), checkpoints.write(tmp_path / "tiny.ckpt")
    y, params = (3 * X[:, 0]).astype(int), {"model_path": path, "n_estimators": 1}
    model = fit("tabicl", X[:100], y[:100], params)
    reference = tabicl.TabICLClassifier(device="cpu", **params).fit(X[:100], y[:100])
    ours, theirs = model.predict_raw(X[100:]), np.log(reference.predict_proba(X[100:]) + 0.001)
    # Calibration may have changed the scale.
    assert np.corrcoef(np.diff(ours, axis=0).ravel(), np.diff(theirs, axis=0).ravel())[0, 1] > 0.999


@pytest.mark.slow
def test_the_command_reads_the_signal_with_tabicl_or_says_how_to_get_it(auto, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(auto.folder))
    check = ("check", "train.csv", "--target", "y", "--models", "tabicl")
    assert "hf download jingang/TabICL tabicl-classifier" in auto(*check, status=2).stderr
    checkpoints.write(auto.folder / "tiny.ckpt")
    found = auto.json(*check, "--set", "tabicl.model_path=tiny.ckpt")
    assert (found["models"], found["rows"], found["signal"]["metric"]) == (
        ["tabicl"],
        600,
        "log_loss",
    )


@pytest.fixture
def standalone_command():
    """The path of the command that cargo builds, which has no Python."""
    # With these flags the build of `cargo test` is reused. `cargo run` would give the dependencies
    # other features, and compile everything a second time.
    cargo = ["cargo", "build", "--workspace", "--bins", "--tests", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(cargo, cwd=ROOT, text=True).splitlines())
    [path] = [
        message["executable"]
        for message in messages
        if message.get("executable")
        and message["target"]["name"] == "tabmill"
        and message["target"]["kind"] == ["bin"]
    ]
    return path


@pytest.mark.slow
def test_the_wheels_command_has_external_models_and_the_standalone_one_refuses_them(
    auto, standalone_command
):
    train = ("fit", "train.csv", "--target", "y", "--models", "lightgbm")
    assert auto.json(*train)["plan"][0]["name"] == "lightgbm"
    assert len(auto("predict", "train.tabmill", "train.csv").stdout.splitlines()) == 601
    assert "the family lightgbm" in auto("export", "train.tabmill", status=2).stderr

    def standalone(*arguments):
        command = [standalone_command, *arguments]
        return subprocess.run(command, cwd=auto.folder, capture_output=True, text=True)

    for arguments in (train, ("predict", "train.tabmill", "train.csv")):
        done = standalone(*arguments)
        assert (done.returncode, "pip install 'tabmill[lightgbm]'" in done.stderr) == (2, True)
    assert json.loads(standalone("inspect", "train.tabmill", "--json").stdout)["rows"] == 600


@pytest.mark.slow
def test_no_external_library_is_imported_unasked_and_an_absent_one_names_its_extra(tmp_path, frame):
    fit("xgboost", frame).save(tmp_path / "model.tabmill")
    script = """
    tabmill.fit(X[:300], y[:300]).predict(X[:5])
    theirs = "torch lightgbm xgboost catboost tabicl sentence_transformers torch_frame sklearn"
    print(sorted(set(theirs.split()) & set(sys.modules)))
    sys.modules.update(dict.fromkeys(theirs.split()))
    calls = [lambda: tabmill.fit(X, y, models="tabicl")]
    calls += [lambda: tabmill.fit(X, y, models="ft_transformer")]
    calls += [lambda: tabmill.fit(X, y, embed=True), lambda: tabmill.load("model.tabmill")]
    for call in calls:
        try:
            call()
        except tabmill.TabmillError as error:
            print(str(error).split()[-1])
    """
    extras = ["tabicl", "ft-transformer", "embed", "xgboost"]
    assert run(script, tmp_path) == ["[]", *(f"'tabmill[{extra}]'" for extra in extras)]
