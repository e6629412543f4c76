"""What all transparent families promise: the table is the model, and constraints hold."""

import io
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from conftest import codes, customers, explained_score, run
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import tabmill

FAMILIES = ["glm", "scorecard", "rulefit", "additive"]


def holds(condition, cells):
    """A condition as the manual says to read it."""
    found = cells.isna() & condition.endswith("missing")
    condition = condition.removesuffix("missing").removesuffix(" or ")
    if condition.startswith("in "):
        return found | cells.isin(json.loads(condition[3:]))
    if condition in ("", "present"):
        return found | (cells.notna() & bool(condition))
    tests = [comparison.split() for comparison in condition.split(" and ")]
    passed = [cells > float(edge) if sign == ">" else cells <= float(edge) for sign, edge in tests]
    return found | np.all(passed, axis=0)


def multiple(family, line, frame):
    if line.term == "(intercept)":
        return np.ones(len(frame))
    if family in ("glm", "rulefit") and pd.notna(line.if_missing):
        values = frame[line.term].fillna(line.if_missing)
        return values.clip(line.low, line.high) if family == "rulefit" else values
    if family == "glm":
        cells = frame[line.term]
        return cells.isna() if line.level == "(missing)" else cells == line.level
    if family == "rulefit":
        clauses = [clause.strip("()").split(" ", 1) for clause in line.term.split(" AND ")]
    else:
        clauses = [(line.term, line.level), (line.get("with"), line.get("with_level"))]
    return np.all(
        [holds(condition, frame[name]) for name, condition in clauses if pd.notna(name)], axis=0
    )


def crossed(rows=1500, seed=0):
    """With a pair of columns that matter only together."""
    frame = customers(rows, seed)
    random = np.random.default_rng(seed + 9)
    frame["a"], frame["b"] = random.normal(size=(2, rows)).round(2)
    return frame.assign(y=np.where((frame.a > 0.5) & (frame.b < 0), "yes", frame.y))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:column .* far outside its range")
@pytest.mark.parametrize("family", FAMILIES)
def test_the_written_table_applied_by_hand_gives_the_prediction(cli, family):
    train, new = crossed(), crossed(300, seed=1)
    new.loc[:9, "age"], new.loc[10:19, "plan"], new.loc[20:29, "a"] = np.nan, None, 50
    train.to_csv(cli.folder / "train.csv", index=False)
    cli("fit", "train.csv", "--target", "y", "--transparent", "--models", family)
    cli("explain", "train.tabmill", "-o", "terms.csv")
    lines, model = pd.read_csv(cli.folder / "terms.csv"), tabmill.load(cli.folder / "train.tabmill")
    assert len(lines) == len(model.explain().terms)
    key = "score" if "score" in lines else "coefficient"
    parts = np.array([multiple(family, line, new) for _, line in lines.iterrows()], dtype=float)
    assert_allclose(expit(lines[key].to_numpy() @ parts), model.predict_proba(new)[:, 1], 1e-9)
    if family == "scorecard":
        points = lines.points.to_numpy() @ parts
        assert_array_equal(points, model.predict_points(new))
        assert_allclose(model.predict_proba(new)[:, 1], 1 / (1 + 50 * 2 ** ((points - 600) / 20)))
    if family == "additive":
        assert {"a", "b"} in [{line.term, line["with"]} for _, line in lines.iterrows()]
    assert lines.term[1] in cli("explain", "train.tabmill").stdout


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_it_learns_repeats_and_explains_itself(family):
    train, new = crossed(), crossed(2000, seed=1)
    model = tabmill.fit(train, "y", models=family, n_jobs=1)
    assert model.fingerprint == tabmill.fit(train, "y", models=family, n_jobs=3).fingerprint
    scores, held = model.evaluate(new), model.leaderboard[0]
    assert scores["roc_auc"] > 0.87
    assert held["score"] == pytest.approx(scores["log_loss"], abs=0.04)
    copy, explanation = pickle.loads(pickle.dumps(model)), model.explain(new)
    assert copy.explain().terms == explanation.terms
    row = new.drop(columns="y").iloc[3].to_dict()
    assert_array_equal(copy.predict_proba(row)[0], model.predict_proba(new)[3])
    assert_allclose(explained_score(explanation), model.predict_raw(new), atol=1e-9)
    assert next(iter(explanation.importance)) == "age"
    assert "The whole model" in model.report()


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_monotone_holds_against_the_data(family):
    frame = crossed()
    frame["y"] = np.where(frame.age.between(55, 65), "no", frame.y)
    model = tabmill.fit(frame, "y", models=family, monotone={"age": "up", "a": "down"})
    for column, grid, sign in [("age", range(10, 90), 1), ("a", np.linspace(-3, 3, 40), -1)]:
        sweeps = np.array(
            [model.predict_raw(frame[:60].assign(**{column: value})) for value in grid]
        )
        assert (sign * np.diff(sweeps, axis=0) >= -1e-12).all()
    assert model.explain().importance["age"] > 0.1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["glm", "rulefit", "additive"])
