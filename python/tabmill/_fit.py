"""Training from a table and the name of its target."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _native, _options
from ._errors import ParameterError
from ._model import Model
from ._tables import column_name, is_cell, labels_of, to_source, with_columns


def fit(
    data: Any,
    target: Any,
    *,
    task: str | None = None,
    weight: Any = None,
    drop: str | Sequence[str] | None = None,
    roles: Mapping[str, str] | None = None,
    valid: Any = None,
    models: str | Sequence[str] | None = None,
    effort: str | None = None,
    params: Mapping[str, object] | None = None,
    device: str | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    **unknown: object,
) -> Model:
    """Trains a model. The keywords are the flags of `tabmill fit`.

    Parameters
    ----------
    data : DataFrame, array, dict of columns, list of dicts, or path of a CSV or Parquet file
    target : name of the column to predict, or its values
    task : "binary", "multiclass" or "regression"; inferred if absent
    weight : name of a column of row weights, or its values
    drop : names of columns not to use
    roles : column name to "numeric", "categorical", "datetime" or "id"
    valid : a table to stop and score on, never trained on; `(X, y)` if it lacks the target
    models : the families to try; there is one, "boost"
    effort : how much work to do; there is one level, "fast"
    params : parameters by names such as "boost.max_depth"
    device : "cpu" or "auto"; a GPU raises `DeviceError`
    n_jobs : number of threads; by default all cores
    random_state : the seed

    What training found worth telling is in the model's `notes`.
    """
    if target is None:
        raise ParameterError("target is None. Give the name of a column, or its values")
    given: dict[str, object] = {}
    target_name = _name_column(target, "target", data, given)
    weight_name = None if weight is None else _name_column(weight, "weight", data, given)
    dropped = _options.names(drop)
    options = {
        "target": target_name,
        "task": task,
        "weight": weight_name,
        "drop": dropped,
        "roles": roles or {},
        "models": [name for names in _options.names(models) for name in names.split(",")],
        "effort": effort,
        "params": params or {},
        "device": device,
        "threads": _options.threads(n_jobs),
        "seed": _options.seed(random_state),
    }
    for name, own in (("threads", "n_jobs"), ("seed", "random_state")):
        if name in unknown:
            raise ParameterError(f'there is no option "{name}". In Python it is called {own}')
    # Before the data is touched, so that a wrong option or device costs no time.
    trainer = _native.Trainer(_options.to_json(options | unknown))

    table = with_columns(to_source(data, skip=dropped), given)
    if isinstance(valid, tuple) and len(valid) == 2 and not isinstance(valid[1], Mapping):
        valid = with_columns(to_source(valid[0], skip=dropped), {target_name: valid[1]})
    elif valid is not None:
        valid = to_source(valid, skip=dropped)
    return Model(trainer.fit(table, valid))


def _name_column(column: Any, default: str, data: Any, given: dict[str, object]) -> str:
    """The name of a column. Values are put in `given`, under a name that `data` does not have."""
    if is_cell(column):
        return column_name(column)
    own = getattr(column, "name", None)
    labels = labels_of(data)
    name = own if isinstance(own, str) and labels is not None else default
    taken = {*map(column_name, labels or ()), *given}
    while name in taken:
        name += "_"
    given[name] = column
    return name
