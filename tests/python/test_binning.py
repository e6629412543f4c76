"""A model's binning, on the host."""

import json
import pickle

import numpy as np
import pytest
from conftest import customers, quick_fit

import tabmill
from tabmill import Binning


def test_a_bin_is_one_more_than_the_edges_below_its_value_and_0_for_a_missing_one(frame, model):
    bins, (_, spend, plan) = (
        model.binning.transform(frame),
        json.loads(model.binning.to_json())["features"],
    )
    assert (bins.dtype, model.binning.feature_names) == (np.uint8, ["age", "spend", "plan"])
    assert (
        bins[:, 1]
        == np.where(frame.spend.isna(), 0, np.searchsorted(spend["edges"], frame.spend) + 1)
    ).all()
    assert (bins[:, 2] == frame.plan.map(dict(zip("abc", plan["level_bins"], strict=True)))).all()
    assert model.binning.counts == (bins.max(axis=0).astype(int) + 1).tolist()
    with pytest.warns(tabmill.TabmillWarning, match="gold"):
        assert model.binning.transform(frame.assign(plan="gold"))[0, 2] == 0


def test_a_binning_survives_json_and_pickling_with_its_infinities(frame):
    frame.loc[::9, "spend"], frame.loc[1::9, "spend"] = np.inf, -np.inf
    binning = quick_fit(frame).binning
    json.loads(binning.to_json(), parse_constant=pytest.fail)
    for copy in (Binning.from_json(binning.to_json()), pickle.loads(pickle.dumps(binning))):
        assert copy == binning != quick_fit(customers(seed=1)).binning
        assert (copy.transform(frame) == binning.transform(frame)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tabmill_binning": 2}, "Upgrade"),
        ({"tabmill_binning": None}, "no format version"),
        ({"features": []}, "do not suit"),
        (
            {"features": [{"edges": [2, 1]}, {"edges": []}, {"level_bins": [1, 2, 3]}]},
            "do not suit",
        ),
        ({"features": [{"edges": []}] * 3}, "do not suit"),
    ],
)
def test_what_is_not_a_binning_is_refused(model, change, message):
    with pytest.raises(tabmill.ModelFileError, match=message):
        Binning.from_json(json.dumps(json.loads(model.binning.to_json()) | change))
