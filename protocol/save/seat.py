"""A seat's role in SAVE: route, collect, contract, reply. It takes nothing on the lead's word."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import sqrt
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from ...inference.errors import CcbnetError, Denied, Tampered, Unavailable
from ..epoch.catch_up import catch_up
from ..epoch.committee import Committee
from ..epoch.context import Context
from ..epoch.marks import MarkKeeper
from ..epoch.offer import Offer
from ..epoch.scheme import HandedIn, Job, Lot
from ..epoch.served import Served
from ..runtime.conversation import PeerSilent
from ..runtime.mailbox import Mailbox
from ..runtime.wire import encode
from .itinerary import Itinerary, Leg, errands, itineraries
from .messages import (
    Answered,
    Answers,
    Ask,
    AsParty,
    Contribution,
    ErrandReply,
    Failure,
    NotRun,
    Refused,
)
from .permit import Permit
from .question import digest

# Log-probabilities vary by so many σ² for the target's own tables, and for each finding.
_OWN_VARIANCE, _FINDING_VARIANCE = 1.25, 1.5


class Routed(NamedTuple):
    """A batch, and what each party is asked for it."""

    ask: Ask
    permit: Permit
    itineraries: list[Itinerary | CcbnetError]
    errands: dict[str, AsParty]


class _Heard(NamedTuple):
    """A party's reply to one question, and the number of its first lot."""

    reply: ErrandReply
    first: int


