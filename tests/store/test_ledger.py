import itertools
import math
import random
import sqlite3
from contextlib import closing, contextmanager, suppress

import dp_accounting as dp
import numpy as np
import pytest
from dp_accounting.rdp import RdpAccountant

from ccbnet.inference.errors import BudgetExhausted, InvalidInput
from ccbnet.privacy.account import Account, price
from ccbnet.privacy.grant import Grant
from ccbnet.privacy.reserve import BLOCKS_PER_BUDGET, covers
from ccbnet.store.database import open_database
from ccbnet.store.ledger import Ledger
from ccbnet.store.ledger_reader import audit_trail, history, read_spending
from ccbnet.store.record_ledger import RecordRelease, charge_records, record_releases

NOISY, EXACT = Grant(), Grant(exact=True)
TABLES = {"smoker": 1.0}


class Disk:
    """A database that remembers what a power cut would leave: the last durable commit."""

    def __init__(self, image=None):
        self.database = open_database(None, image)
        self.durable = self.database.conn.serialize()
        self.syncs, self.full = 0, False
        transaction = self.database.transaction

        @contextmanager
        def watched(durable=False):
            with transaction(durable):
                yield
                if self.full:
                    raise sqlite3.OperationalError("database or disk is full")
            if durable:
                self.durable, self.syncs = self.database.conn.serialize(), self.syncs + 1

        self.database.transaction = watched
        self.ledger = Ledger(self.database, clock=itertools.count().__next__)

    def power_cut(self):
        return Disk(self.durable)

    def kill(self):
        return Disk(self.database.conn.serialize())

    def stop(self):
        self.ledger.close()
        return self.power_cut()

    def account(self, analyst="ann", running=False):
        return read_spending(self.database, {analyst: NOISY}, running)[analyst].account


def ask(ledger, grant=NOISY, times=1, tables=TABLES, sigma=0.1):
    """How many of these queries were answered."""
    for answered in range(times):
        try:
            ledger.charge("ann", grant, tables, 2, sigma, 1)
        except BudgetExhausted:
            return answered
        ledger.flush()
    return times


def test_epsilon_is_that_of_the_gaussians_released():
    ledger = Disk().ledger
    ask(ledger, times=30, tables={"smoker": 1.5, "age": 1.0})
    reference = RdpAccountant(1 + np.geomspace(0.1, 100, 2000))
    reference.compose(dp.GaussianDpEvent(0.1 / (0.015 * math.sqrt(2) / 2)), 30)
    reference.compose(dp.GaussianDpEvent(4 / 0.015), 30)
    expected = reference.get_epsilon(0.9e-6)
    assert ledger.balance("ann", NOISY).epsilon == pytest.approx(expected, rel=1e-4)


def test_a_spent_budget_refuses_only_that_analyst_and_table_and_charges_nothing():
    disk = Disk()
    assert ask(disk.ledger, times=1000) == 417
    spent = disk.account(running=True)
    with pytest.raises(BudgetExhausted, match="privacy budget") as refusal:
        disk.ledger.charge("ann", NOISY, {"age": 1.0, "smoker": 1.0}, 2, 0.1, 2)
    disk.ledger.flush()
    assert "smoker" not in str(refusal.value)
    assert disk.account(running=True) == spent
    assert 7.98 < disk.ledger.balance("ann", NOISY).epsilon <= 8
    assert ask(disk.ledger, tables={"age": 1.0})
    assert disk.ledger.charge("bob", NOISY, TABLES, 2, 0.1, 1)


def test_a_new_grant_prices_the_whole_history_at_its_own_span():
    narrow, wide = Disk(), Disk()
    ask(narrow.ledger, Grant(span=0.001), 500)
    ask(wide.ledger, Grant(epsilon=100), 500)
    ledger = narrow.stop().ledger
    assert ledger.balance("ann", NOISY) == wide.ledger.balance("ann", NOISY)
    assert not ask(ledger, NOISY)
    assert ask(ledger, Grant(epsilon=10))