def test_counts_follow_their_exposure_and_classes_may_be_many(family):
    frame, random = customers(2000), np.random.default_rng(3)
    claims = frame.assign(years=random.uniform(0.2, 3, 2000), rate=np.exp(frame.age / 40 - 1))
    claims["y"], rates = random.poisson(claims.years * claims.rate), claims.pop("rate")
    model = tabmill.fit(claims, "y", models=family, loss="poisson", exposure="years")
    assert np.abs(model.predict(claims) / claims.years / rates - 1).mean() < 0.08
    bands = frame.assign(y=np.digitize(frame.age + random.normal(0, 3, 2000), [35, 60]).astype(str))
    assert tabmill.fit(bands, "y", models=family).leaderboard[0]["scores"]["accuracy"] > 0.88


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_noise_gets_no_score(family):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500, 30))).add_prefix("x")
    frame["level"], y = random.integers(0, 150, 500).astype(str), random.integers(0, 2, 500)
    model = tabmill.fit(frame, y, models=family, roles={"level": "categorical"})
    assert roc_auc_score(y, model.oof[:, 1]) < 0.57


def test_a_scorecards_bins_go_one_way_and_its_points_against_the_positive_class():
    card = tabmill.ScorecardClassifier(positive="no", base_points=300, base_odds=1, max_bins=5)
    frame = customers(3000)
    ages = pd.DataFrame(card.fit(frame.drop(columns="y"), frame.y).terms_).query("term == 'age'")
    assert len(ages) == 6
    assert (np.diff(ages.points[1:]) > 0).all()
    assert ages.up_to.dropna().mod(1).eq(0).all()
    points = card.predict_points(frame)
    assert_array_equal(card.predict(frame)[points != 300] == "yes", points[points != 300] > 300)
    with pytest.raises(tabmill.ParameterError, match="for two classes"):
        tabmill.fit(frame, "age", models="scorecard")


def test_the_bands_of_a_curve_mostly_cover_the_true_one():
    random = np.random.default_rng(0)
    X = random.uniform(-3, 3, (4000, 2))
    model = tabmill.AdditiveRegressor().fit(X, np.sin(X[:, 0]) + random.normal(0, 0.5, 4000))
    curve = pd.DataFrame(model.terms_).query("term == 'x0'").dropna(subset=["above", "up_to"])
    curve = curve[curve["with"].isna()]
    misses = (curve.score - np.sin((curve.above + curve.up_to) / 2)).abs()
    assert misses.max() < 0.15
    assert 0.7 < (misses < 2 * curve.error).mean() < 1


@pytest.mark.slow
def test_the_transparent_run_gives_one_plain_model_and_its_cost():
    frame = crossed().assign(when=pd.date_range("2024", periods=1500))
    model = tabmill.fit(frame, "y", transparent=True)
    chosen, *others = model.leaderboard
    assert {entry["name"] for entry in model.leaderboard} == {*FAMILIES, "boost"}
    assert chosen["score"] <= min(entry["score"] for entry in others if entry["name"] != "boost")
    assert [entry["weight"] for entry in model.leaderboard] == [1, 0, 0, 0, 0]
    [note] = [note["message"] for note in model.notes if note["code"] == "transparency_cost"]
    booster = next(entry["score"] for entry in others if entry["name"] == "boost")
    stated = re.search(r"costs ([\d.]+)%", note)
    cost = max(0, 100 * (chosen["score"] / booster - 1))
    assert float(stated[1] if stated else 0) == pytest.approx(cost, abs=0.06)
    assert model.explain().terms[0]["term"] == "(intercept)"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"order_by": "age"}, {"valid": customers(200, 1)}, {"time_limit": 60}]
)
def test_the_transparent_run_takes_other_splits(frame, options, clock):
    clock(0)
    model = tabmill.fit(frame, "y", transparent=True, **options)
    assert (len(model.leaderboard), model.leaderboard[0]["family"] in FAMILIES) == (5, True)
    assert "learner_failed" not in codes(model)


