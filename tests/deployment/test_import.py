"""An imported model predicts and explains as its own library does."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from conftest import codes, roles
from imported_models import (
    CLASSES,
    NEW,
    NUMBERS,
    QUERIES,
    SCORE,
    TARGETS,
    X,
    around,
    assert_close,
    catboost,
    imported,
    lightgbm,
    matrix,
    refusal,
    responses,
    save,
    xgboost,
)

import tabmill

# XGBoost adds in single precision.
SINGLE = 1e-6
GROUPS = {"group": np.bincount(QUERIES)}


def task_and_loss(cli):
    facts = cli.json("inspect", "model.tabmill")
    return facts["task"], facts["loss"]


def cases(*rows):
    return [pytest.param(*row, id="-".join(map(str, row[-1].values()))[:40]) for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "task", "loss", "parameters"),
    cases(
        ("value", "regression", "squared_error", {"objective": "regression"}),
        ("value", "regression", "absolute_error", {"objective": "l1"}),
        ("value", "regression", "huber", {"objective": "huber"}),
        ("value", "regression", "custom", {"objective": "fair"}),
        ("value", "regression", "quantile", {"objective": "quantile", "alpha": 0.2}),
        ("amount", "regression", "custom", {"objective": "mape"}),
        ("amount", "regression", "poisson", {"objective": "poisson"}),
        ("amount", "regression", "gamma", {"objective": "gamma"}),
        ("amount", "regression", "tweedie", {"objective": "tweedie"}),
        ("flag", "binary", "log_loss", {"objective": "binary", "sigmoid": 0.7}),
        ("fraction", "binary", "log_loss", {"objective": "cross_entropy"}),
        ("class", "multiclass", "log_loss", {"objective": "multiclass", "num_class": 3}),
        ("class", "multiclass", "log_loss", {"objective": "multiclass", "num_class": 4}),
        ("class", "multilabel", "log_loss", {"objective": "ova", "num_class": 3, "sigmoid": 2}),
        ("class", "ranking", "lambdamart", {"objective": "lambdarank"}),
        ("class", "ranking", "custom", {"objective": "rank_xendcg"}),
        ("value", "regression", "squared_error", {"boosting": "dart", "skip_drop": 0}),
        (
            "flag",
            "binary",
            "log_loss",
            {"boosting": "rf", "objective": "binary", "feature_fraction": 0.6},
        ),
    ),
)
def test_lightgbm_objectives(cli, target, task, loss, parameters):
    dataset = GROUPS if task == "ranking" else None
    booster = lightgbm(y=TARGETS[target], dataset=dataset, **parameters)
    model = imported(cli, booster)
    assert task_and_loss(cli) == (task, loss)
    assert_close(responses(model, NEW).squeeze(), booster.predict(NEW))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "task", "loss", "parameters"),
    cases(
        ("value", "regression", "squared_error", {"objective": "reg:squarederror"}),
        ("value", "regression", "absolute_error", {"objective": "reg:absoluteerror"}),
        ("value", "regression", "custom", {"objective": "reg:pseudohubererror", "huber_slope": 4}),
        ("amount", "regression", "custom", {"objective": "reg:squaredlogerror"}),
        *(
            ("value", "regression", loss, {"objective": "reg:quantileerror", "quantile_alpha": at})
            for loss, at in [("quantile", 0.2), ("custom", [0.49, 0.5])]
        ),
        ("amount", "regression", "poisson", {"objective": "count:poisson"}),
        ("amount", "regression", "gamma", {"objective": "reg:gamma"}),
        ("amount", "regression", "tweedie", {"objective": "reg:tweedie"}),
        ("amount", "regression", "gamma", {"objective": "survival:cox"}),
        ("amount", "regression", "gamma", {"objective": "survival:aft"}),
        ("flag", "binary", "log_loss", {"objective": "binary:logistic"}),
        ("fraction", "binary", "log_loss", {"objective": "reg:logistic", "base_score": 0.9}),
        ("flags", "multilabel", "log_loss", {"objective": "binary:logistic", "eta": 0.2}),
        ("class", "multiclass", "log_loss", {"objective": "multi:softprob", "num_class": 3}),
        ("class", "ranking", "lambdamart", {"objective": "rank:ndcg"}),
        ("class", "ranking", "pairwise", {"objective": "rank:pairwise"}),
        ("values", "regression", "squared_error", {"multi_strategy": "one_output_per_tree"}),
        ("values", "regression", "squared_error", {"multi_strategy": "multi_output_tree"}),
        ("value", "regression", "squared_error", {"booster": "dart", "rate_drop": 0.5}),
        (
            "class",
            "multiclass",
            "log_loss",
            {
                "num_parallel_tree": 2,
                "subsample": 0.5,
                "objective": "multi:softprob",
                "num_class": 3,
            },
        ),
    ),
)
def test_xgboost_objectives(cli, target, task, loss, parameters):
    y = TARGETS[target]
    dataset = GROUPS if task == "ranking" else {}
    if parameters.get("objective") == "survival:aft":
        dataset = {"label_lower_bound": y, "label_upper_bound": y}
    columns = NUMBERS if "multi_strategy" in parameters else X.columns
    booster = xgboost(X[columns], y, dataset=dataset, **parameters)
    model = imported(cli, booster)
    assert task_and_loss(cli) == (task, loss)
    assert_close(responses(model, NEW).squeeze(), booster.predict(matrix(NEW[columns])), SINGLE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "task", "loss", "parameters"),
    cases(
        ("value", "regression", "squared_error", {"loss_function": "RMSE"}),
        ("value", "regression", "absolute_error", {"loss_function": "MAE"}),
        ("value", "regression", "quantile", {"loss_function": "Quantile:alpha=0.2"}),
        ("value", "regression", "huber", {"loss_function": "Huber:delta=2"}),
        ("value", "regression", "custom", {"loss_function": "MultiQuantile:alpha=0.4,0.5"}),
        ("amount", "regression", "custom", {"loss_function": "LogLinQuantile"}),
        ("amount", "regression", "custom", {"loss_function": "Cox"}),
        ("amount", "regression", "poisson", {"loss_function": "Poisson"}),
        ("amount", "regression", "tweedie", {"loss_function": "Tweedie:variance_power=1.3"}),
        ("values", "regression", "squared_error", {"loss_function": "MultiRMSE"}),
        ("flag", "binary", "log_loss", {"loss_function": "Logloss", "nan_mode": "Max"}),
        ("value", "binary", "log_loss", {"loss_function": "Logloss", "target_border": 0.5}),
        ("fraction", "binary", "log_loss", {"loss_function": "CrossEntropy"}),
        ("flags", "multilabel", "log_loss", {"loss_function": "MultiLogloss"}),
        ("class", "multiclass", "log_loss", {"loss_function": "MultiClass"}),
        ("flag", "binary", "log_loss", {"loss_function": "MultiClass", "depth": 3}),
        ("class", "multilabel", "log_loss", {"loss_function": "MultiClassOneVsAll"}),
        ("class", "ranking", "custom", {"loss_function": "YetiRank"}),
        ("value", "regression", "squared_error", {"grow_policy": "Lossguide"}),
        (
            "class",
            "multiclass",
            "log_loss",
            {"grow_policy": "Depthwise", "loss_function": "MultiClass"},
        ),
    ),
)
def test_catboost_objectives(cli, target, task, loss, parameters):
    kind = {"regression": "Regressor", "ranking": "Ranker"}.get(task, "Classifier")
    dataset = {"group_id": QUERIES} if task == "ranking" else None
    theirs = catboost(y=TARGETS[target], dataset=dataset, kind=f"CatBoost{kind}", **parameters)
    model = imported(cli, theirs)
    assert task_and_loss(cli) == (task, loss)
    expected = (theirs.predict_proba if kind == "Classifier" else theirs.predict)(NEW[NUMBERS])
    expected = expected[:, 1] if task == "binary" else expected
    assert_close(responses(model, NEW).squeeze(), expected)


def test_objectives_whose_predict_is_a_class_or_a_score(cli):
    booster = xgboost(y=CLASSES, objective="multi:softmax", num_class=3)
    assert list(imported(cli, booster).predict(NEW)) == list(booster.predict(matrix(NEW)))
    booster = xgboost(y=TARGETS["flag"], objective="binary:logitraw", base_score=0.3)
    assert_close(imported(cli, booster).predict_raw(NEW), booster.predict(matrix(NEW)), SINGLE)
    booster = lightgbm(y=TARGETS["flag"], objective="multiclass", num_class=2)
    assert_close(imported(cli, booster).predict_proba(NEW), booster.predict(NEW))
    booster = lightgbm(objective=lambda scores, _: (scores - SCORE, np.ones_like(scores)))
    assert_close(imported(cli, booster).predict(NEW), booster.predict(NEW))


def test_a_sum_of_catboost_models(cli):
    from catboost import sum_models

    parts = [catboost(y=TARGETS["flag"], loss_function="Logloss", depth=depth) for depth in (2, 3)]
    theirs = sum_models(parts, [0.3, 0.7])
    expected = theirs.predict(NEW[NUMBERS], "Probability")
    assert_close(imported(cli, theirs).predict_proba(NEW), expected)


def fine_table():
    """So many distinct values that a feature gets over 255 thresholds."""
    random = np.random.default_rng(2)
    X = random.normal(size=(3000, 2)) * (random.random((3000, 2)) > 0.1)
    X[:300, 1] = np.nan
    return X, np.sin(40 * X[:, 0]) + np.nan_to_num(X[:, 1], nan=3) + 2 * (X[:, 0] == 0)


def assert_many_thresholds(model):
    assert len(set(re.findall(r"x0\W* <= (\S+)", model.dump()))) > 255


@pytest.mark.slow
@pytest.mark.parametrize(
    "missing", [{}, {"use_missing": False}, {"zero_as_missing": True}], ids=str
)
def test_lightgbm_at_and_next_to_thresholds(cli, missing):
    booster = lightgbm(*fine_table(), rounds=25, num_leaves=60, max_bin=2000, **missing)
    model = imported(cli, booster)
    assert_many_thresholds(model)
    lines = booster.model_to_string().splitlines()
    thresholds = " ".join(line[10:] for line in lines if line.startswith("threshold=")).split()
    thresholds = np.unique(np.array(thresholds, float).clip(-1e30, 1e30))
    extremes = np.array(np.meshgrid(*[[np.inf, -np.inf, np.nan, 0, 1e-36, -1e-36]] * 2))
    rows = np.vstack([around(thresholds, 2), extremes.reshape(2, -1).T])
    assert_close(model.predict(rows), booster.predict(rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [{"tree_method": "exact", "gamma": 0.3}, {"max_bin": 2000}], ids=str
)
def test_xgboost_at_and_next_to_thresholds(cli, method):
    booster = xgboost(*fine_table(), rounds=25, max_depth=8, eta=0.15, **method)
    model = imported(cli, booster)
    assert_many_thresholds(model)
    learner = json.loads(booster.save_raw("json"))["learner"]
    trees = learner["gradient_booster"]["model"]["trees"]
    assert ("gamma" in method) == any(tree["tree_param"]["num_deleted"] != "0" for tree in trees)
    rows = around(booster.trees_to_dataframe().Split.dropna().unique(), 2)
    # The sum of XGBoost's own leaves, without the rounding of its additions.
    leaves = booster.predict(matrix(rows), pred_leaf=True).astype(int).T
    values = [
        np.float32(tree["split_conditions"])[at] for tree, at in zip(trees, leaves, strict=True)
    ]
    base = np.float32(learner["learner_model_param"]["base_score"].strip("[]"))
    assert_close(model.predict(rows), base + np.sum(values, axis=0, dtype=float))


@pytest.mark.slow
@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
def test_catboost_at_and_next_to_thresholds(cli, nan_mode):
    theirs = catboost(*fine_table(), rounds=120, depth=6, border_count=2000, nan_mode=nan_mode)
    theirs.set_scale_and_bias(0.5, [3])
    model = imported(cli, theirs)
    assert_many_thresholds(model)
    borders = np.concatenate(list(theirs.get_borders().values()))
    rows = np.vstack([around(borders[abs(borders) < 1e30], 2), [[np.inf] * 2, [-np.inf] * 2]])
    assert_close(model.predict(rows), theirs.predict(rows))


@pytest.fixture(scope="module")
def shops():
    random = np.random.default_rng(3)
    numbers = random.integers(0, 2000, 8000)
    shop = pd.Categorical(np.where(numbers < 50, None, [f"shop {n}" for n in numbers]))
    X = pd.DataFrame({"shop": shop, "size": random.normal(size=8000)})
    return X, np.sin(numbers) * X["size"] + np.cos(numbers) + 2 * (numbers < 50)


@pytest.mark.slow
def test_thousands_of_levels(cli, shops):
    X, y = shops
    booster = lightgbm(X, y, rounds=12, num_leaves=30, min_data_in_bin=1)
    new = X.assign(shop=X.shop.cat.add_categories("new").mask(X.index < 9, "new"))
    assert_close(responses(imported(cli, booster), new), booster.predict(new))
    booster = xgboost(X, y, rounds=12)
    assert_close(imported(cli, booster).predict(X), booster.predict(matrix(X)), SINGLE)


def test_integer_codes_and_the_levels_given_for_them(cli):
    coded = X[["size", "plan"]].assign(plan=X.plan.cat.codes.replace(-1, np.nan)).to_numpy()
    new = np.column_stack([np.linspace(-2, 2, 70), np.tile([0, 1, 2, 3, 4, 99, np.nan], 10)])
    booster = xgboost(coded, dataset={"feature_types": ["q", "c"]})
    model = imported(cli, booster)
    assert codes(model) == ["category_codes"]
    assert_close(model.predict(new), booster.predict(matrix(new, feature_types=["q", "c"])), SINGLE)

    booster = lightgbm(coded, dataset={"categorical_feature": [1]})
    new[0, 1] = -3
    assert_close(responses(imported(cli, booster), new), booster.predict(new))
    model = imported(cli, booster, "--feature-names", "size,plan", "--categories", "plan=d,b,c,a")
    assert not model.notes
    assert_close(model.predict(X), booster.predict(coded))
    assert "has 1 level, and a split on the code" in refusal(cli, booster, "--categories", "x1=d")


def test_levels_that_xgboost_may_have_cut_short_must_be_given(cli):
    levels = ["Málaga, Spain", "Oslo", "Rome", "York"]
    table = X.assign(plan=X.plan.cat.rename_categories(levels))
    booster = xgboost(table)
    assert 'levels of column "plan" cannot be read' in refusal(cli, booster)
    model = imported(cli, booster, "--categories", f"plan={json.dumps(levels)}")
    assert_close(model.predict(table), booster.predict(matrix(table)), SINGLE)


def test_pandas_categories_are_found_among_other_columns(cli):
    grade = pd.cut(SCORE, [-99, -1, 1, 99], labels=["low", "mid", "high"])
    table = X.assign(constant=pd.Categorical(["only"] * len(X)), grade=grade, last=X.plan)
    booster = lightgbm(table)
    model = imported(cli, booster)
    assert (roles(model)["grade"], codes(model)) == ("numeric", ["categories_matched"])
    assert_close(model.predict(table), booster.predict(table))

    table = pd.DataFrame({"rooms": np.arange(len(X)) % 3, "grade": grade})
    booster = lightgbm(table)
    assert 'It may be "rooms" or "grade"' in refusal(cli, booster)
    model = imported(cli, booster, "--categories", "grade=low,mid,high")
    assert_close(model.predict(table), booster.predict(table))


def test_early_stopping_is_followed_as_the_library_follows_it(cli):
    from xgboost import XGBRegressor

    theirs = XGBRegressor(n_estimators=50, learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    numbers = X[NUMBERS]
    theirs.fit(numbers[:300], SCORE[:300], eval_set=[(numbers[300:], SCORE[300:])], verbose=0)
    model, booster = imported(cli, theirs), theirs.get_booster()
    assert model.rounds == booster.num_boosted_rounds() - 3
    assert_close(model.predict(NEW), theirs.predict(NEW[NUMBERS]), SINGLE)
    model = imported(cli, booster)
    assert codes(model) == ["best_iteration"]
    assert_close(model.predict(NEW), booster.predict(matrix(NEW[NUMBERS])), SINGLE)
    forest = lightgbm(boosting="rf", feature_fraction=0.6)
    model = imported(cli, forest, "--rounds", 2)
    assert_close(model.predict(NEW), forest.predict(NEW, num_iteration=2))


def test_a_target_of_words_is_told_to_name_the_classes(cli):
    model = imported(cli, lightgbm(y=TARGETS["flag"], objective="binary"))
    with pytest.raises(tabmill.DataError, match="import it with --classes"):
        model.evaluate(NEW[:2].assign(target=["stayed", "left"]))
    with pytest.raises(tabmill.DataError, match="Correct or remove the row"):
        model.evaluate(NEW[:2].assign(target=[1, 7]), strict=True)


def test_classes_are_given_in_the_librarys_order(cli):
    booster = lightgbm(y=CLASSES, objective="multiclass", num_class=3)
    model = imported(cli, booster, "--classes", "low,mid,high")
    assert list(model.classes) == ["high", "low", "mid"]
    assert_close(model.predict_proba(NEW), booster.predict(NEW)[:, [2, 0, 1]])
    assert list(imported(cli, booster, "--classes", "-1,10,2").classes) == [-1, 2, 10]

    booster = lightgbm(y=TARGETS["flag"], objective="binary")
    model = imported(cli, booster, "--classes", "stayed,left")
    assert model.positive == "left"
    assert list(model.predict(NEW)) == list(np.where(booster.predict(NEW) > 0.5, "left", "stayed"))
    assert_close(model.predict_raw(NEW), booster.predict(NEW, raw_score=True))


@pytest.mark.parametrize(
    ("y", "parameters"),
    [
        (np.where(SCORE > 0, "yes", "no"), {"class_names": ["yes", "no"]}),
        (SCORE > 0, {}),
        (np.array(["low", "mid", "high"])[CLASSES], {"class_names": ["mid", "low", "high"]}),
        (2 * CLASSES, {"classes_count": 6}),
    ],
    ids=["reversed", "booleans", "unsorted", "absent"],
)
def test_catboost_keeps_its_classes_and_threshold(cli, y, parameters):
    theirs = catboost(y=y, kind="CatBoostClassifier", **parameters)
    if len(set(y)) == 2:
        theirs.set_probability_threshold(0.3)
    assert list(imported(cli, theirs).predict(NEW)) == list(theirs.predict(NEW[NUMBERS]).ravel())


@pytest.mark.slow
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_contributions_are_the_librarys_shap_values(cli, library):
    if library == "lightgbm":
        theirs = lightgbm(y=CLASSES, objective="multiclass", num_class=3, zero_as_missing=True)
        expected = theirs.predict(NEW, pred_contrib=True).reshape(len(NEW), 3, -1)
    elif library == "xgboost":
        theirs = xgboost(y=CLASSES, objective="multi:softprob", num_class=3)
        expected = theirs.predict(matrix(NEW), pred_contribs=True)
    else:
        from catboost import Pool

        # Trees this deep have leaves that no training row reached.
        theirs = catboost(y=CLASSES, loss_function="MultiClass", depth=7)
        trees = json.loads(save(theirs, cli.folder).read_text())["oblivious_trees"]
        assert 0 in trees[0]["leaf_weights"]
        expected = theirs.get_feature_importance(Pool(NEW[NUMBERS]), "ShapValues", thread_count=1)
    explanation = imported(cli, theirs).explain(NEW)
    tolerance = SINGLE if library == "xgboost" else 1e-9
    assert_close(explanation.values, expected[:, :, :-1].transpose(0, 2, 1), tolerance)
    assert_close(np.broadcast_to(explanation.base, (len(NEW), 3)), expected[:, :, -1], tolerance)


@pytest.mark.slow
def test_onnx_keeps_zero_with_the_missing_values(cli):
    import onnxruntime

    table, y = fine_table()
    table = pd.DataFrame({"a": table[:, 0], "b": table[:, 1], "plan": np.resize(X.plan, len(y))})
    table = table.astype({"plan": "category"})
    y = y + (table.plan == "a")
    booster = lightgbm(table, y, rounds=25, num_leaves=60, max_bin=2000, zero_as_missing=True)
    imported(cli, booster)
    trees = cli("explain", "model.tabmill", "--trees").stdout
    assert re.search(r"<= -1\S+e-35 or > 1\S+e-35 and <= ", trees)
    cli("export", "model.tabmill", "-o", "model.onnx")
    inputs = {name: table[[name]].to_numpy() for name in "ab"}
    inputs["plan"] = table[["plan"]].astype(object).fillna("").to_numpy()
    session = onnxruntime.InferenceSession(cli.folder / "model.onnx")
    assert_close(session.run(["prediction"], inputs)[0].ravel(), booster.predict(table))
