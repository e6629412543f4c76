"""Notes that are made while predicting, as warnings."""

import json
import warnings

from ._errors import TabmillWarning


def warn(notes: str | list[dict[str, object]], stacklevel: int) -> None:
    """Takes them as dicts, or as JSON."""
    for note in json.loads(notes) if isinstance(notes, str) else notes:
        warning = TabmillWarning(note["message"])
        warning.note = note
        warnings.warn(warning, stacklevel=stacklevel)
