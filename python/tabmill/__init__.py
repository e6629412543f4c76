"""Turns a table into an accurate model.

>>> model = tabmill.fit("customers.csv", target="churn")
>>> model.predict_proba({"age": 41, "plan": "basic"})
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    from ._auto import AutoClassifier as AutoClassifier
    from ._auto import AutoRegressor as AutoRegressor
    from ._binning import Binning
    from ._boost import BoostClassifier as BoostClassifier
    from ._boost import BoostRanker as BoostRanker
    from ._boost import BoostRegressor as BoostRegressor
    from ._boost import BoostSurvival as BoostSurvival
    from ._check import check
    from ._dataset import Dataset
    from ._devices import devices
    from ._explanation import Explanation
    from ._fit import fit
    from ._forest import ForestClassifier as ForestClassifier
    from ._forest import ForestRegressor as ForestRegressor
    from ._gp import GPClassifier as GPClassifier
    from ._gp import GPRegressor as GPRegressor
    from ._mlp import MLPClassifier as MLPClassifier
    from ._mlp import MLPRegressor as MLPRegressor
    from ._model import Model, load
    from ._steering import Round
    from ._transparent import AdditiveClassifier as AdditiveClassifier
    from ._transparent import AdditiveRegressor as AdditiveRegressor
    from ._transparent import GLMClassifier as GLMClassifier
    from ._transparent import GLMRegressor as GLMRegressor
    from ._transparent import RuleFitClassifier as RuleFitClassifier
    from ._transparent import RuleFitRegressor as RuleFitRegressor
    from ._transparent import ScorecardClassifier as ScorecardClassifier
    from ._tsetlin import TsetlinClassifier as TsetlinClassifier
    from ._tsetlin import TsetlinRegressor as TsetlinRegressor

__version__: str = VERSION
# The estimators are left out, so that `import *` works without scikit-learn.
__all__ = [
    "Binning",
    "DataError",
    "Dataset",
    "DeviceError",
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
    "load",
]

# Loaded on first use: the command needs no NumPy, and only the estimators need scikit-learn.
_HOMES = {
    "Binning": "._binning",
    "check": "._check",
    "Dataset": "._dataset",
    "devices": "._devices",
    "Explanation": "._explanation",
    "fit": "._fit",
    "load": "._model",
    "Model": "._model",
    "AutoClassifier": "._auto",
    "AutoRegressor": "._auto",
    "BoostClassifier": "._boost",
    "BoostRanker": "._boost",
    "BoostRegressor": "._boost",
    "BoostSurvival": "._boost",
    "ForestClassifier": "._forest",
    "ForestRegressor": "._forest",
    "GPClassifier": "._gp",
    "GPRegressor": "._gp",
    "MLPClassifier": "._mlp",
    "MLPRegressor": "._mlp",
    "Round": "._steering",
    "AdditiveClassifier": "._transparent",
    "AdditiveRegressor": "._transparent",
    "GLMClassifier": "._transparent",
    "GLMRegressor": "._transparent",
    "RuleFitClassifier": "._transparent",
    "RuleFitRegressor": "._transparent",
    "ScorecardClassifier": "._transparent",
    "TsetlinClassifier": "._tsetlin",
    "TsetlinRegressor": "._tsetlin",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("dask", "kernels"):
            return import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module 'tabmill' has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES, "__version__", "kernels"})
