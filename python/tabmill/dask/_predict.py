"""Predictions as a lazy collection."""

import uuid
from typing import Any

import numpy as np
from distributed import Client

from .._errors import ParameterError
from .._model import Model
from ._partitions import by_rows, require_table

_METHODS = ("predict", "predict_proba", "predict_raw", "predict_interval")


def predict(
    client: Client, model: Any, frame: Any, *, method: str = "predict", **options: Any
) -> Any:
    """What a `method` of the model gives for each row, as a collection with the same partitions.

    For a DataFrame it is a Series with its index, or a DataFrame with a column for each class or
    output; for an Array, an Array. The `options` are the method's, and `n_jobs` is 1 by default.
    """
    model = getattr(model, "model_", model)
    if not isinstance(client, Client) or not isinstance(model, Model):
        raise ParameterError("give a distributed.Client, then a tabmill.Model, then the table")
    if method not in _METHODS:
        raise ParameterError(f"method is {method!r}. Choose from {', '.join(_METHODS)}")
    require_table(frame)
    options = {"n_jobs": 1} | options
    frame = by_rows(frame)
    is_array = hasattr(frame, "chunks")
    # With no rows, this shows the type of the result, and any column that is missing.
    empty = np.empty((0, frame.shape[1]), frame.dtype) if is_array else frame._meta
    meta = _predict_partition(empty, model, method, options)
    # The model is sent once, and the scheduler keeps it in case a worker is lost.
    model_future = client.submit(_identity, model, key=f"tabmill-model-{uuid.uuid4().hex}")
    if not is_array:
        return frame.map_partitions(_predict_partition, model_future, method, options, meta=meta)
    shape: Any = (
        {"drop_axis": 1}
        if meta.ndim == 1
        else {"chunks": (frame.chunks[0], *meta.shape[1:]), "new_axis": list(range(2, meta.ndim))}
    )
    return frame.map_blocks(_predict_partition, model_future, method, options, meta=meta, **shape)


def _identity(model: Model) -> Model:
    return model


def _predict_partition(table: Any, model: Model, method: str, options: dict[str, Any]) -> Any:
    values = getattr(model, method)(table, **options)
    if not hasattr(table, "iloc"):
        return values
    import pandas as pd

    if values.ndim == 1:
        # Dask cannot tell what a column of objects holds, and so cannot write it.
        is_text = values.dtype.kind in "OU"
        return pd.Series(values, table.index, "string" if is_text else values.dtype, "prediction")
    if method == "predict_raw":
        names = model.outputs
    elif method == "predict_interval":
        names = model._facts["interval_names"]
    elif method == "predict" and model.task == "multilabel":
        names = [f"prediction_{output}" for output in model.outputs]
    else:
        names = model._facts["response_names"]
    return pd.DataFrame(values.reshape(len(values), len(names)), table.index, names)
