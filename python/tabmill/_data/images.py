"""Arrays of images, as tables with a column for each pixel and channel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import DataError


def image_shape_of(X: Any) -> list[int] | None:
    """Returns the shape of one image if `X` is an array of images."""
    return list(X.shape[1:]) if isinstance(X, np.ndarray) and X.ndim > 2 else None


def _without_one_channel(shape: Sequence[int]) -> list[int]:
    return list(shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape)


def flatten_images(X: Any, expected: Any) -> Any:
    """Flattens images, which must have the `expected` shape. Other data passes unchanged."""
    if (shape := image_shape_of(X)) is None or expected is None:
        return X
    wanted = np.ravel(expected).tolist()
    if _without_one_channel(shape) != _without_one_channel(wanted):
        raise DataError(
            f"each image has the shape {tuple(shape)}, but the model's is {tuple(wanted)}. Give an "
            "array of images of that shape, with any channels last"
        )
    return X.reshape(len(X), int(np.prod(shape)))
