"""Gaussian processes as users meet them: any table, the user's units, the command line."""

import pickle
import runpy

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, customers, explained_score, run
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Exponentiation
from sklearn.model_selection import GridSearchCV
from surfaces import KERNEL, fixed_gp, surface

import tabmill
from tabmill import GPClassifier, GPRegressor
from tabmill.kernels import RBF, Linear, Matern, Periodic, Scale


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("across", "up"), [(1e6, 1e-30), (1e-6, 1e30)])
def test_hyperparameters_are_in_the_users_units(across, up, dtype):
    X, y, new = surface(150)
    plain = GPRegressor(RBF()).fit(X, y)
    scaled = GPRegressor(RBF(), dtype=dtype).fit((X + 100) * across, (y + 7) * up)
    lengths = [np.array(model.kernel_.kernel.length_scale) for model in (plain, scaled)]
    assert_allclose(lengths[1] / across, lengths[0], rtol=0.05)
    assert scaled.noise_ / up**2 == pytest.approx(plain.noise_, rel=0.02)
    assert scaled.log_marginal_likelihood_ + 150 * np.log(up) == pytest.approx(
        plain.log_marginal_likelihood_, abs=0.05
    )
    assert_allclose(scaled.predict((new + 100) * across) / up - 7, plain.predict(new), atol=0.01)


def test_a_learned_kernel_can_be_given_back():
    X, y, new = surface(100)
    kernel = Matern(nu=1.5, columns=[0]) + Linear() * Periodic(period=3, fixed="period")
    first = GPRegressor(kernel).fit(X, y)
    again = GPRegressor(first.kernel_, noise=first.noise_, optimize=False).fit(X, y)
    assert again.kernel_ == first.kernel_ != kernel
    assert_allclose(again.predict(new), first.predict(new), atol=1e-9)
    assert first.kernel_.kernels[1].kernel.kernels[1].period == 3


def test_what_is_fixed_stays_and_the_rest_moves():
    X, y, _ = surface(100)
    model = GPRegressor(Scale(RBF(0.3, fixed=True), 5) + Scale(RBF(3), 2, fixed=True), noise=0.2)
    short, long = model.fit(X, y).kernel_.kernels
    assert (short.kernel.length_scale, long.variance, model.noise_) == (0.3, 2, 0.2)
    assert short.variance < 1
    assert long.kernel.length_scale != 3


def test_an_idle_column_gets_a_long_scale_and_no_importance():
    X, y, _ = surface(200)
    X = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "idle": np.random.default_rng(1).random(200)})
    model = GPRegressor().fit(X, y)
    assert model.kernel_.kernel.length_scale[2] > 20
    importance = model.model_.explain().importance
    assert importance["idle"] < 0.01
    assert importance["a"] > 0.2


@pytest.mark.slow
def test_a_fast_wave_is_not_taken_for_noise():
    X = np.random.default_rng(0).uniform(0, 100, (1500, 1))
    y = np.sin(3 * X[:, 0]) + np.random.default_rng(1).normal(0, 0.1, 1500)
    assert GPRegressor().fit(X, y).noise_ == pytest.approx(0.01, rel=0.2)


def test_dates_are_in_days():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100)})
    y = np.array([0, 1, 5, 2, 0, -3, 1])[np.arange(100) % 7]
    model = GPRegressor(Periodic(period=7, fixed="period"), noise=1e-4).fit(days[:60], y[:60])
    assert_allclose(model.predict(days[60:]), y[60:], atol=0.01)


@pytest.mark.parametrize(("mean", "far"), [("zero", 0), ("constant", 50), ("linear", 350)])
@pytest.mark.filterwarnings("ignore:.*far outside its range")
def test_far_from_the_rows_the_mean_is_what_is_left(mean, far):
    X = np.linspace(-10, 10, 200)[:, None]
    model = fixed_gp(RBF(0.5), mean=mean).fit(X, 50 + 3 * X[:, 0] + 0.1 * np.sin(5 * X[:, 0]))
    value, deviation = model.predict([[100.0]], return_std=True)
    assert value == pytest.approx(far, abs=0.5)
    assert deviation == pytest.approx(1)


