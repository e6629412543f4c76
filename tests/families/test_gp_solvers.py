"""Cholesky against scikit-learn, and the other solvers against Cholesky."""

import pickle
import warnings

import numpy as np
import pytest
from conftest import codes
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process import kernels as peer
from surfaces import KERNEL, fixed_gp, surface

import tabmill
from tabmill import GPClassifier, GPRegressor
from tabmill.kernels import RBF, Linear, Matern, Periodic, RationalQuadratic

SOLVERS = ["cholesky", "cg", "sparse", "ski"]
DOT = peer.DotProduct(0, "fixed")
PAIRS = [
    (KERNEL, 2.5 * peer.RBF([0.8, 1.5]), 2),
    *[(3 * Matern([0.7, 2], nu), 3 * peer.Matern([0.7, 2], nu=nu), 2) for nu in (0.5, 1.5, 2.5)],
    (RationalQuadratic(1.2, 0.6) + Linear(), peer.RationalQuadratic(1.2, 0.6) + DOT, 3),
    (
        (2 * Periodic(1.3, 2.1) + Linear()) * RBF(4),
        (2 * peer.ExpSineSquared(1.3, 2.1) + DOT) * peer.RBF(4),
        1,
    ),
]


@pytest.mark.parametrize(("kernel", "theirs", "columns"), PAIRS, ids=repr)
def test_cholesky_matches_scikit_learn(kernel, theirs, columns):
    X, y, new = surface(600, columns)
    noise = np.linspace(0.01, 0.3, len(y))
    model = fixed_gp(kernel).fit(X, y, noise=noise)
    reference = GaussianProcessRegressor(theirs, alpha=noise, optimizer=None).fit(X, y)
    for asked in ({"return_std": True}, {"return_cov": True}):
        for found, wanted in zip(
            model.predict(new, **asked), reference.predict(new, **asked), strict=True
        ):
            assert_allclose(found, wanted, atol=1e-8, rtol=0)
    assert model.log_marginal_likelihood_ == pytest.approx(
        reference.log_marginal_likelihood_value_, abs=1e-8
    )


def test_variances_stay_right_when_a_quadratic_is_pinned_down():
    X, new = np.linspace(-2, 3, 12)[:, None], np.array([[0.3], [5.0]])
    model = fixed_gp(Linear() * Linear(), noise=1e-10).fit(X, 2 * X[:, 0] ** 2)
    mean, deviation = model.predict(new, return_std=True)
    assert_allclose(mean, 2 * new[:, 0] ** 2, rtol=1e-6)
    assert_allclose(deviation**2, 1e-10 * new[:, 0] ** 4 / (X**4).sum(), rtol=0.02, atol=1e-15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "kernel", "columns"),
    [
        ({"solver": "cg"}, KERNEL, 2),
        ({"solver": "cg", "preconditioner_rank": 20}, 2 * Matern(1.5) + Linear(), 4),
        ({"solver": "cg", "preconditioner_rank": 20, "dtype": "float32"}, KERNEL, 2),
        ({"solver": "cholesky", "dtype": "float32"}, KERNEL, 2),
        ({"solver": "sparse"}, KERNEL, 2),
        ({"solver": "ski"}, 2 * Matern(0.5, 1.5) + Periodic(1, 2), 1),
        ({"solver": "ski"}, KERNEL, 2),
        # This kernel is not a product over the axes.
        ({"solver": "ski", "preconditioner_rank": 50}, 2 * Matern([2, 3]), 2),
        ({"solver": "ski"}, 2 * RBF([3, 2, 4]), 3),
    ],
    ids=str,
)
def test_each_solver_matches_cholesky_before_and_after_saving(options, kernel, columns):
    X, y, new = surface(700, columns)
    exact, approximate = (
        fixed_gp(kernel, mean="linear", **o).fit(X, y + X[:, 0]) for o in ({}, options)
    )
    mean, covariance = exact.predict(new, return_cov=True)
    variance = np.diag(covariance)
    for model in (approximate, pickle.loads(pickle.dumps(approximate))):
        found, deviation = model.predict(new, return_std=True)
        assert (abs(found - mean) < 0.05 * variance**0.5).all()
        assert_allclose(deviation**2, variance, rtol=0.05)
        joint = model.predict(new, return_cov=True)[1]
        assert (abs(joint - covariance) < 0.05 * np.outer(variance, variance) ** 0.5).all()
    # With a small preconditioner, most of the log determinant is a random estimate.
    margin = 12 if "preconditioner_rank" in options else 0.5
    assert approximate.log_marginal_likelihood_ == pytest.approx(
        exact.log_marginal_likelihood_, abs=margin
    )


