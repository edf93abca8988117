"""The network and the data that the two examples share."""

import backplane
import numpy as np
from backplane import layers
from numpy.typing import NDArray

WHOLE_BATCH, SIDE, CLASSES, STEPS = 64, 16, 8, 30


def make_trainer(device: str) -> backplane.Trainer:
    """One seed gives every rank the same first weights, on any kind of device."""
    network = layers.sequential(
        layers.convolution(8, 3),
        layers.relu,
        layers.max_pool(2),
        layers.flatten,
        layers.linear(CLASSES),
    )
    example = np.zeros((1, 1, SIDE, SIDE), np.float32)
    return backplane.Trainer(network, backplane.SGD(0.02, momentum=0.9), device, example=example)


def load(step: int, rank: int, ranks: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Stands in for a data loader: noise, with one brighter row that tells the class."""
    random = np.random.default_rng(step)
    labels = random.integers(CLASSES, size=WHOLE_BATCH)
    pixels = random.uniform(-1, 1, (WHOLE_BATCH, 1, SIDE, SIDE)).astype(np.float32)
    pixels[np.arange(WHOLE_BATCH), 0, 2 * labels] += 2
    return pixels[rank::ranks], labels[rank::ranks]
