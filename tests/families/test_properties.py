"""What holds for every family on any table, tried on seeded random ones."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from small_models import FAMILIES, fit

import tabmill


def random_table(random, family):
    rows = int(random.choice([25, 70, 260]))
    kinds = [
        lambda z: z * 10.0 ** random.integers(-8, 9),
        lambda z: (z * 3).round().astype(int),
        lambda z: z > 0,
        lambda z: np.where(random.random(rows) < 0.3, np.nan, z),
        lambda z: np.where(z > 1.5, np.inf, z.round(1)),
        lambda z: [f"lévél {int(value * 2)}" if value < 1 else None for value in z],
        lambda z: pd.Timestamp("2021") + pd.to_timedelta((z * 1e7).round(), "s"),
        lambda z: np.full(rows, 2.5),
    ]
    values = random.normal(size=(random.integers(1, 7), rows))
    chosen = [0, *random.integers(len(kinds), size=len(values) - 1)]
    X = pd.DataFrame({f"c {n}": kinds[chosen[n]](column) for n, column in enumerate(values)})
    score = values.sum(axis=0) + random.normal(0, 0.3, rows)
    thirds = np.array(["a", "b", "c"])[np.digitize(score, np.quantile(score, [0.3, 0.7]))]
    targets = [score > np.median(score), score, thirds]
    return X.assign(y=targets[0 if family == "scorecard" else random.integers(3)])


@pytest.fixture(
    scope="module", params=[(family, seed) for family in FAMILIES for seed in range(6)], ids=str
)
def case(request):
    family, seed = request.param
    frame = random_table(np.random.default_rng([seed, FAMILIES.index(family)]), family)
    return family, frame, fit(family, frame, n_jobs=2)


@pytest.mark.slow
def test_saving_and_loading_change_nothing(case, tmp_path):
    _, frame, model = case
    model.save(tmp_path / "m.tabmill")
    assert np.isfinite(raw := model.predict_raw(frame)).all()
    for copy in (tabmill.load(tmp_path / "m.tabmill"), pickle.loads(pickle.dumps(model))):
        assert copy.fingerprint == model.fingerprint
        assert (copy.predict_raw(frame) == raw).all()
        assert (copy.predict(frame) == model.predict(frame)).all()


@pytest.mark.slow
def test_a_row_alone_gets_what_it_gets_in_a_batch(case):
    _, frame, model = case
    X = frame.drop(columns="y")
    raw = model.predict_raw(X)
    for row in range(0, len(X), 9):
        for alone in (X[row : row + 1], X[row : row + 1].to_dict("records")[0]):
            assert (model.predict_raw(alone)[0] == raw[row]).all()
    assert (model.predict_raw(X[::-1], n_jobs=1)[::-1] == raw).all()


@pytest.mark.slow
def test_no_container_or_thread_count_changes_the_model(case, tmp_path):
    family, frame, model = case
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    arrow = pa.Table.from_pandas(frame)
    chunked = pa.concat_tables([arrow[:3], arrow[3:3], arrow[3:]])
    for table in (chunked, pl.from_pandas(frame), tmp_path / "t.csv", tmp_path / "t.parquet"):
        assert fit(family, table, n_jobs=1).fingerprint == model.fingerprint, table
        assert (model.predict_raw(table) == model.predict_raw(frame)).all()
