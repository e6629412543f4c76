"""Turns the engine's notes into Python warnings."""

import json
import warnings

from ._errors import TabmillWarning


def warn(notes: str | list[dict[str, object]], stacklevel: int) -> None:
    """Warns once for each note. `notes` is a list of dicts, or the same as JSON."""
    for note in json.loads(notes) if isinstance(notes, str) else notes:
        warning = TabmillWarning(note["message"])
        warning.note = note
        warnings.warn(warning, stacklevel=stacklevel)
