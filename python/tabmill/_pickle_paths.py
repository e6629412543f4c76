"""Lets `pickle` find classes under the module paths that released versions wrote into pickles.

A pickle names each class by its module, and so does a model file that holds one of tabmill's
estimators as an external model. When such a class moves, add its previous module here.
"""

import sys
from importlib import import_module
from types import ModuleType

# The public classes that pickles name under each module path that has no file.
_PICKLED_CLASSES = {
    "tabmill._auto": ("AutoClassifier", "AutoRegressor"),
    "tabmill._boost": ("BoostClassifier", "BoostRanker", "BoostRegressor", "BoostSurvival"),
    "tabmill._forest": ("ForestClassifier", "ForestRegressor"),
    "tabmill._gp": ("GPClassifier", "GPRegressor"),
    "tabmill._mlp": ("MLPClassifier", "MLPRegressor"),
    "tabmill._steering": ("Round",),
    "tabmill._transparent": (
        "AdditiveClassifier",
        "AdditiveRegressor",
        "GLMClassifier",
        "GLMRegressor",
        "RuleFitClassifier",
        "RuleFitRegressor",
        "ScorecardClassifier",
    ),
    "tabmill._tsetlin": ("TsetlinClassifier", "TsetlinRegressor"),
}


class _MovedModule(ModuleType):
    """Looks classes up by their public names, on demand, since scikit-learn may be absent."""

    def __getattr__(self, name: str) -> object:
        if name not in _PICKLED_CLASSES[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module("tabmill"), name)


def register() -> None:
    """Makes each path importable. Python imports `tabmill` first, and then finds it registered."""
    for path in _PICKLED_CLASSES:
        sys.modules[path] = _MovedModule(path)