@pytest.mark.parametrize("value", [0.0, 0.1, 1e30])
def test_a_constant_target_is_predicted_exactly(value):
    X, _, new = surface(30)
    assert (GPRegressor().fit(X, np.full(30, value)).predict(new) == value).all()


def test_given_noise_is_that_of_a_row_of_the_mean_weight():
    X, y, new = surface(60)
    weights = np.arange(60) % 3
    weighed = fixed_gp().fit(X, y, sample_weight=weights)
    # The rows that count have a mean weight of 1.5.
    repeated = fixed_gp(noise=0.015).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighed.predict(new, return_std=True), repeated.predict(new, return_std=True))
    # The 20 further copies each add a normal density's constant, and the 40 weights are rescaled.
    constant = 20 / 2 * np.log(2 * np.pi * 0.015) + 40 / 2 * np.log(1.5)
    expected = repeated.log_marginal_likelihood_ + constant
    assert weighed.log_marginal_likelihood_ == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-4, 1, 1000])
def test_neither_weights_nor_copies_pass_for_a_lack_of_noise(unit):
    X, y, new = surface(200, noise=0.3)
    counts = 1 + np.arange(200) % 3
    weighed = GPRegressor().fit(X, y, sample_weight=unit * counts)
    copied = GPRegressor().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighed.noise_ == pytest.approx(0.09, rel=0.3)
    assert_allclose(weighed.predict(new), copied.predict(new), atol=0.01)


def test_few_rows_in_many_columns_keep_their_noise():
    covered = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = random.normal(size=(1100, 20))
        y = X[:, 0] + random.normal(size=1100)
        lower, upper = GPRegressor().fit(X[:100], y[:100]).predict_interval(X[100:]).T
        covered.append(((lower < y[100:]) & (y[100:] < upper)).mean())
    assert np.mean(covered) > 0.8


def test_a_rare_and_separable_class_stays_rare():
    X = np.random.default_rng(0).normal(size=(500, 2))
    probabilities = (
        GPClassifier().fit(X, X[:, 0] > 2.3).predict_proba([[-2, 0], [0, 0], [3, 0]])[:, 1]
    )
    assert probabilities[:2].max() < 0.06 < 0.3 < probabilities[2]


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["cholesky", "cg", "sparse", "ski"])
def test_a_huge_offset_and_trend_cost_nothing(solver):
    X, y, new = surface(200, 1)
    options = {"mean": "linear", "solver": solver, "normalize": False}
    plain, shifted = (GPRegressor(**options).fit(X, y + k * (1e3 + X[:, 0])) for k in (0, 1e5))
    assert shifted.noise_ == pytest.approx(plain.noise_, rel=0.05)
    assert_allclose(shifted.predict(new) - 1e5 * (1e3 + new[:, 0]), plain.predict(new), atol=0.01)


@pytest.mark.parametrize("filler", [np.nan, 7.0])
def test_a_column_that_taught_nothing_changes_nothing(filler):
    X, y, new = surface(100)
    padded = GPRegressor().fit(np.c_[X, np.full(100, filler)], y)
    plain = GPRegressor().fit(X, y)
    assert_allclose(padded.predict(np.c_[new, new[:, 0]]), plain.predict(new), atol=1e-3)


@pytest.mark.parametrize("noise", [np.int64(1), np.float32(1)])
def test_given_noise_is_in_the_units_of_every_target(noise):
    X, y, _ = surface(50)
    model = GPRegressor(optimize=False).fit(X, np.c_[y, 3 * y], noise=noise)
    widths = np.diff(model.predict_interval(X))[..., 0]
    assert model.noise_ == 1
    assert_allclose(widths[:, 0], widths[:, 1])


def test_a_search_may_set_a_kernels_arguments():
    X, y, _ = surface(60)
    search = GridSearchCV(fixed_gp(2 * RBF(1)), {"kernel__kernel__length_scale": [0.01, 2]}, cv=2)
    assert search.fit(X, y).best_estimator_.kernel_ == 2 * RBF(2.0)
    with pytest.raises(tabmill.ParameterError, match=r"Give one from tabmill\.kernels"):
        GPRegressor(Exponentiation(None, 2)).fit(X, y)


