"""Tables that exceed the memory budget: batches, spilling, and predicting as a stream."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from conftest import codes, customers, quick_fit, run

import tabmill
from tabmill import Dataset

FEW = {"boost.n_estimators": 3}


@pytest.fixture(scope="module")
def large():
    """More than one block of rows."""
    return customers(140_000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [{}, {"boost.early_stopping": True}, {"boost.subsample": 0.5, "boost.growth": "depthwise"}],
    ids=str,
)
def test_training_from_disk_gives_the_model_of_training_in_memory(large, params, tmp_path):
    large.to_parquet(path := tmp_path / "t.parquet", row_group_size=50_000)
    large.to_csv(tmp_path / "t.csv", index=False)
    expected = quick_fit(large, params=FEW | params)
    for data, threads in ((path, 1), (tmp_path / "t.csv", 3), (large, 2)):
        model = quick_fit(data, params=FEW | params, memory="16MB", n_jobs=threads)
        assert "bins_on_disk" in codes(model)
        assert (model.fingerprint, model.schema) == (expected.fingerprint, expected.schema)
        assert model.plan[0]["threads"] == threads


def features(frame):
    return frame.drop(columns="y")


BATCHES = {
    "frames": (lambda part: part, {"y": "y"}),
    "polars": (pl.from_pandas, {"y": "y"}),
    "categories": (lambda part: part.astype({"plan": "category"}), {"y": "y"}),
    "dicts of columns": (lambda part: part.to_dict("list"), {"y": "y"}),
    "tuples": (lambda part: (features(part), part.y), {}),
    "arrays": (lambda part: (features(part).to_numpy(), part.y.to_numpy()), {}),
    "mappings": (lambda part: {"X": features(part), "y": part.y, "weight": None}, {}),
    "datasets": (lambda part: Dataset(part, "y"), {}),
    "reordered": (lambda part: part if 0 in part.index else part.iloc[:, ::-1], {"y": "y"}),
}


@pytest.mark.parametrize(("convert", "columns"), BATCHES.values(), ids=BATCHES)
def test_batches_give_the_model_of_their_rows(convert, columns, frame, model):
    cuts = [(0, 1), (1, 1), (1, 250), (250, 600)]
    data = Dataset.from_batches((convert(frame[a:b]) for a, b in cuts), **columns)
    assert quick_fit(data, None).fingerprint == model.fingerprint
    assert (model.predict_proba(data) == model.predict_proba(frame)).all()


@pytest.mark.slow
def test_batches_carry_weights_groups_baselines_and_sparse_columns():
    random = np.random.default_rng(0)
    X = scipy.sparse.random_array((900, 30), density=0.1, format="csr", rng=random)
    rows = {name: random.integers(0, 40, 900) for name in ("y", "weight", "group", "baseline")}
    cuts = [slice(start, start + 200) for start in range(0, 900, 200)]
    batches = ({"X": X[cut], **{name: v[cut] for name, v in rows.items()}} for cut in cuts)
    found = [
        tabmill.fit(data, models="boost")
        for data in (Dataset.from_batches(batches), Dataset(X, **rows))
    ]
    assert found[0].fingerprint == found[1].fingerprint


def test_a_columns_type_comes_from_all_batches():
    parts = [{"c": [None] * 30}, {"c": [1, 2] * 15}, {"c": [2.5, "3+"] * 15}]
    whole = {"c": [cell for part in parts for cell in part["c"]]}
    data = Dataset.from_batches((part, [0, 1] * 15) for part in parts)
    assert quick_fit(data, None).schema == quick_fit(whole, [0, 1] * 45).schema


X, Y = np.eye(3), np.arange(3)


@pytest.mark.parametrize(
    ("regular", "odd", "message"),
    [
        ({}, {"X": np.ones((3, 4))}, "4 columns, but batch 1 has 3"),
        ({"feature_names": [*"abc"]}, {"feature_names": [*"abd"]}, 'lacking: "c"; extra: "d"'),
        ({}, {"feature_names": [*"abc"]}, "have names"),
        ({}, {"roles": {"x0": "id"}}, 'roles differ.*"x0"'),
        ({"baseline": X}, {"baseline": Y}, "baseline has 1 columns"),
        ({}, {"y": None}, "lacks labels"),
        ({}, {"weight": Y}, "has weights"),
        ({"group": Y}, {"group": None}, "lacks groups"),
        ({}, {"y": Y[:2]}, "2 rows"),
    ],
)
def test_a_batch_that_disagrees_is_refused_by_number(regular, odd, message):
    regular = {"X": X, "y": Y} | regular
    with pytest.raises(tabmill.DataError, match=f"batch 3: .*{message}"):
        Dataset.from_batches([regular, regular, regular | odd])


def test_no_batches_and_no_folder_are_refused(tmp_path):
    with pytest.raises(tabmill.DataError, match="no batches"):
        Dataset.from_batches(iter([]))
    with pytest.raises(tabmill.ParameterError, match=r"cannot spill to .*absent"):
        Dataset.from_batches([(X, Y)], tmp_path / "absent")


SPILLING = """
    def spilled():
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return sum(link.startswith(os.getcwd()) for link in links) + len(os.listdir())
    def batches(then=lambda: None):
        yield from [(X, y)] * 8
        then()