def test_the_sparse_bound_rises_to_the_exact_likelihood():
    X, y, _ = surface(200)
    kernel = 2 * Matern([1, 2], 1.5)
    exact = fixed_gp(kernel).fit(X, y).log_marginal_likelihood_
    fits = (fixed_gp(kernel, solver="sparse", n_inducing=m).fit(X, y) for m in (5, 30, 120, 200))
    bounds = [model.log_marginal_likelihood_ for model in fits]
    assert bounds == sorted(bounds)
    assert bounds[-2] < exact - 0.1
    assert exact - 1e-5 < bounds[-1] <= exact


def test_few_inducing_points_serve_the_edges_too():
    X, y, _ = surface(6000, 3)
    model = fixed_gp(RBF(1), solver="sparse", n_inducing=70).fit(X[:5000], y[:5000])
    assert np.std(model.predict(X[5000:]) - y[5000:]) < 0.115


def test_too_few_inducing_points_are_noted():
    X, y, _ = surface(500)
    for count in (10, 150):
        model = fixed_gp(solver="sparse", n_inducing=count).fit(X, y).model_
        assert ("few_inducing_points" in codes(model)) == (count == 10)


def test_the_sparse_bound_is_that_of_titsias():
    # With one inducing point, whichever row it is, the formula is short.
    X, y, _ = surface(30)
    K = (2.5 * peer.RBF([0.8, 1.5]))(X)

    def bound(row):
        Q = np.outer(K[row], K[row]) / K[row, row]
        C = Q + 0.01 * np.eye(len(y))
        fit = y @ np.linalg.solve(C, y) + np.linalg.slogdet(2 * np.pi * C)[1]
        return -0.5 * (fit + np.trace(K - Q) / 0.01)

    found = fixed_gp(solver="sparse", n_inducing=1).fit(X, y).log_marginal_likelihood_
    assert min(abs(bound(row) - found) for row in range(len(y))) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_learns_what_scikit_learn_does(solver):
    X, y, _ = surface(300)
    theirs = 1.0 * peer.RBF([1, 1]) + peer.WhiteKernel(0.1)
    reference = GaussianProcessRegressor(theirs).fit(X, y)
    model = GPRegressor(1 * RBF([1, 1]), solver=solver, normalize=False).fit(X, y)
    theta = np.log([model.kernel_.variance, *model.kernel_.kernel.length_scale, model.noise_])
    margin = 1e-3 if solver == "cholesky" else 0.5
    assert (
        reference.log_marginal_likelihood(theta) > reference.log_marginal_likelihood_value_ - margin
    )


@pytest.mark.parametrize("solver", ["cholesky", "sparse"])
def test_a_search_on_some_rows_ends_in_a_fit_on_all(solver):
    X, y, new = surface(500)
    model = GPRegressor(solver=solver, search_rows=100, n_inducing=200).fit(X, y)
    again = GPRegressor(model.kernel_, noise=model.noise_, optimize=False).fit(X, y)
    assert model.noise_ == pytest.approx(0.01, rel=0.4)
    assert_allclose(model.predict(new), again.predict(new), atol=1e-3)