def test_several_outputs_keep_their_scales():
    X, y, new = surface(100)
    alone, both = GPRegressor().fit(X, y), GPRegressor().fit(X, np.c_[y, 5 - 1000 * y])
    mean, deviation = both.predict(new, return_std=True)
    assert_allclose(mean[:, 0], alone.predict(new), atol=0.01)
    assert_allclose(mean[:, 1], 5 - 1000 * mean[:, 0], atol=1e-5)
    assert_allclose(deviation[:, 1], 1000 * deviation[:, 0])
    assert_allclose(np.diagonal(both.predict(new, return_cov=True)[1]).T, deviation**2, rtol=1e-6)
    assert both.sample_y(new, 3).shape == (40, 2, 3)
    assert both.predict_interval(new).shape == (40, 2, 2)


def test_samples_have_the_posteriors_mean_and_covariance():
    X, y, new = surface(15)
    model, new = fixed_gp().fit(X, y), np.r_[new[:5], new[:1]]
    (mean, covariance), draws = model.predict(new, return_cov=True), model.sample_y(new, 20_000)
    scale = np.diag(covariance) ** 0.5
    assert (abs(draws.mean(axis=1) - mean) < 0.03 * scale).all()
    assert (abs(np.cov(draws) - covariance) < 0.04 * np.outer(scale, scale)).all()
    assert (model.sample_y(new, 2, random_state=1) != model.sample_y(new, 2)).all()
    assert (model.sample_y(new, 2) == model.sample_y(new, 2)).all()


def test_intervals_hold_new_observations():
    X, y, _ = surface(4300)
    model = GPRegressor().fit(X[:300], y[:300])
    lower, upper = model.predict_interval(X[300:], 0.8).T
    assert ((lower < y[300:]) & (y[300:] < upper)).mean() == pytest.approx(0.8, abs=0.04)
    deviation = model.predict(X[300:], return_std=True)[1]
    assert_allclose(upper - lower, 2 * 1.2815515655446 * (deviation**2 + model.noise_) ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["y", "plan", "age"])
@pytest.mark.parametrize("solver", ["cholesky", "sparse"])
def test_a_mixed_table_is_learned_saved_and_explained(target, solver, tmp_path):
    frame, new = customers(250), customers(400, seed=1)
    params = {"gp.solver": solver, "gp.n_inducing": 40, "gp.mean": "linear"}
    model = tabmill.fit(frame, target, models="gp", params=params)
    metric = model.leaderboard[0]["metric"]
    forest = tabmill.fit(frame, target, models="forest")
    assert model.evaluate(new)[metric] < 1.03 * forest.evaluate(new)[metric]
    model.save(tmp_path / "gp.tabmill")
    loaded, raw = tabmill.load(tmp_path / "gp.tabmill"), model.predict_raw(new[:20])
    assert loaded.fingerprint == model.fingerprint
    assert (loaded.predict_raw(new[:20]) == raw).all()
    row = new.iloc[3].to_dict()
    if target == "age":
        assert loaded.predict(row) == raw[3]
    else:
        assert_allclose(loaded.predict_proba(row)[0], model.predict_proba(new)[3])
    explanation = loaded.explain(new[:20])
    assert_allclose(explained_score(explanation), raw)
    assert not explanation.exact
    assert {"length_scale", "slope"} <= {term["name"] for term in explanation.terms}


def test_contributions_of_a_sum_are_its_parts():
    X, _, new = surface(80, 3)
    model = fixed_gp(Linear(), noise=1e-6).fit(X, X @ [2, -1, 0])
    values = model.model_.explain(new).values
    assert_allclose(values - values[0], (new - new[0]) * [2, -1, 0], atol=1e-4)


