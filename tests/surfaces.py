"""Smooth functions with noise, for the tests of Gaussian processes."""

import numpy as np

from tabmill import GPRegressor
from tabmill.kernels import RBF, Scale

KERNEL = Scale(RBF([0.8, 1.5]), 2.5)


def surface(rows, columns=2, noise=0.1, seed=0):
    """Training rows, their targets, and 40 further rows."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows + 40, columns))
    return X[:rows], np.sin(X[:rows]).sum(axis=1) + noise * random.standard_normal(rows), X[rows:]


def fixed_gp(kernel=KERNEL, **options):
    """A Gaussian process that does not optimise its hyperparameters."""
    return GPRegressor(kernel, **{"noise": 0.01, "optimize": False, "normalize": False} | options)
