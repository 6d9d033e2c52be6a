"""A world in which things go wrong: messages, links, processes and disks, all from one seed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from random import Random
from traceback import format_exception
from typing import Any, NamedTuple

from ...agents.recording.inputs import PresenceChanged
from ...agents.recording.tape import Sent
from ...agents.recording.transcript import describe
from ...protocol.epoch.settings import POLICY
from ...protocol.identity.keys import Card, MemberRole
from ...protocol.identity.roster import Roster
from ...protocol.runtime.wire import Envelope, decode, encode, member_of
from ...store.database import Database, empty_image, open_database
from ...store.faults import DiskTrouble
from ...store.ledger import Ledger
from .world import Process, World

Trace = Callable[[str], None]

_LATENCY_SECONDS = 0.01
_LONG_DELAY_SECONDS = 2.0
_CHEATING = 0.1
_SEATS_MESSAGES = ("MaskedTerms", "ConflictBits", "Answers", "Ask", "Proposal", "Endorsement")
_EARLY_SYNC = 0.2  # the chance that a commit reaches the disk without being asked to


class Weather(NamedTuple):
    """The chance of each mishap, for each message or piece of work. Any two may change places."""

    loss: float = 0.0
    duplication: float = 0.0
    long_delay: float = 0.0
    slow_work: float = 0.0


class Backup(NamedTuple):
    image: bytes
    roster: Roster


class Disk(Database):
    """A database in memory that knows what of it would survive a power cut."""

    def __init__(self, image: bytes, on_commit: Callable[["Disk", bool], None]) -> None:
        super().__init__(open_database(None, image).conn)
        self.synced = image
        self.is_full = False
        self._on_commit = on_commit

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[None]:
        if self.is_full:
            raise DiskTrouble(self.name, "its disk is full")
        with super().transaction(durable):
            yield
        self._on_commit(self, durable)


class FaultyWorld(World):
    """Its keys and masks come from the seed, so it is for made-up models only."""

    def __init__(
        self, seed: int, roles: Mapping[str, MemberRole], committee: tuple[str, ...], **terms: Any
    ) -> None:
        self._secrets = Random(f"secrets {seed}")
        self._luck = Random(f"network {seed}")
        super().__init__(roles, committee, **terms)
        self.weather = Weather()
        self.trace: Trace | None = None
        self.on_sync: Callable[[Database], None] = lambda database: None
        self.on_report: Callable[[str, str], None] = lambda address, event: None
        self.faults: list[str] = []  # what no member should ever have to report
        self.crashes = 0
        self.cheater: str | None = None  # alters what it sends, whenever it has one of four seats
        self.cheats = 0
        # Links that are down, and whether presence shows it.
        self.cuts: dict[frozenset[str], bool] = {}
        self._fuses: dict[str, tuple[int, Callable[[], None]]] = {}
        self._told_until: dict[Process, tuple[float, tuple[str, ...]]] = {}

    def say(self, text: str) -> None:
        if self.trace is not None:
            self.trace(f"{self.clock:9.3f}  {text}")

    def random(self, size: int) -> bytes:
        return self._secrets.randbytes(size)

    def now(self) -> float:
        return self.clock

    date = now

    def work_seconds(self) -> float:
        slow = self._luck.random() < self.weather.slow_work
        return self._luck.expovariate(1 / (_LONG_DELAY_SECONDS if slow else _LATENCY_SECONDS))

    def _delay(self) -> float:
        late = self._luck.random() < self.weather.long_delay
        return self._luck.expovariate(1 / (_LONG_DELAY_SECONDS if late else _LATENCY_SECONDS))

    def report(
        self, address: str, event: str, error: Exception | None, fields: Mapping[str, object]
    ) -> None:
        self.say(f"{address} logs: {event} {dict(fields)}")
        self.on_report(address, event)
        if isinstance(error, DiskTrouble):
            return
        if error is not None or (event == "malformed message" and not self.cheats):
            details = "".join(format_exception(error)) if error else str(fields)
            self.faults.append(f"{address} reported: {event}\n{details}")

    def transmit(self, sender: str, to: str, payload: bytes) -> None:
        luck, weather = self._luck.random(), self.weather
        copies = 0 if luck < weather.loss else 2 if luck > 1 - weather.duplication else 1
        if to not in self.processes or not self._linked(sender, to):
            copies = 0
        if sender == self.cheater and self._luck.random() < _CHEATING:
            payload = self._falsified(sender, payload)
        if self.trace is not None:
            self.say(describe(sender, Sent(to, payload)) + (" lost", "", " twice")[copies])
        for _ in range(copies):
            sealed_for = self._cards(sender, sender, to)
            arrive = partial(self._arrive, sender, self.processes[to], payload, sealed_for)
            self.after(self._delay(), arrive)
        self._burn(sender)

    def _falsified(self, sender: str, payload: bytes) -> bytes:
        """With one bit flipped, most often in a share."""
        envelope = decode(payload, Envelope)
        committees = [tuple(roster.seats) for roster in (self.roster, *self.accepted.values())]
        # An analyst with an older roster may still be served by an epoch of three.
        committees += [s.epoch.seats for s in self.members[sender].context.epochs.in_use()]
        if envelope.kind not in _SEATS_MESSAGES or min(map(len, committees)) < 4:
            return payload
        self.say(f"{sender} cheats")
        self.cheats += 1
        return payload[: -len(envelope.body)] + self._flipped(bytes(envelope.body))

    def _arrive(self, sender: str, to: Process, payload: bytes, sealed_for: object) -> None:
        """A link cannot open what was sealed under keys that it has since replaced."""
        if sealed_for == self._cards(to.address, sender, to.address):
            self.deliver(sender, to, payload)

    def _cards(self, knower: str, *addresses: str) -> list[Card | None]:
        roster = self.accepted.get(member_of(knower), self.roster)
        return [roster.card(member_of(address)) for address in addresses]

    def _linked(self, one: str, other: str) -> bool:
        one, other = member_of(one), member_of(other)
        if self.cuts and frozenset((one, other)) in self.cuts:
            return False
        return self._trusts(one, other) and self._trusts(other, one)

    def _trusts(self, one: str, other: str) -> bool:
        """Whether the one knows the other, by the keys that the other uses."""
        card = self.accepted.get(one, self.roster).card(other)
        return card is not None and card == self.accepted.get(other, self.roster).card(other)

    def announce(self) -> None:
        """Each process hears in its own time, but in order."""
        for process in self.processes.values():
            online = self.online_for(member_of(process.address))
            until, told = self._told_until.get(process, (0.0, ()))
            if online != told:
                until = max(until + 1e-6, self.clock + self._delay())
                self._told_until[process] = until, online
                self.after(until - self.clock, partial(process.feed, PresenceChanged(online)))

    def online_for(self, name: str) -> tuple[str, ...]:
        return tuple(
            other
            for other in sorted(self.members)
            if self._trusts(name, other) and not self.cuts.get(frozenset((name, other)))
        )

    def accept(self, name: str) -> None:
        if self.accepted.get(name, self.roster) is not self.roster:
            self.say(f"{name} accepts roster {self.roster.serial}")
            self.disk(name).is_full = False
            super().accept(name)
            self.announce()

    def new_database(self, name: str, image: bytes | None = None) -> Disk:
        return Disk(image or empty_image(), partial(self._committed, name))

    def disk(self, name: str) -> Disk:
        disk = self.database(name)
        assert isinstance(disk, Disk)
        return disk

    def _committed(self, name: str, disk: Disk, durable: bool) -> None:
        if disk is not self.databases[name]:
            return  # a process that is already dead
        if durable or self._luck.random() < _EARLY_SYNC:
            disk.synced = disk.conn.serialize()
        if durable:
            self.on_sync(disk)
        self._burn(name)

    def change_settings(self, party: str, values: dict[str, bytes]) -> None:
        self.disk(party).is_full = False  # its operator sees to that first
        super().change_settings(party, values)

    def damage_share(self, name: str) -> None:
        conn = self.disk(name).conn
        if rows := conn.execute("SELECT rowid, data FROM vault WHERE length(data)").fetchall():
            self.say(f"a bit flips in a share of {name}")
            row, data = self._luck.choice(rows)
            conn.execute("UPDATE vault SET data = ? WHERE rowid = ?", (self._flipped(data), row))

    def _flipped(self, data: bytes) -> bytes:
        flipped = bytearray(data)
        flipped[self._luck.randrange(len(data))] ^= 1 << self._luck.randrange(8)
        return bytes(flipped)

    def light_fuse(self, name: str, effects: int, blow: Callable[[], None]) -> None:
        """Call `blow` right after that many more messages and commits, in mid-step."""
        self._fuses[name] = effects, blow

    def put_out_fuses(self) -> None:
        self._fuses.clear()

    def _burn(self, name: str) -> None:
        if name in self._fuses and name in self.members:
            left, blow = self._fuses.pop(name)
            if left > 1:
                self._fuses[name] = left - 1, blow
            else:
                blow()

    def crash(self, name: str, power_cut: bool = False) -> None:
        """The process may be in mid-step, so it runs on for a moment, cut off from everything."""
        self.say(f"{name} {'loses power' if power_cut else 'is killed'}")
        self.crashes += 1
        disk = self.disk(name)
        process = self.processes.pop(name)
        process.alive = False
        del self.members[name]
        self.databases[name] = self.new_database(
            name, disk.synced if power_cut else disk.conn.serialize()
        )
        self.disk(name).synced = disk.synced
        self.after(0.0, process.driver.close)
        self.after(0.0, disk.close)
        self.announce()

    def start(self, name: str) -> None:
        if name not in self.members:
            self.say(f"{name} starts")
            self.launch(name)
            self.announce()

    def back_up(self, name: str) -> Backup:
        return Backup(self.disk(name).conn.serialize(), self.accepted[name])

    def wipe(self, name: str) -> None:
        self.roll_back(name, Backup(empty_image(), self.accepted[name]))

    def restore(self, name: str, backup: Backup) -> None:
        """As the command does."""
        self.roll_back(name, backup)
        if self.policy(name).revision:
            policy, submission, ledger = (
                self.policy(name),
                self.submission(name),
                Ledger(self.disk(name)),
            )
            for analyst, grant in policy.grants.items():
                ledger.write_off(analyst, grant, submission.model().nodes)
            policy = (
                policy.successor(submission, self.random).unpublished().written_off(self.date())
            )
            self.change_settings(name, {POLICY: encode(policy)})

    def roll_back(self, name: str, backup: Backup) -> None:
        if name in self.members:
            self.crash(name)
        self.say(f"{name} gets an older disk, or an empty one")
        self.databases.pop(name).close()
        self.databases[name] = self.new_database(name, backup.image)
        self.accepted[name] = backup.roster

    def close(self) -> None:
        for process in self.processes.values():
            process.alive = False
        self.advance()
        super().close()
