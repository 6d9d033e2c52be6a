"""A living federation: what a round redoes, when one starts, and what happens if it cannot end."""

from collections import Counter
from contextlib import closing, suppress
from itertools import count
from random import Random

import pytest
from oracle import Oracle, worst_error
from recorded_scenes import Stage, kind_of

from ccbnet.inference.errors import ModelConflict, Unavailable
from ccbnet.inference.query.resolve import Posterior
from ccbnet.lab.simulator.analysts import Analysts
from ccbnet.lab.simulator.inprocess import InProcessFederation
from ccbnet.lab.simulator.models import Modeller
from ccbnet.lab.simulator.network import Weather
from ccbnet.protocol.epoch.partitions import FINDINGS
from ccbnet.protocol.identity.roster import Schedule
from ccbnet.store.state import State

PROTOCOLS = ("sealed", "split", "joined")


class Chain(InProcessFederation):
    """ann and bob share b, and bob and cy share c. dee shares nothing."""

    def __init__(self, protocol="sealed", **terms):
        self.modeller = Modeller(Random(7))
        holdings = {"ann": "ba", "bob": "bc", "cy": "cd", "dee": "ef"}
        self.models = {name: self.modeller.model(held) for name, held in holdings.items()}
        self.sent = Counter()
        super().__init__(self.models, protocol=protocol, observer=self._count, **terms)

    def _count(self, sender, to, payload):
        self.sent[kind_of(payload)] += 1

    def retable(self, party, variable):
        self.models[party] = self.modeller.retabled(self.models[party], variable)
        self.update(party, self.models[party])

    def status(self, member="helper-1", start_round=False):
        with self.connect(member) as client:
            return client.status(start_round)

    def findings(self, party):
        return State(self.databases[party]).read("local").get(FINDINGS, b"").decode()

    def answers_as(self, models, targets="abcd"):
        with self.connect() as client:
            found = client.query(list(targets)).marginals
        return worst_error(found, Oracle(list(models.values())).marginals(targets)) < 1e-7


@pytest.mark.parametrize(
    ("protocol", "seed"), [*(("sealed", seed) for seed in range(8)), ("split", 8), ("joined", 9)]
)
def test_any_history_ends_as_a_federation_built_afresh(protocol, seed):
    rng = Random(seed)
    modeller = Modeller(rng, zeros=rng.choice((0.0, 0.3)))
    models = {name: modeller.model() for name in ("p0", "p1")}
    weights = dict.fromkeys(models, 1.0)
    states = rng.choice(("strict", "union", "other"))
    with InProcessFederation(models, protocol=protocol, states=states) as living:
        for step in range(2, 10):
            party, action = rng.choice(sorted(models)), rng.random()
            if action < 0.2:
                party = f"p{step}"
                models[party], weights[party] = modeller.model(), 0.5
                living.join(party, models[party], weights[party])
            elif action < 0.35 and len(models) > 1:
                del models[party], weights[party]
                living.leave(party)
            else:
                model = modeller.changed(models[party])[1]
                models[party] = modeller.mended(model) if states == "strict" else model
                weights[party] = rng.choice((weights[party], 0.25))
                living.update(party, models[party], weights[party])
            living.settle()
        with InProcessFederation(models, weights, protocol, states=states) as fresh:
            old, new = living.connect(), fresh.connect()
            variables = new.variables()
            assert {v: set(s) for v, s in old.variables().items()} == {
                v: set(s) for v, s in variables.items()
            }
            lines = [
                {"targets": list(variables)},
                *(modeller.question(variables) for _ in range(6)),
            ]
            for found, expected in zip(old.query_many(lines), new.query_many(lines), strict=True):
                assert type(found) is type(expected)
                if not isinstance(expected, Exception):
                    assert worst_error(found.marginals, expected.marginals) < 1e-7


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_only_what_changed_is_redone(protocol):
    with Chain(protocol) as chain:
        first = chain.settle().last_round
        assert (first.intersections, first.overlaps_solved) == (6, 2)
        for variable, overlaps in (("b", 1), ("a", 0)):
            chain.sent.clear()
            chain.retable("ann", variable)
            figures = chain.settle().last_round
            assert (figures.intersections, figures.overlaps_solved) == (0, overlaps)
            assert not chain.sent["PsiRequest"]
            assert bool(chain.sent["Opinions"] + chain.sent["Encrypted"]) == bool(overlaps)
            assert chain.answers_as(chain.models)


