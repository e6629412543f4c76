"""Type aliases that the whole package shares."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# The `read` argument: what cannot be detected of a file, such as {"decimal": ","}.
ReadOptions = Mapping[str, object] | None
