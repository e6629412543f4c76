import pickle

import numpy as np
import pytest
from conftest import codes, explained_score
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import BaggingRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import tabmill


def table(rows=300, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    return X, X[:, 0] + random.normal(size=rows)


class Nearest(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.kept_ = X[::3].copy(), y[::3].copy()
        return self

    def predict(self, X):
        return self.kept_[1][((X[:, None] - self.kept_[0]) ** 2).sum(axis=2).argmin(axis=1)]


@pytest.mark.parametrize(
    "estimator", [Ridge(), BayesianRidge(), RandomForestRegressor(5)], ids=repr
)
def test_an_estimator_is_explained_without_a_training_row(estimator):
    X, y = table()
    model = tabmill.fit(X, y, models=[estimator])
    content = pickle.dumps(model)
    assert not any(row.tobytes() in content for row in X)
    assert "stores_training_rows" not in codes(model)
    explanation = model.explain(X[:20])
    assert_allclose(explained_score(explanation), model.predict_raw(X[:20]), atol=1e-9)


def test_the_synthetic_rows_follow_the_weights():
    X, y = table(2000)
    weights = np.where(X[:, 0] > 0, 25, 1)
    model = tabmill.fit(X, y, weight=weights, models=[Ridge()])
    mean = np.average(model.predict_raw(X), weights=weights)
    assert model.explain(X[:1]).base[0] == pytest.approx(mean, abs=0.08)


KEEPERS = [
    make_pipeline(StandardScaler(), KNeighborsRegressor()),
    BaggingRegressor(KNeighborsRegressor(), 2),
    SVR(),
    KernelRidge(),
    GaussianProcessRegressor(alpha=1),
    Nearest(),
]


@pytest.mark.slow
@pytest.mark.parametrize("estimator", KEEPERS, ids=lambda estimator: type(estimator).__name__)
def test_an_estimator_that_keeps_rows_says_so(estimator):
    model = pickle.loads(pickle.dumps(tabmill.fit(*table(), models=[estimator])))
    (note,) = (note for note in model.notes if note["code"] == "stores_training_rows")
    assert note["message"].startswith(type(estimator).__name__)


DART = {
    "lightgbm": {"boosting": "dart", "drop_rate": 0.3, "seed": 1, "learning_rate": 0.3},
    "xgboost": {"booster": "dart", "rate_drop": 0.3, "seed": 1, "learning_rate": 0.3},
    "boost": {"dropout": 0.3, "learning_rate": 0.3, "n_iter_no_change": 50},
}


@pytest.mark.parametrize("family", DART)
def test_under_dart_the_model_is_the_one_of_its_best_round(family):
    X, y = table()
    valid = table(seed=1)

    def fitted(rounds):
        settings = DART[family] | {"n_estimators": rounds}
        params = {f"{family}.{name}": value for name, value in settings.items()}
        return tabmill.fit(X, y, valid=valid, models=family, params=params)

    stopped = fitted(200)
    best = stopped.leaderboard[0]["params"]["n_estimators"]
    assert best < 150
    assert_allclose(stopped.predict(valid[0]), fitted(best).predict(valid[0]), atol=1e-6)
