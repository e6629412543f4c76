"""Training and predicting on a Dask cluster. The model is the one that one machine would give."""

try:
    import distributed as _distributed  # noqa: F401
except ImportError as error:
    raise ImportError("tabmill.dask needs Dask: pip install 'tabmill[dask]'") from error

from ._fit import fit
from ._predict import predict

__all__ = ["fit", "predict"]