def test_everybody_comes_back_with_no_new_round():
    with Chain() as chain:
        for name in chain.agents:
            chain.stop(name)
        chain.sent.clear()
        chain.start(*chain.agents)
        chain.advance(60)
        assert (chain.status().epoch, chain.sent["Invite"]) == (1, 0)
        assert chain.answers_as(chain.models)


def test_a_round_starts_at_the_interval_and_none_when_nothing_changed():
    with Chain(schedule=Schedule(10.0, None)) as chain:
        for party, variable in (("ann", "a"), ("cy", "c"), ("ann", "b")):
            chain.retable(party, variable)
        chain.advance(9)
        assert (chain.status().epoch, chain.status().pending) == (1, ("ann", "cy"))
        chain.advance(1)
        assert (chain.status().epoch, chain.status().pending) == (2, ())
        chain.sent.clear()
        chain.advance(100)
        chain.status(start_round=True)
        assert (chain.status().epoch, chain.sent["Invite"]) == (2, 0)


def test_a_round_starts_after_the_count_or_the_interval_whichever_is_first():
    with Chain(schedule=Schedule(50.0, 3)) as chain:
        epochs = []
        for party, variable in (("ann", "a"), ("ann", "b"), ("cy", "d"), ("cy", "c")):
            chain.retable(party, variable)
            epochs.append(chain.status().epoch)
        assert epochs == [1, 1, 2, 2]
        chain.advance(50)
        assert chain.status().epoch == 3
        assert chain.answers_as(chain.models)


def test_an_operator_can_ask_for_a_round_now():
    with Chain(schedule=Schedule(None, 5)) as chain:
        chain.retable("ann", "b")
        chain.advance(100)
        assert chain.status("ann", start_round=True).epoch == 1
        assert chain.status().epoch == 2


def during_the_next_round(chain, kind, action):
    def once(sender, to, payload):
        if kind_of(payload) == kind:
            chain.observer = None
            chain.after(0.0, action)

    chain.observer = once


def test_an_update_during_a_round_gets_the_next_one():
    with Chain() as chain:
        later = chain.modeller.model("bcg")
        during_the_next_round(chain, "Assignment", lambda: chain.submit("ann", later))
        chain.retable("ann", "b")
        assert chain.settle().epoch == 3
        assert chain.answers_as(chain.models | {"ann": later}, "bcdg")


def test_a_mismatch_is_explained_to_its_holders_and_holds_up_nothing_else():
    with Chain() as chain:
        chain.update("ann", chain.modeller.restated(chain.models["ann"], "b"))
        with pytest.raises(ModelConflict, match="ann, bob disagree"):
            chain.settle()
        told = {name for name in chain.models if chain.status(name).problems}
        assert told == {name for name in chain.models if "extra" in chain.findings(name)}
        assert told == {"ann", "bob"}
        assert chain.answers_as(chain.models)
        chain.retable("bob", "b")
        assert chain.answers_as(chain.models)
        chain.advance(61)  # the last change earns all that is held back one more try
        chain.sent.clear()
        chain.advance(300)
        assert not chain.sent["Invite"]
        chain.leave("ann")
        chain.settle()
        assert chain.findings("bob") == ""


def test_an_update_that_only_shared_a_round_with_a_mismatch_goes_ahead():
    with Chain(schedule=Schedule(None, 2)) as chain:
        chain.update("ann", chain.modeller.restated(chain.models["ann"], "b"))
        chain.retable("bob", "b")
        chain.advance(5)
        assert chain.status().pending == ("ann",)
        assert chain.answers_as(chain.models)


def test_a_model_that_is_mended_while_its_round_fails_goes_ahead():
    with Chain() as chain:
        mended = chain.modeller.retabled(chain.models["ann"], "b")
        during_the_next_round(chain, "Invite", lambda: chain.submit("ann", mended))
        chain.update("ann", chain.modeller.restated(chain.models["ann"], "b"))
        chain.settle()
        assert chain.answers_as(chain.models | {"ann": mended})


