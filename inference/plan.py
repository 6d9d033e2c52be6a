"""Contraction plans: made from shapes alone, priced in advance, and run by any backend."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import log2, prod
from typing import Any, Literal, TypeVar

import msgspec

from .errors import TooLarge
from .planner import choose_tree
from .planner.network import Network, Prices, Tree

Order = Literal["auto", "given", "fewest-factors", "smallest-product"]
A = TypeVar("A")


class Operand(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How a step reads a slot: `values.reshape(shape).transpose(axes).reshape(view)`."""

    slot: int
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    view: tuple[int, ...]

    def arrange(self, values: Any) -> Any:
        """Read an array of any library that follows NumPy."""
        return values.reshape(self.shape).transpose(self.axes).reshape(self.view)


class Step(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Slot `out` becomes `left @ right`: (batch, rows, inner) times (batch, inner, columns).

    With no `right`, it becomes `left` summed over its last axis, and `columns` is one.
    """

    out: int
    left: Operand
    right: Operand | None
    batch: int
    rows: int
    inner: int
    columns: int

    @property
    def entries(self) -> int:
        return self.batch * self.rows * self.columns

    @property
    def products(self) -> int:
        return 0 if self.right is None else self.entries * self.inner


class Plan(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A tree of steps over slots, of which the first `inputs` hold the factors.

    Each slot is read once. The steps of a level depend only on earlier levels. Steps that only
    sum read inputs, and make up the first level by themselves; `depth` counts the other levels.
    `result` reads the answer, with an axis for each output variable.
    """

    inputs: int
    levels: tuple[tuple[Step, ...], ...]
    result: Operand
    depth: int
    products: int
    entries: int  # of all the steps' results
    largest: int  # of the steps' results and the answer
    summed_bits: float  # log2 of the number of assignments summed over

    def run(self, inputs: Iterable[A], apply: Callable[[Step, A, A | None], A]) -> A:
        """Walk the steps, dropping each slot once read. Returns the slot that `result` reads."""
        slots = dict(enumerate(inputs))
        for level in self.levels:
            for step in level:
                right = None if step.right is None else slots.pop(step.right.slot)
                slots[step.out] = apply(step, slots.pop(step.left.slot), right)
        return slots[self.result.slot]


def size_text(number: int) -> str:
    return f"{number:,}" if number < 1 << 63 else f"about 2^{number.bit_length() - 1}"


def refuse_past(limit: int, entries: int) -> None:
    """Raise TooLarge if a table of that many entries is not allowed."""
    if entries > limit:
        raise TooLarge(
            f"This query needs a table of {size_text(entries)} entries, and the limit is "
            f"{limit:,}. Ask for a smaller joint, or observe more variables."
        )


def make_plan(
    scopes: Iterable[Sequence[int]],
    sizes: Mapping[int, int],
    output: tuple[int, ...],
    *,
    entry_cost: float = 0.0,
    level_cost: float = 0.0,
    prepared: frozenset[int] = frozenset(),
    order: Order = "auto",
    effort: float = 1.0,
) -> Plan:
    """Plan the product of at least one factor, summed onto `output`.

    The search lowers `products + entry_cost * operand entries + level_cost * depth`, where the
    input slots in `prepared` have no entry cost. It searches for longer the more that comes to,
    times `effort`: one suits a backend whose product takes some tens of nanoseconds. Any `order`
    but "auto" follows that elimination order instead, and "given" is the order of `sizes`.
    """
    # Numbering variables by first appearance lets all queries of one shape share a plan.
    labels: dict[int, int] = {}
    shape = tuple([tuple([labels.setdefault(v, len(labels)) for v in scope]) for scope in scopes])
    if not shape or not all(v in labels for v in output):
        raise ValueError("a plan needs a factor, and one for each output variable")
    planner = _small_plans if len(shape) <= _SMALL_PLAN else _large_plans
    return planner(
        shape,
        tuple([sizes[v] for v in labels]),
        tuple([labels[v] for v in output]),
        Prices(entry_cost, level_cost, prepared),
        order,
        tuple([labels[v] for v in sizes if v in labels]) if order == "given" else (),
        effort,
    )


def _plan_for_shape(
    scopes: tuple[tuple[int, ...], ...],
    sizes: tuple[int, ...],
    output: tuple[int, ...],
    prices: Prices,
    order: Order,
    given: tuple[int, ...],
    effort: float,
) -> Plan:
    answer_shape = tuple([sizes[v] for v in output])
    if 1 in sizes:
        scopes = tuple([tuple([v for v in scope if sizes[v] > 1]) for scope in scopes])
        output = tuple([v for v in output if sizes[v] > 1])
    network = Network(scopes, sizes, output, prices)
    tree = choose_tree(network, order, given, effort)
    return _lay_out(network, tree, scopes, output, answer_shape)


# Two caches, so that plans of many steps cannot fill memory.
_SMALL_PLAN = 32
_small_plans = lru_cache(maxsize=256)(_plan_for_shape)
_large_plans = lru_cache(maxsize=64)(_plan_for_shape)


def forget_plans() -> None:
    _small_plans.cache_clear()
    _large_plans.cache_clear()


def _lay_out(
    network: Network,
    tree: Tree,
    scopes: Sequence[Sequence[int]],
    output: tuple[int, ...],
    answer_shape: tuple[int, ...],
) -> Plan:
    """Work out the transposes and shapes of each step."""
    size = network.sizes.__getitem__
    kept = network.kept(tree)

    def operand(slot: int, scope: Sequence[int], order: Sequence[int], *view: int) -> Operand:
        return Operand(slot, tuple(map(size, scope)), tuple(map(scope.index, order)), view)

    # For each node of the tree: its slot, the order of its axes, and its depth.
    nodes: list[tuple[int, Sequence[int], int]] = []
    sums: list[Step] = []
    out = len(scopes)
    for slot, scope in enumerate(scopes):
        if kept[slot].bit_count() < len(scope):
            stay = [v for v in scope if kept[slot] >> v & 1]
            gone = [v for v in scope if v not in stay]
            m, k = prod(map(size, stay)), prod(map(size, gone))
            sums.append(Step(out, operand(slot, scope, stay + gone, 1, m, k), None, 1, m, k, 1))
            slot, scope, out = out, stay, out + 1
        nodes.append((slot, scope, 0))

    levels: list[list[Step]] = []
    entries = [step.rows for step in sums]
    products = 0
    for first, second in tree:
        # The wider operand sets the order of the shared axes, so that less of it is moved.
        if len(nodes[first][1]) < len(nodes[second][1]):
            first, second = second, first
        left_slot, left, left_depth = nodes[first]
        right_slot, right, right_depth = nodes[second]
        stays, in_right = kept[len(nodes)], kept[second]
        batch, rows, inner, columns = [], [], [], []
        b = m = k = n = 1
        for v in left:
            if not in_right >> v & 1:
                rows.append(v)
                m *= size(v)
            elif stays >> v & 1:
                batch.append(v)
                b *= size(v)
            else:
                inner.append(v)
                k *= size(v)
        for v in right:
            if v not in left:
                columns.append(v)
                n *= size(v)
        depth = max(left_depth, right_depth)
        if depth == len(levels):
            levels.append([])
        read_left = operand(left_slot, left, batch + rows + inner, b, m, k)
        read_right = operand(right_slot, right, batch + inner + columns, b, k, n)
        levels[depth].append(Step(out, read_left, read_right, b, m, k, n))
        nodes.append((out, batch + rows + columns, depth + 1))
        entries.append(b * m * n)
        products += b * m * k * n
        out += 1

    slot, scope, _ = nodes[-1]
    cells = prod(answer_shape)
    return Plan(
        inputs=len(scopes),
        levels=tuple([tuple(level) for level in (sums, *levels) if level]),
        result=operand(slot, scope, output, *answer_shape),
        depth=len(levels),
        products=products,
        entries=sum(entries),
        largest=max([cells, *entries]),
        summed_bits=log2(prod(network.sizes) // cells),
    )
