"""A few small nets whose mean scores a candidate. Each is fitted without one fold of the requests."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cape_spark.errors import InputError
from cape_spark.ranking.fitting.features import COUNT, VERSION

FOLDS, HIDDEN = 5, 32
STEPS, POOLS_A_STEP = 400, 48
LEARNING_RATE, WEIGHT_DECAY, RIDGE = 0.01, 0.3, 0.2


class Layers(NamedTuple):
    """The score is `x @ direct + relu(x @ hidden + bias) @ output`."""

    direct: np.ndarray
    hidden: np.ndarray
    bias: np.ndarray
    output: np.ndarray

    def forward(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        active = rows @ self.hidden
        active += self.bias
        np.maximum(active, 0, out=active)
        return rows @ self.direct + active @ self.output, active


class Net(BaseModel):
    """The fitted file. It is JSON, and holds only numbers."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    features: int
    has_backbone: bool
    exclude_seen: bool
    members: Annotated[list[tuple[list[float], list[list[float]], list[float], list[float]]], Field(min_length=1)]

    def to_json(self) -> str:
        return self.model_dump_json()

    @staticmethod
    def from_json(text: str) -> "Net":
        try:
            net = Net.model_validate_json(text)
            if net.features == VERSION:
                net.score(np.zeros((1, 1, COUNT), np.float32))
                return net
        except (ValidationError, ValueError):
            raise InputError("recommend.fitted is damaged, or is not a file that `cape evaluate` fitted.") from None
        raise InputError("recommend.fitted was fitted by a newer cape-spark. Upgrade, or run `cape evaluate` again.")

    def score(self, features: np.ndarray, hashes: np.ndarray | None = None) -> np.ndarray:
        """[requests, places]. With the requests' hashes, each is scored by the one member that never saw it."""
        rows = features.reshape(-1, features.shape[2])
        members = (Layers(*(np.array(part, np.float32) for part in member)) for member in self.members)
        scores = np.array([layers.forward(rows)[0].reshape(features.shape[:2]) for layers in members])
        return scores.mean(axis=0) if hashes is None else scores[_folds(hashes), np.arange(len(hashes))]


def fit_net(
    features: np.ndarray, held: np.ndarray, hits: np.ndarray, hashes: np.ndarray, has_backbone: bool, exclude_seen: bool
) -> Net:
    """Maximises the softmax of each pool's targets. `features` is overwritten."""
    sample = features[:2000][held[:2000]].astype(np.float64)
    mean, spread = sample.mean(axis=0), sample.std(axis=0)
    # What never varied must have no say later, when it may.
    scale = np.divide(1, np.maximum(spread, 0.1), where=spread > 1e-6, out=np.zeros_like(spread))
    # Many features say nearly the same. With that partly taken out, far fewer steps are needed.
    sizes, axes = np.linalg.eigh(np.cov(sample * scale, rowvar=False))
    basis = scale[:, None] * (axes / np.sqrt(sizes + RIDGE)) @ axes.T
    for start in range(0, len(features), 256):
        features[start : start + 256] = (features[start : start + 256] - mean) @ basis
    members = []
    for fold in range(FOLDS):
        layers = _fit(features, held, hits, np.flatnonzero(_folds(hashes) != fold), np.random.default_rng(fold))
        hidden = basis @ layers.hidden
        plain = Layers(basis @ layers.direct, hidden, layers.bias - mean @ hidden, layers.output)
        members.append([part.astype(np.float64).round(6).tolist() for part in plain])
    return Net(features=VERSION, has_backbone=has_backbone, exclude_seen=exclude_seen, members=members)


def _folds(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(20)).astype(np.int64) % FOLDS


def _fit(
    features: np.ndarray, held: np.ndarray, hits: np.ndarray, pools: np.ndarray, rng: np.random.Generator
) -> Layers:
    """AdamW, with a rate that falls to 0. Decay pulls the hidden layer to 0, so few examples leave a linear model."""
    width = features.shape[2]
    hidden, output = rng.normal(0, width**-0.5, (width, HIDDEN)), rng.normal(0, 0.1, HIDDEN)
    layers = Layers(*(part.astype(np.float32) for part in (np.zeros(width), hidden, np.zeros(HIDDEN), output)))
    means, squares = ([np.zeros_like(part) for part in layers] for _ in range(2))
    decay = WEIGHT_DECAY * max(1, 4000 / hits[pools].sum())
    for step in range(1, STEPS + 1):
        batch = rng.choice(pools, POOLS_A_STEP)
        rows, targets = features[batch].reshape(-1, width), hits[batch]
        scores, active = layers.forward(rows)
        scores = np.where(held[batch], scores.reshape(targets.shape), -np.inf)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        slopes = (odds * (targets.sum(axis=1) / odds.sum(axis=1))[:, None] - targets).ravel()
        inner = (active > 0) * slopes[:, None]
        gradients = (slopes @ rows, rows.T @ inner * layers.output, inner.sum(axis=0) * layers.output, slopes @ active)

        rate = LEARNING_RATE * min(1, 2 * (1 - step / STEPS))
        for part, gradient, mean, square in zip(layers, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.02 * (gradient**2 - square)
            part *= 1 - rate * (0 if part is layers.direct else decay)
            part -= rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.98**step)) + 1e-6)
    return layers
