"""The coordinator's role in one attempt at a round, up to where all seats have signed its epoch."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from ...inference.errors import CcbnetError, Denied, TooLarge, Unavailable
from ..epoch.committee import Certificate, Committee, Terms
from ..epoch.context import Context
from ..epoch.decisions import Decisions
from ..epoch.epoch import (
    Disagreement,
    Entry,
    Epoch,
    check_entry,
    names_digest,
    new_id,
    solvings_among,
)
from ..epoch.offer import Offer, is_sound
from ..epoch.scheme import Solving
from ..epoch.served import Served
from ..epoch.status import Problem, RoundFigures
from ..runtime.mailbox import Mailbox
from .agenda import Agenda, offline_problem
from .messages import Assignment, Described, Endorsement, Invite, Part, Proposal, Vote
from .participant import LONGEST_LEAP, ROUND_PATIENCE_SECONDS, check_size, take_part


class RoundFailed(CcbnetError):
    """`blamed` are the changes to leave out, so that the others can go ahead."""

    kind = "unavailable"

    def __init__(self, problem: Problem, blamed: Collection[str]) -> None:
        super().__init__(problem.message)
        self.problem = problem
        self.blamed = set(blamed)


@dataclass
class Round:
    context: Context
    attempt: int
    seats: Committee
    base: Served | None  # None to prepare everything
    agenda: Agenda
    kept: Collection[Solving]  # of the base's solvings, those that are not to be done again
    decisions: Callable[[str], Decisions | None]
    strangers: Mapping[str, Collection[str]]  # whom each party has yet to accept
    last_number: int
    progress: str = "starting"
    invited: set[str] = field(default_factory=set)
    _described: dict[str, Described] = field(default_factory=dict)
    _unsolved: list[Solving] = field(default_factory=list)
    _refusal: Problem | None = None

    async def run(self, box: Mailbox) -> Certificate:
        async def own_part(box: Mailbox) -> None:
            await take_part(self.context, box, box.me, await box.receive(Invite, box.me))

        async def coordinate(box: Mailbox) -> None:
            outcome.append(await self._coordinate(box))

        async def both(box: Mailbox) -> None:
            await box.together([coordinate(box), own_part(box)])

        outcome: list[Certificate] = []
        try:
            await box.aside(both, ROUND_PATIENCE_SECONDS)
        except RoundFailed:
            raise
        except Disagreement as error:
            raise self._failure(self._without_consent(error)) from error
        except CcbnetError as error:
            if self._refusal is not None:
                raise self._failure(self._refusal) from error
            culprit = error.member if isinstance(error, Unavailable) else None
            # The lead's own part is denied when it has been overtaken, which another try mends.
            kind = Unavailable.kind if isinstance(error, Denied) else error.kind
            raise self._failure(Problem(kind, str(error), (culprit or box.me,))) from error
        return outcome[0]

    async def _coordinate(self, box: Mailbox) -> Certificate:
        started, terms, agenda = box.now(), Terms.of(self.context.roster), self.agenda
        self.progress = f"intersecting and aligning ({agenda.intersections} pairs)"
        await self._invite(box, terms, {**dict.fromkeys(self.seats), **agenda.parts})
        entries = self._entries(terms)
        solvings = self._solvings(box, terms, entries)
        holders = {holder.name for solving in self._unsolved for holder in solving.holders}
        await self._invite(box, terms, dict.fromkeys(sorted(holders - self.invited)))
        taken = [described.taken for described in self._described.values()]
        number = 1 + max(
            [n for n in taken if n < self.last_number + LONGEST_LEAP] + [self.last_number]
        )
        self.progress = f"solving {self._overlaps_solved} overlaps"
        offers = await self._assign(box, terms, number, entries, holders)
        figures = RoundFigures(box.now() - started, agenda.intersections, self._overlaps_solved)
        named = {entry.meeting.parties for entry in entries.values()}
        meetings = dict.fromkeys([*(self.base.epoch.meetings if self.base else ()), agenda.meeting])
        used = tuple(names for names in meetings if names_digest(names) in named)
        return await self._propose(
            box, Epoch(number, terms, self.seats, entries, used, solvings, figures), offers
        )

    @property
    def _overlaps_solved(self) -> int:
        return len({solving.variable for solving in self._unsolved})

    async def _invite(self, box: Mailbox, terms: Terms, parts: Mapping[str, Part | None]) -> None:
        if problem := offline_problem(parts, box.online):
            raise self._failure(problem)
        certificate = self.context.certificate
        for name, part in parts.items():
            decisions = self.decisions(name)
            box.send(name, Invite(self.attempt, terms, self.seats, certificate, decisions, part))
        self.invited.update(parts)

        async def hear(name: str) -> None:
            described = self._described[name] = await box.receive(Described, name)
            # Each holder must get to find a mismatch, to be able to show it to its operator.
            if described.problem is not None and described.problem.kind != "model_conflict":
                raise self._failure(described.problem)

        await box.together([hear(name) for name in parts])
        for name in parts:
            if problem := self._described[name].problem:
                raise self._failure(problem)

    def _entries(self, terms: Terms) -> dict[str, Entry]:
        roster, before = self.context.roster, self.base.epoch.parties if self.base else {}
        entries = {name: entry for name, entry in before.items() if name not in self.agenda.leaving}
        for name in self.agenda.parts:
            if (entry := self._described[name].entry) is not None:
                check_entry(name, entry, roster, terms)
                entries[name] = entry
        return {
            name: entries[name] for name in (*roster.named("party"), *entries) if name in entries
        }

    def _solvings(
        self, box: Mailbox, terms: Terms, entries: dict[str, Entry]
    ) -> tuple[Solving, ...]:
        """Each keeps its id where nothing that it depends on has changed."""
        known = {replace(solving, id=b""): solving for solving in self.kept}
        solvings = []
        for wanted in solvings_among(entries, terms.pooling):
            if wanted not in known:
                self._unsolved.append(replace(wanted, id=new_id(self.attempt, box.random)))
            solvings.append(known.get(wanted) or self._unsolved[-1])
        self._unsolved.sort(key=lambda solving: -solving.entries)
        is_same = self.base and (entries, self.seats) == (
            self.base.epoch.parties,
            self.base.epoch.seats,
        )
        if is_same and self.agenda.needs and not self._unsolved:
            raise RoundFailed(
                Problem("unavailable", "the update changed during the round", ()), self.agenda.needs
            )
        return tuple(solvings)

    async def _assign(
        self, box: Mailbox, terms: Terms, number: int, entries: dict[str, Entry], holders: set[str]
    ) -> dict[str, Offer]:
        scheme = self.context.scheme(terms.protocol)
        for solving in self._unsolved:
            names = tuple(holder.name for holder in solving.holders)
            try:
                check_size(scheme, solving, f"an overlap of {', '.join(names)}")
            except TooLarge as error:
                self._refusal = self._refusal or Problem(error.kind, str(error), names)
        work: dict[str, list[Solving]] = {name: [] for name in self._described}
        for solving in self._unsolved:
            for holder in solving.holders:
                work[holder.name].append(scheme.as_told(solving, holder.name))
        # One that is too large goes out too. Its holders refuse it, and can tell their operators
        # which variable it is.
        for name, solvings in (work | dict.fromkeys(self.seats, self._unsolved)).items():
            state = entries[name].state if name in entries else None
            box.send(name, Assignment(number, state, tuple(solvings)))
        changed = [name for name in self.agenda.parts if self._described[name].entry is not None]
        voters = sorted(holders.union(changed))
        votes = dict(zip(voters, await box.gather(Vote, voters), strict=True))
        offers = {}
        for name in changed:
            offer = votes[name].offer
            if offer is None or not is_sound(name, offer, entries[name], self.context.roster):
                raise Unavailable(f"{name} sent a malformed offer", name)
            offers[name] = offer
        return offers

    async def _propose(self, box: Mailbox, epoch: Epoch, offers: dict[str, Offer]) -> Certificate:
        base = self.base
        for seat in self.seats:
            if base is None or self._described[seat].served == base.digest:
                box.send(seat, Proposal(epoch, offers, None))
            else:
                box.send(seat, Proposal(epoch, base.offers | offers, base.epoch))
        endorsements = await box.gather(Endorsement, self.seats)
        certificate = Certificate(epoch.heading, tuple(own.signature for own in endorsements))
        if not certificate.is_signed(self.context.roster):
            raise Unavailable("a seat did not sign the epoch with the key in this roster")
        return certificate

    def _without_consent(self, error: Disagreement) -> Problem:
        """A newcomer cannot join a variable of which one holder has not accepted it."""
        for newcomer in error.holders:
            awaited = sorted(p for p, strangers in self.strangers.items() if newcomer in strangers)
            if not set(awaited).isdisjoint(error.holders):
                message = f"{newcomer} waits to be accepted by {', '.join(awaited)}"
                return Problem("denied", message, (newcomer, *awaited))
        return Problem(error.kind, str(error), (error.member or self.seats.lead,))

    def _failure(self, problem: Problem) -> RoundFailed:
        """Blame the changes nearest to the members at fault."""
        members, needs = set(problem.members), self.agenda.needs
        neighbours = members.union(
            *(
                names
                for names in ({holder.name for holder in s.holders} for s in self._unsolved)
                if names & members or members.intersection(self.seats)
            )
        )
        for blamed in (
            members.intersection(needs),
            {change for change, needed in needs.items() if needed & members},
            {change for change, needed in needs.items() if needed & neighbours},
        ):
            if blamed:
                return RoundFailed(problem, blamed)
        return RoundFailed(problem, needs)
