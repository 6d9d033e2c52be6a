"""Which changes a lead tries again, when rounds fail as a script says."""

from types import SimpleNamespace as Stub

from ccbnet.protocol.cabn.backlog import Backlog
from ccbnet.protocol.cabn.messages import Intent, Report
from ccbnet.protocol.epoch.status import Problem

PARTIES = ("ann", "bob")
MISMATCH = Problem("model_conflict", "they disagree", PARTIES)
SILENCE = Problem("unavailable", "ann did not answer", ("ann",))


def rounds_tried(updating, failure_of):
    """The changes in each round of ten minutes, up to the first that succeeds."""
    roster = Stub(serial=1, named=lambda role: PARTIES, schedule=Stub(updates=1))
    context = Stub(roster=roster, role_of=lambda name: "party" if name in PARTIES else None)
    entry = Stub(state=b"live", serial=1, has_model=True, peers=())
    epoch = Stub(parties=dict.fromkeys(PARTIES, entry))
    report = Report(1, 1, None, b"live", None, Intent(2, False, (), True), None, (), ())
    reports, tried = {}, []
    backlog = Backlog(context, reports, PARTIES.__contains__)
    reports.update(dict.fromkeys(updating, report))
    for now in (tenths / 10 for tenths in range(6000)):
        if agenda := backlog.next_agenda(epoch, epoch, False, now):
            tried.append(sorted(agenda.needs))
            if (failure := failure_of(tried)) is None:
                break
            backlog.failed(agenda, *failure, now)
    return tried


def test_a_mismatch_is_not_tried_again_while_nothing_changes():
    assert rounds_tried(["ann"], lambda tried: (MISMATCH, {"ann"})) == [["ann"]]


def test_changes_that_an_accident_has_parted_meet_again():
    def failure_of(tried):
        if len(tried) == 1 or tried[-1] == ["bob"]:
            return SILENCE, {"bob"}
        return (MISMATCH, {"ann"}) if tried[-1] == ["ann"] else None

    first, *apart, last = rounds_tried(PARTIES, failure_of)
    assert first == last == ["ann", "bob"]
    assert apart.count(["ann"]) == 1


def test_nothing_waits_for_a_member_that_has_left_the_roster():
    absence = Problem("unavailable", "cy is offline", ("cy",)), {"ann"}
    assert rounds_tried(["ann"], lambda tried: None if tried[1:] else absence) == [["ann"]] * 2