def test_exact_answers_count_against_the_quota_and_stay_unbounded():
    ledger = Disk().ledger
    assert ask(ledger, Grant(exact=True, quota=5), 10, sigma=0) == 5
    assert ask(ledger, Grant(exact=True, quota=7), 10, sigma=0) == 2
    assert ledger.balance("ann", Grant(exact=True, quota=7)).answers_left == 0
    assert ledger.balance("ann", NOISY).epsilon is None
    with pytest.raises(BudgetExhausted, match="earlier exact answers"):
        ledger.charge("ann", NOISY, TABLES, 2, 0.1, 1)


@pytest.mark.parametrize("sigma", [0.0, -1.0, math.nan, 1e-300])
def test_a_noisy_grant_never_pays_for_an_answer_without_noise(sigma):
    assert not ask(Disk().ledger, sigma=sigma)


def test_clipping_can_use_up_delta_before_epsilon_is_spent():
    ledger, grant = Disk().ledger, Grant(delta=1e-12, sigma=10)
    assert 20 < ask(ledger, grant, 1000, sigma=10) < 30
    assert ledger.balance("ann", grant).epsilon < 1
    assert ledger.balance("ann", Grant(delta=1e-13)).epsilon is None


def test_a_quote_foretells_the_balance_and_changes_nothing():
    ledger = Disk().ledger
    ask(ledger, times=5)
    quote = ledger.quote("ann", NOISY, [(TABLES, 2, 0.1)] * 3)
    assert not ledger.quote("ann", NOISY, [(TABLES, 2, 0.1)] * 500).allowed
    ask(ledger, times=3)
    assert quote == ledger.balance("ann", NOISY)


@pytest.mark.parametrize("grant", [NOISY, EXACT])
@pytest.mark.parametrize("flushed", [False, True])
def test_a_refund_undoes_its_charge_once(grant, flushed):
    disk = Disk()
    ask(disk.ledger, times=3)
    before = disk.ledger.balance("ann", NOISY)
    ticket = disk.ledger.charge("ann", grant, {"smoker": 1.3, "age": 1.0}, 6, 0.2, 1)
    for _ in range(2):
        if flushed:
            disk.ledger.flush()
        disk.ledger.refund(ticket)
    disk = disk.stop()
    disk.ledger.refund(ticket - 1)  # an earlier process's, whose answer may have left
    assert disk.ledger.balance("ann", NOISY) == before
    assert [e.refunded is not None for e in audit_trail(disk.database)] == [False] * 3 + [True]


@pytest.mark.parametrize("seed", range(12))
def test_no_crash_ever_counts_less_than_was_released_or_more_than_the_budget(seed):
    rng = random.Random(seed)
    grant = [Grant(epsilon=4), Grant(exact=True, quota=150), Grant(epsilon=20, quota=400)][seed % 3]
    disk, released = Disk(), Account()
    for _ in range(150):
        batch = []
        for _ in range(rng.choice([1, 1, 8])):
            tables = {name: rng.choice([1.0, 1.6]) for name in rng.sample("abcde", 2)}
            release = tables, rng.choice([2, 3, 12]), rng.choice([0.1, 0.3])
            with suppress(BudgetExhausted):
                batch.append((disk.ledger.charge("ann", grant, *release, 1), release))
        if rng.random() < 0.97:
            disk.ledger.flush("abcdef" if seed % 2 else "")
            for ticket, release in batch:
                if rng.random() < 0.1:
                    disk.ledger.refund(ticket)
                else:
                    released.add(release[0], price(grant.exact, *release))
        if rng.random() < 0.1:
            disk = rng.choice([disk.power_cut, disk.kill, disk.stop])()
            assert covers(disk.account(running=True), released, released.tables)
            balance = disk.ledger.balance("ann", grant)
            assert balance.answers <= (grant.quota or math.inf)
            assert grant.exact or balance.epsilon <= grant.epsilon
    assert released.answers > 30


@pytest.mark.parametrize("grant", [NOISY, Grant(exact=True, quota=417)])
def test_a_crash_wastes_at_most_a_block_and_a_clean_stop_nothing(grant):
    disk = Disk()
    ask(disk.ledger, grant, 100)
    assert disk.syncs <= 8
    left = ask(disk.power_cut().ledger, grant, 1000)
    assert 317 - 417 / BLOCKS_PER_BUDGET - 1 <= left <= 317
    assert ask(disk.stop().ledger, grant, 1000) == 317


