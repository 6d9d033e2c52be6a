"""Members in one process, on a virtual clock: the real roles and SQLite, with no sockets.

Here nothing is late or lost. The simulator overrides the few methods that decide that.
"""

import heapq
import os
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import count
from typing import Any, BinaryIO

from msgspec.structs import replace

from ...agents.recording.inputs import (
    Delivered,
    Input,
    IntervalElapsed,
    PresenceChanged,
    RosterAccepted,
    SettingsChanged,
    Ticked,
    WorkDone,
)
from ...agents.recording.recorder import start_member
from ...agents.recording.tape import Setup
from ...inference.model import Floats, Model
from ...protocol.epoch.settings import POLICY, SUBMISSION, Policy, Submission, revised
from ...protocol.identity.keys import Keys, MemberRole
from ...protocol.identity.roster import AGENT_ROLES, Roster
from ...protocol.member import Member
from ...protocol.runtime.conversation import TICK_SECONDS
from ...protocol.runtime.driver import Driver
from ...protocol.runtime.limits import Limits
from ...protocol.runtime.wire import decode, encode
from ...store.database import Database, open_database
from ...store.ledger import Ledger
from ...store.settings import Settings

Observer = Callable[[str, str, bytes], None]  # sender, recipient, payload
LogOpener = Callable[[str], BinaryIO | None]  # by member, each time that it starts

_LIMITS = Limits(queries_per_second=10**9)


class Process:
    """One run of an agent or a client, and its host. Once dead, it has no effect on anything."""

    driver: Driver

    def __init__(self, world: "World", address: str) -> None:
        self.address = address
        self.alive = True
        self.handle: Callable[[Input], None] = self._as_client
        self._world = world
        self.random = world.random
        self.now, self.date = world.now, world.date

    def feed(self, event: Input) -> None:
        if self.alive:
            self.handle(event)

    def _as_client(self, event: Input) -> None:
        if isinstance(event, Delivered):
            self.driver.deliver(event.sender, event.payload)
        elif isinstance(event, PresenceChanged):
            self.driver.presence(frozenset(event.online))
        else:
            self.driver.tick()

    def send(self, to: str, payload: bytes) -> None:
        if self.alive:
            self._world.transmit(self.address, to, payload)

    def settle(self, values: Floats) -> Floats:
        return values

    def submit(
        self, job: int, function: Callable[..., Any], arguments: tuple[Any, ...], recorded: bool
    ) -> None:
        def work() -> None:
            if self.alive:
                self.feed(WorkDone.of(job, function, arguments))

        self._world.after(self._world.work_seconds(), work)

    def report(self, event: str, error: Exception | None = None, **fields: str | float) -> None:
        if self.alive:
            self._world.report(self.address, event, error, fields)


