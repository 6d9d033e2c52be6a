"""A seat's shares of the pooled tables, kept in parts of whole columns.

The lead chooses a solving's id. So a part's name says what it is a share of, and among whom, or
else the lead could have an exact table served as a blurred one.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import sha256
from math import prod
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from ....inference.engine.factor import reduce_rows
from ....inference.errors import Unavailable
from ...epoch.committee import Committee
from ...epoch.scheme import Solving, Vault
from ...runtime.wire import Record, decode, encode
from .gates import Shared, joined, residues, shifted
from .normalise import Pooled
from .slices import slices

_PART_ENTRIES = 1 << 13
_CACHED_BYTES = 1 << 27

Evidence = Mapping[int, NDArray[np.intp]]


class _Part(Record, frozen=True):
    point: int
    limbs: int
    words: bytes


def split(solving: Solving) -> int:
    """How many leading parents tell the table's parts apart."""
    leading = 0
    while (
        leading < len(solving.sizes)
        and solving.states * prod(solving.sizes[leading:]) > _PART_ENTRIES
    ):
        leading += 1
    return leading


def parts(solving: Solving) -> Iterator[dict[int, int]]:
    """For each part in turn, the states of the leading parents."""
    return slices(dict(zip(solving.parents, solving.sizes[: split(solving)], strict=False)))


def packed(solving: Solving, committee: Committee, number: int, pooled: Pooled) -> dict[str, bytes]:
    kept = {"table": (pooled.point, pooled.table)}
    if pooled.support is not None:
        kept["support"] = 0, residues(pooled.support)
    return {
        _name(solving, committee, kind, number): encode(
            _Part(point, value.words.shape[2], value.words.tobytes())
        )
        for kind, (point, value) in kept.items()
    }


@lru_cache(maxsize=4096)
def _name(solving: Solving, committee: Committee, kind: str, number: int) -> str:
    return f"{kind} {number} {sha256(encode((solving, committee))).hexdigest()}"


class StoredTables:
    """Worker threads may share one."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._cache: OrderedDict[tuple[bytes, str], _Part] = OrderedDict()
        self._cached_bytes = 0
        self._lock = Lock()

    def shed(self) -> None:
        with self._lock:
            self._cache.clear()
            self._cached_bytes = 0

    def read(
        self, solving: Solving, committee: Committee, evidence: Evidence, point: int | None
    ) -> Shared:
        """The entries that agree with each row of the evidence; with no point, their support."""
        scope, shape = (*solving.parents, solving.variable), (*solving.sizes, solving.states)
        leading = split(solving)
        inner = np.arange(prod(shape[leading:])).reshape(shape[leading:])
        within = reduce_rows(scope[leading:], inner, evidence)
        if not leading:
            return self._entries(solving, committee, 0, within.ravel(), point)._replace(
                rows=within.shape[-1]
            )
        outer = np.arange(prod(shape[:leading])).reshape(shape[:leading])
        numbers = reduce_rows(scope[:leading], outer, evidence)
        numbers, within = np.broadcast_arrays(
            numbers.reshape(-1, 1, numbers.shape[-1]), within.reshape(1, -1, within.shape[-1])
        )
        rows, order = within.shape[-1], numbers.argsort(axis=None, kind="stable")
        numbers, within = numbers.ravel()[order], within.ravel()[order]
        used, starts = np.unique(numbers, return_index=True)
        pieces = zip(used.tolist(), np.split(within, starts[1:]), strict=True)
        found = joined([self._entries(solving, committee, n, own, point) for n, own in pieces])
        return Shared(found.words if rows == 1 else found.words[order.argsort()], rows)

    def _entries(
        self,
        solving: Solving,
        committee: Committee,
        number: int,
        entries: NDArray[np.intp],
        point: int | None,
    ) -> Shared:
        name = _name(solving, committee, "support" if point is None else "table", number)
        part = self._part(solving.id, name)
        words = np.frombuffer(part.words, np.uint64).reshape(-1, len(committee) - 1, part.limbs)
        return shifted(Shared(words[entries]), part.point - (point or 0))

    def _part(self, solving: bytes, name: str) -> _Part:
        with self._lock:
            if (part := self._cache.get((solving, name))) is not None:
                self._cache.move_to_end((solving, name))
                return part
        data = self._vault.get(solving, name)
        if data is None:
            raise Unavailable("a seat lacks its shares of a table, until the next round")
        part = decode(data, _Part)
        with self._lock:
            self._cached_bytes += len(part.words) * ((solving, name) not in self._cache)
            self._cache[solving, name] = part
            while self._cached_bytes > _CACHED_BYTES:
                self._cached_bytes -= len(self._cache.popitem(last=False)[1].words)
        return part