def test_the_command_line_takes_a_kernel_and_gives_intervals(cli):
    month = np.arange(96)
    sales = 10 + np.sin(month * np.pi / 6) + np.random.default_rng(0).normal(0, 0.1, 96)
    table = pd.DataFrame({"month": month, "sales": sales, "error": 0.01})
    table[:72].to_csv(cli.folder / "past.csv", index=False)
    table[72:][["month"]].to_csv(cli.folder / "future.csv", index=False)
    job = ["fit", "past.csv", "--target", "sales", "--models", "gp", "--noise", "error"]
    done = cli(
        *job, "--set", "gp.kernel=rbf + periodic(period=12)", "-o", "gp.tabmill", "--verbose"
    )
    assert "solver cholesky" in done.stderr
    assert "kernel: scale(rbf(" in done.stdout
    cli("predict", "gp.tabmill", "future.csv", "--interval", "0.99", "-o", "out.csv")
    out, actual = pd.read_csv(cli.folder / "out.csv"), sales[72:]
    assert list(out) == ["prediction", "lower", "upper"]
    assert ((out.lower < actual) & (actual < out.upper)).mean() > 0.9
    assert (out.upper - out.lower).max() < 0.7
    assert cli.json("inspect", "gp.tabmill")["process"]["noise"] == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("age", {"params": {"gp.kernel": "rbf +"}}, "a kernel is missing at its end"),
        ("age", {"params": {"gp.kernel": RBF(columns="spent")}}, "Did you mean"),
        ("age", {"params": {"gp.kernel": RBF([1, 2])}}, "2 length scales for 3 columns"),
        ("age", {"params": {"gp.solver": "ski"}}, "numbers without missing values"),
        ("age", {"params": {"gp.solver": "ski", "gp.kernel": "linear"}}, "linear is not"),
        ("age", {"params": {"gp.kernel": RBF(1e-200, fixed=True)}}, "distances are too large"),
        ("age", {"loss": "poisson"}, "cannot take the loss poisson"),
        ("age", {"monotone": {"spend": "up"}}, "cannot take monotone"),
        ("age", {"noise": np.full(600, -1)}, 'row 1: the noise is "-1"'),
        ("age", {"noise": np.ones(600), "models": "boost"}, "cannot take a noise column"),
        ("y", {"params": {"gp.solver": "cg"}}, "choose cholesky or sparse"),
        ("y", {"params": {"gp.noise": 1}}, "noise is for regression"),
    ],
)
def test_what_cannot_be_done_is_refused(frame, target, options, message):
    with pytest.raises(tabmill.TabmillError, match=message):
        tabmill.fit(frame, target, **{"models": "gp"} | options)


def test_intervals_and_samples_are_refused_where_they_have_no_meaning(frame, model):
    X, y, _ = surface(20)
    for fitted, level, message in [
        (fixed_gp().fit(X, y).model_, 1, "between 0 and 1"),
        (GPClassifier().fit(X, y > 0).model_, 0.9, "for regression"),
    ]:
        with pytest.raises(tabmill.ParameterError, match=message):
            fitted.predict_interval(X, level)
    with pytest.raises(tabmill.ParameterError, match="Fit the family gp"):
        model.sample(frame)


def test_kernels_copy_and_print():
    kernel = np.float64(2) * (RBF(np.array([1.0, 2.0])) + Linear(columns="a")) * Matern(nu=0.5)
    assert pickle.loads(pickle.dumps(kernel)) == kernel != KERNEL
    assert str(kernel) == (
        'scale(rbf(length_scale=[1.0, 2.0]) + linear(columns="a"), variance=2.0) * matern(nu=0.5)'
    )
    assert repr(KERNEL) == "Scale(RBF(length_scale=[0.8, 1.5]), variance=2.5)"


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "rows"), [("cholesky", 12_000), ("cg", 40_000)])
def test_an_interrupt_ends_a_long_solve(solver, rows):
    script = f"""
        model = tabmill.GPRegressor(solver="{solver}", noise=0.1, optimize=False)
        ctrl_c_after(1.5)
        try:
            model.fit(X[:{rows}], X[:{rows}, 0])
        except KeyboardInterrupt:
            print(hasattr(model, "model_"))
    """
    assert run(script) == ["False"]


@pytest.mark.slow
def test_the_mauna_loa_example_forecasts_the_years_it_did_not_see(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(ROOT / "examples" / "mauna_loa.py"))
    assert found["error"] < 3
    assert found["covered"] > 0.5
    assert (tmp_path / "mauna_loa.png").stat().st_size > 10_000