class QuerySeat:
    def __init__(self, context: Context, keeper: MarkKeeper) -> None:
        self._context, self._keeper = context, keeper
        self._permits: WeakKeyDictionary[Served, tuple[dict[str, Offer], dict[str, Permit]]]
        self._permits = WeakKeyDictionary()

    def permit(self, served: Served, analyst: str) -> Permit:
        offers, permits = self._permits.get(served, (None, {}))
        if offers is not served.offers:
            _, permits = self._permits[served] = served.offers, {}
        if analyst not in permits:
            permits[analyst] = Permit(served.epoch, served.offers, analyst)
        return permits[analyst]

    async def on_ask(self, box: Mailbox, lead: str, ask: Ask) -> None:
        """As one of the seats that follow the lead."""
        context, signed = self._context, ask.signed
        served = context.epochs.find(ask.digest)
        seats = Committee(ask.seats)
        is_known = served.epoch.seats == seats if served else seats.could_serve(context.roster)
        if not is_known or seats.lead != lead or box.me not in seats:
            raise Denied(f"{box.me} does not serve {lead}")
        signed.check(box.me, context.roster, {})
        try:
            if served is None or self.permit(served, signed.analyst).stamp != signed.stamp:
                served = await catch_up(context, box, lead, ask.digest)
            digests = [(number, digest(question)) for number, question in ask.questions.items()]
            if (
                (served.epoch.number, served.epoch.seats) != (ask.epoch, ask.seats)
                or digests != list(enumerate(signed.digests))
                or signed.is_quote
            ):
                raise Tampered.between(lead, box.me)
            if self.permit(served, signed.analyst).stamp != signed.stamp:
                raise Unavailable(f"{box.me} and {lead} differ on what is published")
            with context.epochs.hold(served):
                answers = await self.answer(box, self.route(served, ask))
        except CcbnetError as error:
            self.reply(box, ask, Answers(failure=Failure.of(error)))
            raise
        self.reply(box, ask, answers)

    def route(self, served: Served, ask: Ask) -> Routed:
        assert ask.as_seat is not None
        permit, questions = self.permit(served, ask.signed.analyst), list(ask.questions.values())
        found = itineraries(permit, questions, ask.signed.precision, ask.as_seat.absent)
        return Routed(ask, permit, found, errands(permit, found))

    async def answer(self, box: Mailbox, routed: Routed) -> Answers:
        ask = routed.ask
        contributions, replies = await self._collect(box, routed)
        heading = ask.signed.id, ask.epoch, ask.digest
        if not ask.signed.is_quote:
            results = await self._contract(box, routed, contributions, replies)
            return Answers(*heading, results, heard=tuple(contributions))
        failures = [
            _failure(own, heard) for own, heard in zip(routed.itineraries, replies, strict=True)
        ]
        quotes = {party: own.data for party, own in contributions.items() if own.data}
        return Answers(*heading, tuple([Refused(f) for f in failures if f]), quotes)

    def reply(self, box: Mailbox, ask: Ask, answers: Answers) -> None:
        if answers.failure is not None and answers.failure.kind == Tampered.kind:
            self._context.note_dispute(answers.failure.member or "")
        box.send(ask.signed.recipient, answers)

    async def _collect(
        self, box: Mailbox, routed: Routed
    ) -> tuple[dict[str, Contribution], list[dict[str, _Heard]]]:
        """A party that fails is no reason for questions that do not need it to fail."""
        ask, contributions = routed.ask, {}
        replies: list[dict[str, _Heard]] = [{} for _ in routed.itineraries]
        box.wait_at_most(self._context.limits.reply_seconds)

        async def hear(party: str) -> Contribution | Failure:
            try:
                own = await box.receive(Contribution, party)
            except CcbnetError as error:
                return Failure(error.kind, str(error), party)
            self._keeper.keep(party, own.mark)
            return own

        heard = await box.together([hear(party) for party in routed.errands])
        box.wait_at_most(float("inf"))
        for (party, asked), own in zip(routed.errands.items(), heard, strict=True):
            if isinstance(own, Contribution):
                if own.echo != replace(ask, as_party=asked).echo():
                    raise Tampered.between(ask.seats[0], party)
                if not ask.signed.is_quote and not self._fits(routed, party, own.replies):
                    own = Failure.of(PeerSilent(party, "sent a malformed reply"))
                else:
                    contributions[party] = own
            first = 0
            told = (
                [ErrandReply(failure=own)] * len(asked.errands)
                if isinstance(own, Failure)
                else own.replies
            )
            for errand, reply in zip(asked.errands, told, strict=False):
                replies[errand.question][party] = _Heard(reply, first)
                first += len(reply.lots)
        return contributions, replies

    def _fits(self, routed: Routed, party: str, replies: Sequence[ErrandReply]) -> bool:
        asked = routed.errands[party].errands
        if len(replies) != len(asked):
            return False
        for errand, reply in zip(asked, replies, strict=True):
            itinerary = routed.itineraries[errand.question]
            assert isinstance(itinerary, Itinerary)
            legs = [] if reply.failure else [leg for leg in itinerary.legs if party in leg.orders]
            if not len(reply.lots) == len(reply.findings) == len(legs) or not all(
                self._is_sound(routed.permit, party, leg, lot, itinerary.question.rows)
                for leg, lot in zip(legs, reply.lots, strict=True)
            ):
                return False
        return True

    def _is_sound(self, permit: Permit, party: str, leg: Leg, lot: Lot, rows: int) -> bool:
        """A factor over another party's variable could copy it into one that is published."""
        router, shapes = permit.router, lot.shapes
        spans_others = self._context.scheme(permit.epoch.terms.protocol).holders_keep_shares
        own = router.interior[party].intersection(chain.from_iterable(leg.outputs))
        summed = own if len(leg.outputs) > 1 else ()
        return (
            (lot.precision, lot.scales) == (leg.precision, rows * leg.whole)
            and own <= {v for shape in shapes for v in (*shape.scope, *shape.targets)}
            and (bool(shapes) or leg.precision is not None)
            and all(
                shape.rows in (1, rows)
                and len(set(shape.scope)) == len(shape.scope)
                and shape.sizes == tuple(map(router.sizes.get, shape.scope))
                and (spans_others or all(party in router.holders(v) for v in shape.scope))
                and all(
                    v in summed and size == router.sizes[v] for v, size in shape.targets.items()
                )
                for shape in shapes
            )
        )

    async def _contract(
        self,
        box: Mailbox,
        routed: Routed,
        contributions: Mapping[str, Contribution],
        replies: Sequence[Mapping[str, _Heard]],
    ) -> tuple[Answered | Refused, ...]:
        context, ask, permit = self._context, routed.ask, routed.permit
        handed = {
            party: HandedIn([lot for reply in own.replies for lot in reply.lots], own.data)
            for party, own in contributions.items()
        }
        scheme = context.scheme(permit.epoch.terms.protocol)
        last_round = scheme.last_round(
            box.me, Committee(ask.seats), handed, context.limits.query_cost
        )
        entry_bytes = {
            party: len(data) // max(1, sum([lot.entries for lot in lots]))
            for party, (lots, data) in handed.items()
        }

        def plan() -> Iterator[Answered | Refused]:
            """Each question whole, before any part of it runs."""
            for itinerary, heard in zip(routed.itineraries, replies, strict=True):
                if failure := _failure(itinerary, heard):
                    yield Refused(failure)
                    continue
                assert isinstance(itinerary, Itinerary)
                jobs, answer = _jobs(itinerary, heard, permit.router.acyclic, entry_bytes)
                try:
                    last_round.add(jobs)
                    yield answer
                except CcbnetError as error:
                    yield Refused(Failure.of(error))

        factors = sum([len(lot.shapes) for own in handed.values() for lot in own.lots])
        results = await box.compute(factors < 24 * len(replies), lambda: list(plan()))
        for party, own in contributions.items():
            asked = [errand.question for errand in routed.errands[party].errands]
            if unrun := tuple([n for n in asked if isinstance(results[n], Refused)]):
                box.notify(party, NotRun(own.nonce, unrun))
        told = {party: replace(own, data=b"") for party, own in contributions.items()}
        kinds = [isinstance(result, Refused) for result in results]
        view = encode((ask.signed, ask.digest, ask.as_seat, told, kinds))
        parts = iter(await last_round.run(box.scope("last"), view))
        return tuple(
            replace(result, parts=tuple([next(parts) for _ in result.outputs]))
            if isinstance(result, Answered)
            else result
            for result in results
        )


