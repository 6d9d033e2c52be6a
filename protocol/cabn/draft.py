"""A party's next state: intersect with other parties, and align with its co-holders."""

from msgspec.structs import replace

from ...inference.errors import CcbnetError
from ...inference.names import fold
from ...inference.pooling.align import Holding, Holdings
from ..epoch.context import Context
from ..epoch.epoch import Meeting, names_digest, new_id
from ..epoch.holdings import holdings_of, in_common, peers_affected, shown, unshared_of
from ..epoch.party_state import PartyState, Stored, tokens_for
from ..epoch.settings import Submission
from ..runtime.conversation import PeerSilent
from ..runtime.mailbox import Mailbox
from .intersect import intersect
from .messages import Intent, Invite, Part, SharedHoldings

_LIGHT_BYTES = 1 << 18


class CannotTakePart(CcbnetError):
    kind = "unavailable"


def intent_of(context: Context) -> Intent | None:
    """What it would take to bring the operator's latest submission in, if it is not in yet."""
    stable, new = context.partitions.stable, context.submission
    if stable is None:
        return Intent(new.serial, True, (), new.at_once) if new.serial else None
    old, before = stable.stored.submission, stable.stored.own
    if new.serial == old.serial:
        return None
    after = holdings_of(new, before, 0, bytes)  # only to compare, so no real pseudonyms
    peers = peers_affected(before, after, stable.stored.others)
    new_names = after.keys() - before.keys() or set(new.partners) - set(old.partners)
    return Intent(new.serial, bool(new_names) or not old.tables, tuple(peers), new.at_once)


async def draft_state(
    context: Context, box: Mailbox, invite: Invite, part: Part
) -> PartyState | None:
    """None if nothing has changed."""
    stable, shares = context.partitions.stable, context.policy.shares
    before = stable if part.state is not None else None
    if part.state is not None and (stable is None or stable.id != part.state):
        raise CannotTakePart(f"{box.me} no longer has its part of the epoch")
    if any(context.role_of(name) == "party" for name in part.gone):
        raise CannotTakePart(f"{box.me} has not heard that a party has left")
    meets_itself = box.me in part.intersect or not (part.intersect or part.intersect_all)
    if not meets_itself or (before is None and not part.intersect_all):
        raise PeerSilent(context.lead, "sent a malformed invitation")
    submission = _submission(context, part)
    # It would withhold its names from the partner, and no later round would offer them.
    if any(since > context.roster.serial for _, since in submission.partners):
        raise CannotTakePart(f"{box.me} has not heard that a party has joined")
    own = holdings_of(submission, stable.stored.own if stable else {}, invite.attempt, box.random)
    known = before.stored.others if before else {}
    # The submission may be an older one, from before the operator unshared some.
    offered = own.keys() & {fold(t.name) for t in submission.tables if shares(t.own_name)}
    others = await _meet_co_holders(context, box, part, own, known, offered)
    meeting = Meeting(invite.attempt, names_digest(part.intersect))
    if before and not part.intersect_all:
        if (submission, others) == (before.stored.submission, before.stored.others):
            return None
        meeting = before.stored.meeting
    unshared = unshared_of(submission, stable.stored.unshared if stable else {}, box.random)
    identifier = new_id(invite.attempt, box.random)
    stored = Stored(identifier, invite.terms, submission, own, unshared, others, meeting, {})
    draft = PartyState(box.me, stored, context.limits.table_entries)
    # Now, so that a model which cannot be served is refused, and no query has to wait for this.
    light = sum([len(table.values) for table in submission.tables]) < _LIGHT_BYTES
    await box.compute(light, lambda: [draft.edition(blurred).interior for blurred in (False, True)])
    draft.stored = replace(stored, tokens=tokens_for(draft, before, box.random))
    return draft


def _submission(context: Context, part: Part) -> Submission:
    """One that has arrived since the lead planned the round comes in only if it fits."""
    stable, intent = context.partitions.stable, intent_of(context)
    if part.update and intent is not None:
        met = {*part.intersect, *part.exchange, *part.gone}
        if part.intersect_all or (met.issuperset(intent.peers) and not intent.new_names):
            return context.submission
    return stable.stored.submission if stable else Submission()


async def _meet_co_holders(
    context: Context,
    box: Mailbox,
    part: Part,
    own: Holdings,
    known: dict[str, Holdings],
    offered: set[str],
) -> dict[str, Holdings]:
    """Each co-holder's view of the variables that it shares with this party."""
    others = {
        peer: {key: holding for key, holding in theirs.items() if key in own}
        for peer, theirs in known.items()
        if peer not in part.gone and peer not in part.intersect
    }
    strangers = context.submission.strangers(context.roster)
    # Also from any that this member's roster does not list as a party at all.
    withheld = {
        peer
        for peer in (*part.intersect, *part.exchange)
        if peer in strangers or context.role_of(peer) != "party"
    }
    common = {p: [] if p in withheld else sorted(others.get(p, ())) for p in part.exchange}
    if peers := [peer for peer in part.intersect if peer != box.me]:
        limit, names = context.limits.names, box.scope("names")
        found = await intersect(names, sorted(offered), peers, part.intersect, limit, withheld)
        common |= {peer: sorted(keys) for peer, keys in found.items() if keys}
    swaps = [_swap(box, peer, {key: own[key] for key in keys}) for peer, keys in common.items()]
    others |= zip(common, await box.together(swaps), strict=True)
    return {peer: others[peer] for peer in sorted(others) if others[peer]}


async def _swap(box: Mailbox, peer: str, own: Holdings) -> Holdings:
    """Where either has `A` beside `a`, a second message follows for those that both have."""

    async def trade(box: Mailbox, seen: Holdings, keys: list[str]) -> Holdings:
        box.send(peer, SharedHoldings({key: shown(own[key], seen.get(key)) for key in keys}))
        holdings = (await box.receive(SharedHoldings, peer)).holdings
        return {key: holdings[key] for key in keys if key in holdings}

    theirs = await trade(box, {}, list(own))
    if several := [k for k in theirs if len(own[k].spellings) + len(theirs[k].spellings) > 2]:
        theirs |= await trade(box.scope("spellings"), theirs, several)
    if not all(_well_formed(holding, own[key]) for key, holding in theirs.items()):
        raise PeerSilent(peer, "sent malformed holdings")
    return theirs


def _well_formed(holding: Holding, own: Holding) -> bool:
    return (
        0 < holding.weight <= 1
        and len(holding.spellings) > 0
        and all(0 < len(set(s.states)) == len(s.states) for s in in_common(holding, own))
        and all(0 <= s.pseudonym < 1 << 63 for s in holding.spellings)
    )
