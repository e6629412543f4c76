"""Under a log link the predicted total is the actual one."""

import numpy as np
import pandas as pd
import pytest
from conftest import codes, explained_score
from sklearn.linear_model import TweedieRegressor
from small_models import fit

import tabmill


def policies(rows=1500):
    """Rare, heavy-tailed losses, which grow more slowly than the exposure."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    years = random.uniform(0.01, 1, rows)
    claims = random.poisson(0.3 * np.sqrt(years) * np.exp(0.5 * frame.a))
    cost = claims * random.lognormal(6, 1.5, rows)
    return frame.assign(years=years, w=random.integers(1, 9, rows), y=cost)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["boost", "glm", "rulefit", "additive", "ensemble"])
@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
@pytest.mark.parametrize("more", [{}, {"exposure": "years", "weight": "w"}], ids=["plain", "more"])
def test_the_predicted_total_is_the_actual_one(family, loss, more):
    frame = policies()
    frame = frame[frame.y > 0] if loss == "gamma" else frame
    model = fit(family, frame, loss=loss, **more)
    weights = frame.w if more else 1
    assert (weights * model.predict(frame)).sum() == pytest.approx((weights * frame.y).sum(), 0.01)
    explanation = model.explain(frame[:5])
    assert explained_score(explanation) == pytest.approx(model.predict_raw(frame[:5]))


def test_a_model_of_a_sample_under_a_time_limit_is_balanced_on_all_rows(clock):
    frame = policies(20_000).drop(columns="w")
    options = {"loss": "tweedie", "exposure": "years", "time_limit": 0.001}
    model = tabmill.fit(frame, "y", models="additive", **options)
    assert "time_limit" in codes(model)
    assert model.predict(frame).sum() == pytest.approx(frame.y.sum(), 0.01)


def test_an_exposure_is_the_weight_of_the_rate():
    frame = policies().drop(columns="w")
    model = tabmill.fit(frame, "y", loss="tweedie", exposure="years", models="glm")
    peer = TweedieRegressor(power=1.5, alpha=0, solver="newton-cholesky", tol=1e-10)
    peer.fit(frame[["a", "b"]], frame.y / frame.years, frame.years)
    slopes = [term["coefficient"] for term in model.explain().terms[1:]]
    assert slopes == pytest.approx(peer.coef_, abs=1e-5)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_rows_with_no_exposure_and_no_loss_are_left_out_and_counted(loss):
    frame = policies().query("y > 0")
    idle = frame[:3].assign(years=[0, 0, np.nan], y=0)
    whole = pd.concat([idle, frame])
    model = fit("boost", whole, loss=loss, exposure="years")
    assert model.fingerprint == fit("boost", frame, loss=loss, exposure="years").fingerprint
    assert model.notes[codes(model).index("zero_exposure")]["count"] == 3
    assert model.predict(idle[:2]).tolist() == [0, 0]
    with pytest.warns(tabmill.TabmillWarning, match="left out 3 rows"):
        assert model.evaluate(whole) == model.evaluate(frame)
    with pytest.raises(
        tabmill.DataError, match=r"row 1: the exposure is .*but the target is not 0"
    ):
        fit("boost", whole.assign(y=5), loss=loss, exposure="years")


@pytest.mark.slow
def test_a_weak_but_significant_effect_is_not_called_no_skill():
    for seed in range(4):
        random = np.random.default_rng(seed)
        X = random.normal(size=(25_000, 5))
        weak, none = (random.poisson(0.1 * np.exp(size * X[:, 0])) for size in (0.13, 0))
        assert "no_signal" not in codes(tabmill.fit(X, weak, loss="poisson", models="glm"))
        assert "no_signal" in codes(tabmill.fit(X, none, loss="poisson", models="glm"))
