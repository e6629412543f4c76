"""The scores of a model on a table, with the tables that decisions rest on."""

from typing import Any

import numpy as np


class Evaluation(dict[str, float | None]):
    """From `Model.evaluate`: each metric by name, None where it is undefined.

    Each list of dicts below can be given to `pandas.DataFrame`.

    Attributes
    ----------
    rows : the number of rows that were scored
    intervals : with `resamples`, the 95% bootstrap interval of each metric
    threshold : the probability threshold that was used to predict the positive class
    confusion : the weighted confusion matrix, with actual classes in rows; None without classes
    total : the `rows`, `exposure`, `actual` and `expected` sums, for two classes or a number
    lift : those sums for each `decile`, highest predictions first, with its `lift`,
        `cumulative_lift` and `gain`
    class_lift : for more than two classes, such deciles for each class against the rest
    lorenz : the fractions of the exposure and of the actual total, from the lowest prediction up
    segments : with `by`, the `value`, `rows`, `scores`, `intervals` and `total` of each segment
    comparison : with `compare`, the other model's `scores` and `threshold`, the `differences`, and
        the `double_lift`
    """

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result["scores"])
        self.rows: int = result["rows"]
        self.intervals: dict[str, list[float] | None] = result["intervals"]
        self.threshold: float | None = result["threshold"]
        self.confusion = np.array(result["confusion"]) if result["confusion"] else None
        self.total: dict[str, float] | None = result["total"]
        self.lift: list[dict[str, float]] = result["lift"]
        self.class_lift: list[list[dict[str, float]]] = result["class_lift"]
        self.lorenz = np.array(result["lorenz"]).reshape(-1, 2)
        self.segments: list[dict[str, Any]] = result["segments"]
        self.comparison: dict[str, Any] | None = result["comparison"]