class World:
    def __init__(
        self, roles: Mapping[str, MemberRole], committee: tuple[str, ...], **terms: Any
    ) -> None:
        """`terms` are the roster's."""
        self.keys = {name: Keys.generate(self.random) for name in roles}
        cards = tuple(self.keys[name].card(name, role) for name, role in roles.items())
        terms = {"pooling": "coherent", **terms}
        self.roster = Roster(self.random(16), 1, committee[0], cards, (), committee, **terms)
        self._lasting_secrets: dict[str, bytes] = {}
        self._keys_of = {card: self.keys[card.name] for card in cards}
        self.accepted: dict[str, Roster] = {}  # by each agent that has ever started
        self.members: dict[str, Member] = {}
        self.processes: dict[str, Process] = {}
        self.databases: dict[str, Database] = {}
        self.observer: Observer | None = None
        self.open_log: LogOpener = lambda name: None
        self.works_in_place = True
        self.clock = 0.0
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._serials = count()

    def random(self, size: int) -> bytes:
        return os.urandom(size)

    def now(self) -> float:
        return time.monotonic() + self.clock

    def date(self) -> float:
        return time.time() + self.clock

    def work_seconds(self) -> float:
        return 0.0

    def new_database(self, name: str) -> Database:
        return open_database(None)

    def transmit(self, sender: str, to: str, payload: bytes) -> None:
        if to in self.processes:
            self.after(0.0, partial(self.deliver, sender, self.processes[to], payload))

    def deliver(self, sender: str, to: Process, payload: bytes) -> None:
        if to.alive and self.observer is not None:
            self.observer(sender, to.address, payload)
        to.feed(Delivered(sender, payload))

    def announce(self) -> None:
        """Tell every process which agents it can reach."""
        for process in self.processes.values():
            self.after(0.0, partial(process.feed, PresenceChanged(tuple(sorted(self.members)))))

    def report(
        self, address: str, event: str, error: Exception | None, fields: Mapping[str, object]
    ) -> None:
        if error is not None:
            raise error

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.clock + seconds, next(self._serials), action))

    def advance(self, seconds: float = 0.0) -> None:
        """Run all that happens from now until then."""
        events, end = self._events, self.clock + seconds
        while events and events[0][0] <= end:
            self.clock, _, action = heapq.heappop(events)
            action()
        self.clock = end

    def database(self, name: str) -> Database:
        if name not in self.databases:
            self.databases[name] = self.new_database(name)
        return self.databases[name]

    def launch(self, name: str) -> None:
        """Start an agent, on the database and the roster that it had if it ran before."""
        database, roster = self.database(name), self.accepted.setdefault(name, self.roster)
        process = self.processes[name] = Process(self, name)
        settings, in_place = Settings(database).news(), self.works_in_place
        setup = Setup(
            name,
            self._keys_in(roster, name),
            roster,
            settings,
            _LIMITS,
            works_in_place=in_place,
            secret=self.secret(name),
        )
        self.members[name], process.handle = start_member(
            setup, database, Ledger(database), process, log=self.open_log(name)
        )
        process.driver = self.members[name].driver
        self._repeat(process, TICK_SECONDS, Ticked())
        if roster.schedule.seconds is not None:
            self._repeat(process, roster.schedule.seconds, IntervalElapsed())

    def launch_client(self, name: str) -> Process:
        process = Process(self, f"{name}/{next(self._serials)}")
        process.driver = Driver(process.address, process, str.encode, _LIMITS.transit_seconds)
        self.processes[process.address] = process
        self._repeat(process, TICK_SECONDS, Ticked())
        return process

    def _repeat(self, process: Process, seconds: float, event: Input) -> None:
        def fire() -> None:
            if process.alive:
                self.after(seconds, fire)
                process.feed(event)

        self.after(seconds, fire)

    def halt(self, address: str) -> None:
        process = self.processes.pop(address)
        process.alive = False
        process.driver.close()
        self.members.pop(address, None)

    def close(self) -> None:
        for address in list(self.processes):
            self.halt(address)
        for database in self.databases.values():
            database.close()

    def submission(self, party: str) -> Submission:
        data = Settings(self.database(party)).read().get(SUBMISSION)
        return decode(data, Submission) if data else Submission()

    def policy(self, party: str) -> Policy:
        data = Settings(self.database(party)).read().get(POLICY)
        return decode(data, Policy) if data else Policy()

    def submit(
        self,
        party: str,
        model: Model,
        weight: float | None = None,
        at_once: bool = False,
        inputs: Collection[str] | None = None,
    ) -> None:
        new = self._revised(party, self.policy(party), model, weight, inputs)
        self.change_settings(
            party, {SUBMISSION: encode(replace(new, at_once=new.at_once or at_once))}
        )

    def revise_policy(self, party: str, **changes: Any) -> None:
        policy = replace(
            self.policy(party).successor(self.submission(party), self.random), **changes
        )
        self.change_settings(
            party, {SUBMISSION: encode(self._revised(party, policy)), POLICY: encode(policy)}
        )

    def accept_parties(self, party: str) -> None:
        """As its operator would, for all that the convener's latest roster lists."""
        partners = [(name, self.roster.since(name) or 0) for name in self.roster.named("party")]
        submission = self._revised(party, self.policy(party), partners=partners)
        self.change_settings(party, {SUBMISSION: encode(submission)})

    def _revised(
        self,
        party: str,
        policy: Policy,
        model: Model | None = None,
        weight: float | None = None,
        inputs: Collection[str] | None = None,
        partners: Collection[tuple[str, int]] = (),
    ) -> Submission:
        old = self.submission(party)
        model = old.model() if model is None else model
        return revised(old, policy, partners, self.secret(party), model, model, weight, inputs)

    def secret(self, name: str) -> bytes:
        """It outlasts the member's keys and its database."""
        if name not in self._lasting_secrets:
            self._lasting_secrets[name] = self.random(32)
        return self._lasting_secrets[name]

    def change_settings(self, party: str, values: dict[str, bytes]) -> None:
        settings = Settings(self.database(party))
        with settings.changing():
            for key, value in values.items():
                settings.put(key, value)
        if party in self.processes:
            self.processes[party].feed(SettingsChanged(values))

    def sign(self, **changes: Any) -> None:
        """The convener makes the next roster. Nobody has it yet."""
        self.roster = self.roster.amended(**changes)

    def admit(self, name: str, role: MemberRole) -> None:
        """A member that is in the roster already gets new keys."""
        if name not in self.keys or self.roster.card(name):
            self.keys[name] = Keys.generate(self.random)
        card = self.keys[name].card(name, role)
        self._keys_of[card] = self.keys[name]
        members = {listed.name: listed for listed in self.roster.members}
        self.sign(members=tuple((members | {name: card}).values()))

    def dismiss(self, name: str) -> None:
        self.sign(members=tuple(card for card in self.roster.members if card.name != name))

    def _keys_in(self, roster: Roster, name: str) -> Keys:
        card = roster.card(name)
        return self._keys_of.get(card, self.keys[name]) if card else self.keys[name]

    def accept(self, name: str) -> None:
        """An agent takes the convener's latest roster."""
        if self.accepted.get(name, self.roster) is not self.roster:
            self.accepted[name] = self.roster
            if name in self.processes:
                self.processes[name].feed(RosterAccepted(self.roster, self.keys[name]))

    @property
    def agents(self) -> tuple[str, ...]:
        return self.roster.named(*AGENT_ROLES)
