"""One epoch of one library's Tsetlin machine on `fashion`. It prints its figures as JSON.

It is a program of its own, since some peers need another NumPy.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import workloads

CLAUSES = 500
MARGIN = 25
SPECIFICITY = 10.0
CLASSES = 10
Predict = Callable[[Any], Any]


def bits() -> tuple[Any, Any, Any, Any]:
    X, y, X_test, y_test = workloads.fashion()
    return (X > 75).astype(np.uint8), y, (X_test > 75).astype(np.uint8), y_test


def plain(**changes: Any) -> Any:
    import tabmill

    return tabmill.TsetlinClassifier(
        n_clauses=CLAUSES,
        vote_margin=MARGIN,
        specificity=SPECIFICITY,
        weighted=False,
        epochs=1,
        early_stopping=False,
    ).set_params(**changes)


def ours(threads: int, **changes: Any) -> tuple[Any, Callable[[Any, Any], Predict]]:
    model = plain(n_jobs=threads, **changes)
    return np.uint8, lambda X, y: model.fit(X, y).predict


def tmu(threads: int) -> tuple[Any, Callable[[Any, Any], Predict]]:
    from tmu.models.classification.vanilla_classifier import TMClassifier

    model = TMClassifier(CLAUSES, MARGIN, SPECIFICITY, seed=1)

    def fit(X: Any, y: Any) -> Predict:
        model.fit(X, y.astype(np.uint32))
        return lambda X: model.predict(X)

    return np.uint32, fit


def green(threads: int) -> tuple[Any, Callable[[Any, Any], Predict]]:
    import green_tsetlin

    def fit(X: Any, y: Any) -> Predict:
        sizes = (X.shape[1], CLASSES * CLAUSES, CLASSES)
        model = green_tsetlin.TsetlinMachine(
            *sizes, SPECIFICITY, 100 * MARGIN, boost_true_positives=True
        )
        trainer = green_tsetlin.Trainer(
            model, n_jobs=threads, n_epochs=1, seed=1, progress_bar=False
        )
        trainer.set_train_data(X, y.astype(np.uint32))
        # It insists on scoring some rows.
        trainer.set_eval_data(X[:10], y[:10].astype(np.uint32))
        trainer.train()
        predictor = model.get_predictor()
        return lambda X: [predictor.predict(row) for row in X]

    return np.uint8, fit


def torch_tsetlin(threads: int) -> tuple[Any, Callable[[Any, Any], Predict]]:
    import torch
    import torchtsetlin

    torch.set_num_threads(threads)

    def fit(X: Any, y: Any) -> Predict:
        model = torchtsetlin.TsetlinMachine(X.shape[1], CLASSES, CLAUSES, MARGIN, SPECIFICITY)
        rows = torch.from_numpy(X)
        labels = torch.from_numpy(y.astype(np.int64))
        for batch in torch.randperm(len(y)).split(32):
            model.update(rows[batch], labels[batch])
        model.eval()
        return lambda X: torch.cat(
            [model(batch).argmax(1) for batch in torch.from_numpy(X).split(512)]
        )

    return np.bool_, fit


LIBRARIES: dict[str, Callable[[int], tuple[Any, Callable[[Any, Any], Predict]]]] = {
    "tabmill": ours,
    "TMU": tmu,
    "tabmill, coalesced": lambda threads: ours(
        threads, coalesced=True, n_clauses=CLASSES * CLAUSES, vote_margin=100 * MARGIN
    ),
    "green-tsetlin": green,
    "tabmill, batches of 32": lambda threads: ours(threads, batch_size=32),
    "torchtsetlin": torch_tsetlin,
}

if __name__ == "__main__":
    dtype, fit = LIBRARIES[sys.argv[1]](int(sys.argv[2]))
    X, y, X_test, y_test = bits()
    X = X.astype(dtype)
    X_test = X_test.astype(dtype)
    started = time.perf_counter()
    predict = fit(X, y)
    fitted = time.perf_counter()
    predicted = predict(X_test)
    rate = len(y_test) / (time.perf_counter() - fitted)
    print(json.dumps([fitted - started, rate, float(np.mean(np.asarray(predicted) == y_test))]))