def test_what_is_not_transparent_is_refused(frame):
    for options, message in [({"models": "mlp"}, "not transparent"), ({"loss": "huber"}, "huber")]:
        with pytest.raises(tabmill.ParameterError, match=message):
            tabmill.fit(frame, "age", transparent=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["scorecard", "boost"])
def test_reasons_are_the_largest_contributions_towards_the_positive_class(cli, frame, family):
    cli("fit", "train.csv", "--target", "y", "--models", family)
    written = pd.read_csv(
        io.StringIO(cli("predict", "train.tabmill", "train.csv", "--reasons=2").stdout)
    )
    model = tabmill.load(cli.folder / "train.tabmill")
    explanation = model.explain(frame)
    pushes = pd.DataFrame(explanation.values, columns=explanation.feature_names)
    largest = [row[row > 0].nlargest(2).to_dict() for _, row in pushes.iterrows()]
    assert model.reasons(frame, 2) == largest
    assert {len(reasons) for reasons in largest} == {0, 1, 2}
    assert written.reason_1.fillna("").tolist() == [next(iter(row), "") for row in largest]
    seconds = np.sort(explanation.values)[:, -2]
    assert_allclose(written.effect_2, np.where(seconds > 0, seconds, np.nan))
    assert ("points" in written) == (family == "scorecard")


@pytest.mark.slow
def test_a_wide_table_has_a_bounded_search_for_pairs():
    script = """
        X = np.random.default_rng(0).normal(size=(500, 10_000))
        model = tabmill.fit(X, X[:, 7] + X[:, 9] ** 2, models="additive")
        print(*sorted(list(model.explain().importance)[:2]), status("VmHWM") < 1_000_000)
    """
    assert run(script) == ["x7", "x9", "True"]


def test_one_rule_is_given_its_whole_effect(frame):
    y = 5.0 * (frame.plan == "a") + np.random.default_rng(0).normal(size=len(frame))
    model = tabmill.RuleFitRegressor(max_terms=1).fit(frame.drop(columns="y"), y)
    [_, rule] = model.terms_
    assert (rule["term"][:7], abs(rule["coefficient"])) == ("plan in", pytest.approx(5, abs=0.4))


def test_explain_and_the_report_give_the_reasons_of_a_tables_rows(cli, frame):
    cli("fit", "train.csv", "--target", "y", "--models", "additive")
    model = tabmill.load(cli.folder / "train.tabmill")
    written = pd.read_csv(io.StringIO(cli("explain", "train.tabmill", "train.csv").stdout))
    assert written.reason_1.fillna("").tolist() == [next(iter(r), "") for r in model.reasons(frame)]
    row = written.reason_1[:20].first_valid_index()
    assert (
        f"<td>{row + 1}</td><td>{model.predict(frame)[row]}</td><td>{written.reason_1[row]}: "
        in model.report(X=frame)
    )


def test_the_reasons_of_a_number_all_point_the_way_that_it_differs_from_the_average(frame):
    model = tabmill.fit(frame, "age", models="glm")
    differences = model.explain(frame).values.sum(axis=1)
    signs = [set(np.sign(list(reasons.values()))) for reasons in model.reasons(frame)]
    assert signs == [{sign} for sign in np.sign(differences)]


@pytest.mark.parametrize("family", ["scorecard", "rulefit", "additive", "boost"])
@pytest.mark.parametrize("answers", [["no", "yes"], [False, True]])
def test_a_column_of_yes_and_no_reads_as_such(frame, family, answers):
    frame["member"] = np.array(answers)[(frame.pop("age") > 45).astype(int)]
    terms = str(tabmill.fit(frame[["member", "y"]], "y", models=family).explain().terms)
    assert "is yes" in terms or "is no" in terms
    assert "> 0" not in terms
    assert "<= 0" not in terms


def test_a_scorecard_keeps_a_rare_flag_only_if_it_is_decisive():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((2000, 2)) < 0.015, columns=["defaulted", "twin"])
    frame["y"] = random.random(2000) < np.where(frame.defaulted, 0.9, 0.1)
    terms = tabmill.fit(frame, "y", models="scorecard").explain().terms
    assert {term["term"] for term in terms} == {"(intercept)", "defaulted"}
