"""What a Tsetlin machine says of itself is what it does."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, explained_score, roles
from numpy.testing import assert_allclose, assert_array_equal
from printed_rules import strength, votes

import tabmill
from tabmill import TsetlinClassifier, TsetlinRegressor

SMALL = {"n_clauses": 16, "epochs": 4, "early_stopping": False, "specificity": 4}


def mixed(rows=400, seed=0):
    X, random = customers(rows, seed), np.random.default_rng(seed)
    X["plan"] = X.plan.map({"a": 'the "basic" AND more', "b": "plus"})
    X["opted `in`"] = np.where(random.random(rows) < 0.1, np.nan, random.integers(0, 2, rows))
    X["since"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, rows), "D")
    X["NOT"] = random.integers(0, 5, rows)
    return X, X.pop("y")


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weighted": False, "max_literals": 3},
        {"coalesced": True, "clause_dropout": 0.2, "literal_dropout": 0.2},
        {"fuzzy_literals": 4, "max_literals": 12},
        {"encoder": "one_hot", "n_bits": 5},
        {"encoder": "threshold"},
        {"threshold": 2.5, "batch_size": 8},
    ],
    ids=str,
)
@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
def test_the_printed_rules_give_the_votes_and_the_scores(options, task):
    (X, y), (new, _) = mixed(), mixed(100, seed=1)
    y = {
        "binary": y,
        "multiclass": X.age // 25,
        "multilabel": pd.DataFrame({"old": X.age > 50, "left": y == "yes"}),
        "regression": X.age + 30.0 * (y == "yes"),
    }[task]
    kind = TsetlinRegressor if task == "regression" else TsetlinClassifier
    model = kind(**SMALL | options).fit(X, y).model_
    found, raw, explanation = model.predict_votes(new), model.predict_raw(new), model.explain(new)
    assert len(np.unique(found)) > 3
    assert_array_equal(votes(model, new), found)
    assert_allclose(explained_score(explanation), raw, atol=1e-9)
    assert sum(explanation.importance.values()) == pytest.approx(1)

    names = model.outputs if model.classes is None else list(map(str, model.classes))
    for fired, row_votes, scores in zip(model.rules(new[:40]), found, raw, strict=False):
        sums = [[(t["votes"], t["score"]) for t in fired if t["output"] == n] for n in names]
        counted, scored = np.array([np.sum(part or [(0, 0)], axis=0) for part in sums]).T
        assert_array_equal(counted, row_votes)
        assert_allclose(explanation.start + (scored.sum() if task == "binary" else scored), scores)
    assert_array_equal([model.predict_raw(new[n : n + 1])[0] for n in range(5)], raw[:5])
    assert_array_equal(model.predict(new[:1]), model.predict(new)[:1])


def test_a_column_of_yes_and_no_reads_as_such():
    X, y = mixed()
    X = X[["NOT"]].assign(member=X.age > 45)
    model = TsetlinClassifier(**SMALL).fit(X, y).model_
    assert any("member is " in term["rule"] for term in model.explain().terms)
    assert_array_equal(votes(model, X), model.predict_votes(X))


def test_support_and_precision_are_those_of_the_training_rows():
    X, y = mixed()
    for term in TsetlinClassifier(**SMALL).fit(X, y).model_.explain().terms:
        holds = strength(term, X) > 0
        is_right = (y == term["output"]) == (term["weight"] > 0)
        assert term["support"] == pytest.approx(holds.mean())
        assert term["precision"] == (pytest.approx(is_right[holds].mean()) if any(holds) else None)
    for term in TsetlinRegressor(**SMALL).fit(X, X.age**2).model_.explain().terms:
        if term["support"]:
            assert term["mean"] == pytest.approx((X.age**2)[strength(term, X) > 0].mean())


def test_a_rule_has_no_literal_that_another_implies(frame):
    y = frame.age.between(31, 60) & (frame.plan != "a")
    explanation = TsetlinClassifier(n_clauses=20).fit(frame.drop(columns="y"), y).model_.explain()
    for term in explanation.terms:
        assert max(term["rule"].count(literal) for literal in ("age >", "age <=", "spend >")) <= 1
        assert "plan =" not in term["rule"] or term["rule"].count("plan") == 1
    assert len({(term["output"], term["rule"]) for term in explanation.terms}) == len(
        explanation.terms
    )
    assert list(explanation.importance) == ["age", "plan", "spend"]
    assert any(
        re.search(r'age > \d\d AND age <= \d\d AND .*plan != "a"', t["rule"])
        for t in explanation.terms
    )


@pytest.mark.slow
def test_noisy_xor_is_learnt_and_its_rules_read_as_xor():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(0, 2, (10_000, 12)), columns=[*"abcdefghijkl"])
    y = X.a ^ X.b
    noisy = y[:5000] ^ (random.random(5000) < 0.4)
    options = {"vote_margin": 15, "specificity": 3.9, "epochs": 200, "early_stopping": False}
    model = TsetlinClassifier(n_clauses=20, **options).fit(X[:5000], noisy)
    assert model.score(X[5000:], y[5000:]) >= 0.95
    first = [term for term in model.model_.explain().terms if abs(term["weight"]) > 1][:4]
    for term in first:
        found = dict(re.findall(r"(\w) = (\d)", term["rule"]))
        is_one = (term["output"] == "true") == (term["weight"] > 0)
        assert (found.keys(), found["a"] != found["b"]) == ({"a", "b"}, is_one)
    assert len(first) == 4


@pytest.mark.parametrize(
    ("shape", "patch", "options"),
    [
        ((40,), (3,), {}),
        ((12, 2), (3,), {"encoder": "bit_planes"}),
        ((7, 8), (3, 2), {"fuzzy_literals": 3, "max_literals": 8}),
        ((6, 6, 3), (2, 2), {"coalesced": True}),
        ((4, 5, 4), (2, 2, 2), {"encoder": "one_hot"}),
    ],
    ids=str,
)
def test_the_rules_of_patches_give_the_votes(shape, patch, options):
    X = np.random.default_rng(0).integers(0, 4, (150, *shape))
    y = X.reshape(150, -1)[:, :2].sum(axis=1) % 3
    model = TsetlinClassifier(patch=patch, input_shape=shape, **SMALL | options).fit(X, y).model_
    assert_array_equal(votes(model, X, patch), model.predict_votes(X))
    explanation = model.explain(X[:9])
    assert_allclose(explained_score(explanation), model.predict_raw(X[:9]), atol=1e-9)
    assert_array_equal(model.predict_proba(X[:1]), model.predict_proba(X)[:1])


def reviews(rows, seed):
    random = np.random.default_rng(seed)
    fillers, y = [f"w{n}" for n in range(60)], random.integers(0, 2, rows)
    texts = [[*random.choice(fillers, 6), ["Dull,", "SCHÖN!"][label]] for label in y]
    texts = [" ".join(random.permutation(words)) for words in texts]
    return pd.DataFrame({"review": [None, *texts[1:]], "plan": "a b c", "y": y})


def test_prose_is_read_by_its_words(cli):
    train, new = reviews(300, 0), reviews(80, 1)
    model = tabmill.fit(train, "y", models="tsetlin", params={"tsetlin.n_clauses": 10})
    assert (roles(model), codes(model)[0]) == (
        {"review": "text", "plan": "categorical"},
        "read_as_text",
    )
    assert (model.predict(new) == new.y)[1:].all()
    assert_array_equal(votes(model, new), model.predict_votes(new))
    assert model.predict({"review": "so schön", "plan": "a b c"}).tolist() == [1]
    assert model.permutation_importance(new, metric="accuracy")[0]["importance"] > 0.3

    train.to_csv(cli.folder / "train.csv", index=False)
    fit = ("fit", "train.csv", "--target", "y", "--role", "review=text")
    made = cli.json(*fit, "--models", "tsetlin", "--set", "tsetlin.n_clauses=10")
    assert made["fingerprint"] == model.fingerprint
    words = TsetlinClassifier(encoder="words", **SMALL).fit(
        train[:30].drop(columns="y"), train.y[:30]
    )
    assert set(roles(words.model_).values()) == {"text"}


def test_the_command_line_prints_the_rules_and_those_behind_each_row(cli, frame):
    cli("fit", "train.csv", "--target", "y", "--models", "tsetlin", "--set", "tsetlin.n_clauses=20")
    model = tabmill.load(cli.folder / "train.tabmill")
    terms = model.explain().terms
    assert terms[0]["rule"] in cli("explain", "train.tabmill").stdout
    assert cli.json("explain", "train.tabmill")["terms"] == terms
    cli("explain", "train.tabmill", "-o", "rules.csv")
    assert pd.read_csv(cli.folder / "rules.csv").rule.tolist() == [term["rule"] for term in terms]
    fired = pd.read_csv(io.StringIO(cli("explain", "train.tabmill", "train.csv", "--rules").stdout))
    scores = fired.groupby("row").score.sum().reindex(frame.index + 1, fill_value=0)
    assert_allclose(model.explain().start + scores.to_numpy(), model.predict_raw(frame))


def test_another_family_has_no_votes(model, frame):
    with pytest.raises(tabmill.ParameterError, match="Fit the family tsetlin"):
        model.predict_votes(frame)
