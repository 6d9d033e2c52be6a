"""Arithmetic on flat arrays of wide unsigned integers, each modulo its own width.

Compiled code does the work. What it will touch is compared with the arrays here, before each call.
"""

import ctypes
import threading
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .masks import Indices, Words

if TYPE_CHECKING:
    from .native import Native

# Limbs of the running sum: two operands must fit together, as must a result and its shift.
ACCUMULATOR = 160

_native: "Native | None" = None
_compiling = threading.Lock()


class Runs(NamedTuple):
    """The widths in an array: a row of (entries, limbs), both positive, for each stretch."""

    table: Indices
    words: int


class Steps(NamedTuple):
    """Contractions whose results lie one after another.

    A row of `table` holds: each operand's offset and limbs; the result's limbs; the bits to drop
    from it; its first row in `axes`; and how many axes it keeps and sums, at least one of each. A
    row of `axes` holds a size, and each operand's stride in words.
    """

    table: Indices
    axes: Indices
    words: int  # of the results
    reach: tuple[int, int]  # how far into each operand's array the steps read


def warm_up() -> "Native":
    """Compile now rather than at first use. Only a committee member ever needs to."""
    global _native
    if _native is None:
        with _compiling:
            from .native import Native

            _native = _native or Native(ACCUMULATOR)
    return _native


def alike(entries: int, limbs: int) -> Runs:
    return Runs(np.array([[entries, limbs]], np.int64), entries * limbs)


def add(target: Words, other: Words, runs: Runs, sign: int = 1) -> None:
    """`target += sign * other`"""
    _require(target.size == other.size == runs.words > 0)
    warm_up().add(_writable(target), address(other), *_rows(runs.table), sign >> 1)


def trim(masks: Words, runs: Runs, high: bool) -> None:
    """Bring random entries into the lowest quarter of their range, or with `high` the second."""
    _require(masks.size == runs.words > 0)
    warm_up().trim(_writable(masks), *_rows(runs.table), high << 62)


def contract(target: Words, left: Words, right: Words, steps: Steps, sign: int = 1) -> None:
    """`target += sign * (Σ left * right >> shift)`, for each entry of each step."""
    _require(target.size == steps.words > 0)
    _require(left.size >= steps.reach[0] and right.size >= steps.reach[1])
    operands = _writable(target), address(left), address(right)
    warm_up().contract(*operands, *_rows(steps.table), address(steps.axes), sign >> 1)


def multiply(target: Words, left: Words, right: Words, shift: int, sign: int = 1) -> None:
    """`target += sign * (left * right >> shift)`, on arrays that have a row for each entry."""
    (entries, limbs), left_limbs, right_limbs = target.shape, left.shape[1], right.shape[1]
    _require(max(left_limbs + right_limbs, shift // 64 + limbs + 1) <= ACCUMULATOR and shift >= 0)
    table = np.array([[0, left_limbs, 0, right_limbs, limbs, shift, 0, 1, 1]], np.int64)
    axes = np.array([[entries, left_limbs, right_limbs], [1, 0, 0]], np.int64)
    reach = entries * left_limbs, entries * right_limbs
    contract(target, left, right, Steps(table, axes, target.size, reach), sign)


def _require(safe: bool) -> None:
    if not safe:
        raise ValueError("the arrays do not fit the operation")


def _rows(table: Indices) -> tuple[int, int]:
    return address(table), len(table)


def _writable(array: Words) -> int:
    _require(array.itemsize == 8)
    # This refuses an array that is read-only or has gaps.
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type,unused-ignore]


def address(array: Words | Indices) -> int:
    if array.flags.writeable:
        return _writable(array)  # type: ignore[arg-type]
    _require(array.flags.c_contiguous and array.itemsize == 8)
    return array.ctypes.data
