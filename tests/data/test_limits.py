"""Each stated limit from both sides, in a process with 3 GB to spare."""

import gzip
import json
import re
import zipfile

import numpy as np
import pytest
from conftest import HANG_SECONDS, customers, run

import tabmill

CAPPED = f"""
import warnings
import pandas as pd
warnings.simplefilter("ignore")
def outcome(work, cpu_seconds):
    "Runs `work` in a child, so that an abort is seen, and sends Ctrl-C after `cpu_seconds`."
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") * 1024 + 3 * 2**30,) * 2)
        ctrl_c_after(cpu_seconds)
        signal.alarm({HANG_SECONDS})
        try:
            work()
            os._exit(0)
        except KeyboardInterrupt:
            os._exit(1)
        except tabmill.TabmillError as error:
            os._exit(3 if "internal error" in str(error) else 2)
        finally:
            os._exit(4)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {{0: "done", 1: "stopped", 2: "refused"}}.get(code, f"died:{{code}}")
"""


def ranges():
    for parameter in json.loads(tabmill._native.parameters()):
        if found := re.fullmatch(r"a whole number from (\d+) to ([\d,]+)", parameter["allowed"]):
            yield (
                parameter["family"],
                parameter["name"],
                *(int(n.replace(",", "")) for n in found.groups()),
            )


def test_a_count_beyond_its_range_is_refused_by_name(frame):
    for family, name, minimum, maximum in ranges():
        for value in (minimum - 1, maximum + 1):
            with pytest.raises(tabmill.ParameterError, match=f"{name}.*{maximum:,}"):
                tabmill.fit(frame, "y", models=family, params={f"{family}.{name}": value})


@pytest.mark.slow
@pytest.mark.parametrize("family", sorted({limits[0] for limits in ranges()}))
def test_a_count_at_either_end_of_its_range_ends_no_process(family, tmp_path):
    customers(150).to_csv(tmp_path / "t.csv", index=False)
    # Some parameters take effect only with a certain solver.
    required_settings = {
        "n_inducing": {"solver": "sparse"},
        "grid_size": {"solver": "ski"},
        **{name: {"solver": "cg"} for name in ("preconditioner_rank", "n_probes", "max_cg_iter")},
    }
    cases = [
        {name: value} | required_settings.get(name, {})
        for owner, name, *ends in ranges()
        for value in ends
        if owner == family
    ]
    script = f"""{CAPPED}
for params in {cases}:
    job = dict(data="t.csv", target="y", models="{family}", params={{"{family}": params}})
    if "solver" in params:
        job |= dict(data=X[:150, :2], target=X[:150, 0] ** 2)
    print(outcome(lambda: tabmill.fit(**job), 0.3))
"""
    found = zip(cases, run(script, tmp_path), strict=True)
    assert [outcome for outcome in found if outcome[1].startswith("died")] == []


def test_a_thousand_classes_are_the_maximum():
    def fit(classes):
        y = np.array([f"c{row % classes}" for row in range(3003)])
        params = {"boost.n_estimators": 1, "boost.early_stopping": False}
        return tabmill.fit(np.arange(3003)[:, None] % 1000, y, models="boost", params=params)

    assert fit(1000).predict_proba([[1]]).shape == (1, 1000)
    with pytest.raises(tabmill.DataError, match="1,000"):
        fit(1001)


def test_sixteen_kernels_are_the_maximum():
    def fit(kernels):
        X, params = np.arange(12.0)[:, None], {"gp.kernel": "+".join(["rbf"] * kernels)}
        return tabmill.fit(X, np.sin(X[:, 0]), models="gp", params=params | {"gp.max_iter": 2})

    assert np.isfinite(fit(16).predict([[0.5]])).all()
    with pytest.raises(tabmill.ParameterError, match="at most 16"):
        fit(17)


@pytest.mark.slow
@pytest.mark.parametrize(("beyond", "status"), [(-8, 0), (2**18 + 8, 2)])
def test_a_line_of_64_mib_is_the_longest(cli, beyond, status):
    (cli.folder / "t.csv").write_bytes(b"a,b\n1,x\n2," + b"x" * (2**26 + beyond) + b"\n3,y\n")
    assert ("67,108,864 bytes" in cli("inspect", "t.csv", status=status).stderr) == bool(status)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "status"), [(63_000, 0), (70_000, 2)])
def test_a_file_may_unpack_to_500_times_its_size_once_past_64_mib(cli, rows, status):
    (cli.folder / "t.gz").write_bytes(gzip.compress(b"a\n" + (b"x" * 1023 + b"\n") * rows))
    assert ("500" in cli("inspect", "t.gz", status=status).stderr) == bool(status)


@pytest.mark.parametrize(("beyond", "status"), [(0, 0), (1, 2)])
def test_a_workbook_may_unpack_to_4_gib(cli, frame, beyond, status):
    frame.to_excel(cli.folder / "t.xlsx", index=False)
    with zipfile.ZipFile(cli.folder / "t.xlsx", "a") as archive:
        bytes_left = (4 << 30) - sum(member.file_size for member in archive.infolist())
        # Only its stated size counts, since no part of the workbook refers to it.
        archive.writestr("padding", b"")
        archive.getinfo("padding").file_size = bytes_left + beyond
    assert ("as CSV" in cli("inspect", "t.xlsx", status=status).stderr) == bool(status)


@pytest.mark.slow
def test_the_additive_model_bounds_its_search_for_pairs():
    script = f"""{CAPPED}
wide = np.random.default_rng(0).random((500, 10_000))
params = {{"additive.n_bags": 2, "additive.max_rounds": 3, "additive.smoothing_rounds": 1}}
tabmill.fit(wide, wide[:, 0] * wide[:, 1], models="additive", params=params)
print(status("VmHWM"))
"""
    assert int(run(script)[0]) < 2_000_000


@pytest.mark.slow
@pytest.mark.parametrize("family", ["additive", "rulefit"])
def test_a_job_that_the_system_has_no_memory_for_is_refused(family):
    script = f"""{CAPPED}
labels = [f"c{{row % 1000}}" for row in range(400_000)]
print(outcome(lambda: tabmill.fit(np.tile(X, (10, 1)), labels, models="{family}"), 60))
"""
    assert run(script) == ["refused"]
