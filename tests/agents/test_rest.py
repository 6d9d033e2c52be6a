import pytest

from ccbnet.agents import rest


@pytest.mark.parametrize(
    ("shares", "rests"),
    [
        ([0.0, 0.0, 0.0], [0]),  # once, after starting
        ([0.9, 0.9, 0.9], []),
        ([0.0, 0.9, 0.01, 0.01, 0.5, 0.0], [0, 2, 5]),
        ([0.0, 0.06, 0.0, 0.06, 0.0], [0, 4]),  # light work adds up
    ],
)
def test_a_process_rests_once_after_work_and_never_during_it(monkeypatch, shares, rests):
    clock, rested = {"wall": 0.0, "cpu": 0.0}, []
    monkeypatch.setattr(rest, "monotonic", lambda: clock["wall"])
    monkeypatch.setattr(rest, "process_time", lambda: clock["cpu"])
    watch = rest.Rest(lambda: rested.append(clock["wall"] / rest.WATCH_SECONDS - 1))
    for share in shares:
        for _ in range(4):
            clock["wall"] += rest.WATCH_SECONDS / 4
            clock["cpu"] += share * rest.WATCH_SECONDS / 4
            watch.consider()
    assert rested == rests
