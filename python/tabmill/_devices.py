"""The devices of this host."""

import json
from typing import Any

from . import _native


def devices(*, measure: bool = False) -> list[dict[str, Any]]:
    """The CPU, every GPU that was found, and each back end in which none was.

    Each has a `name`, `usable`, and if not a `problem` and its `hint`. This loads the drivers, and
    tests each GPU once in a process. `measure` also times each kernel on each usable GPU, and
    writes the timings to the user's cache, for `device="auto"`.
    """
    return list(json.loads(_native.devices(bool(measure))))
