"""Choices that depend only on what they are for, never on the worker, the rank or what ran before."""

import hashlib
import random

import numpy as np
import torch


def seed_for(*purpose: int | str) -> int:
    digest = hashlib.blake2b("/".join(map(str, purpose)).encode("utf-8", "surrogateescape"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def rng_for(*purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(seed_for(*purpose))


def seed_global_generators(seed: int) -> None:
    """For code that is not ours, which draws from Python's, NumPy's or torch's own."""
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed % 2**32)


def spread(count: int, limit: int | None) -> list[int]:
    """At most `limit` evenly spaced indices below `count`."""
    taken = count if limit is None else min(count, limit)
    return [i * count // taken for i in range(taken)]
