"""A peer of the transparent families, in its own environment: PEER FOLDER TARGET TASK THREADS.

It writes FOLDER/peer.csv, and prints the seconds of the fit and the prediction.
"""

import sys
import time
from pathlib import Path
from typing import Any

import imodels
import optbinning
import pandas as pd
from interpret import glassbox
from sklearn.linear_model import LogisticRegression


def estimator(peer: str, X: pd.DataFrame, task: str, threads: int) -> Any:
    kind = "Regressor" if task == "regression" else "Classifier"
    if peer == "interpret":
        return getattr(glassbox, f"ExplainableBoosting{kind}")(n_jobs=threads)
    if peer == "imodels":
        return getattr(imodels, f"RuleFit{kind}")(random_state=0)
    levels = list(X.select_dtypes(exclude="number").columns)
    binning = optbinning.BinningProcess(list(X.columns), categorical_variables=levels)
    return optbinning.Scorecard(binning, LogisticRegression())


def with_seconds(frame: pd.DataFrame) -> pd.DataFrame:
    """No peer reads dates. As levels they would cost it both time and accuracy."""
    for name in frame.select_dtypes(exclude="number"):
        dates = pd.to_datetime(frame[name], format="ISO8601", utc=True, errors="coerce")
        if dates.notna().all():
            frame[name] = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return frame


def main(peer: str, folder: Path, target: str, task: str, threads: int) -> None:
    train, test = (with_seconds(pd.read_csv(folder / f"{part}.csv")) for part in ("train", "test"))
    y = train[target]
    X = train.drop(columns=target)
    X_test = test.drop(columns=target)
    classes = sorted(y.unique())
    y = y if task == "regression" else y.map(classes.index)
    started = time.perf_counter()
    if peer == "imodels":
        # imodels takes neither categories nor missing values.
        X = pd.get_dummies(X, dtype=float)
        X = X.fillna(X.median())
        X_test = pd.get_dummies(X_test, dtype=float).reindex(columns=X.columns, fill_value=0.0)
        X_test = X_test.fillna(X.median()).to_numpy(float)
        X = X.to_numpy(float)
    model = estimator(peer, X, task, threads).fit(X, y)
    if task == "regression":
        predicted = pd.DataFrame({target: model.predict(X_test)})
    else:
        predicted = pd.DataFrame(model.predict_proba(X_test), columns=classes)
    print(time.perf_counter() - started)
    predicted.to_csv(folder / "peer.csv", index=False)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], sys.argv[4], int(sys.argv[5]))
