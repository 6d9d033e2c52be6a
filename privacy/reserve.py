"""How far ahead of an account the figures on disk are kept.

A disk sync for each query would cost more than the query. Instead a ceiling is synced now and then,
and after a crash the ceiling is what counts.
"""

from collections.abc import Iterable

from .account import Account, Tally, allowance
from .grant import Grant

BLOCKS_PER_BUDGET = 32  # a crash wastes at most one
_FEWEST_ANSWERS = 64
_MOST_ANSWERS = 4096


def covers(ceiling: Account, account: Account, tables: Iterable[str]) -> bool:
    """Whether the ceiling is nowhere below the account, looking only at these of its tables."""
    if (
        account.answers > ceiling.answers
        or account.draws > ceiling.draws
        or account.shift > ceiling.shift
    ):
        return False
    for name in tables:
        tally, top = account.tables[name], ceiling.tables.get(name)
        if top is None or (
            tally.answers > top.answers or tally.exact > top.exact or tally.load > top.load
        ):
            return False
    return True


def ceiling_for(account: Account, tables: Iterable[str], grant: Grant, recent: int) -> Account:
    """A block ahead of the account on these tables, and never past what the grant allows.

    The block grows with `recent`, the number of answers since the agent started, so that an agent
    that keeps crashing wastes little each time.
    """
    block = min(max(recent, _FEWEST_ANSWERS), _MOST_ANSWERS)
    if grant.quota is not None:
        block = _ahead(account.answers, block, grant.quota)
    ceiling = Account(account.answers + block, account.draws, account.shift)
    limit = allowance(grant, account.shift)
    if not grant.exact:
        typical = account.draws // max(1, account.answers) + 1
        ceiling.draws += _ahead(account.draws, block * typical, limit.draws)
    tallies = {name: account.tables[name] for name in tables}
    dearest = max((t.load // max(1, t.answers - t.exact) for t in tallies.values()), default=0)
    for name, tally in tallies.items():
        top = ceiling.tables[name] = Tally(tally.answers + block, tally.exact, tally.load)
        if grant.exact:
            top.exact += block
        else:
            top.load += _ahead(tally.load, block * dearest, limit.load)
    return ceiling


def _ahead(spent: int, wanted: int, budget: float) -> int:
    return max(0, min(wanted, int(budget / BLOCKS_PER_BUDGET), int(budget) - spent))
