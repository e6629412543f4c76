"""A warm start keeps the options that the earlier model was fitted with."""

import numpy as np
import pandas as pd
import pytest
from conftest import customers, quick_fit, roles

import tabmill

OLD, NEW = customers(500), customers(400, seed=1)


@pytest.mark.parametrize(
    "options",
    [{"cost": {"yes": 5}}, {"metric": "f1", "cv": 2}, {"class_weight": {"no": 4}}],
    ids=str,
)
def test_the_decision_and_the_positive_class_stay(options):
    old = quick_fit(OLD, positive="no", **options)
    new = quick_fit(NEW, None, init_model=old)
    assert old.threshold != 0.5
    assert (new.threshold, new.positive) == (pytest.approx(old.threshold), "no")
    assert new.leaderboard[0]["metric"] == old.leaderboard[0]["metric"]
    assert quick_fit(NEW, init_model=old, cost={"yes": 3}).threshold == 0.75


def test_the_costs_of_several_classes_stay():
    old = quick_fit(OLD, "plan", cost={"c": 50})
    assert set(quick_fit(NEW, "plan", init_model=old).predict(NEW)) == {"c"}


def test_constraints_and_roles_stay():
    old = quick_fit(
        OLD,
        positive="no",
        monotone={"age": "up"},
        roles={"spend": "id"},
        params={"boost.interaction_cst": [["age"], ["plan"]]},
    )
    new = quick_fit(NEW, init_model=old)
    assert roles(new) == roles(old)
    grid = [pd.DataFrame({"age": range(18, 80), "plan": plan}) for plan in "ab"]
    first, second = map(new.predict_raw, grid)
    assert (np.diff(first) >= 0).all()
    assert np.ptp(first - second) < 1e-9
    with pytest.raises(tabmill.ParameterError, match="another positive class"):
        quick_fit(NEW, init_model=old, positive="yes")


def test_the_loss_exposure_and_weight_stay():
    old, new = (frame.assign(years=frame.age / 80, w=frame.age % 3 + 1) for frame in (OLD, NEW))
    given = {"loss": "tweedie", "tweedie_power": 1.2, "exposure": "years", "weight": "w"}
    first = quick_fit(old, "spend", **given)
    explicit = quick_fit(new, "spend", init_model=first, **given)
    assert quick_fit(new, "SPEND", init_model=first).fingerprint == explicit.fingerprint


def test_read_options_stay(cli):
    for name, frame in ("old", OLD), ("new", NEW):
        text = frame.replace("a", "Łódź").to_csv(index=False, na_rep="-99")
        (cli.folder / f"{name}.csv").write_text(text, encoding="cp1250")
    read = ["--read", "encoding=windows-1250", "--read", "missing=-99"]
    cli("fit", "old.csv", "--target", "y", *read)
    warm_start = ["fit", "new.csv", "--init-model", "old.tabmill"]
    assert 'encoding="windows-1250"' in cli(*warm_start).stderr
    assert cli.json(*warm_start)["fingerprint"] == cli.json(*warm_start, *read)["fingerprint"]
