"""Fault schedules, and proof that the simulator notices when the protocol is broken."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ccbnet.agents.recording.replay import replay
from ccbnet.cli.main import ccbnet
from ccbnet.lab.sandbox.kills import run_kills
from ccbnet.lab.simulator.run import simulate
from ccbnet.lab.simulator.storm import Storm
from ccbnet.privacy.grant import Grant
from ccbnet.protocol.cabn import reporter
from ccbnet.protocol.cabn.backlog import Backlog
from ccbnet.protocol.epoch import party_state, settings
from ccbnet.protocol.epoch.settings import POLICY, Policy, Submission
from ccbnet.protocol.member import Member
from ccbnet.store import ledger
from ccbnet.store.state import State

BLOCK = 10


@pytest.mark.parametrize("first", range(0, 60, BLOCK))
def test_schedules_break_no_invariant(first):
    outcomes = [simulate(seed) for seed in range(first, first + BLOCK)]
    assert {outcome.seed: outcome.violations for outcome in outcomes if outcome.violations} == {}
    for figure in ("answers", "epochs", "crashes"):
        assert sum(getattr(outcome, figure) for outcome in outcomes) > BLOCK / 2


RARE = {
    "two acceptances need each other": 5000448,
    "a takeover that was not needed": 6000002,
    "a lost refund": 6000238,
    "one call across two epochs": 8000629,
    "a restored lead is overtaken in its round": 9000412,
    "three seats serve on under a roster of four": 9000932,
    "a removed party's disk is full": 9001575,
    "two seats lose their disks": 10000866,
    "a party is accepted before its roster arrives": 10004331,
    "an update waits for a party that has left": 12003180,
    "a restored party and its co-holder need each other": 11003812,
}


@pytest.mark.parametrize("seed", RARE.values(), ids=RARE)
def test_rare_schedules_break_none_either(seed):
    assert simulate(seed, "sealed").violations == []


def unsynced(partition):
    def mutate(patch):
        write = State.write

        def hasty(state, changes, durable=False):
            write(state, changes, durable and all(part != partition for part, _, _ in changes))

        patch(State, "write", hasty)

    return mutate


def keep_old_shares(patch):
    patch(party_state, "_same", lambda old, new: old.values.shape == new.values.shape)


def never_delete(patch):
    patch(State, "discard", lambda state, solvings: None)


def report_only_new_names(patch):
    intent_of = reporter.intent_of
    patch(reporter, "intent_of", lambda c: (i := intent_of(c)) and (i if i.new_names else None))


def never_retry(patch):
    patch(Backlog, "_release_holds", lambda *arguments, **options: None)


def ignore_budgets(patch):
    charge = ledger.Ledger.charge
    patch(ledger.Ledger, "charge", lambda own, name, _, *use: charge(own, name, Grant(True), *use))
    patch(Storm, "_update", Storm._ask)


def never_sync_the_ledger(patch):
    patch(ledger.Ledger, "flush", lambda *_: None)


def ignore_revocations(patch):
    settings_changed = Member.settings_changed

    def forgetful(member, settings):
        if not (member.context.policy.grants and POLICY in settings):
            settings_changed(member, settings)

    patch(Member, "settings_changed", forgetful)
    patch(Storm, "_update", Storm._regrant)  # revocations are otherwise rare


def ignore_consent(patch):
    patch(Submission, "strangers", lambda submission, roster: ())
    patch(Storm, "_update", Storm._join)


def inherit_grants(patch):
    patch(Policy, "grant", lambda policy, analyst, roster, date: policy.grants.get(analyst))
    patch(Storm, "_update", Storm._replace_analyst)


def blur_afresh(patch):
    blur = settings.blur
    patch(settings, "blur", lambda model, sigma, *_: blur(model, sigma, os.urandom(32)))


def answer_guests_exactly(patch):
    edition = party_state.PartyState.edition
    patch(party_state.PartyState, "edition", lambda state, _: edition(state, False))


@pytest.mark.parametrize(
    ("mutate", "violation"),
    [
        (keep_old_shares, "wrong answer"),
        (unsynced("pending"), "is not on the disk"),
        (unsynced("stable"), "no epoch that was decided"),
        (never_delete, "solvings too many"),
        (report_only_new_names, "lost update"),
        (never_retry, "stuck"),
        (ignore_budgets, "overspent"),
        (never_sync_the_ledger, "ledger counts less"),
        (ignore_revocations, "after revoking"),
        (ignore_consent, "has not accepted"),
        (inherit_grants, "after revoking"),
        (blur_afresh, "in two ways"),
        (answer_guests_exactly, "wrong answer"),
    ],
)
def test_a_broken_protocol_is_caught(monkeypatch, mutate, violation):
    mutate(monkeypatch.setattr)
    found = (text for seed in range(300) for text in simulate(seed, "sealed").violations)
    assert any(violation in text for text in found)


def test_a_seed_gives_the_same_run_in_another_process():
    lines = []
    simulate(5, trace=lines.append)
    command = [sys.executable, "-m", "ccbnet.cli", "lab", "simulate", "--seed", "5", "--trace"]
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert output.stdout.startswith("\n".join(lines))
    assert len(lines) > 200


def test_the_command_names_a_failing_seed_and_records_it(monkeypatch, tmp_path):
    never_sync_the_ledger(monkeypatch.setattr)
    result = CliRunner().invoke(ccbnet, ["lab", "simulate", "--runs", "2"])
    assert result.exit_code == 1
    again = result.output.splitlines()[-1].partition("ccbnet ")[2].split()
    repeated = CliRunner().invoke(ccbnet, [*again, "--record", str(tmp_path)])
    assert result.output.splitlines()[0] in repeated.output.splitlines()
    log = min(tmp_path.iterdir())
    assert CliRunner().invoke(ccbnet, ["replay", str(log)]).exit_code == 0


def test_a_real_sandbox_survives_kills_and_its_logs_replay(tmp_path):
    outcome = run_kills(tmp_path, 4, "sealed", settings="record = true")
    assert (outcome.violations, outcome.crashes) == ([], 4)
    assert outcome.answers > 1
    logs = list(tmp_path.glob("*/recordings/*.log"))
    assert len(logs) > 6
    assert {log.stat().st_mode & 0o777 for log in logs} == {0o600}
    # A member that is killed as it starts may leave an empty log.
    whole = [data for log in logs if (data := log.read_bytes())]
    assert [replay(data).difference for data in whole] == [None] * len(whole)
