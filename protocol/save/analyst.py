"""The analyst's role in SAVE: find the lead, turn names into pseudonyms, sign, and open answers."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ...inference.errors import Denied, Tampered, Unavailable
from ...inference.query.querier import StaleVocabulary
from ...inference.query.vocabulary import Vocabulary
from ...privacy.grant import Balance
from ..epoch.committee import Certificate, Committee, serving
from ..epoch.offer import Catalogue, Listing, unseal
from ..epoch.scheme import Opener
from ..epoch.seating import latest_certificate
from ..identity.keys import Keys
from ..identity.roster import Roster
from ..runtime.conversation import PeerSilent
from ..runtime.mailbox import Mailbox
from ..runtime.tasks import Role
from ..runtime.wire import Malformed
from .messages import (
    SIGNED_PURPOSE,
    Answered,
    Answers,
    BalanceReply,
    BalanceRequest,
    CatalogueRequest,
    Catalogues,
    Inquiry,
    Shelf,
    Signed,
)
from .question import digest

T = TypeVar("T")


class Analyst:
    def __init__(
        self, name: str, keys: Keys, roster: Roster, opener: Callable[[str], Opener]
    ) -> None:
        self.name, self.keys, self.roster, self.opener = name, keys, roster, opener
        self.vocabulary = Vocabulary({})
        self.pseudonyms: list[int] = []  # of the vocabulary's variables, rising
        self.shelf = Shelf((), roster.protocol, False, {}, (), ())
        self.unpublished: tuple[str, ...] = ()  # parties with a grant and an empty catalogue
        self.stamp = b""
        self.epoch, self.epoch_digest = 0, b""  # in the latest reply
        self._certificate: Certificate | None = None

    @property
    def lead(self) -> str:
        return serving(self.roster, self._certificate).lead

    async def at_lead(self, box: Mailbox, role: Callable[[str], Role[T]]) -> T:
        """Again with another, if the lead is not there and a spare has taken a seat."""
        lead = self.lead
        try:
            return await role(lead)
        except Unavailable:
            await self._find_lead(box)
            if self.lead == lead:
                raise
        return await role(self.lead)

    async def _find_lead(self, box: Mailbox) -> None:
        self._certificate = await latest_certificate(box, self.roster, self._certificate)

    async def refresh(self, box: Mailbox) -> bool:
        """Fetch the catalogues, and tell whether they have changed."""

        async def fetch(lead: str) -> Catalogues:
            reply = await box.request(lead, CatalogueRequest(self.stamp), Catalogues)
            if reply.failure is not None:
                raise reply.failure.error()
            return reply

        reply = await self.at_lead(box, fetch)
        self.epoch, self.epoch_digest, shelf = reply.epoch, reply.digest, reply.shelf
        if shelf is None:
            return False
        if not self._is_agreed(shelf):
            raise Unavailable(
                f"{self.lead} serves an epoch of another committee or protocol than the roster's."
                " Queries work again once the round for the new one has ended.",
                self.lead,
            )
        listings: dict[int, Listing] = {}
        owners: dict[str, int] = {}
        publishers = set()
        for party, catalogues in shelf.catalogues.items():
            for sealed in catalogues:
                for listing in self._unseal(party, sealed, Catalogue).listings:
                    publishers.add(party)
                    # Parties that have not met can publish one name for different variables.
                    if owners.setdefault(listing.name, listing.pseudonym) != listing.pseudonym:
                        listing = replace(listing, name=f"{listing.name} ({party})")
                    earlier = listings.get(listing.pseudonym)
                    listings[listing.pseudonym] = (
                        earlier.with_states_of(listing) if earlier else listing
                    )
        # Numbered by pseudonym, so that the order of a query's evidence tells the seats nothing.
        by_name = {listings[pseudonym].name: listings[pseudonym] for pseudonym in sorted(listings)}
        self.vocabulary = Vocabulary({name: listing.labels() for name, listing in by_name.items()})
        self.pseudonyms = [listing.pseudonym for listing in by_name.values()]
        self.unpublished = tuple(party for party in shelf.catalogues if party not in publishers)
        self.shelf, self.stamp = shelf, shelf.stamp()
        return True

    def _is_agreed(self, shelf: Shelf) -> bool:
        """Or else a lead could answer alone, in the name of a committee of its choice."""
        roster = self.roster
        return shelf.protocol == roster.protocol and Committee(shelf.seats).could_serve(roster)

    def _unseal(self, party: str, sealed: bytes, kind: type[T]) -> T:
        card = self.roster.card(party)
        if card is None:
            raise Unavailable(f"{party} is not in the roster that {self.name} accepted", party)
        try:
            return unseal(self.keys.pair_key(card), sealed, kind)
        except Malformed as error:
            raise Denied(
                f"{party} and {self.name} do not have the same keys for each other: one of them"
                " has yet to accept a roster (`ccbnet doctor` tells)"
            ) from error

    async def inquire(
        self, box: Mailbox, questions: Sequence[bytes], precision: int = 0, is_quote: bool = False
    ) -> list[Answers]:
        """The replies of all the seats, which agree on all but their parts."""
        if not self._is_agreed(self.shelf):  # the roster has changed since
            self.stamp = b""
            raise StaleVocabulary
        seats = Committee(self.shelf.seats)
        signed = Signed(
            box.me, box.random(16), self.stamp, precision, is_quote, tuple(map(digest, questions))
        )
        signed = replace(signed, signature=self.keys.sign(SIGNED_PURPOSE, signed.text(self.roster)))

        async def ask(box: Mailbox) -> list[Answers]:
            if not box.online(seats.lead):
                raise PeerSilent(seats.lead, "is offline")
            box.send(seats.lead, Inquiry(signed, tuple(questions)))
            box.expect(seats)
            replies = []
            for seat in seats[:1] if is_quote else seats:
                replies.append(reply := await box.receive(Answers, seat))
                if reply.stale:
                    raise StaleVocabulary
                if reply.failure is not None:
                    raise reply.failure.error()
                if not is_quote and len(reply.results) != len(questions):
                    raise PeerSilent(seat, "sent a malformed answer")
                if reply.heard != replies[0].heard:
                    raise Unavailable(f"{seats.lead} and {seat} did not hear the same parties")
                if reply.batch != signed.id or _common(reply) != _common(replies[0]):
                    raise Tampered.between(*dict.fromkeys((seats.lead, seat)))
                if not any(isinstance(result, Answered) for result in reply.results):
                    break  # there is nothing to open, and another seat may be what has failed
            return replies

        try:
            replies = await box.aside(ask)
        except Unavailable:
            await self._find_lead(box)
            if self.lead != seats.lead:
                raise StaleVocabulary from None
            raise
        self.epoch, self.epoch_digest = replies[0].epoch, replies[0].digest
        return replies

    async def quote(self, box: Mailbox, questions: Sequence[bytes]) -> dict[str, Balance]:
        """Each party's balance as it would stand after the questions."""
        (reply,) = await self.inquire(box, questions, is_quote=True)
        for result in reply.results:
            if not isinstance(result, Answered):
                raise result.failure.error()
        quotes = reply.quotes or {}
        return {party: self._unseal(party, sealed, Balance) for party, sealed in quotes.items()}

    async def balances(self, box: Mailbox) -> dict[str, Balance]:
        """Of the parties that have given a grant and are online."""
        parties = [party for party in self.shelf.catalogues if box.online(party)]
        requests = [box.request(party, BalanceRequest(), BalanceReply) for party in parties]
        replies = zip(parties, await box.together(requests, 32), strict=True)
        return {party: reply.balance for party, reply in sorted(replies) if reply.balance}


def _common(answers: Answers) -> object:
    """A refusal's words may name the seat that wrote them."""
    results = [
        replace(r, parts=(b"",) * len(r.parts), bytes_handed=0) if isinstance(r, Answered) else None
        for r in answers.results
    ]
    return answers.epoch, answers.digest, results
