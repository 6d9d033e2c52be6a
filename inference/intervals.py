"""States that are numbers, or intervals of them, however their tools spell them."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from decimal import Context, Decimal
from itertools import pairwise
from typing import Any, NamedTuple

from .names import fold, printable

NUMERAL = r"[+-]?(?:[0-9]{1,40}(?:\.(?!\.)[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,2})?"

_NUMBER = re.compile(NUMERAL)
_EXACTLY = Context(prec=80)
_EDGE = rf"{NUMERAL}|[+-]?(?:infinity|inf|∞)"
_LOW, _HIGH = f"(?P<low>{_EDGE})", f"(?P<high>{_EDGE})"
_TO = r" ?(?:-|to|_to_|\.\.) ?"
# Each spelling, and whether it holds its low and its high edge. An edge with no mark is held.
_SPELLINGS = [
    (re.compile(spelling), holds_low, holds_high)
    for spelling, holds_low, holds_high in [
        (rf"{_LOW}{_TO}{_HIGH}", True, True),
        (rf"{_LOW}{_TO}< ?{_HIGH}", True, False),
        (rf"> ?{_LOW}{_TO}{_HIGH}", False, True),
        (rf"(?:<|under|below|less than) ?{_HIGH}", False, False),
        (rf"(?:<=|≤|up to|at most) ?{_HIGH}", False, True),
        (rf"{_HIGH} (?:or|and) (?:less|fewer|under|below)", False, True),
        (rf"(?:>|over|above|more than) ?{_LOW}", False, False),
        (rf"(?:>=|≥|at least) ?{_LOW}", True, False),
        (rf"{_LOW} ?(?:\+|(?:or|and) (?:more|over|above|up))", True, False),
        *(
            (rf"{left} ?{_LOW} ?[,;_-] ?{_HIGH} ?{right}", holds_low, holds_high)
            for left, holds_low in ((r"\[", True), (r"[(\]]", False))
            for right, holds_high in ((r"\]", True), (r"[)\[]", False))
        ),
    ]
]
_DASHES = str.maketrans("–—−", "---")
_SHOWN_EDGES = 12


class Interval(NamedTuple):
    """A single number is an interval too. An infinite edge is never held."""

    low: float
    high: float
    holds_low: bool
    holds_high: bool

    def holds(self, number: Any) -> Any:
        """For one number, or for each of an array."""
        above = number >= self.low if self.holds_low else number > self.low
        return above & (number <= self.high if self.holds_high else number < self.high)


def read_number(text: str) -> float | None:
    """The value of a plain numeral. Unlike `float`, it takes no `nan`, `inf` or `1_000`."""
    return float(text) if _NUMBER.fullmatch(text.strip()) else None


def read_interval(state: str) -> Interval | None:
    """What a state such as `62-70`, `(60, 70]`, `0 to 10`, `<5` or `7` stands for."""
    text = " ".join(fold(state).translate(_DASHES).split()).strip("\\'")  # Weka quotes its bins
    if (number := read_number(text)) is not None:
        return Interval(number, number, True, True)
    for spelling, holds_low, holds_high in _SPELLINGS:
        if match := spelling.fullmatch(text):
            edges = {"low": "-inf", "high": "inf"} | match.groupdict()
            low, high = (float(edge.replace("∞", "inf")) for edge in edges.values())
            if low < high:
                holds_low, holds_high = (
                    holds_low and low > -math.inf,
                    holds_high and high < math.inf,
                )
                return Interval(low, high, holds_low, holds_high)
    return None


def numeral(number: float) -> str:
    """The shortest text that reads back as this number."""
    return repr(float(number) + 0.0).removesuffix(".0")


def bin_states(edges: Sequence[float]) -> tuple[str, ...]:
    """The states that rising edges make: `<10`, `10..<20`, `>=20`.

    Brackets and commas, as in `[10, 20)`, would keep other tools from reading the model's file.
    """
    texts = [numeral(edge) for edge in edges]
    return (f"<{texts[0]}", *(f"{low}..<{high}" for low, high in pairwise(texts)), f">={texts[-1]}")


def state_key(state: str) -> str:
    """The form under which two spellings of a word, a number or an interval are one state."""
    if read_number(state) is not None:
        return f"{_EXACTLY.plus(Decimal(state.strip())).normalize(_EXACTLY):f}"
    interval = read_interval(state)
    if interval is None:
        return fold(state)
    # `0 to 10` is Netica's and Hugin's `[0, 10)`, and many tools close only their last bin.
    left, right = ("[", ")") if interval.holds_low else ("(", "]" if interval.holds_high else ")")
    return f"{left}{numeral(interval.low)}, {numeral(interval.high)}{right}"


def bins_option(variable: str, edges: Iterable[float]) -> str:
    """The option of `ccbnet model fit` that bins at these edges, ready for a shell."""
    given = ",".join(map(numeral, edges)) or "none"
    return "--bins " + shlex.quote(printable(f"{variable}={given}"))


def binning_advice(variable: str, states_by_holder: Mapping[str, Sequence[str]]) -> str | None:
    """How holders' bins of one measurement differ and how to agree, or None if they do not."""
    binnings: dict[frozenset[str], tuple[list[str], list[Interval]]] = {}
    bins: dict[str, Interval] = {}
    for holder, states in states_by_holder.items():
        if own := {state_key(s): interval for s in states if (interval := read_interval(s))}:
            binnings.setdefault(frozenset(own), ([], list(own.values())))[0].append(holder)
            bins |= own
    edges = {keys: _edges(own) for keys, (_, own) in binnings.items() if _is_binned(own)}
    # Holders that merely lack some of each other's bins agree on all that they have.
    if not edges or all(
        any({first, second} <= keys for keys in binnings)
        for first, second in pairwise(sorted(bins, key=bins.__getitem__))
        if _overlap(bins[first], bins[second])
    ):
        return None
    fitted = [keys for keys, own in edges.items() if own and keys == _keys(own)]
    # The fewest must fit again if the others' bins are ones that the option makes.
    kept = max(fitted or edges, key=lambda keys: (bool(edges[keys]), len(binnings[keys][0])))
    others = [h for keys, (holders, _) in binnings.items() if keys != kept for h in holders]
    who = " and ".join(others) if fitted else "each model"
    sides = [f"{' and '.join(holders)} {_described(own)}" for holders, own in binnings.values()]
    option = bins_option(variable, edges[kept] or _edges(bins.values()))
    advice = f"to agree, refit {who} with {option}"
    return printable(f"{variable} is binned differently ({'; '.join(sides)}): {advice}")


def _overlap(first: Interval, second: Interval) -> bool:
    """For neighbours in sorted order. `0-10` and `10-20` only touch."""
    return second.low < first.high or (first.low == first.high and second.holds(first.low))


def _is_binned(intervals: Iterable[Interval]) -> bool:
    return any(interval.low < interval.high for interval in intervals)


def _edges(intervals: Iterable[Interval]) -> list[float]:
    return sorted({edge for each in intervals for edge in each[:2] if math.isfinite(edge)})


def _keys(edges: Sequence[float]) -> frozenset[str]:
    return frozenset(map(state_key, bin_states(edges)))


def _described(intervals: Sequence[Interval]) -> str:
    edges = _edges(intervals)
    shown = ", ".join(map(numeral, edges[:_SHOWN_EDGES])) + ", …" * (len(edges) > _SHOWN_EDGES)
    if not _is_binned(intervals):
        return f"not at all, with the values {shown}"
    downwards = any(each.holds_high and not each.holds_low for each in intervals)
    return f"at {shown or 'no edge'}" + ", each edge in the bin below it" * downwards
