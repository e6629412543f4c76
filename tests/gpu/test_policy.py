"""Requests, plans and faults, each in a process that has probed nothing yet."""

import json
import re

import hosts
import pytest
from conftest import run
from gpus import ready
from hosts import COUNTING, FIT

host, quick_gpu = hosts.host, hosts.quick_gpu


def test_the_cpu_loads_no_gpu_library_and_a_request_only_the_one_it_needs(monkeypatch):
    monkeypatch.delenv("VK_ICD_FILENAMES")
    ready("vulkan")
    script = """
        for device in (None, "cpu", "auto", "cuda", "vulkan"):
            fit(1, X=X[:99], y=y[:99], device=device).to(device or "cpu").predict(X[:9])
            mapped = open("/proc/self/maps").read()
            print("+".join(name for name in ("libcuda", "vulkan") if name in mapped) or "none")
    """
    monkeypatch.setenv("TABMILL_SOFTWARE_GPU", "1")
    assert run(script) == ["none", "none", "none", "libcuda", "libcuda+vulkan"]


def test_a_software_adapter_is_no_gpu_and_is_found_in_silence(cli, monkeypatch):
    monkeypatch.delenv("VK_ICD_FILENAMES")
    ready("vulkan")
    monkeypatch.delenv("TABMILL_SOFTWARE_GPU")
    done = cli("devices", "--json")
    [software] = [device for device in json.loads(done.stdout) if device["kind"] == "software"]
    assert (software["usable"], done.stderr) == (False, "")
    assert "TABMILL_SOFTWARE_GPU" in cli(*FIT, "--device", software["name"], status=3).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "problem", "hint"),
    [
        ({"devices": 0}, "sees no GPU", "CUDA_VISIBLE_DEVICES"),
        ({"version": 11080}, "supports CUDA 11.8", "525 or later"),
        ({"architecture": 5}, "compute capability is 5", "vulkan"),
        ({"memory": 1000}, "memory is full", "Free some"),
        ({"flipped": 1}, "self-test: a copy to it came back changed", "Update its driver"),
        ({"fatal": "fill_root"}, "self-test: .*LAUNCH_FAILED", "Update its driver"),
    ],
    ids=str,
)
def test_a_gpu_that_cannot_serve_is_refused_before_the_data_is_opened(
    cli, host, quick_gpu, faults, problem, hint
):
    host(**faults)
    refusal = cli("fit", "absent.csv", "--target", "y", "--device", "cuda:0", status=3).stderr
    assert re.fullmatch(f"error: cannot use the device cuda:0: .*{problem}.*{hint}.*\n", refusal)
    listed = cli.json("devices")[1]
    assert not listed["usable"]
    assert re.search(f"{problem}.*{hint}", listed["problem"] + listed["cure"])
    stderr = cli(*FIT, "--device", "auto", "--verbose").stderr
    assert re.search(problem, stderr)
    assert stderr.count("plan: boost on cpu") == 1


@pytest.mark.slow
def test_each_request_is_answered_or_refused(cli):
    for request, device in {"gpu": "cuda:0", "cuda:1": "cuda:1", "auto": "cpu"}.items():
        done = cli(*FIT, "--device", request, "--verbose")
        assert done.stderr.count(f"plan: boost on {device}") == 1
        [plan] = cli.json("inspect", "train.tabmill")["plan"]
        assert (plan["device"], plan["memory"] > 0) == (device, True)
    refusals = {"cuda:2": "Choose from cuda:0, cuda:1", "vulkan": "no adapter", "metal": "system"}
    for request, message in refusals.items():
        assert message in cli(*FIT, "--device", request, status=3).stderr
        assert (
            message
            in cli("predict", "train.tabmill", "absent.csv", "--device", request, status=3).stderr
        )
    on_cpu, on_gpu = (
        cli("predict", "train.tabmill", "train.csv", "--device", d).stdout for d in ("cpu", "gpu")
    )
    assert on_cpu == on_gpu


@pytest.mark.slow
def test_a_job_that_would_not_fit_is_refused_before_training(host, quick_gpu):
    host(memory=12_000_000)
    script = """
        wide = np.random.default_rng(0).integers(0, 9, (40_000, 300), dtype=np.uint8)
        try:
            fit(X=wide, device="cuda")
        except tabmill.DeviceError as error:
            print("12 MB is free" in str(error))
        print("is free" in fit(1, X=wide, device="auto").plan[0]["reason"])
    """
    assert run(script) == ["True", "True"]


