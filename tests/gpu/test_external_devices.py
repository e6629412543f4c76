"""Where external models run. Their libraries have no GPU here, so the tests mock one."""

import catboost
import lightgbm
import pytest
import torch
import xgboost
from conftest import codes, customers
from gpus import REAL, ready

import tabmill
from tabmill._external import catboost as of_catboost
from tabmill._external import common, pytorch
from tabmill._external import lightgbm as of_lightgbm
from tabmill._external import xgboost as of_xgboost

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(REAL), reason="expects libraries that see no GPU"),
]
QUICK = {"n_estimators": 5}


@pytest.fixture(autouse=True)
def gpus(monkeypatch):
    """Gives tabmill a GPU, and keeps the other libraries away from the stand-in driver."""
    ready("vulkan")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(of_catboost, "gpu_count", lambda: 0)
    pytorch.probe.cache_clear()


def fit(name, device, params=None, others=(), **options):
    params = {name: QUICK | (params or {})}
    return tabmill.fit(
        customers(),
        "y",
        models=[name, *others],
        params=params,
        device=device,
        effort="fast",
        **options,
    )


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("lightgbm", "USE_CUDA=ON"),
        ("xgboost", "has no CUDA.*pip install xgboost"),
        ("catboost", "sees 0 GPUs.*pip install catboost"),
        ("ft_transformer", "pytorch.org"),
        ("tabicl", "pytorch.org"),
    ],
)
def test_an_external_model_that_cannot_take_the_gpu_is_refused_before_the_table_is_read(
    name, hint, capfd
):
    with pytest.raises(tabmill.DeviceError, match=hint):
        tabmill.fit("absent.csv", "y", models=["boost", name], device="gpu")
    assert capfd.readouterr() == ("", "")


def test_under_auto_each_external_model_has_a_reason(monkeypatch):
    small = fit("xgboost", "auto").plan[0]
    assert (small["device"], "of this size" in small["reason"]) == ("cpu", True)
    monkeypatch.setattr(common.Adapter, "cells_for_gpu", 0)
    plan = {step["name"]: step for step in fit("xgboost", "auto", others=["lightgbm"]).plan}
    assert "has no CUDA" in plan["xgboost"]["reason"]
    assert "LightGBM cannot use it" in plan["lightgbm"]["reason"]


def test_cpu_probes_nothing(monkeypatch):
    monkeypatch.setattr(of_lightgbm, "problem_of", pytest.fail)
    monkeypatch.setattr(xgboost, "build_info", pytest.fail)
    monkeypatch.setattr(of_catboost, "gpu_count", pytest.fail)
    plan = fit("lightgbm", "cpu", others=["xgboost"]).plan + fit("catboost", "cpu").plan
    assert [step["device"] for step in plan] == ["cpu"] * 3


def test_the_probes_distinguish_a_device_that_works_from_one_that_does_not():
    assert of_lightgbm.problem_of("cpu") is None
    assert "CUDA" in of_lightgbm.problem_of("cuda:0")
    assert of_xgboost.device_that_serves("cuda:0") == "cpu"


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"monotone": {"age": "up"}}, "monotone constraints"), ({"params": {"rsm": 0.5}}, "rsm")],
)
def test_catboost_takes_cpu_only_options_to_the_cpu_and_holds_back_no_other(options, cause):
    model = fit("catboost", "vulkan", others=["boost"], **options)
    assert [step["device"] for step in model.plan] == ["vulkan:0", "cpu"]
    assert cause in model.notes[codes(model).index("guest_on_cpu")]["message"]
    with pytest.raises(tabmill.DeviceError, match="with these options catboost"):
        fit("catboost", "vulkan", **options)


@pytest.fixture
def asked(monkeypatch):
    """The libraries see a GPU. What they are asked to do there is recorded, and done on the CPU."""
    found = []

    def recording(real, keys):
        def make(params=None, *more, **named):
            if params:
                found.append(dict(params))
                params = {name: value for name, value in params.items() if name not in keys}
            return real(params, *more, **named)

        return make

    monkeypatch.setattr(
        of_lightgbm, "problem_of", lambda device: None if device == "opencl" else "none"
    )
    monkeypatch.setattr(xgboost, "build_info", lambda: {"USE_CUDA": True})
    monkeypatch.setattr(of_xgboost, "device_that_serves", lambda device: device)
    monkeypatch.setattr(of_catboost, "gpu_count", lambda: 1)
    monkeypatch.setattr(lightgbm, "Booster", recording(lightgbm.Booster, ["device_type"]))
    monkeypatch.setattr(xgboost, "Booster", recording(xgboost.Booster, ["device"]))
    monkeypatch.setattr(
        catboost, "CatBoost", recording(catboost.CatBoost, ["task_type", "devices"])
    )
    return found


@pytest.mark.parametrize(
    ("name", "device", "params"),
    [
        ("lightgbm", "opencl", {"device_type": "gpu"}),
        ("xgboost", "cuda:0", {"device": "cuda:0"}),
        ("catboost", "cuda:0", {"task_type": "GPU", "devices": "0"}),
    ],
)
def test_a_library_that_sees_a_gpu_is_sent_there(name, device, params, asked):
    model = fit(name, "gpu")
    assert model.plan[0]["device"] == device
    assert [params.items() <= call.items() for call in asked] == [True] * 4
    assert "even with the same seed" in model.notes[codes(model).index("not_repeatable")]["message"]


def test_catboost_accepts_for_a_gpu_all_that_the_search_tries_there(asked):
    options = {"effort": "best", "device": "gpu", "cv": 2, "params": {"catboost": QUICK}}
    tabmill.fit(customers(100), "y", models="catboost", **options)
    assert len({call.get("depth") for call in asked}) > 3
    for params in asked:
        params["iterations"] = params.pop("n_estimators")
        assert params["task_type"] == "GPU"
        catboost._catboost._check_train_params(params)
    with pytest.raises(catboost.CatBoostError, match="rsm"):
        catboost._catboost._check_train_params(asked[0] | {"rsm": 0.5})
