"""Memory that the system refuses is an error that names the budget, and never an abort."""

import numpy as np
import polars as pl
import pytest
from conftest import run

CAPPED = """
def outcome(work, megabytes):
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") * 1024 + megabytes * 2**20,) * 2)
        os._exit(work())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


def write_libsvm(table, path):
    lines = table.select(pl.format("{} 1:{} 5:{} 9:{}", "y", "a", "b", "c"))
    lines.write_csv(path, include_header=False)


WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
    "arrow": lambda table, path: table.write_ipc(path, compression="lz4"),
    "libsvm": write_libsvm,
}


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    columns = {name: random.random(400_000).round(4) for name in "abcy"}
    return pl.DataFrame(columns).with_columns(name=pl.format("k{}", pl.int_range(pl.len())))


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_reading_raises_an_error_that_names_the_budget(table, write, tmp_path):
    write(table, tmp_path / "t")
    script = f"""{CAPPED}
fit()
def read():
    try:
        tabmill.fit("t", "x999", n_jobs=1)
    except tabmill.TabmillError as error:
        return 1 if "--memory" in str(error) else 0 if "x999" in str(error) else 2
print(*(outcome(read, megabytes) for megabytes in (4, 20, 40, 60, 90, 130, 2000)))
"""
    outcomes = run(script, tmp_path)
    assert (outcomes[0], set(outcomes), outcomes[-1]) == ("1", {"0", "1"}, "0")


@pytest.mark.slow
def test_the_command_ends_with_an_error_wherever_memory_runs_out(tmp_path):
    # It is read in a few megabytes, but a column of its matrix takes over a kilobyte at fit.
    (tmp_path / "t").write_text("0 1:1\n1 200000:1\n" * 20)
    script = f"""{CAPPED}
def command():
    os.dup2(1, 2)
    return tabmill._native.command("tabmill fit t --target y --models boost --threads 1".split())
print(outcome(command, 150))
"""
    words = run(script, tmp_path)
    assert (words[-1], "--memory" in words) == ("1", True)
