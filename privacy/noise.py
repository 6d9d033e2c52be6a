"""The noise on answers, and what one release costs.

An evaluator multiplies every cell of an answer by `exp(c + n_cell)`. The common `c` hides the
answer's scale, and the `n_cell` its shape. Both are clipped normals, shifted to be at most 0.
"""

import math
import struct
from hashlib import blake2b
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SCALE_DEVIATION = 4.0
# Every draw's chance of being clipped counts in delta. At six deviations that is 2e-9, which
# would use up a delta of 1e-6 within 150 answers, however much noise they carried.
CLIP = 8.0
SMALLEST_SIGMA = 1e-12
LARGEST_SIGMA = 10.0
SEED_BYTES = 16


class NoiseLogs(NamedTuple):
    """The logarithm of a noise factor is `scale + cells`; both parts are at most 0.

    They stay apart because their float64 sum would keep only a few bits of noise at the smallest
    sigma. Each has 53 random bits; wider arithmetic must fill the bits below with its own.
    """

    scale: float
    cells: list[float]


def noise_logs(seed: bytes, cells: int, sigma: float) -> NoiseLogs:
    """One evaluator's noise. A secret seed serves one answer, and gives the same noise again."""
    first, *rest = [min(max(x, -CLIP), CLIP) - CLIP for x in _standard_normals(seed, cells + 1)]
    deviation = effective_sigma(sigma)
    return NoiseLogs(SCALE_DEVIATION * first, [deviation * x for x in rest])


def noise_bits(sigma: float, deviations: float = CLIP) -> int:
    """How many bits a noise factor lies below 1: at most, or for draws within `deviations`."""
    return math.ceil((CLIP + deviations) * (SCALE_DEVIATION + effective_sigma(sigma)) / math.log(2))


def effective_sigma(sigma: float) -> float:
    """Exact answers carry a trace of noise too, so that their low bits say nothing."""
    return max(sigma, SMALLEST_SIGMA)


def overlap_factor(exponent: float) -> float:
    """By how much pooling can widen a change to the table of a holder with `w / Σw = exponent`.

    The holder's power and the normaliser each move over `exponent` times the span, and a column
    of the combined table can have either of them at its extreme.
    """
    return max(1.0, 2.0 * exponent)


class ReleaseCost(NamedTuple):
    """The price of one release to a table that can move the log-answer over a span of 1."""

    rho: float  # Rényi divergence of order α is α·rho; it grows with the square of the span
    draws: int  # how many clipped normals the release relies on
    shift: float  # the most deviations by which one of them moves; it grows with the span


def release_cost(cells: int, sigma: float) -> ReleaseCost:
    """Price `cells` cells in all, however they are divided among marginals.

    A marginal's log-answer moves by a common amount of at most 1, hidden by its `c`, plus at most
    1/2 in each cell, hidden by the `n_cell`. A marginal has two cells or more, which bounds the
    number of `c`.
    """
    scales = max(1, cells // 2)
    cell_shift, scale_shift = 0.5 / sigma, 1.0 / SCALE_DEVIATION
    rho = (cells * cell_shift**2 + scales * scale_shift**2) / 2
    return ReleaseCost(rho, cells + scales, max(cell_shift, scale_shift))


def clipping_delta(shift: float) -> float:
    """The chance that a draw is clipped, or would have been under the neighbouring model.

    Wherever no draw is, the clipped mechanism has the Gaussian one's density under both models,
    so this chance is all that clipping adds to delta.
    """
    return (math.erfc(CLIP / math.sqrt(2)) + math.erfc((CLIP - shift) / math.sqrt(2))) / 2


def _standard_normals(seed: bytes, count: int) -> list[float]:
    """Box-Muller on an AES stream. The 64-bit uniforms reach past nine deviations."""
    if len(seed) < SEED_BYTES:
        raise ValueError(f"a noise seed needs at least {SEED_BYTES} bytes")
    cipher = AESGCM(blake2b(seed, digest_size=32, person=b"answer noise").digest())
    stream = cipher.encrypt(bytes(12), bytes(16 * count), None)[: 16 * count]  # without its tag
    return [
        math.sqrt(-2 * math.log((radius + 0.5) * 2.0**-64)) * math.cos(angle * 2.0**-64 * math.tau)
        for radius, angle in struct.iter_unpack("<QQ", stream)
    ]
