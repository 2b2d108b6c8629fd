"""A made-up log, and the tiny model in `paired/` that knows it. `python -m tests.runs.paired_model` trains it again."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("paired")
ITEMS = 144


def sequences(users, seed=1):
    """As where ids are given in the order of first sale, an item is as often followed by the next id as by its mate."""
    mates, random = np.random.default_rng(0).permutation(ITEMS), np.random.default_rng(seed)
    items = [random.integers(ITEMS, size=users)]
    for _ in range(2):
        items.append(np.where(random.random(users) < 0.5, (items[-1] + 1) % ITEMS, mates[items[-1]]))
    return np.column_stack(items)


def train():
    import torch

    from cape_spark.training.tiger import Size, Tiger

    torch.manual_seed(0)
    codes = np.column_stack(np.divmod(np.random.default_rng(2).permutation(400)[:ITEMS], 20))
    model = Tiger(codes, Size(32, 1, 128))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(800):
        optimizer.zero_grad()
        model(sequences(128, seed=10 + step)[:, 1:]).backward()
        optimizer.step()
    model.half().save(FOLDER, FOLDER / "index.json", range(ITEMS))


if __name__ == "__main__":
    train()