@pytest.mark.parametrize("solver", ["cholesky", "sparse"])
@pytest.mark.parametrize("cuts", [[0], [-0.6, 0.6]])
def test_classes_match_scikit_learns_laplace_approximation(solver, cuts):
    X, y, new = surface(150, noise=0.5)
    y = np.digitize(y, cuts)
    model = GPClassifier(KERNEL, solver=solver, optimize=False, normalize=False).fit(X, y)
    reference = GaussianProcessClassifier(2.5 * peer.RBF([0.8, 1.5]), optimizer=None).fit(X, y)
    # scikit-learn gives the mean over the classes, and approximates the average probability.
    functions = 1 if len(cuts) == 1 else 3
    assert model.log_marginal_likelihood_ == pytest.approx(
        functions * reference.log_marginal_likelihood_value_, abs=1e-4
    )
    assert_allclose(model.predict_proba(new), reference.predict_proba(new), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_the_result_does_not_depend_on_the_threads(solver):
    X, y, _ = surface(1300)
    fits = (fixed_gp(solver=solver, n_jobs=n, noise=None).fit(X, y) for n in (1, 3))
    assert len({model.model_.fingerprint for model in fits}) == 1


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("noise", [0, 1e-15])
def test_repeated_points_fit_and_the_jitter_is_noted(solver, noise):
    X = np.repeat(np.linspace(0, 5, 10), 20)[:, None]
    y = np.sin(X[:, 0]) + np.tile(np.linspace(-0.1, 0.1, 20), 10)
    with pytest.warns(tabmill.TabmillWarning, match="jitter|grid"):
        model = fixed_gp(RBF(1), noise=noise, solver=solver).fit(X, y)
    assert "jitter" in codes(model.model_)
    assert_allclose(model.predict(X), np.sin(X[:, 0]), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["cholesky", "sparse"])
@pytest.mark.parametrize("variance", [1, 30, 1e3, 1e5])
def test_single_precision_is_good_enough_or_is_given_up(solver, variance):
    X, y, new = surface(800, 3, noise=0.05)
    options = {"kernel": variance * Matern(2 * variance**0.2), "solver": solver, "noise": 0.0025}
    mean, deviation = fixed_gp(**options).fit(X, y).predict(new, return_std=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        single = fixed_gp(dtype="float32", **options).fit(X, y)
    assert variance not in (1, 1e5) or len(caught) == (variance > 1)
    found = single.predict(new, return_std=True)
    assert_allclose(found[0], mean, atol=0.01)
    assert_allclose(found[1], deviation, rtol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "cg", "max_cg_iter": 2, "preconditioner_rank": 0}, "did not converge"),
        ({"solver": "ski", "grid_size": 6}, "the grid is coarse"),
    ],
)
def test_a_rough_answer_says_so(options, message):
    X, y, new = surface(300)
    with pytest.warns(tabmill.TabmillWarning, match=message) as caught:
        model = fixed_gp(**options).fit(X, y)
    assert caught[0].filename == __file__
    if options["solver"] == "cg":
        with pytest.raises(tabmill.DataError, match=message):
            model.predict(new, return_std=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "columns", "options", "solver", "reason"),
    [
        (500, 2, {}, "cholesky", "exact"),
        (13_000, 2, {}, "ski", "a grid can cover 2 columns"),
        (13_000, 3, {}, "sparse", "slow for over 12,000 rows"),
        (3000, 3, {"memory": "30MB"}, "cg", "cholesky would need"),
    ],
)
def test_auto_picks_a_solver_and_says_why(rows, columns, options, solver, reason):
    X, y, _ = surface(rows, columns)
    model = fixed_gp(RBF(2), **options).fit(X, y)
    assert model.solver_ == solver
    assert f"solver {solver}" in model.model_.plan[0]["reason"]
    assert reason in model.model_.plan[0]["reason"]


def test_what_is_too_large_is_refused_with_its_size_and_a_hint():
    X, y, _ = surface(1_000_000)
    with pytest.raises(tabmill.ParameterError, match=r"needs about 400\d\.\d GB.*solver sparse"):
        fixed_gp(solver="cholesky").fit(X, y)
    with pytest.raises(tabmill.ParameterError, match="the budget is 50 MB"):
        fixed_gp(solver="cholesky", memory="50MB").fit(X[:5000], y[:5000])
    with pytest.raises(tabmill.ParameterError, match="joint distribution of 1,000,000 rows"):
        fixed_gp().fit(X[:10], y[:10]).predict(X, return_cov=True)
