"""How tabmill behaves in the user's process: threads, signals, forks, memory and files."""

import os
import signal
import subprocess
import sys

import pytest
from conftest import COMMAND, HANG_SECONDS, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_a_forked_child_can_load_predict_and_fit(tmp_path):
    script = f"""
        model = fit(n_jobs=2)
        model.save("m.tabmill")
        if (child := os.fork()) == 0:
            signal.alarm({HANG_SECONDS})
            same = (tabmill.load("m.tabmill").predict(X, n_jobs=2) == model.predict(X)).all()
            os._exit(0 if same and fit(n_jobs=2).fingerprint == model.fingerprint else 1)
        print(os.waitpid(child, 0)[1])
    """
    assert run(script, tmp_path) == ["0"]


def test_an_affinity_mask_limits_the_threads(monkeypatch):
    monkeypatch.delenv("TABMILL_THREADS", raising=False)
    script = """
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        print(fit().plan[0]["threads"])
    """
    assert run(script) == ["1"]


def test_no_thread_outlives_a_call_to_be_woken_by_a_later_one():
    script = """
        before = idle_threads()
        model = fit(n_jobs=4)
        model.predict(X, n_jobs=4)
        print(idle_threads() - before)
        model.predict(X[:1])
        print(idle_threads() - before)
    """
    assert run(script) == ["0", "0"]


def test_ctrl_c_stops_a_fit_that_released_the_gil_and_the_next_fit_works():
    script = """
        expected = fit().fingerprint
        ctrl_c_after(0.3)
        try:
            fit(rounds=1_000_000, n_jobs=2)
        except KeyboardInterrupt:
            print(fit().fingerprint == expected)
    """
    assert run(script) == ["True"]


@pytest.mark.parametrize("table", ["train.csv", "-"], ids=["boosting", "waiting for input"])
def test_ctrl_c_ends_the_command_with_130_and_no_file(cli, table):
    endless = ("--set", "boost.early_stopping=false", "--set", "boost.n_estimators=1000000")
    command = [COMMAND, "fit", table, "--target", "y", "--models=boost", "--verbose", *endless]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=cli.folder, text=True, **pipes) as process:
        if table == "-":
            # This is more than a pipe holds, so the write returns only once the command is reading.
            print("x,y\n" + "1,0\n2,1\n" * 200_000, file=process.stdin, flush=True)
        else:
            assert any(line.startswith("plan:") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        try:
            assert process.wait(HANG_SECONDS) == 130
        finally:
            process.kill()
    assert os.listdir(cli.folder) == ["train.csv"]


def test_a_fit_creates_no_file(tmp_path):
    tmp_path.chmod(0o555)
    assert run("print(fit().task)", tmp_path) == ["binary"]
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_predicting_bytes_takes_less_memory_than_they_do():
    script = """
        wide = np.random.default_rng(0).integers(0, 256, (200_000, 500), dtype=np.uint8)
        model = fit(X=wide[:1000], y=wide[:1000, 0] > 99)
        before = status("VmRSS")
        model.predict_proba(wide)
        print((status("VmHWM") - before) * 1024 / wide.nbytes)
    """
    assert float(run(script)[0]) < 0.5


def test_only_the_estimators_import_more_than_numpy():
    script = """
        fit().predict({f"x{column}": 0.5 for column in range(8)})
        print(*{"pandas", "scipy", "sklearn", "pyarrow"} & set(sys.modules))
    """
    assert run(script) == []
