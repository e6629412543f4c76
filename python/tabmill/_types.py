"""Type aliases that the whole package shares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# The `read` argument: what cannot be detected of a file, such as {"decimal": ","}.
ReadOptions = Mapping[str, object] | None
# The name of a metric, a function of the targets and the predictions, or a scikit-learn scorer.
Metric = str | Callable[..., Any] | None
