"""The FT-Transformer (Gorishniy et al. 2021) of PyTorch Frame, and its training."""

import copy
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch_frame import TensorFrame, stype
from torch_frame.data.stats import StatType
from torch_frame.nn import FTTransformer

from .._errors import ParameterError
from .common import (
    Course,
    Floats,
    Job,
    Opened,
    Rows,
    Trained,
    packed,
    refuse_unknown,
    require_count,
    unpacked,
)
from .pytorch import TorchGuest, on_threads
from .sampled import Sampled, background

_COUNTS = {"width": 64, "n_layers": 3, "epochs": 100, "batch_size": 128, "n_iter_no_change": 10}
_RATES = {"learning_rate": 1e-3, "weight_decay": 1e-4}
_HEADS = 8
_SHARES = (np.arange(64) + 0.5) / 64
_NORMAL = np.array([NormalDist().inv_cdf(share) for share in _SHARES])
_PAIRS_AT_ONCE = 1 << 22


class _Inputs:
    """Numbers are made normal by their quantiles. That a number is missing is one more token."""

    def __init__(self, job: Job, quantiles: Floats, gappy: list[int]) -> None:
        self._coded, self.quantiles, self.gappy = job.coded, quantiles, gappy
        self._numeric = sorted(set(range(len(job.columns))) - set(job.coded))
        levels = [len(job.columns[place]["levels"]) for place in job.coded] + [2] * len(gappy)
        numbers = {f"n{own}": {StatType.MEAN: 0.0, StatType.STD: 1.0} for own in self._numeric}
        codes: Any = {f"c{own}": {StatType.COUNT: (range(n), [])} for own, n in enumerate(levels)}
        self.statistics: dict[str, Any] = {**numbers, **codes}
        names = {stype.numerical: list(numbers), stype.categorical: list(codes)}
        self.names = {kind: own for kind, own in names.items() if own}

    @classmethod
    def fit(cls, job: Job, X: Floats) -> "_Inputs":
        present = (own[~np.isnan(own)] for own in X.T)
        quantiles = np.array([np.quantile(own if len(own) else [0], _SHARES) for own in present])
        gappy = set(np.flatnonzero(np.isnan(X).any(axis=0)).tolist()) - set(job.coded)
        return cls(job, quantiles, sorted(gappy))

    def of(self, X: Floats, device: str) -> Any:
        numbers = np.empty((len(X), len(self._numeric)), np.float32)
        for place, column in enumerate(self._numeric):
            knots, runs = np.unique(self.quantiles[column], return_inverse=True)
            normal = np.bincount(runs, _NORMAL) / np.bincount(runs)
            numbers[:, place] = np.nan_to_num(np.interp(X[:, column], knots, normal))
        codes = np.hstack([np.nan_to_num(X[:, self._coded], nan=-1), np.isnan(X[:, self.gappy])])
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
        return torch.cat([network(frame[at : at + step]) for at in range(0, len(frame), step)])


class _Answers:
    """Rows on a device, with their loss. Values are in units of the learned ones' spread."""

    def __init__(self, job: Job, rows: Rows, inputs: _Inputs, unit: Any, device: str) -> None:
        self._task, self.frame = job.task, inputs.of(rows.X, device)
        weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
        self._y, self._weights = (
            torch.as_tensor(own.astype(np.float32), device=device)
            for own in ((rows.y - unit[0]) / unit[1], weights / weights.mean())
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
    network: Any, settings: dict[str, Any], learned: _Answers, stop_on: _Answers | None
) -> tuple[dict[str, Any], int]:
    """The weights of the best epoch, and its number."""
    optimiser = torch.optim.AdamW(
        network.parameters(), settings["learning_rate"], weight_decay=settings["weight_decay"]
    )
    course, best = Course(settings["epochs"], settings["n_iter_no_change"]), {}
    while True:
        network.train()
        for rows in torch.randperm(len(learned.frame)).split(settings["batch_size"]):
            optimiser.zero_grad()
            learned.loss(network(learned.frame[rows]), rows).backward()
            optimiser.step()
        loss = stop_on.loss(_scores(network, stop_on.frame)).item() if stop_on else None
        is_over = course.is_over(loss)
        if course.best == course.done:
            best = {name: own.cpu().numpy().copy() for name, own in network.state_dict().items()}
        if is_over:
            return best, course.best


class _Transformer(TorchGuest):
    package = "pytorch-frame"
    needs_ordinary_sizes = False

    def check(self, job: Job) -> None:
        refuse_unknown(job, job.settings, _COUNTS | _RATES)
        for name, value in job.settings.items():
            if name in _COUNTS:
                require_count(job, name, value)
            elif type(value) not in (int, float) or value < 0:
                raise ParameterError(f"{job.guest}.{name} is {value!r}. Give a number, 0 or more")
        if (width := job.settings.get("width", _HEADS)) % _HEADS:
            raise ParameterError(f"{job.guest}.width is {width}. Give a multiple of {_HEADS}")

    def fit(self, job: Job, device: str, learned: Rows, stop_on: Rows | None) -> Trained:
        settings, inputs = {**_COUNTS, **_RATES, **job.settings}, _Inputs.fit(job, learned.X)
        unit = [0.0, 1.0] if job.classes else [learned.y.mean(), learned.y.std() or 1.0]
        gpus = [torch.device(device).index] if device.startswith("cuda") else []
        with on_threads(job.threads), torch.random.fork_rng(gpus):
            torch.manual_seed(job.seed)
            network = inputs.network(settings, job.outputs).to(device)
            stopping = stop_on and _Answers(job, stop_on, inputs, unit, device)
            answers = _Answers(job, learned, inputs, unit, device)
            weights, epochs = _train(network, settings, answers, stopping)
        facts = {"settings": settings, "unit": unit, "gappy": inputs.gappy}
        points = background(job, learned.X, learned.weights)
        arrays = {"quantiles": inputs.quantiles, "background": points, **weights}
        return Trained(packed(facts, **arrays), epochs, settings)

    def open(self, job: Job, content: bytes) -> Opened:
        return _Model(job, content)


class _Model(Sampled):
    def __init__(self, job: Job, content: bytes) -> None:
        facts, arrays = unpacked(content)
        self.background, self._unit = arrays.pop("background"), facts["unit"]
        self._inputs = _Inputs(job, arrays.pop("quantiles"), facts["gappy"])
        with on_threads(1), torch.random.fork_rng([]):
            network = self._inputs.network(facts["settings"], job.outputs)
            network.load_state_dict({name: torch.tensor(own) for name, own in arrays.items()})
        self._networks = {"cpu": network}

    def predict(self, X: Floats, device: str, threads: int) -> Any:
        with on_threads(threads):
            if device not in self._networks:
                self._networks[device] = copy.deepcopy(self._networks["cpu"]).to(device)
            scores = _scores(self._networks[device], self._inputs.of(X, device))
        return self._unit[0] + self._unit[1] * scores.cpu().numpy().astype(float)


GUEST = _Transformer()
