"""An MLflow flavor. It stores the model file itself, and `mlflow models serve` can run it."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

try:
    import mlflow.pyfunc
    import pandas as pd
    from mlflow.exceptions import MlflowException
    from mlflow.models import Model as MlflowModel
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema
except ImportError as error:
    raise ImportError("tabmill.mlflow needs MLflow: pip install mlflow") from error

from ._errors import DataError, ModelFileError, ParameterError
from ._model import Model, load
from ._native import VERSION
from ._scoring import Scorer, as_model

__all__ = ["load_model", "log_model", "save_model", "signature", "skops_trusted_types"]

FLAVOR_NAME = "tabmill"
_FILE_NAME = "model.tabmill"
_TRUST_VARIABLE = "TABMILL_TRUST"
_MLFLOW_TYPES = {bool: "boolean", int: "long", float: "double", str: "string"}
# The package that runs each external family.
_PACKAGES = {
    "lightgbm": ["lightgbm"],
    "xgboost": ["xgboost", "scikit-learn"],
    "catboost": ["catboost"],
    "ft_transformer": ["pytorch-frame", "torch"],
    "tabicl": ["tabicl", "torch"],
    "estimator": ["scikit-learn"],
}


def signature(model: Any) -> ModelSignature:
    """The default signature: the columns that the model needs, and the typed result columns.

    Inputs have the type `Any`, and the model checks each cell itself. MLflow's own types refuse
    integers beside missing values, pandas categories and time zones.
    """
    scorer = Scorer(model)
    columns = scorer.model._native.names(False)
    is_from_array = columns == [f"x{index}" for index in range(len(columns))]
    names: Sequence[str | None] = scorer.inputs
    if is_from_array and not scorer.model._offsets:
        names = [None] * len(columns)
    return ModelSignature(
        Schema([ColSpec(AnyType(), name) for name in names]),
        Schema([ColSpec(_MLFLOW_TYPES[kind], name) for name, kind in scorer.types.items()]),
    )


def save_model(model: Any, path: str | os.PathLike[str], **options: Any) -> None:
    """Writes a `Model`, or that of a fitted estimator, to a new folder as an MLflow model.

    The `options` are those of `mlflow.pyfunc.save_model`, such as `input_example`, `metadata` and
    `extra_pip_requirements`. `signature` replaces the default one, and False leaves it out.
    """
    model = as_model(model)
    if options.get("signature") is None:
        options["signature"] = signature(model)
    if options.get("conda_env") is None and options.get("pip_requirements") is None:
        extra = options.pop("extra_pip_requirements", None) or []
        extra = [f"-r {extra}"] if isinstance(extra, str) else extra
        options["pip_requirements"] = [*_requirements(model), *extra]
    mlflow_model = options.pop("mlflow_model", None) or MlflowModel()
    mlflow_model.add_flavor(
        FLAVOR_NAME,
        tabmill_version=VERSION,
        data=f"data/{_FILE_NAME}",
        task=model.task,
        fingerprint=model.fingerprint,
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(file := os.path.join(folder, _FILE_NAME))
        mlflow.pyfunc.save_model(
            os.fspath(path),
            loader_module=__name__,
            data_path=file,
            mlflow_model=mlflow_model,
            **options,
        )


def log_model(model: Any, name: str | None = None, **options: Any) -> Any:
    """Logs a model to MLflow's tracking store, and returns its `ModelInfo`.

    The `options` are those of `save_model` and of `mlflow.models.Model.log`, such as
    `registered_model_name`, `params` and `tags`.
    """
    options = {"artifact_path": None} | options
    flavor = sys.modules[__name__]
    return MlflowModel.log(flavor=flavor, name=name, model=as_model(model), **options)


def load_model(
    model_uri: str | os.PathLike[str], dst_path: str | None = None, *, trust: bool = False
) -> Model:
    """Reads the `Model` at a path, or at a URI such as `models:/churn/3`.

    No code in it is run, unless you `trust` one that holds an estimator. `dst_path` is the folder
    to download to.
    """
    uri = os.fspath(model_uri)
    folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=dst_path))
    if FLAVOR_NAME not in (flavors := MlflowModel.load(str(folder)).flavors):
        raise ModelFileError(
            f"{uri} has the flavors {', '.join(flavors)}. Load it with the one that saved it"
        )
    return load(folder / "data" / _FILE_NAME, trust=trust)


def skops_trusted_types(estimator: Any) -> list[str]:
    """tabmill's types in a fitted estimator or pipeline, for `mlflow.sklearn.log_model`.

    skops, its default format, opens only scikit-learn's types unless others are listed.
    """
    import skops.io

    found = skops.io.get_untrusted_types(data=skops.io.dumps(estimator))
    return [name for name in found if name.startswith("tabmill.") or name == "numpy.dtype"]


def _requirements(model: Model) -> list[str]:
    """Pins what the model needs. MLflow's inference would load it again in another process."""
    families = {entry["family"] for entry in model.leaderboard if entry["weight"] != 0}
    packages = {"pandas", *(name for family in families for name in _PACKAGES.get(family, []))}
    if any(note["message"].startswith("text is embedded") for note in model.notes):
        packages |= {"sentence-transformers", "torch"}
    return [f"tabmill=={VERSION}", *map(_pinned, sorted(packages))]


def _pinned(package: str) -> str:
    try:
        return f"{package}=={metadata.version(package).partition('+')[0]}"
    except metadata.PackageNotFoundError:
        # It may be installed under another name, such as xgboost-cpu.
        return package


class _PyfuncModel:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, model: Model) -> None:
        self._scorer = Scorer(model)

    def get_raw_model(self) -> Model:
        return self._scorer.model

    def predict(self, table: Any, params: object = None) -> pd.DataFrame:
        try:
            columns = self._scorer(table)
        except (DataError, ParameterError) as error:
            # MLflow's server passes on the message of its own errors only.
            raise MlflowException.invalid_parameter_value(str(error)) from error
        return pd.DataFrame(columns, table.index if isinstance(table, pd.DataFrame) else None)


def _load_pyfunc(path: str) -> _PyfuncModel:
    """MLflow calls this by name. Trust comes from whoever loads the model, never from its files."""
    try:
        return _PyfuncModel(load(path, trust=os.environ.get(_TRUST_VARIABLE) == "1"))
    except ModelFileError as error:
        if "trust=True" not in str(error):
            raise
        hint = f"For MLflow's pyfunc and its server, set {_TRUST_VARIABLE}=1"
        raise ModelFileError(f"{error}. {hint}") from None
