"""What `evaluate` gives, beside scikit-learn, SciPy and sums by hand."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import customers, quick_fit
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp, sem
from sklearn import metrics

import tabmill

weighted_or_not = pytest.mark.parametrize("is_weighted", [False, True])


def weights(rows, is_weighted):
    return np.random.default_rng(5).integers(1, 5, rows) if is_weighted else None


def policies(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.uniform(18, 80, rows),
            "zone": random.choice(["a", "b", "c"], rows),
            "years": random.uniform(0.1, 2, rows),
        }
    )
    rate = np.exp((50 - frame.age) / 30 + 0.8 * (frame.zone == "c"))
    return frame.assign(y=random.poisson(rate * frame.years))


def claims_model(**options):
    return tabmill.fit(policies(), "y", models="glm", loss="poisson", exposure="years", **options)


@weighted_or_not
@pytest.mark.parametrize("positive", ["yes", "no"])
def test_metrics_of_two_classes_are_those_of_scikit_learn(positive, is_weighted):
    model, test = quick_fit(customers(), positive=positive), customers(500, 1)
    weight = weights(500, is_weighted)
    found = model.evaluate(test, weight=weight, threshold=0.3, cost={"yes": 4})
    score = model.predict_proba(test)[:, list(model.classes).index(positive)]
    predicted, is_positive = model.predict(test, threshold=0.3), test.y == positive
    auc = metrics.roc_auc_score(is_positive, score, sample_weight=weight)
    scores = np.repeat(score, 1 if weight is None else weight)
    is_repeated = np.repeat(is_positive.to_numpy(), 1 if weight is None else weight)
    expected = {
        name: function(test.y, predicted, pos_label=positive, sample_weight=weight)
        for name, function in [
            ("precision", metrics.precision_score),
            ("recall", metrics.recall_score),
            ("f1", metrics.f1_score),
        ]
    } | {
        "roc_auc": auc,
        "gini": 2 * auc - 1,
        "ks": ks_2samp(scores[is_repeated], scores[~is_repeated]).statistic,
        "accuracy": metrics.accuracy_score(test.y, predicted, sample_weight=weight),
        "expected_cost": np.average(
            (predicted != test.y) * np.where(test.y == "yes", 4, 1), weights=weight
        ),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    confusion = metrics.confusion_matrix(test.y, predicted, sample_weight=weight)
    assert_allclose(found.confusion, confusion)


@weighted_or_not
def test_metrics_of_three_classes_are_those_of_scikit_learn(is_weighted):
    model, test = quick_fit(customers(), "plan"), customers(500, 1)
    weight = weights(500, is_weighted)
    found, predicted = model.evaluate(test, weight=weight), model.predict(test)
    macro = metrics.precision_recall_fscore_support(
        test.plan, predicted, average="macro", sample_weight=weight
    )
    auc = metrics.roc_auc_score(
        test.plan, model.predict_proba(test), multi_class="ovr", sample_weight=weight
    )
    names = ["precision", "recall", "f1", "roc_auc"]
    assert [found[name] for name in names] == pytest.approx([*macro[:3], auc])
    confusion = metrics.confusion_matrix(test.plan, predicted, sample_weight=weight)
    assert_allclose(found.confusion, confusion)


def test_the_costs_of_training_are_saved_and_evaluated(frame):
    model = pickle.loads(pickle.dumps(quick_fit(frame, cost={"yes": 5})))
    found = model.evaluate(frame)
    [[_, false_positives], [false_negatives, _]] = found.confusion
    assert found.threshold == pytest.approx(1 / 6)
    assert found["expected_cost"] == pytest.approx((false_positives + 5 * false_negatives) / 600)
    assert pickle.loads(pickle.dumps(found)).lift == found.lift


def test_deciles_are_tenths_of_the_rows_in_the_order_of_their_probability(frame):
    model, test = tabmill.fit(frame, "y", models="glm"), customers(900, 1).dropna()[:500]
    ranked = test.assign(p=model.predict_proba(test)[:, 1], y=test.y == "yes")
    deciles = ranked.sort_values("p", ascending=False).groupby(np.arange(500) // 50)
    lift = pd.DataFrame(model.evaluate(test).lift)
    assert_allclose(lift.actual, deciles.y.sum(), atol=1e-9)
    assert_allclose(lift.expected, deciles.p.sum())
    assert_allclose(lift.lift, deciles.y.mean() / ranked.y.mean(), atol=1e-9)
    assert_allclose(lift.gain, deciles.y.sum().cumsum() / ranked.y.sum())


def test_each_of_three_classes_has_its_deciles_against_the_rest(frame):
    model, test = tabmill.fit(frame, "plan", models="glm"), customers(900, 1).dropna()[:500]
    found, probabilities = model.evaluate(test), model.predict_proba(test)
    assert len(found.class_lift) == 3
    for index, name in enumerate(model.classes):
        is_of_class = (test.plan == name).to_numpy()[np.argsort(-probabilities[:, index])]
        gains = is_of_class.reshape(10, 50).sum(axis=1).cumsum() / is_of_class.sum()
        assert_allclose(pd.DataFrame(found.class_lift[index]).gain, gains)


def test_tied_rows_give_deciles_that_do_not_depend_on_their_order(frame):
    model = tabmill.fit(frame[["plan", "y"]], "y", models="glm")
    one, other = (
        pd.DataFrame(model.evaluate(rows).lift) for rows in (frame, frame.sort_values("y"))
    )
    assert_allclose(one, other)
    assert_allclose(one.rows, 60)


@weighted_or_not
def test_amounts_are_ranked_by_their_rate_and_weighted_by_exposure(is_weighted):
    model, test = claims_model(), policies(1000, 1)
    weight = weights(1000, is_weighted)
    found = model.evaluate(test, weight=weight, by="zone")
    test["expected"] = model.predict(test)
    test = test.loc[test.index.repeat(1 if weight is None else weight)]
    ranked = test.iloc[np.argsort(test.expected / test.years)]
    exposure, claims = (np.r_[0, ranked[n].cumsum() / ranked[n].sum()] for n in ("years", "y"))
    assert found["gini"] == pytest.approx(1 - 2 * metrics.auc(exposure, claims))
    assert_allclose(found.lorenz[:, 1], np.interp(found.lorenz[:, 0], exposure, claims), atol=1e-9)
    assert found["actual_over_expected"] == pytest.approx(test.y.sum() / test.expected.sum())
    assert_allclose(pd.DataFrame(found.lift).exposure, test.years.sum() / 10)
    totals = pd.DataFrame([segment["total"] for segment in found.segments])
    by_zone = test.groupby("zone")[["years", "y", "expected"]].sum()
    assert_allclose(totals[["exposure", "actual", "expected"]], by_zone)


def test_a_target_with_negative_values_has_no_lift(frame):
    frame["age"] -= 40
    found = quick_fit(frame, "age").evaluate(frame)
    assert (list(found), found.lift) == (["rmse", "mae", "r2"], [])


def test_a_segment_has_the_scores_of_its_rows_alone(cli, model, frame):
    frame["branch"] = np.array(["10", "9", None], object)[np.arange(600) % 3]
    frame.loc[:20, "y"] = None
    frame.to_csv(cli.folder / "new.csv", index=False)
    model.save(cli.folder / "m.tabmill")
    segments = cli.json("evaluate", "m.tabmill", "new.csv", "--by", "branch")["segments"]
    assert [segment["value"] for segment in segments] == ["9", "10", None]
    assert segments[1]["scores"] == pytest.approx(model.evaluate(frame[21:].query("branch=='10'")))
    lower, upper = segments[1]["intervals"]["roc_auc"]
    assert lower < segments[1]["scores"]["roc_auc"] < upper


@pytest.mark.parametrize("column", ["age", "joined"])
def test_many_numbers_or_dates_are_cut_into_ranges(model, frame, tmp_path, column):
    frame["joined"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.age * 30, "D")
    frame.to_csv(tmp_path / "new.csv", index=False)
    segments = model.evaluate(frame, by=column).segments
    assert model.evaluate(tmp_path / "new.csv", by=column).segments == segments
    assert (len(segments), sum(segment["rows"] for segment in segments)) == (10, 600)
    low, high = segments[3]["value"].split(" to ")
    ends = [low, high] if column == "joined" else [int(low), int(high)]
    assert frame[column].between(*ends).sum() == segments[3]["rows"]


@pytest.mark.parametrize("rows", [2000, pytest.param(80_000, marks=pytest.mark.slow)])
def test_an_interval_is_as_wide_as_the_standard_error_says(model, rows):
    test = customers(rows, 1)
    found = model.evaluate(test, metric="accuracy", resamples=1000)
    half_width = 1.96 * sem(model.predict(test) == test.y)
    expected = found["accuracy"] + np.array([-1, 1]) * half_width
    assert_allclose(found.intervals["accuracy"], expected, atol=0.2 * half_width)


def test_the_rows_of_one_entity_are_resampled_together(frame):
    model = quick_fit(frame.assign(customer=range(600)), group="customer")
    once = customers(200, 1).assign(customer=range(200))
    one, nine = (
        model.evaluate(pd.concat([once] * copies), metric="log_loss", resamples=200)
        for copies in (1, 9)
    )
    assert_allclose(one.intervals["log_loss"], nine.intervals["log_loss"])


def test_a_comparison_tells_a_worse_model_from_an_equal_one(frame):
    test = customers(1500, 1)
    best, mirrored = (tabmill.fit(frame, "y", models="glm", positive=p) for p in ("yes", "no"))
    worse = tabmill.fit(frame, "y", models="glm", drop="age")
    comparison = worse.evaluate(test, compare=best).comparison
    assert comparison["scores"] == best.evaluate(test)
    for name in ("log_loss", "roc_auc"):
        found = comparison["differences"][name]
        assert found["difference"] == worse.evaluate(test)[name] - best.evaluate(test)[name]
        assert (found["is_significant"], found["is_better"]) == (True, False)
    same = best.evaluate(test, compare=mirrored).comparison["differences"]
    assert (same["recall"]["difference"], same["recall"]["is_significant"]) == (0, False)


def test_in_a_double_lift_the_better_model_follows_the_actual_rate():
    better, worse, test = claims_model(), claims_model(drop="zone"), policies(9000, 1)
    lift = pd.DataFrame(
        better.evaluate(test, compare=worse, resamples=40).comparison["double_lift"]
    )
    assert_allclose(lift.exposure, test.years.sum() / 10)
    assert lift.expected_by_other.sum() == pytest.approx(worse.predict(test).sum())
    assert (lift.expected / lift.expected_by_other).is_monotonic_decreasing
    assert_allclose(lift.actual, lift.expected, rtol=0.15)
    assert lift.actual[0] > 1.4 * lift.expected_by_other[0]


def test_the_command_prints_every_table(cli):
    cli("fit", "train.csv", "--target=y", "--cost=yes=3", "-o", "a.tabmill")
    cli("fit", "train.csv", "--target=y", "--drop=age", "-o", "b.tabmill")
    flags = ["--by=plan", "--threshold=0.4", "--compare=b.tabmill"]
    text = cli("evaluate", "a.tabmill", "train.csv", *flags).stdout
    page = cli("report", "a.tabmill", "train.csv", *flags, "-o", "-").stdout
    for part in ["expected_cost", "threshold of 0.4", "Rate of yes by decile", "By plan"]:
        assert part in text
        assert part in page
    assert "By log_loss, this model is better than the other." in text
    assert "Double lift" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "plna"}, "plna"),
        ({"by": np.arange(600)}, "name of a column"),
        ({"cost": {"maybe": 2}}, "not a class"),
        ({"cost": {"yes": "high"}}, "Give a number for each class"),
        ({"threshold": 2}, "between 0 and 1"),
        ({"resamples": 3}, "from 40"),
        ({"compare": "b.tabmill"}, "Give a tabmill Model"),
    ],
)
def test_a_wrong_option_is_named(model, frame, options, message):
    with pytest.raises(tabmill.TabmillError, match=message):
        model.evaluate(frame, **options)


def test_models_of_different_targets_are_not_compared(model, frame):
    with pytest.raises(tabmill.ParameterError, match="different targets"):
        model.evaluate(frame, compare=quick_fit(frame, "plan"))


def test_a_comparison_gives_the_other_threshold_and_only_fit_takes_a_function(frame):
    costly, plain = quick_fit(frame, cost={"yes": 3}), quick_fit(frame)
    found = costly.evaluate(frame, compare=plain, resamples=40)
    assert [found.threshold, found.comparison["threshold"]] == pytest.approx([0.25, 0.5])
    with pytest.raises(tabmill.ParameterError, match="only fit takes a function"):
        plain.evaluate(frame, metric=metrics.roc_auc_score)
