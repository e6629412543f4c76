"""What `tabmill import` refuses, and what the other commands make of its models."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from imported_models import (
    NEW,
    NUMBERS,
    TARGETS,
    X,
    assert_close,
    catboost,
    imported,
    lightgbm,
    refusal,
    save,
    xgboost,
)

import tabmill


@pytest.mark.slow
def test_python_imports_a_model_and_predicts_a_frame_with_its_own_names(tmp_path):
    table = X.rename(columns={"size": "floor area"})
    booster = lightgbm(table, TARGETS["flag"], objective="binary")
    path = save(booster, tmp_path)
    model = tabmill.import_model(path, target="churn", classes=np.array(["no", "yes"]), rounds=4)
    assert (model.target, list(model.classes), model.rounds) == ("churn", ["no", "yes"], 4)
    expected = booster.predict(table, num_iteration=4)
    assert_close(model.predict_proba(table.iloc[:, ::-1].assign(other=1))[:, 1], expected)
    assert model.predict_proba(table.iloc[0].to_dict())[0, 1] == pytest.approx(expected[0])
    student = model.distill(table, params={"boost.n_estimators": 30})
    assert np.corrcoef(student.predict_proba(table)[:, 1], expected)[0, 1] > 0.98
    with pytest.raises(tabmill.ParameterError, match="Save it with save_model"):
        tabmill.import_model(booster)
    with pytest.raises(tabmill.ParameterError, match="Give a list"):
        tabmill.import_model(path, classes="no,yes")


@pytest.mark.slow
def test_the_other_commands_take_an_imported_model(cli):
    table = X.rename(columns={"size": "floor area"})
    booster = lightgbm(table, TARGETS["flag"], objective="binary")
    churn = np.where(TARGETS["flag"], "yes", "no")
    table.assign(churn=churn).to_csv(cli.folder / "rows.csv", index=False)
    said = cli("import", save(booster, cli.folder), "--target", "churn", "--classes", "no,yes")
    assert (
        "binary model of churn (2 classes), with 5 columns, imported from LightGBM" in said.stdout
    )

    cli("predict", "model.tabmill", "rows.csv", "--reasons", 2, "-o", "out.csv")
    assert_close(pd.read_csv(cli.folder / "out.csv").p_yes, booster.predict(table))
    accuracy = np.mean((booster.predict(table) > 0.5) == TARGETS["flag"])
    scores = cli.json("evaluate", "model.tabmill", "rows.csv")["scores"]
    assert scores["accuracy"] == pytest.approx(accuracy)
    assert cli.json("inspect", "model.tabmill")["imported_from"] == "LightGBM"
    assert "fit time" not in cli("inspect", "model.tabmill").stdout
    gains = booster.feature_importance("gain")
    importance = cli.json("explain", "model.tabmill")["importance"]
    found = [importance[name] for name in booster.feature_name()]
    assert found == pytest.approx(gains / gains.sum(), rel=1e-4)

    cli("report", "model.tabmill", "rows.csv")
    page = (cli.folder / "model.html").read_text()
    assert all(text in page for text in ("Trained by LightGBM", "On the given table", "Effects"))
    assert not any(text in page for text in ("Leaderboard", "Device plan", "The checks gave"))
    assert "Effects" not in cli("report", "model.tabmill", "-o", "-").stdout
    drift = cli("check", "rows.csv", "--model", "model.tabmill", status=2)
    assert "does not describe the training table" in drift.stderr


def test_training_continues_from_an_imported_model(cli):
    booster = lightgbm(y=TARGETS["flag"], objective="binary")
    first = imported(cli, booster)
    more = {"boost.n_estimators": 3, "boost.early_stopping": False}
    model = tabmill.fit(X.assign(target=TARGETS["flag"]), init_model=first, params=more)
    assert model.rounds == 9
    assert_close(model.predict_raw(NEW, rounds=6), booster.predict(NEW, raw_score=True))


@pytest.mark.parametrize(
    ("train", "named"),
    [
        (lambda: lightgbm(linear_tree=True), "linear trees are not supported"),
        (lambda: lightgbm(reg_sqrt=True), '"regression with reg_sqrt" is not supported'),
        (
            lambda: lightgbm(y=TARGETS["fraction"], objective="cross_entropy_lambda"),
            '"cross_entropy_lambda" is not supported',
        ),
        (lambda: xgboost(X[NUMBERS], booster="gblinear", verbosity=0), "gblinear is not supported"),
        (lambda: xgboost(y=TARGETS["flag"], objective="binary:hinge"), '"binary:hinge" is not'),
        (
            lambda: xgboost(y=TARGETS["flags"], objective="count:poisson"),
            '"count:poisson" with 2 outputs is not',
        ),
        (lambda: catboost(loss_function="RMSEWithUncertainty"), '"RMSEWithUncertainty" is not'),
        (
            lambda: catboost(X[["size", "shop"]], dataset={"cat_features": ["shop"]}),
            'CTR splits, are not supported, and the model has "shop"',
        ),
    ],
)
def test_what_is_not_supported_is_refused_by_name(cli, train, named):
    assert named in refusal(cli, train())


def test_a_category_that_xgboost_split_as_a_number_is_refused_with_the_way_out(cli):
    booster = xgboost(X[NUMBERS])
    booster.feature_types = ["float", "float", "c"]
    assert '"count" is split as a number' in refusal(cli, booster)
    unnamed = booster.copy()
    unnamed.feature_names = None
    assert "feature 2 is split as a number" in refusal(cli, unnamed)
    booster.feature_types = None
    model = tabmill.import_model(save(booster, cli.folder))
    expected = booster.inplace_predict(NEW[NUMBERS])
    assert np.allclose(model.predict(NEW), expected, rtol=0, atol=1e-6)


def test_any_objective_can_give_its_raw_scores(cli):
    booster = lightgbm(reg_sqrt=True)
    assert_close(imported(cli, booster, "--raw").predict(NEW), booster.predict(NEW, raw_score=True))


def test_another_format_gets_the_line_that_saves_the_right_one(cli):
    folder = cli.folder
    xgboost().save_model(folder / "binary.ubj")
    xgboost().dump_model(folder / "dump.json", dump_format="json")
    catboost().save_model(str(folder / "binary.cbm"))
    (folder / "tree_info.json").write_text(json.dumps(lightgbm().dump_model()))
    (folder / "model.pkl").write_bytes(pickle.dumps(lightgbm()))
    (folder / "empty.txt").touch()
    imported(cli, lightgbm())
    for name, message in {
        "binary.ubj": 'save it with model.save_model("model.json")',
        "dump.json": "a dump from XGBoost",
        "binary.cbm": 'save it with model.save_model("model.json", format="json")',
        "tree_info.json": 'save it with booster.save_model("model.txt")',
        "model.pkl": "this is a pickle",
        "empty.txt": "this is an empty file",
        "train.csv": "not a model that can be imported",
        "model.tabmill": "a tabmill model already",
        "absent.txt": "cannot read absent.txt",
    }.items():
        assert message in refusal(cli, name), name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "edits"),
    [
        (
            lightgbm,
            {
                (r"left_child=\S+", "left_child=0"): "tree 0: two paths lead to the same node",
                (r"left_child=\S+", "left_child=11"): "a node that it does not have",
                (r"right_child=\S+", "right_child=-99"): "a node that it does not have",
                (r"split_feature=\d", "split_feature=5"): "a feature that the model does not have",
                (r"num_leaves=12", "num_leaves=4000000000"): "is 12 and not 4000000000",
                (r"leaf_value=\S+", "leaf_value=nan"): "not a finite number",
                (r"cat_boundaries=0 1", "cat_boundaries=0 999"): "a split lacks its categories",
                (r"iteration=1", "iteration=4000000000"): "do not make whole rounds",
                (r"max_feature_idx=4", "max_feature_idx=4000000000"): "a name and a range",
                (r"(?s)Tree=3.*", ""): "it ends early",
                (r"(?s)\[seed.*", ""): "it ends early",
                (r'"b", "c", "a"', '"b"'): "pandas_categorical does not suit",
            },
        ),
        (
            xgboost,
            {
                (r'"left_children":\[1', '"left_children":[0'): "two paths lead to the same node",
                (r'"left_children":\[1,', '"left_children":['): "its arrays differ in length",
                (r'"tree_info":\[0', '"tree_info":[7'): "do not make whole rounds",
                (r'"num_class":"0"', '"num_class":"4000000000"'): "outputs is out of range",
                (r'"5","num_target"', '"4000000000","num_target"'): "num_feature does not suit",
                (r'"categories_sizes":\[\d', '"categories_sizes":[999'): "are out of range",
                (r'"base_score":"[^"]*"', '"base_score":"[1,2]"'): "base_score does not suit",
                (r'"objective".*', ""): "EOF while parsing",
            },
        ),
        (
            catboost,
            {
                (r'"float_feature_index":\d', '"float_feature_index":3'): "a feature that the",
                (r'"leaf_values":\s*\[', '"leaf_values":[1,'): "as many leaves as its splits make",
                (r'"flat_feature_index":0', '"flat_feature_index":9'): "not numbered in order",
            },
        ),
    ],
    ids=["lightgbm", "xgboost", "catboost"],
)
def test_a_damaged_file_gets_its_cause(cli, train, edits):
    path = save(train(), cli.folder)
    text = path.read_text()
    for (pattern, replacement), cause in edits.items():
        path.write_text(re.sub(pattern, replacement, text, count=1))
        error = refusal(cli, path)
        assert cause in error, pattern
        assert "the file is damaged" in error, pattern


def test_options_that_do_not_suit_the_model_are_refused(cli):
    path = save(lightgbm(y=TARGETS["flag"], objective="binary"), cli.folder)
    for flags, message in {
        "--classes a,b,c": "the model has 2 classes",
        "--classes 1,1.0": "distinct labels",
        "--classes a,b --raw": "classes is for classification",
        "--target size": '"size" is a feature',
        "--target a --target b": "the model has 1 target",
        "--feature-names a,b": "the model has 5 features",
        "--feature-names a,b,c,d,a": 'two features are called "a"',
        "--categories plans=a": 'Did you mean "plan"?',
        "--categories plan": "Give COLUMN=A,B",
        "--categories plan=a,b,c,a": 'has the level "a" twice',
        "--rounds 7": "the model has 6 rounds",
        "--query q": "is for a ranking model",
    }.items():
        assert message in refusal(cli, path, *flags.split()), flags
    assert "is also an input" in cli("import", path, "-o", path, status=2).stderr
