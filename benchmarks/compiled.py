"""Batch prediction beside LightGBM models of the same size that are compiled to machine code."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import report
import scipy.sparse
import workloads
from boosters import BOOSTERS, SIZES
from processes import scratch
from speed import seconds

BATCHES = 9
Predict = Callable[[Any], Any]


def with_lleaves(model: Path, threads: int) -> Predict:
    import lleaves

    compiled = lleaves.Model(model_file=str(model))
    compiled.compile()
    return lambda X: compiled.predict(X, n_jobs=threads)


def with_tl2cgen(model: Path, threads: int) -> Predict:
    import tl2cgen
    import treelite

    library = model.with_suffix(".so")
    trees = treelite.frontend.load_lightgbm_model(model)
    tl2cgen.export_lib(trees, "gcc", library, {"parallel_comp": 16}, nthread=threads)
    predictor = tl2cgen.Predictor(library, nthread=threads)
    return lambda X: predictor.predict(tl2cgen.DMatrix(X, dtype="float64"))


PEERS = {"lleaves": with_lleaves, "TL2cgen": with_tl2cgen}


def as_numbers(X: Any) -> Any:
    """The doubles that the compiled predictors read. This conversion is not timed."""
    if isinstance(X, pd.DataFrame):
        X = X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    if not scipy.sparse.issparse(X):
        return np.ascontiguousarray(X, float)
    X = scipy.sparse.csr_matrix(X, dtype=float, copy=True)
    X.indices, X.indptr = X.indices.astype(np.uintc), X.indptr.astype(np.uintp)
    return X


def microseconds(predict: Predict, X: Any) -> float:
    # The previous library's idle threads keep spinning for a moment.
    time.sleep(0.5)
    return median(seconds(predict, X) for _ in range(BATCHES)) / X.shape[0] * 1e6


def run(threads: int) -> None:
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    columns = ["Workload", "tabmill", *PEERS, "Best peer / tabmill"]
    report.heading("Compiled predictors", columns)
    for workload, size in SIZES.items():
        if workload == "fashion" and not workloads.has_fashion():
            continue
        X, y, X_test, _ = getattr(workloads, workload)()
        ours = BOOSTERS["tabmill"](*size, threads).fit(X, y)
        theirs = BOOSTERS["LightGBM"](*size, threads).fit(X, y)
        expected = theirs.predict_proba(X_test)[:, -1]
        numbers = as_numbers(X_test)
        times = {"tabmill": microseconds(ours.predict_proba, X_test)}
        with scratch() as folder:
            theirs.booster_.save_model(path := Path(folder) / "model.txt")
            for name, build in PEERS.items():
                # lleaves takes no sparse matrix.
                if name == "lleaves" and scipy.sparse.issparse(numbers):
                    continue
                predict = build(path, threads)
                if not np.allclose(predict(numbers).reshape(len(expected), -1)[:, -1], expected):
                    raise SystemExit(f"{name} does not predict what LightGBM does")
                times[name] = microseconds(predict, numbers)
        cells = (f"{times[name]:.3g}" if name in times else "" for name in ("tabmill", *PEERS))
        best_peer = min(times[name] for name in PEERS if name in times)
        report.row([workload, *cells, f"**{best_peer / times['tabmill']:.3g}**"])