"""


@pytest.mark.slow
def test_the_disk_is_freed_after_success_error_and_ctrl_c(tmp_path):
    script = """
    data = tabmill.Dataset.from_batches(batches(), ".", memory="16MB")
    fit(X=data, y=None)
    print(spilled())
    del data
    print(spilled())
    for stop in (lambda: 1 / 0, lambda: signal.raise_signal(signal.SIGINT)):
        try:
            tabmill.Dataset.from_batches(batches(stop), ".", memory="16MB")
        except (ZeroDivisionError, KeyboardInterrupt):
            print(spilled())
    ctrl_c_after(0.3)
    try:
        fit(1_000_000, memory="16MB", spill_dir=".", n_jobs=2)
    except KeyboardInterrupt:
        print(spilled())
    """
    assert run(SPILLING + script, tmp_path) == ["1", "0", "0", "0", "0"]


def test_a_full_disk_is_a_clear_error(tmp_path):
    script = """
    sys.dont_write_bytecode = True  # The limit would truncate cached bytecode too.
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    spool = lambda: tabmill.Dataset.from_batches(batches(), ".")
    for spill in (spool, lambda: fit(memory="16MB", spill_dir=".", n_jobs=2)):
        try:
            spill()
        except OSError as error:
            print(isinstance(error, tabmill.TabmillError), "Free some" in str(error), spilled())
    """
    assert run(SPILLING + script, tmp_path) == ["True", "True", "0"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("extension", ["csv", "tsv", "parquet", "arrow", "jsonl"])
def test_predictions_are_the_same_in_small_batches_and_in_every_format(
    extension, large, model, cli
):
    large = large.assign(plan=large.plan.mask(large.index % 1000 == 0, "gold"))
    large.to_csv(cli.folder / "t.csv", index=False)
    model.save(cli.folder / "m.tabmill")
    output = cli.folder / f"out.{extension}"
    done = cli.json(
        "predict", "m.tabmill", "t.csv", "--memory", "16MB", "--keep", "age", "-o", output
    )
    assert [(note["code"], note["count"]) for note in done["notes"]] == [("unseen_levels", 140)]
    readers = {"parquet": pl.read_parquet, "arrow": pl.read_ipc, "jsonl": pl.read_ndjson}
    separator = "\t" if extension == "tsv" else ","
    written = readers.get(extension, lambda path: pl.read_csv(path, separator=separator))(output)
    expected = model.predict_proba(large.assign(plan=large.plan.mask(large.plan == "gold")))
    assert (written["p_yes"].to_numpy() == expected[:, 1]).all()
    assert written["age"].cast(int).to_list() == large.age.tolist()


def test_an_error_in_a_late_batch_names_its_row_and_leaves_no_file(large, model, cli):
    bad = pd.concat([large, large.head(1).assign(age="old")])
    bad.to_csv(cli.folder / "t.csv", index=False)
    model.save(cli.folder / "m.tabmill")
    done = cli("predict", "m.tabmill", "t.csv", "--memory", "16MB", "-o", "out.csv", status=2)
    assert "row 140001" in done.stderr
    assert sorted(os.listdir(cli.folder)) == ["m.tabmill", "t.csv", "train.csv"]


@pytest.mark.slow
def test_fractions_survive_first_rows_that_have_only_whole_numbers(cli):
    y = [0, 1] * 15_000 + [0.9, 1.9] * 15_000
    whole = pd.DataFrame({"x": np.arange(len(y)) % 7, "y": pd.Series(y, dtype=object)})
    whole.to_csv(cli.folder / "t.csv", index=False)
    whole.to_json(cli.folder / "t.jsonl", orient="records", lines=True)
    batches = Dataset.from_batches([whole[:30_000].astype(int), whole[30_000:].astype(float)])
    sources = [whole.astype(float), batches, cli.folder / "t.csv", cli.folder / "t.jsonl"]
    models = [quick_fit(source, params=FEW, memory="2MB") for source in sources]
    assert {(model.task, model.fingerprint) for model in models} == {
        ("regression", models[0].fingerprint)
    }
    models[0].save(cli.folder / "m.tabmill")
    assert [row["y"] for row in cli.json("predict", "m.tabmill", "t.jsonl", "--keep", "y")] == y


def test_a_key_may_first_appear_in_a_late_batch_but_must_appear(model, cli):
    model.save(cli.folder / "m.tabmill")
    lines = '{"age": 30, "plan": "a"}\n' * 20_000
    predict = ("predict", "m.tabmill", "t.jsonl", "--memory", "1MB")
    (cli.folder / "t.jsonl").write_text(lines + '{"spend": 2}\n')
    assert len(cli.json(*predict)) == 20_001
    (cli.folder / "t.jsonl").write_text(lines)
    assert '"spend"' in cli(*predict, status=2).stderr


def test_a_batch_may_be_a_list_but_may_not_swap_the_uses_of_columns(frame, model):
    assert (
        quick_fit(Dataset.from_batches([[features(frame), frame.y]]), None).fingerprint
        == model.fingerprint
    )
    swapped = [Dataset(frame, "age", weight="spend"), Dataset(frame, "spend", weight="age")]
    with pytest.raises(tabmill.DataError, match='batch 2: it takes labels from "spend"'):
        Dataset.from_batches(swapped)
