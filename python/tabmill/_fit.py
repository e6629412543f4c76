"""Training from a table and the name of its target."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _native, _options
from ._dataset import Dataset
from ._errors import ParameterError
from ._model import Model
from ._parts import is_cell


def fit(
    data: Any,
    target: Any = None,
    *,
    task: str | None = None,
    loss: str | None = None,
    tweedie_power: float | None = None,
    monotone: Mapping[Any, str] | None = None,
    exposure: str | None = None,
    weight: Any = None,
    group: Any = None,
    baseline: Any = None,
    drop: str | Sequence[str] | None = None,
    roles: Mapping[str, str] | None = None,
    categories: Mapping[str, Iterable[object]] | None = None,
    metadata: Mapping[str, object] | None = None,
    read: _options.Read = None,
    valid: Any = None,
    models: str | Sequence[str] | None = None,
    effort: str | None = None,
    params: Mapping[str, object] | None = None,
    device: str | None = None,
    memory: str | int | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
    **unknown: object,
) -> Model:
    """Trains a model. The keywords are the flags of `tabmill fit`.

    Parameters
    ----------
    data : a frame, array, sparse matrix, dict of columns, list of dicts, `Dataset` or path
    target : name of the column to predict, or its values; a `Dataset` may have it already
    task : "binary", "multiclass" or "regression"; inferred if absent
    loss : "log_loss", "squared_error", "poisson", "gamma" or "tweedie"; it implies the task
    tweedie_power : for "tweedie", between 1 and 2; 1.5 if absent
    monotone : column name to "up" or "down", the only way that it may move the prediction
    exposure : name of a column that a count or an amount is proportional to, needed at predict too
    weight, group, baseline, roles, categories, metadata : as for `Dataset`
    drop : names of columns not to use
    read : what cannot be detected of a file, such as {"decimal": ","}
    valid : a table to stop and score on, never trained on; `(X, y)` or `(X, y, weight)` if it
        lacks the target
    models : the families to try; there is one, "boost"
    effort : how much work to do; there is one level, "fast"
    params : parameters by names such as "boost.max_depth"
    device : "cpu", "auto", "gpu", "cuda[:N]", "metal[:N]" or "vulkan[:N]"
    memory : a budget such as "2GB"; cells of a file and bins that exceed it go to disk
    spill_dir : the folder for them; by default the system's temporary folder
    n_jobs : number of threads; by default all cores
    random_state : the seed

    What training found worth telling is in the model's `notes`.
    """
    _options.refuse_unknown(unknown, fit)
    if isinstance(target, list | tuple) and len(target) == 1 and isinstance(target[0], str):
        target = target[0]
    # Before the data is touched, so that a wrong device costs no time.
    _native.check_device(_options.to_json(device))
    facts: Any = {"roles": roles, "categories": categories, "metadata": metadata}
    dataset = Dataset(data, target, weight=weight, group=group, baseline=baseline, **facts)
    uses = dataset._uses
    if "y" not in uses:
        raise ParameterError("target is None. Give the name of a column, or its values")
    options: dict[str, object] = {
        "target": uses["y"][0],
        "task": task,
        "loss": loss,
        "tweedie_power": tweedie_power,
        "monotone": {} if monotone is None else monotone,
        "exposure": exposure,
        **{use: uses[use][0] for use in ("weight", "group") if use in uses},
        "baseline": uses.get("baseline", []),
        "drop": _options.names(drop),
        **dataset._facts,
        "read": read,
        "models": [name for names in _options.names(models) for name in names.split(",")],
        "effort": effort,
        "params": _options.flattened(params or {}),
        "device": device,
        **dataset._running,
        **({} if memory is None else {"memory": str(memory)}),
        **({} if spill_dir is None else {"spill_dir": spill_dir}),
        "threads": _options.threads(n_jobs),
        "seed": _options.seed(random_state),
    }
    trainer = _native.Trainer(_options.to_json(options))

    dropped = set(_options.names(drop))

    def is_wanted(name: str) -> bool:
        return name not in dropped and dataset._is_read(name)

    notes = dataset._notes()
    if valid is not None:
        valid = _as_dataset(valid)
        notes += [note for note in valid._notes() if note not in notes]
        if "weight" in valid._uses and "weight" not in uses:
            raise ParameterError("valid has weights, but the training rows have none. Give both")
        valid = valid._source(is_wanted, {use: uses[use] for use in uses if use != "group"})
    return Model(trainer.fit(dataset._source(is_wanted), valid, json.dumps(notes)))


def _as_dataset(valid: Any) -> Dataset:
    """A table, or `(X, y)` or `(X, y, weight)`, which may be alone in a list."""
    if isinstance(valid, list) and len(valid) == 1 and isinstance(valid[0], tuple | Dataset):
        valid = valid[0]
    is_short = isinstance(valid, list | tuple) and len(valid) in (2, 3)
    if is_short and not isinstance(valid[1], Mapping) and not _is_row(valid[0]):
        return Dataset(valid[0], valid[1], weight=valid[2] if len(valid) == 3 else None)
    return Dataset(valid)


def _is_row(item: object) -> bool:
    return isinstance(item, list | tuple) and all(map(is_cell, item))