def test_models_use_different_gpus_at_once_and_leave_nothing_behind():
    script = """
    from concurrent.futures import ThreadPoolExecutor
    tabmill.devices()
    before = [count(f"launches on {n}") for n in (0, 1)]
    models = list(ThreadPoolExecutor(2).map(lambda n: fit(X=X, y=y, device=f"cuda:{n}"), (0, 1)))
    print(len({model.fingerprint for model in [*models, fit(X=X, y=y)]}))
    print(*(count(f"launches on {n}") > before[n] for n in (0, 1)))
    before = count("launches on 1")
    models[0].to("cuda:1").predict(X)
    print(count("launches on 1") > before, count("allocations") > 0)
    models[0].to("cpu")
    print(count("allocations"), count("contexts"))
    """
    assert run(COUNTING + script) == ["1", "True", "True", "True", "True", "0", "0"]


def test_a_pickle_from_a_gpu_predicts_the_same_on_a_host_without_one(host, tmp_path):
    save = 'import pickle; m = fit(1, device="cuda").to("cuda"); pickle.dump(m, open("m", "wb"))'
    load = 'import pickle; m = pickle.load(open("m", "rb"))'
    show = "; print(m.predict_raw(X[:500]).tobytes().hex())"
    there = run(save + show, tmp_path)
    host(devices=0)
    assert run(load + show, tmp_path) == there


@pytest.mark.slow
def test_a_forked_child_is_told_why_it_has_no_gpu(quick_gpu):
    script = """
    model = fit(1, X=X, y=y, device="cuda").to("cuda")
    if os.fork() == 0:
        for attempt in (lambda: fit(device="cuda"), lambda: model.predict(X)):
            try:
                attempt()
            except tabmill.DeviceError as error:
                print("spawn" in str(error))
        print(fit(1, device="auto").plan[0]["device"], flush=True)
        os._exit(0)
    os.wait()
    """
    assert run(COUNTING + script) == ["True", "True", "cpu"]


@pytest.mark.slow
def test_auto_follows_this_hosts_timings_and_else_the_estimates(cli, quick_gpu):
    for cache, device, basis in [
        (quick_gpu.read_text(), "cuda:0", "this host's timings"),
        ("damaged", "cpu", "no GPU is expected"),
        (quick_gpu.read_text().replace('"fixed": 0,', '"fixed": 9,'), "cpu", "no GPU is expected"),
    ]:
        quick_gpu.write_text(cache)
        [plan] = cli.json(*FIT, "--device", "auto")["plan"]
        assert (plan["device"], basis in plan["reason"]) == (device, True)
    assert "boost.histogram" in cli("devices").stdout


@pytest.mark.slow
def test_by_estimate_auto_counts_the_start_of_a_gpu_unless_it_is_open():
    script = """
        X = np.random.default_rng(0).integers(0, 9, (200_000, 60), dtype=np.uint8)
        def device(trees):
            params = {"n_estimators": trees, "max_leaf_nodes": 2, "early_stopping": False}
            booster = tabmill.BoostClassifier(**params, device="auto", n_jobs=1)
            return booster.fit(X, X[:, 0] > 4, callbacks=lambda _: True).model_.plan[0]["device"]
        print(device(8), "libcuda" in open("/proc/self/maps").read(), device(1000), device(8))
        kept_open = fit(1).to("cuda")
        print(device(8))
    """
    assert run(script) == ["cpu", "False", "cuda:0", "cpu", "cuda:0"]


@pytest.mark.slow
def test_auto_counts_each_measured_step_of_the_start(cli, quick_gpu):
    cache = quick_gpu.read_text()
    for step in ("start.driver", "start.open_and_close", "start.self_test"):
        timings = json.loads(cache)
        [timing] = [timing for timing in timings["cuda Stand-in"] if timing["kernel"] == step]
        timing["gpu"]["fixed"] = 9
        quick_gpu.write_text(json.dumps(timings))
        assert cli.json(*FIT, "--device", "auto")["plan"][0]["device"] == "cpu"


HOST_SEARCH_KERNELS = ["fill_root", "divide_nodes", "sum_histograms", "find_leaves"]
RESIDENT_KERNELS = ["quantize_rows", "divide_batch", "sum_batch", "choose_splits", "assign_leaves"]
FAILING = """
    params = {"boost.n_estimators": 3, "boost.max_leaf_nodes": 4, "boost.subsample": 0.7}
    job = {"params": params, "models": "boost"}
    expected = tabmill.fit(X, y, **job)
    tabmill.devices()
    kept_open = fit(1, X=X, y=y).to("cuda:0")
    def inject(fault, place):
        ctypes.CDLL("libcuda.so").stand_in_reset()
        os.environ["STAND_IN_" + fault] = str(place)
"""


@pytest.mark.slow
def test_under_auto_a_lack_of_memory_anywhere_leaves_the_model_unchanged(quick_gpu):
    script = """
    for place in range(1, 1000):
        inject("FULL_AT", place)
        model = tabmill.fit(X, y, **job, device="auto")
        assert model.fingerprint == expected.fingerprint, place
        if not model.notes:
            break
    print(place, count("allocations"))
    """
    places, allocations = map(int, run(COUNTING + FAILING + script))
    assert (places > 10, allocations) == (True, 0)


