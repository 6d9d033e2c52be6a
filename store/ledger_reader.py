"""Reading the ledger from beside the agent that writes it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..privacy.account import LOAD_UNIT, Account, Tally
from ..privacy.grant import Grant
from .database import Database
from .ledger import EXACT, NOISY, Entry, decode_tables, read_books

_POINTS = 2000


class Spending(NamedTuple):
    account: Account
    terms: Grant  # whose span and delta price it: the grant in force, or else the last one charged
    presumed: int  # answers included because the agent stopped without settling


class Point(NamedTuple):
    time: float
    answers: int
    epsilon: float | None


def read_spending(
    database: Database, grants: Mapping[str, Grant], running: bool
) -> dict[str, Spending]:
    """Every analyst that has a grant or has had answers.

    A running agent's counts are exact. With none running, what it reserved may have been released.
    """
    with database.transaction():
        books = read_books(database)
    spending = {name: Spending(Account(), grant, 0) for name, grant in grants.items()}
    for name, book in books.items():
        account = book.counted if running else book.ceiling
        account.tables = {table: tally for table, tally in account.tables.items() if tally.answers}
        presumed = account.answers - book.counted.answers
        spending[name] = Spending(account, grants.get(name, book.grant), presumed)
    return dict(sorted(spending.items()))


def audit_trail(database: Database) -> Iterator[Entry]:
    """The entries in order, streamed from one snapshot."""
    for row in database.conn.execute("SELECT * FROM ledger_trail ORDER BY ticket"):
        yield Entry(*row)


def history(database: Database, spending: Mapping[str, Spending]) -> dict[str, list[Point]]:
    """Each analyst's loss over time, replayed from the trail and thinned to a plot's worth."""
    accounts = {name: Account() for name in spending}
    points: dict[str, list[Point]] = {}
    latest: dict[str, float] = {}
    for entry in audit_trail(database):
        if entry.refunded is not None or entry.analyst not in spending:
            continue
        account, (final, terms, _) = accounts[entry.analyst], spending[entry.analyst]
        _replay(entry, account)
        latest[entry.analyst] = entry.time
        line = points.setdefault(entry.analyst, [Point(entry.time, 0, 0.0)])
        if account.answers - line[-1].answers > final.answers // _POINTS:
            line.append(Point(entry.time, account.answers, account.largest_epsilon(terms)))
    for name, line in points.items():
        final, terms, _ = spending[name]
        line.append(Point(latest[name], final.answers, final.largest_epsilon(terms)))
    return points


def _replay(entry: Entry, account: Account) -> None:
    if entry.kind in (NOISY, EXACT):
        entry.add_to(account)
        return
    account.answers += entry.answers
    for name, rho in decode_tables(entry.tables).items():
        account.tables.setdefault(name, Tally()).load += round(rho / LOAD_UNIT)
