import io
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccbnet.inference.cases.table import scan_table
from ccbnet.inference.errors import InvalidQuery
from ccbnet.inference.intervals import bin_states, binning_advice, read_interval, state_key
from ccbnet.inference.query.vocabulary import Vocabulary


def state_of(value, states):
    return states[Vocabulary({"x": states}).state(0, value)]


@pytest.mark.parametrize(
    ("value", "states", "state"),
    [
        (66.5, ["50-61", "62-70"], "62-70"),
        ("70", ["62 – 70", "71 – 80"], "62 – 70"),
        ("1,234.5", ["<10", ">=10"], ">=10"),
        ("1 234,5", ["<10", ">=10"], ">=10"),
        ("66,5", ["(50, 60]", "(60, 70]"], "(60, 70]"),
        (60, ["(50, 60]", "(60, 70]"], "(50, 60]"),
        (60, ["[50;60[", "[60;70]"], "[60;70]"),
        (-7, ["-10--5", "-5-0"], "-10--5"),
        (1e9, ["0 to 10", "10 to INFINITY"], "10 to INFINITY"),
        (5, ["<5", "5-12", "12+"], "5-12"),
        (7.5, ["<7.5", ">=7.5"], ">=7.5"),
        (18, ["Under 18", "18 or over"], "18 or over"),
        (5.55, [r"\'(-inf-5.55]\'", r"\'(5.55-inf)\'"], r"\'(-inf-5.55]\'"),
        (0, ["none", "0", "1-3", "4+"], "0"),
        (2, ["none", "0", "1-3", "4+"], "1-3"),
        ("(60.0,70.0]", ["(50, 60]", "(60, 70]"], "(60, 70]"),
        (1, ["0.0", "1.0"], "1.0"),
        ("1.10", ["1.1", "1.10"], "1.10"),
    ],
)
def test_a_number_finds_its_state(value, states, state):
    assert state_of(value, states) == state


@pytest.mark.parametrize(
    ("value", "states", "message"),
    [
        (10, ["0 to 10", "10 to 20"], "'x', '10' could mean any of '0 to 10', '10 to 20'"),
        ("1.100", ["1.1", "1.10"], "could mean"),
        (70.5, ["62-70", "71-80"], "no state"),
        ("1,500", ["<10", ">=10"], "could mean"),
        ("inf", ["<10", ">=10"], "no state"),
        (30000, ["<50K", ">=50K"], "no state"),
        (100, ["2024-01", "2024-02"], "no state"),
        ("12345678901234567891", ["12345678901234567890"], "no state"),
    ],
)
def test_a_number_in_no_state_or_in_two_is_refused(value, states, message):
    with pytest.raises(InvalidQuery, match=message):
        state_of(value, states)


@pytest.mark.parametrize("seed", range(5))
def test_numbers_fall_where_pandas_and_numpy_put_them(seed):
    rng = np.random.default_rng(seed)
    edges = np.unique(rng.integers(-40, 40, 6)) / 4
    numbers = np.concatenate([edges[1:-1], rng.uniform(edges[0], edges[-1], 20)])
    for right in (True, False):
        cut = pd.cut(numbers, edges, right=right)
        states = list(map(str, cut.categories))
        assert [state_of(number, states) for number in numbers] == list(map(str, cut))
    ours = bin_states(edges * 1e-7)
    found = [ours.index(state_of(number, ours)) for number in numbers * 1e-7]
    assert found == np.digitize(numbers, edges).tolist()


def test_a_point_in_a_file_of_semicolons_may_set_off_thousands():
    def cell(text):
        return next(scan_table(io.BufferedReader(io.BytesIO(text)), "cases").rows).cells[0]

    assert state_of(cell(b"x,y\n1.250,a"), ["<10", ">=10"]) == "<10"
    assert state_of(cell(b"x;y\n1.250;a"), ["<1", ">=1"]) == ">=1"
    with pytest.raises(InvalidQuery, match="could mean"):
        state_of(cell(b"x;y\n1.250;a"), ["<10", ">=10"])


def test_spellings_of_one_state_share_a_key_and_no_others_do():
    groups = [
        ["1", "1.0", "+1.00", "01", "1e0"],
        ["0", "-0.0"],
        ["100", "1E2"],
        ["0 to 10", "0 - 10", "[0, 10)", "0..<10", "0.0-10.0"],
        ["(0, 10]", "(0.0,10.0]", "]0;10]"],
        ["<5", "(-inf, 5)", "under 5"],
        ["<=5", "(-Inf,5]", "≤ 5"],
        ["5+", ">=5", "5 to INFINITY"],
        ["Yes", " yes"],
    ]
    keys = [{state_key(state) for state in group} for group in groups]
    assert [len(own) for own in keys] == [1] * len(groups)
    assert len(set().union(*keys)) == len(groups)


PIECES = [*"0159.-+<>=()[],; e∞", "inf", " to ", "..", "9" * 50]
STATES = st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.sampled_from(
    ["1", "5", "<5", "0-9", "(-inf, inf)", "(1, 5]"]
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(STATES, max_size=3), st.lists(STATES, max_size=3))
def test_any_states_have_keys_and_equal_lists_need_no_advice(first, second):
    for state in first:
        assert (interval := read_interval(state)) is None or interval.low <= interval.high
        assert state_key(state_key(state)) == state_key(state)
    assert binning_advice("x", {"a": first, "b": first[::-1]}) is None
    advice = binning_advice("x", {"a": first, "b": second})
    assert advice is None or advice[-1].isdigit()


def test_advice_gives_both_sets_of_edges_and_the_option_that_agrees():
    ours = bin_states([30, 60.5])
    advice = binning_advice("Age (y)", {"north": ["(0, 40]", "(40, 99]"], "south": ours})
    assert "north at 0, 40, 99" in advice and "south at 30, 60.5" in advice
    assert "refit north with" in advice
    assert shlex.split(advice[advice.index("--bins") :]) == ["--bins", "Age (y)=30,60.5"]


@pytest.mark.parametrize(
    ("north", "south", "part"),
    [
        (["0-10", "10-20"], ["0-5", "5-20"], "each model with --bins x=0,10,20"),
        (["<=5", ">5"], ["<5", ">=5"], "north at 5, each edge in the bin below it; south at 5)"),
        (["1", "2", "7"], ["<5", ">=5"], "north not at all, with the values 1, 2, 7"),
    ],
)
def test_other_binnings_that_differ(north, south, part):
    assert part in binning_advice("x", {"north": north, "south": south})


@pytest.mark.parametrize(
    ("north", "south"),
    [
        (["0 to 10", "10 to 20"], ["[10, 20)", "[0, 10)", "unknown"]),
        (["0-10", "10-20"], ["10-20", "20-30"]),
        (["1", "2"], ["1.0", "2.0", "3.0"]),
        (["0", "0-5", "5+"], ["0", "0-5"]),
        (["12345678901234567890"], ["12345678901234567891"]),
        (["low", "high"], ["<5", ">=5"]),
    ],
)
def test_no_advice_where_bins_do_not_differ(north, south):
    assert binning_advice("x", {"north": north, "south": south}) is None
