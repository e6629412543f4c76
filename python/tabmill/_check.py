"""A quick look at a table before training."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native, _options
from ._data.columns import column_name, column_names
from ._dataset import Dataset
from ._errors import ParameterError
from ._external.registry import parse_models
from ._types import ReadOptions


def check(
    data: Any,
    target: Any = None,
    *,
    task: str | None = None,
    weight: Any = None,
    group: Any = None,
    query: Any = None,
    event: Any = None,
    order_by: str | int | None = None,
    drop: str | Sequence[str] | None = None,
    roles: Mapping[str, str] | None = None,
    read: ReadOptions = None,
    models: Any = None,
    params: Mapping[str, object] | None = None,
    device: str | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> dict[str, Any]:
    """In seconds, whether a table has signal, and which columns look like leaks or identifiers.

    The arguments are those of `tabmill.fit`. The result has the `task`, the `rows` that were looked
    at, the `models` that read them (by default a small booster), the `signal`, the `columns` that
    are most predictive alone, and `notes`.
    """
    dataset = Dataset(
        data, target, weight=weight, group=group, query=query, event=event, roles=roles
    )
    if "y" not in dataset._uses:
        raise ParameterError("target is None. Give the name of a column, or its values")
    single_columns = ("weight", "group", "query", "event")
    candidates = parse_models(models)
    options = {
        "models": list(map(str, candidates)),
        "params": _options.flatten_params(params or {}),
        "device": device,
        "target": dataset._uses["y"],
        "task": task,
        **{use: names[0] for use, names in dataset._uses.items() if use in single_columns},
        "order_by": None if order_by is None else column_name(order_by),
        "drop": column_names(drop)
        + [
            name
            for use, names in dataset._uses.items()
            if use not in (*single_columns, "y")
            for name in names
        ],
        **dataset._facts,
        "read": read,
        "threads": _options.threads(n_jobs),
        "seed": _options.seed(random_state),
    }
    result = json.loads(_native.check(_options.to_json(options), dataset._source(lambda _: True)))
    return dict(result, notes=dataset._notes() + result["notes"])
