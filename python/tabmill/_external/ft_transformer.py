"""The FT-Transformer (Gorishniy et al. 2021) of PyTorch Frame, and its training."""

import copy
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional
from torch_frame import TensorFrame, stype
from torch_frame.data.stats import StatType
from torch_frame.nn import FTTransformer

from .._errors import ParameterError
from .._types import Floats
from .common import (
    EarlyStopping,
    ExternalJob,
    FitOutput,
    LoadedModel,
    Rows,
    pack,
    refuse_unknown,
    require_count,
    unpack,
)
from .pytorch import TorchAdapter, on_threads
from .sampled import SampledExplanations, background

_INTEGER_DEFAULTS = {
    "width": 64,
    "n_layers": 3,
    "epochs": 100,
    "batch_size": 128,
    "n_iter_no_change": 10,
}
_FLOAT_DEFAULTS = {"learning_rate": 1e-3, "weight_decay": 1e-4}
_HEADS = 8
_QUANTILE_LEVELS = (np.arange(64) + 0.5) / 64
_NORMAL = np.array([NormalDist().inv_cdf(level) for level in _QUANTILE_LEVELS])
_PAIRS_AT_ONCE = 1 << 22


class _InputEncoder:
    """Quantile-normalises numbers, and adds a token for each column that has missing values."""

    def __init__(
        self, job: ExternalJob, quantiles: Floats, columns_with_missing: list[int]
    ) -> None:
        self._categorical = job.categorical_columns
        self.quantiles = quantiles
        self.columns_with_missing = columns_with_missing
        self._numeric = sorted(set(range(len(job.columns))) - set(job.categorical_columns))
        levels = [len(job.columns[index]["levels"]) for index in job.categorical_columns] + [
            2
        ] * len(columns_with_missing)
        numbers = {f"n{index}": {StatType.MEAN: 0.0, StatType.STD: 1.0} for index in self._numeric}
        codes: Any = {
            f"c{index}": {StatType.COUNT: (range(count), [])} for index, count in enumerate(levels)
        }
        self.statistics: dict[str, Any] = {**numbers, **codes}
        names = {stype.numerical: list(numbers), stype.categorical: list(codes)}
        self.names = {kind: columns for kind, columns in names.items() if columns}

    @classmethod
    def fit(cls, job: ExternalJob, X: Floats) -> "_InputEncoder":
        present = (column[~np.isnan(column)] for column in X.T)
        quantiles = np.array(
            [np.quantile(values if len(values) else [0], _QUANTILE_LEVELS) for values in present]
        )
        columns_with_missing = set(np.flatnonzero(np.isnan(X).any(axis=0)).tolist()) - set(
            job.categorical_columns
        )
        return cls(job, quantiles, sorted(columns_with_missing))

    def transform(self, X: Floats, device: str) -> Any:
        numbers = np.empty((len(X), len(self._numeric)), np.float32)
        for index, column in enumerate(self._numeric):
            knots, runs = np.unique(self.quantiles[column], return_inverse=True)
            normal = np.bincount(runs, _NORMAL) / np.bincount(runs)
            numbers[:, index] = np.nan_to_num(np.interp(X[:, column], knots, normal))
        codes = np.hstack(
            [
                np.nan_to_num(X[:, self._categorical], nan=-1),
                np.isnan(X[:, self.columns_with_missing]),
            ]
        )
        both = {stype.numerical: numbers, stype.categorical: codes.astype(np.int64)}
        cells = {kind: torch.as_tensor(both[kind], device=device) for kind in self.names}
        return TensorFrame(cells, self.names)

    def network(self, settings: dict[str, Any], outputs: int) -> Any:
        return FTTransformer(
            settings["width"], outputs, settings["n_layers"], self.statistics, self.names
        )