def test_syncs_grow_rare_and_only_the_trail_grows():
    disk = Disk()
    ask(disk.ledger, EXACT, 3000)
    assert disk.syncs < 10
    rows = {table.name: table.count for table in disk.database.db.tables if table.count}
    assert rows == {"ledger_analysts": 1, "ledger_tables": 1, "ledger_trail": 3000}


@pytest.mark.parametrize("grant", [NOISY, EXACT])
def test_a_likely_table_is_first_used_without_a_sync_and_is_not_listed_before(grant):
    disk = Disk()
    disk.ledger.charge("ann", grant, TABLES, 2, 0.1, 1)
    disk.ledger.flush(["smoker", "age", "height"])
    assert ask(disk.ledger, grant, 3, {"age": 1.0}) == 3
    assert disk.syncs == 1
    assert covers(disk.power_cut().account(), disk.account(running=True), ["smoker", "age"])
    assert disk.stop().account().tables.keys() == {"smoker", "age"}


@pytest.mark.parametrize("seed", range(6))
def test_a_reader_always_sees_what_the_agent_has_counted(seed):
    rng, disk = random.Random(seed), Disk()
    grants = {"ann": NOISY, "bob": Grant(exact=True, quota=40), "cy": Grant(epsilon=30)}
    for _ in range(250):
        name = rng.choice(list(grants))
        if name == "cy" and rng.random() < 0.1:
            grants[name] = Grant(epsilon=30, span=rng.choice([0.01, 0.02]))
        with suppress(BudgetExhausted):
            ticket = disk.ledger.charge(name, grants[name], {rng.choice("abc"): 1.0}, 2, 0.1, 1)
            disk.ledger.flush("abcd")
            assert read_spending(disk.database, {}, True)[name].terms.span == grants[name].span
            if rng.random() < 0.05:
                disk.ledger.refund(ticket)
                disk.ledger.flush()
        if rng.random() < 0.05:
            disk = rng.choice([disk.kill, disk.stop])()
        for analyst, seen in read_spending(disk.database, grants, running=True).items():
            assert seen.account.balance(seen.terms) == disk.ledger.balance(analyst, seen.terms)


def test_a_failed_flush_is_made_good_by_the_next():
    disk = Disk()
    disk.full = True
    with pytest.raises(sqlite3.OperationalError):
        ask(disk.ledger)
    disk.full = False
    disk.ledger.flush()
    assert disk.power_cut().ledger.balance("ann", NOISY).answers >= 1


def test_another_connection_sees_exact_figures_and_adds_record_charges(tmp_path):
    path, release = tmp_path / "state.db", RecordRelease(1.0, "m.bif", 5.0, 1, 1.0, 1e-6)
    with closing(open_database(path)) as agent, closing(open_database(path)) as other:
        ledger = Ledger(agent)
        ask(ledger, times=3)
        charge_records(other, release)
        ask(ledger, times=2)
        assert read_spending(other, {}, running=True)["ann"].account.answers == 5
        crashed = read_spending(other, {}, running=False)["ann"]
        assert crashed.account.answers == 5 + crashed.presumed > 5
        assert record_releases(agent) == [release]


def test_the_trail_replays_to_the_balance_across_a_crash():
    disk = Disk()
    ask(disk.ledger, times=20)
    disk = disk.power_cut()
    ask(disk.ledger, times=2)
    points = history(disk.database, read_spending(disk.database, {}, running=True))["ann"]
    balance = disk.ledger.balance("ann", NOISY)
    assert points[-2][1:] == points[-1][1:] == (balance.answers, balance.epsilon)
    assert [entry.kind for entry in audit_trail(disk.database)][-3:] == ["crash", "noisy", "noisy"]


@pytest.mark.parametrize(
    "terms", [{"quota": -1}, {"sigma": 0}, {"span": math.nan}, {"epsilon": math.inf}, {"delta": 1}]
)
def test_a_senseless_grant_is_refused(terms):
    with pytest.raises(InvalidInput, match=next(iter(terms))):
        Grant(**terms)
