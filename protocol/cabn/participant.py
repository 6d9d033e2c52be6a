"""An agent's role in a round of CABN: draft its state, solve, vote and, as a seat, endorse."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256

from msgspec.structs import replace

from ...inference.errors import CcbnetError, Denied, Tampered, TooLarge
from ...inference.pooling.align import Mismatch
from ...inference.pooling.opinion import Opinion
from ...inference.pooling.party import refuse_large
from ..epoch.committee import Committee, Terms
from ..epoch.context import Context
from ..epoch.epoch import ENTRY, attempt_of, holder_in
from ..epoch.party_state import PartyState, packed_share
from ..epoch.scheme import Scheme, Solving
from ..epoch.status import Problem
from ..runtime.conversation import PeerSilent
from ..runtime.mailbox import Mailbox
from ..runtime.wire import Message, encode
from .draft import CannotTakePart, draft_state
from .endorse import endorse, last_taken
from .messages import Assignment, Described, Invite, Vote

ROUND_PATIENCE_SECONDS = 30.0
# Numbers only ever rise, so no single message may use them up.
LONGEST_LEAP = 1 << 32
_LIGHT_ENTRIES = 1 << 14


class Agreement(Message, frozen=True):
    """Between co-holders: a digest of the states and weights with which they are about to solve."""

    digest: bytes


async def take_part(context: Context, box: Mailbox, lead: str, invite: Invite) -> None:
    partitions, seats = context.partitions, Committee(invite.seats)
    context.adopt(invite.certificate, even_unseated=box.me in seats)
    is_later = partitions.attempt < invite.attempt < partitions.attempt + LONGEST_LEAP
    if not is_later or lead not in context.committee or seats[:1] != (lead,):
        raise Denied("not the lead's current round")
    if lead == context.lead and invite.decisions is not None:
        partitions.follow(invite.decisions)
    context.rounds += 1
    try:
        try:
            _check_committee(context, box, invite, seats)
            partitions.attempt = invite.attempt
            draft = await draft_state(context, box, invite, invite.part) if invite.part else None
        except (CannotTakePart, Mismatch, TooLarge) as error:
            box.send(lead, Described(problem=_problem(context, error)))
            return
        await _prepare(context, box, invite, seats, draft)
    except Tampered as error:
        context.note_dispute(error.member or "")
        raise
    finally:
        context.rounds -= 1


def _check_committee(context: Context, box: Mailbox, invite: Invite, seats: Committee) -> None:
    serving = context.committee
    if invite.terms != Terms.of(context.roster) or not seats.could_serve(context.roster):
        raise CannotTakePart(f"{box.me} has not accepted the current roster")
    if seats == serving:
        return
    gone = set(serving).difference(seats)
    if invite.part is not None or len(gone) != 1:
        raise CannotTakePart(f"{box.me} knows of another committee")
    if box.me in serving and any(map(box.online, gone)):
        raise CannotTakePart(f"{box.me} can still reach the seat that is to be replaced")


def _problem(context: Context, error: CcbnetError) -> Problem:
    """The details stay here, since they name variables."""
    me = context.me
    if isinstance(error, CannotTakePart):
        return Problem(error.kind, str(error), (me,))
    context.partitions.note(str(error))
    if isinstance(error, Mismatch):
        holders = ", ".join(error.holders)
        return Problem(error.kind, f"{holders} disagree on a shared variable", error.holders)
    return Problem(error.kind, f"the round is past a limit of {me}", (me,))


async def _prepare(
    context: Context, box: Mailbox, invite: Invite, seats: Committee, draft: PartyState | None
) -> None:
    partitions, roster, served = context.partitions, context.roster, context.epochs.current
    entry = draft.entry() if draft else None
    if entry is not None:
        entry = replace(entry, signature=context.keys.sign(ENTRY, entry.text(roster, invite.terms)))
    taken = last_taken(partitions.progress, seats)
    box.send(seats.lead, Described(entry, None, taken, served.digest if served else b""))
    assignment = await box.receive(Assignment, seats.lead)
    state = draft or (partitions.find(assignment.state) if assignment.state else None)
    held = [s for s in assignment.solvings if any(h.name == box.me for h in s.holders)]
    if held and state is None:
        raise CannotTakePart(f"{box.me} no longer has its part of the epoch")
    if not _are_sound(assignment.solvings, invite.attempt) or (
        held and state and not _are_own(held, state)
    ):
        raise PeerSilent(seats.lead, "sent an assignment that does not fit")
    kept = await _solve(context, box.scope("solve"), seats, assignment.solvings, held, state)
    if partitions.attempt != invite.attempt or partitions.progress.decided >= invite.attempt:
        raise Denied("the round has been given up")
    for solving in assignment.solvings:
        partitions.mark_solved(solving.id, kept.get(solving.id, {}))
    if draft or held:
        partitions.prepare(draft, assignment.number, seats)
        box.send(seats.lead, Vote(context.offer_of(draft) if draft else None))
    if box.me in seats:
        await endorse(context, box, invite, assignment.number)


async def _solve(
    context: Context,
    box: Mailbox,
    seats: Committee,
    solvings: Sequence[Solving],
    held: Sequence[Solving],
    state: PartyState | None,
) -> dict[bytes, dict[str, bytes]]:
    """Returns what the member keeps as a holder."""
    scheme, kept = context.scheme(context.roster.protocol), {}
    with _noting_refusals(context):
        for solving in held:
            assert state is not None
            check_size(scheme, solving, state.tables[solving.variable].own_name)
    for solving in solvings:
        check_size(scheme, solving, "an overlap")

    async def as_holder(state: PartyState) -> None:
        if context.has_unshared(state, {v for s in held for v in (s.variable, *s.parents)}):
            raise CannotTakePart(f"{box.me} has unshared a variable, and waits for its own round")
        await _agree(box, seats.lead, held, state)
        light = sum([solving.entries for solving in held]) < _LIGHT_ENTRIES
        with _noting_refusals(context):
            opinions = await box.compute(light, _opinions, state, held)
        shares = await scheme.solve_as_holder(box, seats, held, opinions)
        kept.update({s.id: packed_share(s, share) for s, share in zip(held, shares, strict=True)})

    roles = [scheme.solve_as_seat(box, seats, solvings)] if solvings and box.me in seats else []
    await box.together([*roles, as_holder(state)] if state and held else roles)
    return kept


@contextmanager
def _noting_refusals(context: Context) -> Iterator[None]:
    """A lead's own error would otherwise reach other members, with the variable's name."""
    try:
        yield
    except TooLarge as error:
        raise TooLarge(_problem(context, error).message) from error


async def _agree(box: Mailbox, lead: str, held: Sequence[Solving], state: PartyState) -> None:
    """The lead says which state each holder uses, and could pair one with an outdated other."""
    views: dict[str, dict[int, object]] = {}
    for solving in held:
        table = state.model.aligned[solving.variable]
        says = [(say.weight, say.is_input) for say in table.holders.values()]
        for peer in filter(box.me.__ne__, table.holders):
            views.setdefault(peer, {})[solving.variable] = table.states, says
    digests = {peer: sha256(encode(view)).digest() for peer, view in views.items()}
    for peer, digest in digests.items():
        box.send(peer, Agreement(digest))
    for peer, theirs in zip(digests, await box.gather(Agreement, digests), strict=True):
        if theirs.digest != digests[peer]:
            raise Tampered.between(lead, peer)


def check_size(scheme: Scheme, solving: Solving, name: str) -> None:
    refuse_large(name, solving.entries, scheme.most_entries)
    scheme.check(solving)


def _opinions(state: PartyState, solvings: Sequence[Solving]) -> list[Opinion]:
    return [state.edition(s.is_blurred).opinion(s.variable, s.placement) for s in solvings]


def _are_sound(solvings: Sequence[Solving], attempt: int) -> bool:
    """No table comes twice, since each solving tells its holders a bit about each other's zeros."""
    ids, tables = {s.id for s in solvings}, {(s.variable, s.is_blurred) for s in solvings}
    return len(ids) == len(tables) == len(solvings) and all(
        attempt_of(solving.id) == attempt and _is_sound(solving) for solving in solvings
    )