def _scores(network: Any, frame: Any) -> torch.Tensor:
    network.eval()
    step = max(1, min(4096, _PAIRS_AT_ONCE // frame.num_cols**2))
    with torch.no_grad():
        return torch.cat(
            [network(frame[start : start + step]) for start in range(0, len(frame), step)]
        )


class _TargetScale(NamedTuple):
    """The mean and standard deviation of the training target. Model files store it as a list."""

    mean: float
    std: float


class _DeviceRows:
    """Rows on a device, with their standardised target and their loss."""

    def __init__(
        self, job: ExternalJob, rows: Rows, inputs: _InputEncoder, scale: _TargetScale, device: str
    ) -> None:
        self._task = job.task
        self.frame = inputs.transform(rows.X, device)
        weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
        self._y, self._weights = (
            torch.as_tensor(values.astype(np.float32), device=device)
            for values in ((rows.y - scale.mean) / scale.std, weights / weights.mean())
        )

    def loss(self, scores: torch.Tensor, rows: Any = slice(None)) -> Any:
        y = self._y[rows]
        if self._task == "multiclass":
            losses = functional.cross_entropy(scores, y.long(), reduction="none")
        elif self._task == "binary":
            losses = functional.binary_cross_entropy_with_logits(scores[:, 0], y, reduction="none")
        else:
            losses = (scores[:, 0] - y) ** 2
        return (losses * self._weights[rows]).mean()


def _train(
    network: Any, settings: dict[str, Any], train: _DeviceRows, valid: _DeviceRows | None
) -> tuple[dict[str, Any], int]:
    """Trains the network, and returns the weights and the number of its best epoch."""
    optimiser = torch.optim.AdamW(
        network.parameters(), settings["learning_rate"], weight_decay=settings["weight_decay"]
    )
    stopping = EarlyStopping(settings["epochs"], settings["n_iter_no_change"])
    best = {}
    while True:
        network.train()
        for rows in torch.randperm(len(train.frame)).split(settings["batch_size"]):
            optimiser.zero_grad()
            train.loss(network(train.frame[rows]), rows).backward()
            optimiser.step()
        loss = valid.loss(_scores(network, valid.frame)).item() if valid else None
        should_stop = stopping.should_stop(loss)
        if stopping.best == stopping.done:
            best = {
                name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()
            }
        if should_stop:
            return best, stopping.best


class _Transformer(TorchAdapter):
    package = "pytorch-frame"
    needs_rescaling = False

    def check(self, job: ExternalJob) -> None:
        refuse_unknown(job, job.settings, _INTEGER_DEFAULTS | _FLOAT_DEFAULTS)
        for name, value in job.settings.items():
            if name in _INTEGER_DEFAULTS:
                require_count(job, name, value)
            elif type(value) not in (int, float) or value < 0:
                raise ParameterError(f"{job.family}.{name} is {value!r}. Give a number, 0 or more")
        if (width := job.settings.get("width", _HEADS)) % _HEADS:
            raise ParameterError(f"{job.family}.width is {width}. Give a multiple of {_HEADS}")

    def fit(self, job: ExternalJob, device: str, train: Rows, valid: Rows | None) -> FitOutput:
        settings = {**_INTEGER_DEFAULTS, **_FLOAT_DEFAULTS, **job.settings}
        inputs = _InputEncoder.fit(job, train.X)
        scale = (
            _TargetScale(0.0, 1.0)
            if job.classes
            else _TargetScale(train.y.mean(), train.y.std() or 1.0)
        )
        gpus = [torch.device(device).index] if device.startswith("cuda") else []
        with on_threads(job.threads), torch.random.fork_rng(gpus):
            torch.manual_seed(job.seed)
            network = inputs.network(settings, job.outputs).to(device)
            valid_rows = valid and _DeviceRows(job, valid, inputs, scale, device)
            train_rows = _DeviceRows(job, train, inputs, scale, device)
            weights, epochs = _train(network, settings, train_rows, valid_rows)
        facts = {"settings": settings, "unit": scale, "gappy": inputs.columns_with_missing}
        points = background(job, train.X, train.weights)
        arrays = {"quantiles": inputs.quantiles, "background": points, **weights}
        return FitOutput(pack(facts, **arrays), epochs, settings)

    def open(self, job: ExternalJob, content: bytes) -> LoadedModel:
        return _Model(job, content)


class _Model(SampledExplanations):
    def __init__(self, job: ExternalJob, content: bytes) -> None:
        facts, arrays = unpack(content)
        self.background = arrays.pop("background")
        self._scale = _TargetScale(*facts["unit"])
        self._inputs = _InputEncoder(job, arrays.pop("quantiles"), facts["gappy"])
        with on_threads(1), torch.random.fork_rng([]):
            network = self._inputs.network(facts["settings"], job.outputs)
            network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        self._networks = {"cpu": network}

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        with on_threads(threads):
            if device not in self._networks:
                self._networks[device] = copy.deepcopy(self._networks["cpu"]).to(device)
            scores = _scores(self._networks[device], self._inputs.transform(X, device))
        return self._scale.mean + self._scale.std * scores.cpu().numpy().astype(float)


ADAPTER = _Transformer()
