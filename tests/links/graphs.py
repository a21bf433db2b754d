"""Small graphs for the link task, and short runs on them."""

import numpy as np
import pandas as pd
import torch

import unimask
from tests.small import SHAPE

SHORT = {"train.epochs": 3, "train.lr": 0.01, "train.average": 2}


def communities(nodes=120, edges=600, size=10, seed=0):
    """[edges, 2]: distinct pairs within groups of `size` nodes, in random order and direction."""
    random = np.random.default_rng(seed)
    first = random.integers(nodes, size=edges)
    second = first // size * size + random.integers(size, size=edges)
    pairs = np.unique(np.sort(np.column_stack([first, second])[first != second]), axis=0)
    return random.permuted(random.permutation(pairs), axis=1)


def frame(pairs, names=("source", "target"), **columns):
    return pd.DataFrame(pairs, columns=list(names)).assign(**columns)


def purchases():
    """Users and items that are both numbered from 0. Each user buys within one of four tastes."""
    random = np.random.default_rng(0)
    users = random.integers(80, size=500)
    return frame(np.column_stack([users, users % 4 * 10 + random.integers(10, size=500)]), ("user_id", "item_id"))


def run(data, config="ncn", settings=None, **options):
    overrides = SHAPE | {"data.task": "link", "data.negatives": 50} | SHORT | (settings or {})
    return unimask.run(config, data, overrides=overrides, device="cpu", **options)


def same_weights(first, second):
    weights = [result.trained.tensors["weights"] for result in (first, second)]
    return all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])


def as_set(pairs):
    return {tuple(pair) for pair in np.asarray(pairs).tolist()}


def unordered(pairs):
    return as_set(np.sort(pairs))