def _is_sound(solving: Solving) -> bool:
    parents = {holder.name: holder.parents for holder in solving.holders}
    return (
        len(solving.parents) == len(solving.sizes)
        and solving.variable not in solving.parents
        and min((solving.states, *solving.sizes)) > 1
        and sorted(parents) == [holder.name for holder in solving.holders]
        and len(parents) > 1
        and sorted(set[int]().union(*parents.values())) == list(solving.parents)
        and all(sorted(set(own)) == list(own) for own in parents.values())
    )


def _are_own(solvings: Sequence[Solving], state: PartyState) -> bool:
    """Whether the solvings describe this holder's tables as they are."""
    graph, entry, pooling = state.model.graph, state.entry(), state.stored.terms.pooling
    pieces = {piece.variable: piece for piece in entry.outline.pieces}
    for solving in solvings:
        own = solving.holder(state.me)
        family = (*own.parents, solving.variable)
        sizes = dict(zip(solving.parents, solving.sizes, strict=True))
        sizes[solving.variable] = solving.states
        if not (
            graph.overlaps.get(solving.variable) == tuple(h.name for h in solving.holders)
            and all(v in pieces and pieces[v].size == sizes[v] for v in family)
            and (pooling != "paper" or own.parents == pieces[solving.variable].parents)
            and own == holder_in(state.me, entry, family, solving.is_blurred, pooling)
        ):
            return False
    return True
