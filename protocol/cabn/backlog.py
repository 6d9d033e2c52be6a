"""Which changes go into the next round: those that are due and that nothing holds back."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ..epoch.context import Context
from ..epoch.epoch import Epoch
from ..epoch.status import Problem
from .agenda import Agenda, Changes, agenda_for, changes_since, offline_problem
from .messages import Report

# Stands for the round as a whole, where no single change is to blame.
WHOLE = ""
_LASTING = ("model_conflict", "too_large", "denied")
_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 30.0
_FRESH_START_SECONDS = 60.0


class _Situation(NamedTuple):
    """All that could give a failed change another chance."""

    roster: int
    serials: Mapping[str, int]
    comings_and_goings: Counter[str]

    def around(self, name: str, problem: Problem) -> object:
        members = (name, *problem.members)
        return self.roster, [(self.serials.get(m), self.comings_and_goings[m]) for m in members]


class _Hold(NamedTuple):
    """A failed change waits until its circumstances differ, or until it is time to retry."""

    problem: Problem
    circumstances: object
    since: float
    pause: float
    with_others: bool  # it shares the blame, so it has yet to be tried alone


class Backlog:
    def __init__(
        self, context: Context, reports: Mapping[str, Report], online: Callable[[str], bool]
    ) -> None:
        self._context = context
        self._reports = reports
        self._online = online
        self._holds: dict[str, _Hold] = {}
        self._failures: dict[str, int] = {}
        self._tried_with: dict[str, set[str]] = {}  # in rounds that were bound to fail
        self._due: set[str] = set()
        self._comings_and_goings: Counter[str] = Counter()
        self._as_planned = self._at_fresh_start = self._situation()
        self._next_fresh_start = 0.0
        self._all_due = False
        self.pending: set[str] = set()
        self.problems: dict[str, Problem] = {}
        self.serials: dict[str, int] = {}  # of the updates that those were found for

    def make_due(self, retry: bool = False) -> None:
        self._all_due = True
        if retry:
            self._release_all()

    def _release_all(self) -> None:
        self._holds.clear()
        self._tried_with.clear()

    def came_or_went(self, names: Iterable[str]) -> None:
        self._comings_and_goings.update(names)

    def next_agenda(
        self, base: Epoch | None, serving: Epoch | None, repairs: bool, now: float
    ) -> Agenda | None:
        """`base` is the epoch to build on, if `serving` can be built on at all."""
        changes = changes_since(base, self._context.roster.named("party"), self._reports)
        self.pending = changes.names()
        self.serials = {name: intent.serial for name, intent in changes.updates.items()}
        self._release_holds(now, one_by_one=base is not None)
        self.problems = {name: hold.problem for name, hold in self._holds.items()}
        for name in sorted(self.pending - changes.leaving):
            if problem := offline_problem([name], self._online):
                self.problems[name] = problem
        for name in sorted(self._without_model(serving)):
            text = f"{name} has lost its model: it must restore, update or leave"
            self.problems[name] = Problem("unavailable", text, (name,))
        if base is None:
            return self._whole_agenda(changes, serving)
        self._mark_due(base, changes)
        if WHOLE in self._holds:
            return None
        while self._due - self.problems.keys() or repairs:
            agenda = agenda_for(base, changes.without(self.problems))
            blocked = {
                name: problem
                for name, needed in sorted(agenda.needs.items())
                if (problem := offline_problem(needed, self._online))
            }
            if not blocked:
                return agenda
            self.problems |= blocked
        return None

    def _without_model(self, serving: Epoch | None) -> set[str]:
        """Parties whose home has lost all that it had. Only their operators can take them out."""
        empty = {n for n, r in self._reports.items() if not (r.state or r.prepared or r.intent)}
        return empty.intersection(
            serving.modelled() if serving and empty else (), self._context.roster.named("party")
        )

    def _mark_due(self, base: Epoch, changes: Changes) -> None:
        count = len(changes.fresh - changes.updates.keys())
        for name, intent in changes.updates.items():
            live = base.parties[name].serial if name in base.parties else intent.serial
            count += 0 if name in self._due else max(1, intent.serial - live)
        enough = self._context.roster.schedule.updates
        if self._all_due or (enough is not None and count >= enough):
            self._due = changes.names()
        self._all_due = False
        self._due &= changes.names()
        # Until these are dealt with, queries that need the party fail.
        self._due |= changes.leaving | changes.fresh.intersection(base.parties)
        self._due.update(name for name, intent in changes.updates.items() if intent.at_once)

    def _whole_agenda(self, changes: Changes, serving: Epoch | None) -> Agenda | None:
        """Being offline never changes who is in the model, so this waits for everybody."""
        roster = self._context.roster
        expected = [p for p in roster.named("party") if serving is None or p in serving.parties]
        if problem := offline_problem({*expected, *self._context.committee}, self._online):
            self.problems[WHOLE] = problem
        if WHOLE in self.problems or not all(name in self._reports for name in expected):
            return None
        # A party whose update is held back stays in with the model that it had, and so needs one.
        if any(self._reports[name].state is None for name in expected if name in self.problems):
            return None
        if not changes.fresh and not any(report.epoch for report in self._reports.values()):
            return None
        going_ahead = changes.without(self.problems)
        going_ahead.fresh.update(n for n in expected if self._reports[n].state is not None)
        return agenda_for(None, going_ahead)

    def succeeded(self, agenda: Agenda) -> None:
        self._due -= agenda.needs.keys()
        for name in (*agenda.needs, WHOLE):
            self._failures.pop(name, None)
            self._tried_with.pop(name, None)

    def failed(self, agenda: Agenda, problem: Problem, blamed: set[str], now: float) -> None:
        """The failure counts against things as the round found them: they may be mended since."""
        names = sorted(blamed - self._holds.keys())
        self._due.update(names)
        for name in agenda.needs if problem.kind in _LASTING else ():
            self._tried_with.setdefault(name, set()).update(agenda.needs)
        # One that has left the roster will not come back, and stops being needed once it is out.
        awaited = filter(self._context.role_of, problem.members)
        lasting = problem.kind in _LASTING or not all(map(self._online, awaited))
        for name in names or [WHOLE]:
            failures = self._failures[name] = min(self._failures.get(name, -1) + 1, 10)
            pause = min(_FIRST_RETRY_SECONDS * 2**failures, _LONGEST_RETRY_SECONDS)
            self._holds[name] = _Hold(
                problem,
                self._as_planned.around(name, problem),
                now,
                math.inf if lasting else pause,
                lasting and len(names) > 1,
            )

    def _release_holds(self, now: float, one_by_one: bool) -> None:
        situation = self._as_planned = self._situation()
        # Changes that fail apart, each for its own reason, would otherwise never meet in a round.
        is_retrying = any(hold.pause < math.inf for hold in self._holds.values())
        if now >= self._next_fresh_start and (is_retrying or situation != self._at_fresh_start):
            self._at_fresh_start, self._next_fresh_start = situation, now + _FRESH_START_SECONDS
            self._release_all()
        # All that are to be retried go together, since one may have failed for want of another.
        is_time = any(now - hold.since >= hold.pause for hold in self._holds.values())
        for name, hold in list(self._holds.items()):
            if (
                (name not in self.pending and name != WHOLE)
                or (is_time and hold.pause < math.inf)
                or hold.circumstances != situation.around(name, hold.problem)
            ):
                del self._holds[name]
                self._tried_with.pop(name, None)
        for name in self._worth_another_try(one_by_one):
            del self._holds[name]

    def _worth_another_try(self, one_by_one: bool) -> set[str]:
        """Changes that failed apart may fit together, and one that failed with others, alone."""
        lasting = {name for name, hold in self._holds.items() if hold.problem.kind in _LASTING}
        for name, hold in self._holds.items():
            group = lasting.intersection(hold.problem.members)
            if name in group and not group <= self._tried_with.get(name, set()):
                return group
            if hold.with_others and one_by_one:
                return {name}
        return set()

    def _situation(self) -> _Situation:
        serials = {name: r.intent.serial for name, r in self._reports.items() if r.intent}
        return _Situation(self._context.roster.serial, serials, self._comings_and_goings.copy())
