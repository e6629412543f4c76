"""AutoGluon's default run on one table, in its own environment: FOLDER TARGET TASK THREADS.

It writes FOLDER/autogluon.csv, and prints the seconds of the fit and the prediction.
"""

import sys
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

SECONDS = 60


def main(folder: Path, target: str, task: str, threads: int) -> None:
    train, test = (pd.read_csv(folder / f"{part}.csv") for part in ("train", "test"))
    metric = "root_mean_squared_error" if task == "regression" else "log_loss"
    started = time.perf_counter()
    predictor = TabularPredictor(
        target, problem_type=task, eval_metric=metric, path=str(folder / "models"), verbosity=0
    )
    predictor.fit(train, time_limit=SECONDS, num_cpus=threads)
    predict = predictor.predict if task == "regression" else predictor.predict_proba
    predicted = predict(test.drop(columns=target))
    print(time.perf_counter() - started)
    predicted.to_csv(folder / "autogluon.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]))
