import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from cape_spark.arrays import Ragged
from cape_spark.settings.model import TrainSettings
from cape_spark.training import fit
from cape_spark.training.examples import split_examples

ITEMS = 12


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Frequent checks, and a clock that ticks a second a step."""
    monkeypatch.setattr(fit, "STEPS_PER_CHECK", 15)
    monkeypatch.setattr(fit, "time", SimpleNamespace(monotonic=itertools.count().__next__))


def train(sequences, device="cpu", **settings):
    return fit.train_tiger(
        Ragged.from_lists(sequences),
        np.ones(np.size(sequences), bool),
        ITEMS,
        None,
        2,
        TrainSettings(**settings),
        torch.device(device),
    )


def noise(users=40):
    return np.random.default_rng(0).integers(ITEMS, size=(users, 6)).tolist()


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"))],
)
def test_it_learns_which_item_comes_next(device):
    model, outcome = train([[(user + 5 * step) % ITEMS for step in range(5)] for user in range(60)], device, minutes=3)
    for item in range(ITEMS):
        losses = [model(np.array([[item, target]])).item() for target in range(ITEMS)]
        assert np.argmin(losses) == (item + 5) % ITEMS
    assert outcome.validation_loss < 0.5


def test_on_noise_it_stops_early_and_keeps_the_weights_that_validated_best(monkeypatch):
    losses, mean_loss = [], fit.mean_loss
    monkeypatch.setattr(fit, "mean_loss", lambda *args: losses.append(mean_loss(*args)) or losses[-1])
    model, outcome = train(noise())
    assert outcome.converged
    assert outcome.validation_loss == min(losses) < losses[-1]
    _, _, validation = split_examples(Ragged.from_lists(noise()), np.ones(240, bool), 2, np.random.default_rng(0))
    assert mean_loss(model, validation, 128) == pytest.approx(min(losses), abs=1e-5)


def test_it_stops_when_the_time_is_up():
    _, outcome = train(noise(), minutes=0.1)
    assert not outcome.converged
    assert outcome.passes == 2  # six steps, of three batches a pass
    assert np.isfinite(outcome.validation_loss)


def test_the_seed_alone_decides_the_model():
    first, again, other = (train(noise(), minutes=0.1, seed=seed)[0].t5.shared.weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_rate_rises_stays_level_and_ends_at_zero_with_the_budget():
    points = [(5, 0.0), (1000, 0.5), (2000, 0.85), (3000, 1.0)]
    assert list(itertools.starmap(fit.rate_factor, points)) == pytest.approx([0.1, 1, 0.5, 0])
