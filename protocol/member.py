"""An agent as a state machine: inputs go in, and effects come out through its host and storage."""

from collections.abc import Callable, Mapping
from functools import partial

from ..inference.errors import Unavailable
from .cabn.coordinator import Coordinator
from .cabn.messages import Invite, Report
from .cabn.participant import ROUND_PATIENCE_SECONDS, take_part
from .cabn.reporter import Reporter
from .epoch.catch_up import on_new_offers
from .epoch.context import Context
from .epoch.decisions import Decisions
from .epoch.marks import Marking, MarkKeeper, OwnMarks
from .epoch.partitions import Partitions
from .epoch.scheme import Scheme
from .epoch.seating import SeatsReply, SeatsRequest
from .epoch.served import EpochCopy, EpochRequest, ServedEpochs
from .epoch.settings import HALTED, POLICY, SUBMISSION, Policy, Submission
from .epoch.status import StatusRequest
from .epoch.storage import Accounts, Storage
from .identity.keys import Keys
from .identity.roster import AGENT_ROLES, Roster
from .runtime.conversation import PeerSilent
from .runtime.driver import Driver
from .runtime.host import Host
from .runtime.limits import Limits
from .runtime.mailbox import Mailbox
from .runtime.tasks import Role
from .runtime.wire import decode
from .save.lead import Lead
from .save.messages import Ask, BalanceRequest, CatalogueRequest, Inquiry, NotRun
from .save.party import Party
from .save.seat import QuerySeat


class Member:
    """Messages, ticks and finished work go straight to `driver`; the other inputs are methods."""

    def __init__(
        self,
        name: str,
        keys: Keys,
        secret: bytes,
        roster: Roster,
        settings: Mapping[str, bytes],
        limits: Limits,
        storage: Storage,
        accounts: Accounts,
        host: Host,
        make_scheme: Callable[[str], Scheme],
    ) -> None:
        """`secret` outlasts the member's keys."""
        self._make_scheme = make_scheme
        self._schemes: dict[str, Scheme] = {}
        self.driver = driver = Driver(name, host, self._pair_key, limits.transit_seconds)
        state = Partitions(name, storage), ServedEpochs(storage)
        self.context = context = Context(
            name, keys, roster, limits, storage, accounts, host, self._scheme, *state, self._reseat
        )
        self._marks, self._keeper = OwnMarks(context, driver, secret), MarkKeeper(context, driver)
        self._reporter, self._party = Reporter(context, self._marks), Party(context, self._marks)
        self._coordinator = coordinator = Coordinator(context, driver, self._marks)
        self._seat = QuerySeat(context, self._keeper)
        lead = Lead(context, self._seat, self._party)
        driver.may_be_early = lambda sender: context.role_of(sender) in AGENT_ROLES
        driver.serve(Invite, self._on_invite, ROUND_PATIENCE_SECONDS)
        driver.serve(Decisions, self._on_decisions)
        driver.answer(Marking, self._keeper.on_marking)
        driver.answer(Report, coordinator.on_report)
        driver.answer(EpochRequest, coordinator.on_epoch_request)
        driver.serve(EpochCopy, partial(on_new_offers, context))
        driver.answer(StatusRequest, coordinator.on_status)
        driver.answer(SeatsRequest, self._on_seats_request)
        driver.answer(CatalogueRequest, lead.on_catalogue)
        driver.serve(Inquiry, lead.on_inquiry)
        driver.serve(Ask, self._on_ask)
        driver.serve(NotRun, self._party.on_not_run)
        driver.answer(BalanceRequest, self._party.on_balance)
        self._marks.committee_changed()
        self._forget_departed()
        self._keep_running(self._reporter.run)
        self._keep_running(coordinator.run)
        self.settings_changed(settings)

    def settings_changed(self, settings: Mapping[str, bytes]) -> None:
        if SUBMISSION in settings:
            self.context.submission = decode(settings[SUBMISSION], Submission)
        if POLICY in settings:
            self.context.policy = decode(settings[POLICY], Policy)
        if HALTED in settings:
            self.context.is_halted = bool(settings[HALTED])
        self._marks.settings_changed()
        self._reporter.wake()
        self.driver.run()

    def presence(self, online: frozenset[str]) -> None:
        lead = self.context.lead
        if lead in online and lead not in self.driver.online:
            self._reporter.wake()
        changed = online ^ self.driver.online
        self._coordinator.came_or_went(changed)
        self._marks.came_or_went(changed, online)
        self.driver.presence(online)

    def roster_changed(self, roster: Roster, keys: Keys) -> None:
        context = self.context
        for card in context.roster.members:
            if card.role in AGENT_ROLES and roster.card(card.name) not in (None, card):
                self.driver.hang_up(PeerSilent(card.name, "has changed its keys"))
        context.keys, context.roster = keys, roster
        self._forget_departed()
        self._reseat()
        self.driver.run()

    def interval_elapsed(self) -> None:
        self._coordinator.interval_elapsed()
        self.driver.run()

    def shed_caches(self) -> None:
        """No input, since it changes nothing that the member sends or stores."""
        for scheme in self._schemes.values():
            scheme.shed_caches()

    def _forget_departed(self) -> None:
        self._keeper.forget_departed()
        if self.context.role_of(self.context.me) is None:
            self._keep_running(self._forget_all)  # until a full disk lets it

    async def _forget_all(self, _: Mailbox) -> None:
        self.context.partitions.forget()
        self.context.epochs.forget()

    def _reseat(self) -> None:
        self._coordinator.committee_changed()
        self._marks.committee_changed()
        self._reporter.wake()

    def _keep_running(self, role: Callable[[Mailbox], Role[None]]) -> None:
        """A full disk or a fault in one turn must not end a standing duty for good."""

        async def persist(box: Mailbox) -> None:
            while True:
                try:
                    return await role(box)
                except Exception as error:
                    self.context.host.report("a role failed", error)
                    await box.wait(1.0)

        self.driver.start(persist)

    def _scheme(self, protocol: str) -> Scheme:
        if protocol not in self._schemes:
            self._schemes[protocol] = self._make_scheme(protocol)
        return self._schemes[protocol]

    def _pair_key(self, name: str) -> bytes:
        card = self.context.roster.card(name)
        if card is None:
            raise Unavailable(f"{name} is not in {self.context.me}'s roster", name)
        return self.context.keys.pair_key(card)

    async def _on_seats_request(self, box: Mailbox, sender: str, _: SeatsRequest) -> SeatsReply:
        return SeatsReply(self.context.certificate, self.context.roster.serial)

    async def _on_invite(self, box: Mailbox, sender: str, invite: Invite) -> None:
        await self._marks.wait_until_current(box, invite.seats)
        await take_part(self.context, box, sender, invite)

    async def _on_decisions(self, box: Mailbox, sender: str, decisions: Decisions) -> None:
        await self._reporter.on_decisions(box, sender, decisions)
        self._party.follow_switch()

    async def _on_ask(self, box: Mailbox, sender: str, ask: Ask) -> None:
        roles = [self._party.contribute(box, sender, ask)] if ask.as_party else []
        await box.together([*roles, self._seat.on_ask(box, sender, ask)] if ask.as_seat else roles)
