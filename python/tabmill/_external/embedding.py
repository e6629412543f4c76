"""Sentence embeddings."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers.utils import logging

from .._errors import ModelFileError, ParameterError
from .common import Placement
from .placement import placement_from_probe
from .pytorch import device_for, local_weights, on_threads, probe

_LOADING = threading.Lock()


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if had_bars:
            logging.enable_progress_bar()


def _read(name: str) -> Any:
    """Loads the model, from local files if possible, so that predicting needs no network."""
    try:
        return SentenceTransformer(name, device="cpu", local_files_only=True)
    except Exception:
        return SentenceTransformer(name, device="cpu")


@lru_cache(2)
def _loaded(name: str) -> tuple[Any, str]:
    """Returns the model and the digest of its weights."""
    try:
        with _LOADING, _without_progress_bars():
            model = _read(name)
    except Exception as error:
        last = name.replace("\\", "/").rpartition("/")[2]
        hint = (
            "Put it there, or in a folder that TABMILL_WEIGHTS names"
            if Path(name).is_absolute()
            else f"Check the name. Where the hub can be reached, run: hf download {name} "
            f"--local-dir FOLDER/{last}. Then set TABMILL_WEIGHTS to FOLDER"
        )
        raise ParameterError(
            f"the embedding model {name} cannot be loaded ({type(error).__name__}). {hint}"
        ) from error
    digest = hashlib.sha256()
    # Names are not hashed, since they differ between versions of the library. An unused pooler is
    # skipped, since its weights may be random.
    for key, weights in model.named_parameters():
        if "pooler" not in key:
            digest.update(weights.detach().to(torch.float32).numpy().tobytes())
    return model, digest.hexdigest()


def _encoded(name: str, texts: list[str], device: str, threads: int) -> Any:
    model = _loaded(str(local_weights(name) or name))[0]
    with on_threads(threads):
        return model.encode(texts, device=device, show_progress_bar=False)


def find(name: str, request: str) -> tuple[dict[str, Any], Placement]:
    placement = Placement("cpu", "as requested", [])
    placement = (
        placement
        if request == "cpu"
        else placement_from_probe("embedding", request, probe(request))
    )
    folder = Path(name).expanduser()
    name = str(folder.absolute()) if folder.is_dir() or name[:1] in ".~" else name
    digest = _loaded(str(local_weights(name) or name))[1]
    width = _encoded(name, ["a"], "cpu", 1).shape[1]
    message = (
        "text is embedded by an external model, whose last digits depend on the machine, the "
        "device and the other texts of a batch, so the model is not exactly repeatable"
    )
    placement.notes.append({"code": "not_repeatable", "message": message})
    return {"name": name, "digest": digest, "width": width}, placement


def embed(model: dict[str, Any], texts: list[str], request: str, threads: int) -> Any:
    name = model["name"]
    if _loaded(str(local_weights(name) or name))[1] != model["digest"]:
        raise ModelFileError(
            f"the weights of {name} are not those that the model was made with. Put those in a "
            "folder that TABMILL_WEIGHTS names, or fit again"
        )
    if not texts:
        return []
    vectors = _encoded(name, texts, device_for("embedding", request), threads)
    return np.reshape(vectors, (len(texts), model["width"]))
