import io
import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from conftest import quick_fit

import tabmill
from tabmill import BoostSurvival


def patients(rows, seed):
    """Whole days, so that there are ties; and each row's true hazard."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    hazard = np.exp(0.8 * X[:, 0] + 0.6 * X[:, 1] * (X[:, 2] > 0)) / 100
    end, lost = random.exponential(1 / hazard), random.exponential(200, rows)
    return X, np.ceil(np.minimum(end, lost)), end < lost, hazard


def concordance(days, event, risk):
    is_sooner = (days[:, None] < days) | ((days[:, None] == days) & ~event)
    return ((np.sign(risk[:, None] - risk) + 1) / 2)[is_sooner & event[:, None]].mean()


def xgboost_risk(loss, X, days, event, X_new):
    params = {"objective": f"survival:{loss}", "eta": 0.05, "max_depth": 3, "nthread": 1}
    if loss == "cox":
        data = xgboost.DMatrix(X, np.where(event, days, -days))
    else:
        data = xgboost.DMatrix(
            X, label_lower_bound=days, label_upper_bound=np.where(event, days, np.inf)
        )
        params["aft_loss_distribution"] = "logistic"
    predicted = xgboost.train(params, data, 200).predict(xgboost.DMatrix(X_new))
    return predicted if loss == "cox" else -predicted


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["cox", "aft"])
def test_risks_are_within_a_band_of_xgboost_and_curves_are_near_the_true_ones(loss):
    (X, days, event, _), (X_new, *answers, hazard) = patients(4000, 0), patients(1500, 1)
    ours = pickle.loads(pickle.dumps(BoostSurvival(loss=loss).fit(X, days, event=event)))
    theirs = concordance(*answers, xgboost_risk(loss, X, days, event, X_new))
    score = ours.score(X_new, *answers)
    print(f"{loss}: concordance {score:.4f}, XGBoost {theirs:.4f}")
    assert score == pytest.approx(concordance(*answers, ours.predict(X_new)))
    assert score > theirs - 0.01
    times = np.array([0, 10, 50, 150])
    curves = ours.predict_survival(X_new, times)
    assert (curves[:, 0] == 1).all()
    assert (np.diff(curves) <= 0).all()
    assert np.abs(curves - np.exp(-hazard[:, None] * times)).mean(axis=0).max() < 0.06


def test_with_nothing_to_learn_the_curve_is_nelson_and_aalens():
    table = {"x": [0.0] * 5, "y": [1, 2, 2, 3, 4], "e": [1, 1, 0, 1, 0]}
    curve = quick_fit(table, event="e").predict_survival({"x": 0}, [0.5, 1, 2.5, 9])
    assert curve[0] == pytest.approx(np.exp(-np.cumsum([0, 1 / 5, 1 / 4, 1 / 2])))


def test_the_command_and_a_structured_target_give_the_same_curves(cli):
    X, days, event, _ = patients(400, 0)
    table = pd.DataFrame(X).add_prefix("x").assign(days=days, died=np.where(event, "yes", "no"))
    table.to_csv(cli.folder / "p.csv", index=False)
    assert cli.json("fit", "p.csv", "--target", "days", "--event", "died")["loss"] == "cox"
    out = pd.read_csv(io.StringIO(cli("predict", "p.tabmill", "p.csv", "--times", "30,90").stdout))
    assert list(out) == ["prediction", "s_30", "s_90"]
    estimator = BoostSurvival().fit(X, np.rec.fromarrays([event, days], names="event,time"))
    assert np.allclose(out[["s_30", "s_90"]], estimator.predict_survival(X, [30, 90]))
    assert list(cli.json("evaluate", "p.tabmill", "p.csv")["scores"]) == ["cox_loss", "concordance"]


def test_what_has_no_survival_is_refused(model, frame):
    with pytest.raises(tabmill.ParameterError, match="times are for survival"):
        model.predict_survival(frame, [1])
    with pytest.raises(tabmill.DataError, match="no row has the event"):
        quick_fit(frame.assign(e=0), "age", event="e")
    with pytest.raises(tabmill.DataError, match="not above 0, which the loss aft needs"):
        quick_fit(frame.assign(e=1, age=0), "age", event="e", loss="aft")
