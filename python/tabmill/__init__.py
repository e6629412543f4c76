"""Turns a table into an accurate model.

>>> model = tabmill.fit("customers.csv", target="churn")
>>> model.predict_proba({"age": 41, "plan": "basic"})
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import _pickle_paths
from ._errors import (
    DataError,
    DeviceError,
    ModelFileError,
    ParameterError,
    TabmillError,
    TabmillWarning,
)
from ._native import VERSION

if TYPE_CHECKING:
    from . import dask as dask
    from . import kernels as kernels
    from . import mlflow as mlflow
    from . import polars as polars
    from . import spark as spark
    from ._binning import Binning
    from ._check import check
    from ._dataset import Dataset
    from ._devices import devices
    from ._estimators.auto import AutoClassifier as AutoClassifier
    from ._estimators.auto import AutoRegressor as AutoRegressor
    from ._estimators.boost import BoostClassifier as BoostClassifier
    from ._estimators.boost import BoostRanker as BoostRanker
    from ._estimators.boost import BoostRegressor as BoostRegressor
    from ._estimators.boost import BoostSurvival as BoostSurvival
    from ._estimators.forest import ForestClassifier as ForestClassifier
    from ._estimators.forest import ForestRegressor as ForestRegressor
    from ._estimators.gp import GPClassifier as GPClassifier
    from ._estimators.gp import GPRegressor as GPRegressor
    from ._estimators.mlp import MLPClassifier as MLPClassifier
    from ._estimators.mlp import MLPRegressor as MLPRegressor
    from ._estimators.transparent import AdditiveClassifier as AdditiveClassifier
    from ._estimators.transparent import AdditiveRegressor as AdditiveRegressor
    from ._estimators.transparent import GLMClassifier as GLMClassifier
    from ._estimators.transparent import GLMRegressor as GLMRegressor
    from ._estimators.transparent import RuleFitClassifier as RuleFitClassifier
    from ._estimators.transparent import RuleFitRegressor as RuleFitRegressor
    from ._estimators.transparent import ScorecardClassifier as ScorecardClassifier
    from ._estimators.tsetlin import TsetlinClassifier as TsetlinClassifier
    from ._estimators.tsetlin import TsetlinRegressor as TsetlinRegressor
    from ._evaluation import Evaluation
    from ._explanation import Explanation
    from ._fit import fit
    from ._fit.hooks import Round
    from ._import import import_model
    from ._model import Model, load

_pickle_paths.register()

__version__: str = VERSION
# The estimators are left out, so that `import *` works without scikit-learn.
__all__ = [
    "Binning",
    "DataError",
    "Dataset",
    "DeviceError",
    "Evaluation",
    "Explanation",
    "Model",
    "ModelFileError",
    "ParameterError",
    "Round",
    "TabmillError",
    "TabmillWarning",
    "check",
    "devices",
    "fit",
    "import_model",
    "load",
]

# The module of each name that is imported on first use. The command needs no NumPy, and only the
# estimators need scikit-learn.
_LAZY_MODULES = {
    "Binning": "._binning",
    "check": "._check",
    "Dataset": "._dataset",
    "devices": "._devices",
    "Evaluation": "._evaluation",
    "Explanation": "._explanation",
    "fit": "._fit",
    "import_model": "._import",
    "load": "._model",
    "Model": "._model",
    "AutoClassifier": "._estimators.auto",
    "AutoRegressor": "._estimators.auto",
    "BoostClassifier": "._estimators.boost",
    "BoostRanker": "._estimators.boost",
    "BoostRegressor": "._estimators.boost",
    "BoostSurvival": "._estimators.boost",
    "ForestClassifier": "._estimators.forest",
    "ForestRegressor": "._estimators.forest",
    "GPClassifier": "._estimators.gp",
    "GPRegressor": "._estimators.gp",
    "MLPClassifier": "._estimators.mlp",
    "MLPRegressor": "._estimators.mlp",
    "Round": "._fit.hooks",
    "AdditiveClassifier": "._estimators.transparent",
    "AdditiveRegressor": "._estimators.transparent",
    "GLMClassifier": "._estimators.transparent",
    "GLMRegressor": "._estimators.transparent",
    "RuleFitClassifier": "._estimators.transparent",
    "RuleFitRegressor": "._estimators.transparent",
    "ScorecardClassifier": "._estimators.transparent",
    "TsetlinClassifier": "._estimators.tsetlin",
    "TsetlinRegressor": "._estimators.tsetlin",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("dask", "kernels", "mlflow", "polars", "spark"):
            return import_module(f".{name}", __name__)
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'tabmill' has no attribute {name!r}")
        globals()[name] = getattr(import_module(_LAZY_MODULES[name], __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY_MODULES, "__version__", "kernels"})