@pytest.mark.slow
@pytest.mark.parametrize("place", [1, 2, 3, 5, 9, 14, 30])
def test_under_auto_a_lost_gpu_leaves_the_model_unchanged_and_is_not_used_again(quick_gpu, place):
    script = f"""
    inject("LOST_AT", {place})
    model = tabmill.fit(X, y, **job, device="auto")
    print(model.fingerprint == expected.fingerprint, *(note["code"] for note in model.notes))
    print(tabmill.fit(X, y, **job, device="auto").plan[0]["device"])
    """
    assert run(COUNTING + FAILING + script) == ["True", "device_lost", "cuda:1"]


@pytest.mark.slow
def test_a_search_notes_a_lost_gpu_whichever_learners_it_keeps(quick_gpu):
    script = """
    inject("LOST_AT", 2)
    job = {"params": params | {"mlp.width": 16}, "models": "boost,mlp", "effort": "fast"}
    model = tabmill.fit(X[:900], y[:900], **job, device="auto", max_models=1)
    print(model.leaderboard[1]["family"], "device_lost" in [note["code"] for note in model.notes])
    """
    assert run(COUNTING + FAILING + script) == ["mlp", "True"]


@pytest.mark.slow
def test_under_auto_a_prediction_survives_a_lost_gpu_with_a_warning(quick_gpu):
    script = """
    import warnings
    on_cpu = expected.predict_raw(X)
    inject("LOST_AT", 1)
    with warnings.catch_warnings(record=True) as caught:
        print((expected.to("auto").predict_raw(X) == on_cpu).all(), caught[0].message.note["code"])
    """
    assert run(COUNTING + FAILING + script) == ["True", "device_lost"]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "place"), [("LOST_AT", 1), ("LOST_AT", 135), ("FULL_AT", 4)])
def test_under_auto_a_tsetlin_machine_continues_on_the_cpu(quick_gpu, fault, place):
    script = f"""
    machine = tabmill.TsetlinClassifier(n_clauses=4, epochs=3, early_stopping=False)
    expected = machine.fit(X[:66], y[:66]).model_
    inject("{fault}", {place})
    model = machine.set_params(device="auto").fit(X[:66], y[:66]).model_
    print(model.fingerprint == expected.fingerprint, model.notes[-1]["code"])
    """
    assert run(COUNTING + FAILING + script) == ["True", "device_lost"]


@pytest.mark.parametrize(
    ("fault", "message"), [("lost_at", "LAUNCH_FAILED"), ("full_at", "memory")]
)
def test_a_gpu_that_was_asked_for_and_fails_is_an_error_that_loses_nothing(
    cli, host, fault, message
):
    cli(*FIT)
    before = (cli.folder / "train.tabmill").read_bytes()
    # Past the launches and allocations of the self-test.
    host(**{fault: 90})
    stderr = cli(*FIT, "--device", "cuda:0", "--verbose", status=3).stderr
    assert re.fullmatch(f"plan: boost on cuda:0.*\nerror: cuda:0 .*{message}.*choose cpu\n", stderr)
    assert (cli.folder / "train.tabmill").read_bytes() == before


def test_a_gpu_that_was_full_at_first_is_tried_again(host):
    host(memory=1000)
    script = """
        print(tabmill.devices()[1]["usable"])
        del os.environ["STAND_IN_MEMORY"]
        print(fit(1, device="cuda:0").plan[0]["device"])
    """
    assert run(script) == ["False", "cuda:0"]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", HOST_SEARCH_KERNELS + RESIDENT_KERNELS)
def test_a_command_that_is_dropped_without_a_word_is_noticed(quick_gpu, kernel):
    script = f"""
    if {kernel in HOST_SEARCH_KERNELS}:
        params["boost.split"] = "conditional"
        expected = tabmill.fit(X, y, **job)
    os.environ["STAND_IN_SKIPPED"] = "{kernel}"
    model = tabmill.fit(X, y, **job, device="auto")
    print(model.fingerprint == expected.fingerprint, *(note["code"] for note in model.notes))
    """
    assert run(COUNTING + FAILING + script) == ["True", "device_lost"]


@pytest.mark.slow
def test_the_plans_memory_is_enough(host):
    script = """
        import scipy.sparse
        for table in (X, scipy.sparse.random_array((5000, 400), density=0.05, rng=0)):
            os.environ["STAND_IN_MEMORY"] = "999999999"
            work = lambda: fit(1, X=table, y=y[: table.shape[0]], device="cuda")
            os.environ["STAND_IN_MEMORY"] = str(work().plan[0]["memory"])
            plan = work().plan[0]
            os.environ["STAND_IN_MEMORY"] = str(plan["memory"] - 1)
            print("stay on the GPU" in plan["reason"], "lack of" in work().plan[0]["reason"])
            os.environ["STAND_IN_MEMORY"] = str(work().plan[0]["memory"])
            print(work().task)
    """
    assert run(script) == ["True", "True", "binary"] * 2
