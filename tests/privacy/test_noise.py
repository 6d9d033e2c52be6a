import math

import numpy as np
import pytest
from scipy import stats

from ccbnet.privacy import noise
from ccbnet.privacy.noise import (
    CLIP,
    SCALE_DEVIATION,
    clipping_delta,
    noise_bits,
    noise_logs,
    release_cost,
)


def seed(number):
    return number.to_bytes(32, "big")


@pytest.mark.parametrize("sigma", [0.1, 1e-12])
def test_cells_are_independent_normals(sigma):
    draws = np.array(noise_logs(seed(1), 100_000, sigma).cells) / sigma + CLIP
    assert stats.kstest(draws, "norm").pvalue > 0.01
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.01
    assert len(set(draws)) == len(draws)


def test_the_scale_is_normal_and_independent_of_the_cells():
    logs = [noise_logs(seed(number), 1, 0.1) for number in range(3000)]
    scales = np.array([each.scale for each in logs]) / SCALE_DEVIATION + CLIP
    assert stats.kstest(scales, "norm").pvalue > 0.01
    assert abs(np.corrcoef(scales, [each.cells[0] for each in logs])[0, 1]) < 0.06


def test_a_seed_repeats_its_noise_and_an_exact_answer_still_has_some():
    assert noise_logs(seed(1), 4, 0.0).cells == noise_logs(seed(1), 4, 1e-12).cells
    assert set(noise_logs(seed(1), 4, 0.1).cells).isdisjoint(noise_logs(seed(2), 4, 0.1).cells)
    with pytest.raises(ValueError, match="seed"):
        noise_logs(b"short", 4, 0.1)


@pytest.mark.parametrize("draw", [-20.0, 20.0])
def test_extreme_draws_stay_within_the_public_bounds(monkeypatch, draw):
    monkeypatch.setattr(noise, "_standard_normals", lambda _, count: np.full(count, draw))
    scale, cells = noise_logs(seed(0), 2, 0.5)
    bits = -(scale + cells[0]) / math.log(2)
    assert bits == 0 if draw > 0 else noise_bits(0.5) - 1 < bits <= noise_bits(0.5)


@pytest.mark.parametrize("sigma", [0.01, 1, 10])
@pytest.mark.parametrize("marginals", [(1,), (2,), (7,), (2, 2, 2), (3, 4)])
def test_the_cost_covers_the_divergence_of_the_worst_shift(sigma, marginals):
    """A marginal's shift spans at most 1 and lies within ±1, so the worst has only 0s and 1s."""
    rho = 0
    for cells in marginals:
        precision = np.linalg.inv(sigma**2 * np.eye(cells) + SCALE_DEVIATION**2)
        rho += max(shift @ precision @ shift / 2 for shift in np.tri(cells))
    assert rho <= release_cost(sum(marginals), sigma).rho


def test_clipping_counts_both_tails_and_the_neighbours():
    assert clipping_delta(0.5) / stats.norm.sf([CLIP, CLIP - 0.5]).sum() == pytest.approx(1)