def _failure(itinerary: Itinerary | CcbnetError, heard: Mapping[str, _Heard]) -> Failure | None:
    """A party that is needed only for the possibility test can be done without."""
    if isinstance(itinerary, CcbnetError):
        return Failure.of(itinerary)
    needed = [party for leg in itinerary.legs if leg.precision is not None for party in leg.orders]
    failures = [failure for party in needed if (failure := heard[party].reply.failure)]
    return min(failures, key=lambda failure: failure.room, default=None)


def _jobs(
    itinerary: Itinerary, heard: Mapping[str, _Heard], acyclic: bool, entry_bytes: Mapping[str, int]
) -> tuple[list[Job], Answered]:
    question = itinerary.question
    present = {party: own for party, own in heard.items() if own.reply.failure is None}
    taken = dict.fromkeys(present, 0)
    jobs, noises = [], []
    for leg in itinerary.legs:
        parties = [party for party in leg.orders if party in present]
        missing = leg.orders.keys() - parties
        overlaps = [s for s in leg.overlaps if missing.isdisjoint([h.name for h in s.holders])]
        lots = [(party, present[party].first + taken[party]) for party in parties]
        if not parties and leg.precision is None:
            continue
        variables = [variable for s in overlaps for variable in (s.variable, *s.parents)]
        evidence = question.evidence_on(variables)
        jobs.append(
            Job(
                lots,
                overlaps,
                evidence,
                question.rows,
                leg.outputs,
                leg.precision,
                leg.whole,
                acyclic,
            )
        )
        own = [(present[p].reply.sigma ** 2, present[p].reply.findings[taken[p]]) for p in parties]
        variance = _OWN_VARIANCE * max([square for square, _ in own], default=0.0)
        noises.append(sqrt(variance + _FINDING_VARIANCE * sum([s * count for s, count in own])))
        for party in parties:
            taken[party] += 1
    entries = {p: sum([lot.entries for lot in own.reply.lots]) for p, own in present.items()}
    return jobs, Answered(
        tuple([None if job.precision is None else tuple(job.outputs) for job in jobs]),
        tuple(noises),
        max([job.precision or 0 for job in jobs], default=0),
        itinerary.checked and len(present) == len(heard),
        len(present),
        sum(entries.values()) // question.rows,
        sum([count * entry_bytes[party] for party, count in entries.items()]) // question.rows,
    )
