"""Generalised linear models, beside statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import codes
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, PoissonRegressor

import tabmill
from tabmill import GLMClassifier, GLMRegressor

FAMILIES = {
    "squared_error": (sm.families.Gaussian(), lambda r, s: s + r.normal(size=len(s))),
    "log_loss": (sm.families.Binomial(), lambda r, s: (s + r.logistic(size=len(s)) > 0) * 1),
    "poisson": (sm.families.Poisson(), lambda r, s: r.poisson(np.exp(s))),
    "gamma": (sm.families.Gamma(sm.families.links.Log()), lambda r, s: r.gamma(2, np.exp(s) / 2)),
    "tweedie": (sm.families.Tweedie(var_power=1.5), lambda r, s: r.gamma(r.poisson(np.exp(s)))),
}


def policies(loss, rows=1500):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.uniform(18, 80, rows),
            "rare": random.exponential(size=rows) * (random.random(rows) < 0.1),
            "zone": random.choice(["a", "b", "c"], rows),
            "w": random.uniform(0.5, 2, rows),
            "start": random.normal(0, 0.3, rows),
        }
    )
    score = (frame.age - 50) / 40 + 0.3 * frame.rare - 0.5 * (frame.zone == "c") + frame.start
    return frame.assign(y=FAMILIES[loss][1](random, score))


def glm(data, target="y", params=None, **options):
    return tabmill.fit(data, target, models="glm", params={"glm": params or {}}, **options)


def table(model):
    lines = pd.DataFrame(model.explain().terms)
    return lines.set_index(lines.term + lines.level.fillna("").radd(":").str.rstrip(":"))


def numbers(rows=400):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 6)) * [1, 2, 3, 1, 1, 1] + 1
    X[:, 4] += X[:, 0]
    return X, X[:, 0] - 0.3 * X[:, 1] + 0.1 * X[:, 2] + random.logistic(size=rows)


@pytest.mark.parametrize("loss", FAMILIES)
def test_coefficients_and_errors_are_those_of_statsmodels(loss):
    frame = policies(loss)
    params = {"reference": {"zone": "b"}, "interactions": [["age", "zone"]]}
    ours = table(glm(frame, params=params, loss=loss, weight="w", baseline="start"))
    formula = "y ~ age * C(zone, Treatment('b')) + rare"
    theirs = smf.glm(
        formula, frame, family=FAMILIES[loss][0], var_weights=frame.w, offset=frame.start
    ).fit(tol=1e-13)
    errors = theirs.bse
    if loss in ("log_loss", "poisson"):
        influences = theirs.model.score_obs(theirs.params) @ theirs.cov_params().to_numpy()
        errors = np.sqrt((influences**2).sum(axis=0))
    product = "age \N{MULTIPLICATION SIGN} zone"
    names = ["(intercept)", "zone:a", "zone:c", "age", f"{product}:a", f"{product}:c", "rare"]
    assert_allclose(ours.coefficient[names], theirs.params, rtol=1e-5)
    assert_allclose(ours.error[names], errors, rtol=1e-5)
    assert ours.coefficient["zone:b"] == 0
    if loss != "squared_error":
        assert_allclose(ours.relativity, np.exp(ours.coefficient))


def test_several_classes_are_compared_with_the_first():
    X, score = numbers()
    y = np.digitize(score, [-0.5, 1.5])
    ours, theirs = GLMClassifier().fit(X, y), sm.MNLogit(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose(np.c_[ours.intercept_, ours.coef_][1:].T, theirs.params, rtol=1e-6)
    errors = pd.DataFrame(ours.terms_).error.to_numpy().reshape(-1, 3)
    assert_allclose(errors[:, 1:], theirs.bse, rtol=1e-6)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
def test_an_elastic_net_is_that_of_scikit_learn(ratio):
    X, y = numbers()
    weights, same = np.linspace(0.5, 2, len(y)), {"l1_ratio": ratio, "standardize": False}
    ours = GLMRegressor(alpha=0.1, **same).fit(X, y, weights)
    theirs = ElasticNet(0.1, l1_ratio=max(ratio, 1e-9), tol=1e-12, max_iter=10**5)
    assert_allclose(ours.coef_, theirs.fit(X, y, weights).coef_, atol=1e-5)
    assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-5)
    for classes in (y > 0, np.digitize(y, [-0.5, 1.5])):
        ours = GLMClassifier(alpha=0.02, **same).fit(X, classes)
        theirs = LogisticRegression(
            C=1 / (0.02 * len(y)), l1_ratio=ratio, solver="saga", tol=1e-9, max_iter=10**5
        )
        assert_allclose(ours.predict_proba(X), theirs.fit(X, classes).predict_proba(X), atol=1e-5)


def test_a_poisson_ridge_is_that_of_scikit_learn():
    X, score = numbers()
    y = np.random.default_rng(0).poisson(np.exp(score / 3))
    ours = GLMRegressor(loss="poisson", alpha=0.3, l1_ratio=0, standardize=False).fit(X, y)
    theirs = PoissonRegressor(alpha=0.3, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1e-12])
def test_sign_bounds_give_the_best_coefficients_of_that_sign(alpha):
    X, y = numbers()
    ours = GLMRegressor(alpha=alpha, monotone={f"x{n}": "up" for n in range(6)}).fit(X, y)
    assert_allclose(ours.coef_, LinearRegression(positive=True).fit(X, y).coef_, atol=1e-5)
    assert ours.coef_[1] == 0


def test_held_out_rows_choose_a_lasso_that_drops_noise():
    X, y = numbers(200)
    X = np.c_[X, np.random.default_rng(1).normal(size=(200, 300))]
    found = GLMRegressor(choose_alpha=True, l1_ratio=1).fit(X, y).coef_
    assert found[0] > 0.3
    assert (found[6:] == 0).mean() > 0.8


@pytest.mark.parametrize("column", ["x", "zone"])
def test_perfect_separation_gives_a_finite_model_and_a_note(column):
    frame = policies("log_loss", 300)[["age", "zone", "y"]]
    if column == "x":
        frame["x"] = frame.y + frame.age / 100
    else:
        frame.loc[frame.zone == "c", "y"] = 0
    model = glm(frame)
    [note] = [note for note in model.notes if note["code"] == "perfect_separation"]
    assert column in note["message"]
    assert np.abs(model.predict_raw(frame)).max() < 40


def test_a_collinear_column_gets_nothing_and_a_note():
    frame = policies("squared_error")
    model = glm(frame.assign(months=12 * frame.age + 3, same=frame.zone))
    assert "collinear_columns" in codes(model)
    assert table(model).coefficient[["months", "same:b", "same:c"]].tolist() == [0, 0, 0]
    assert_allclose(model.oof, glm(frame).oof)


@pytest.mark.parametrize(
    ("params", "options", "message"),
    [
        ({"reference": {"zone": "d"}}, {}, "not a level of"),
        ({"reference": {"zome": "a"}}, {}, "not a feature"),
        ({"interactions": [["age"]]}, {}, "not two or three"),
        ({"interactions": [["age", "w"]]}, {"monotone": {"age": "up"}}, "monotone column"),
        ({}, {"loss": "huber"}, "cannot take the loss huber"),
    ],
)
def test_what_a_glm_cannot_do_is_refused(params, options, message):
    with pytest.raises(tabmill.ParameterError, match=message):
        glm(policies("gamma", 100), params=params, **options)


def test_a_date_is_counted_in_days():
    frame = pd.DataFrame({"t": pd.date_range("2024-03-01 06:00", periods=100, freq="h")})
    lines = table(glm(frame, 1 + 2 * (np.arange(100) + 6) / 24))
    assert lines.coefficient.to_dict() == pytest.approx(
        {"(intercept)": 1, "t (days since 2024-03-01)": 2}
    )


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss", FAMILIES)
def test_intervals_and_p_values_are_those_of_statsmodels(loss, is_weighted):
    frame = policies(loss, 300)
    options = {"weight": "w"} if is_weighted else {"drop": "w"}
    ours = table(glm(frame, params={"reference": {"zone": "a"}}, loss=loss, **options))
    theirs = smf.glm(
        "y ~ zone + age + rare + start",
        frame,
        family=FAMILIES[loss][0],
        var_weights=frame.w if is_weighted else None,
    ).fit(tol=1e-13, use_t=loss == "squared_error")
    if is_weighted and loss in ("log_loss", "poisson"):
        influences = theirs.model.score_obs(theirs.params) @ theirs.cov_params().to_numpy()
        tests = theirs.t_test(np.eye(6), cov_p=influences.T @ influences)
    else:
        tests = theirs.t_test(np.eye(6), use_t=loss == "squared_error")
    assert ours.loc["zone:a", ["lower", "upper", "p_value"]].isna().all()
    ours = ours.loc[["(intercept)", "zone:b", "zone:c", "age", "rare", "start"]]
    assert_allclose(ours[["lower", "upper"]], tests.conf_int(), rtol=1e-4, atol=1e-6)
    assert_allclose(ours.p_value, tests.pvalue, rtol=1e-3)
    if loss != "squared_error":
        assert_allclose(ours.relativity_upper, np.exp(ours.upper))


def test_the_reference_level_has_the_most_exposure_weight_or_rows():
    zones = np.repeat(["a", "b", "c", "d"], [50, 200, 100, 100])
    frame = pd.DataFrame({"zone": zones, "y": np.random.default_rng(0).poisson(2, 450)})
    years, weight = np.where(zones == "c", 3.0, 1), np.where(zones == "d", 9.0, 1)
    for options, reference in [({}, "b"), ({"exposure": years}, "c"), ({"weight": weight}, "d")]:
        lines = table(glm(frame, loss="tweedie", **options))
        assert lines.level[lines.relativity == 1].tolist() == [reference]


def test_overdispersed_counts_get_a_note_with_the_quasi_poisson_factor():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=500)})
    rate = np.exp(1 + frame.x / 2)
    assert "overdispersion" not in codes(glm(frame.assign(y=random.poisson(rate)), loss="poisson"))
    frame["y"] = random.poisson(rate * random.gamma(1, size=500))
    theirs = smf.glm("y ~ x", frame, family=sm.families.Poisson()).fit(scale="X2")
    messages = {note["code"]: note["message"] for note in glm(frame, loss="poisson").notes}
    assert messages["overdispersion"].endswith(f"{theirs.scale**0.5:.2f}")


def test_counts_with_an_exposure_and_weighted_rates_have_the_same_importances():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"zone": random.choice(["a", "b"], 400), "x": random.normal(size=400)})
    years = np.where(frame.zone == "a", 20.0, 1.0)
    counts = random.poisson(years * np.exp(frame.x / 3 + (frame.zone == "a")))
    exposed = glm(frame.assign(y=counts), loss="poisson", exposure=years)
    weighted = glm(frame.assign(y=counts / years), loss="poisson", weight=years)
    assert dict(exposed.explain().importance) == pytest.approx(weighted.explain().importance, 1e-4)
    assert "sandwich_errors" in set(codes(weighted)) - set(codes(exposed))


def test_repeated_references_are_merged_and_that_of_a_dropped_column_is_ignored(cli):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.choice(["a", "b"], (600, 3), p=[0.8, 0.2]), columns=list("uvw"))
    frame["y"] = 2.0 * (frame.u == "b") + (frame.v == "b") + random.normal(size=600)
    frame.to_csv(cli.folder / "t.csv", index=False)
    references = [f'--set=glm.reference={{"{column}": "b"}}' for column in "uvw"]
    cli("fit", "t.csv", "--target=y", "--models=glm", "--max-features=2", *references)
    lines = table(tabmill.load(cli.folder / "t.tabmill"))
    assert lines.level[lines.coefficient == 0].tolist() == ["b", "b"]