def test_an_offline_holder_blocks_only_what_needs_it():
    with Chain() as chain:
        before = dict(chain.models)
        chain.stop("cy")
        chain.retable("bob", "c")
        chain.retable("ann", "b")
        assert [problem.members for problem in chain.status("bob").problems] == [("cy",)]
        assert not chain.status("ann").problems
        assert chain.answers_as(before | {"ann": chain.models["ann"]}, "ab")
        with pytest.raises(Unavailable, match="cy"):
            chain.connect().query("d")
        chain.start("cy")
        chain.settle()
        assert chain.answers_as(chain.models)


def test_a_solving_that_a_backup_holds_only_half_of_is_solved_again():
    with Chain() as chain:
        chain.stop("helper-2")
        chain.databases["helper-2"].conn.execute("DELETE FROM vault WHERE part = 'solved'")
        chain.start("helper-2")
        assert chain.settle().last_round.overlaps_solved == 2
        assert chain.answers_as(chain.models)


def test_a_new_lead_skips_an_epoch_that_only_the_old_one_knew_of():
    with Chain() as chain:
        transmit = chain.transmit
        chain.transmit = lambda *mail: kind_of(mail[2]) == "Decisions" or transmit(*mail)
        chain.retable("dee", "e")
        assert chain.status().epoch == 2
        chain.transmit = transmit
        chain.amend(committee=chain.roster.committee[::-1])
        assert chain.settle().epoch == 3


@pytest.mark.parametrize("seed", range(3))
def test_slow_queries_run_through_switches_without_a_failure(seed):
    rng, stage = Random(seed), Stage()
    with closing(stage.world) as world:
        world.works_in_place, world.weather = False, Weather(duplication=0.05, slow_work=0.02)
        analysts = Analysts(world, stage.witness, stage.modeller)
        stage.start()
        world.advance(30)
        batches = []
        while len(stage.witness.epochs) < 6:
            stage.update(rng.choice(("ann", "bob")), rng.choice("bc"))
            for _ in range(4):
                batches.append(analysts.ask("analyst", 1, refresh=False))
                world.advance(rng.uniform(0, 0.6))
        world.advance(30)
        outcomes = [outcome for batch in batches for outcome in batch.result()]
    assert not stage.witness.violations
    assert [outcome for outcome in outcomes if isinstance(outcome, Unavailable)] == []
    assert len({outcome.epoch for outcome in outcomes if isinstance(outcome, Posterior)}) > 3


def test_a_party_that_has_not_accepted_a_seats_new_keys_spoils_nothing():
    with Chain() as chain:
        chain.admit("helper-2", "helper")
        for name in set(chain.agents) - {"ann"}:
            chain.accept(name)
        assert chain.answers_as(chain.models)
        chain.retable("ann", "b")
        assert chain.status().epoch == 1
        chain.accept("ann")
        chain.advance(5)
        assert chain.answers_as(chain.models)


@pytest.mark.parametrize("member", ["helper-1", "helper-2", "helper-3"])
def test_new_keys_in_mid_query_give_no_wrong_answer(member):
    def rekey_when_due(*mail):
        if next(countdown) == 0:
            chain.admit(member, "helper")
            for name in chain.agents:
                chain.accept(name)

    with Chain() as chain:
        for messages in range(6, 20):
            chain.advance(1)
            chain.observer, countdown = rekey_when_due, count(messages, -1)
            with suppress(Unavailable):
                assert chain.answers_as(chain.models, "a")
            chain.observer = None
        chain.advance(1)
        assert chain.answers_as(chain.models)


def test_updates_that_failed_apart_are_tried_together():
    with Chain() as chain:
        chain.stop("dee")
        with_a_new_name = chain.modeller.model("bag")
        for party, model in (("ann", with_a_new_name), ("bob", chain.models["bob"])):
            chain.models[party] = chain.modeller.restated(model, "b")
            chain.update(party, chain.models[party])
        assert chain.status("bob").held_by.kind == "model_conflict"
        chain.start("dee")
        chain.advance(5)
        assert chain.answers_as(chain.models)
