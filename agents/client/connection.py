"""A connection to a running federation, from any member's home."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from threading import RLock
from time import monotonic
from typing import Any, TypeVar

import zmq

from ...inference.errors import CcbnetError, InvalidInput, Unavailable
from ...inference.query.answer import Answer
from ...inference.query.resolve import Request
from ...protocol.runtime.conversation import TICK_SECONDS, PeerSilent
from ...protocol.runtime.driver import Driver
from ...protocol.runtime.mailbox import Mailbox
from ...protocol.runtime.tasks import Role
from ...protocol.save.analyst import Analyst
from ...protocol.schemes import opener
from ..home.folder import Home
from ..home.logs import member_log
from ..link.host import LiveHost
from ..link.link import Event, Link, Presence, Received
from .acceptance import Acceptance
from .federated import Federated

T = TypeVar("T")

CONNECT_SECONDS = 5.0
_POLL_MS = 100


class Client(Federated):
    """Threads may share one, and then take turns. For parallel queries, connect several."""

    def __init__(self, home: Home) -> None:
        if home.role == "broker":
            raise InvalidInput(f"{home.name} is a broker: use the home of an analyst or an agent")
        super().__init__(Analyst(home.name, home.keys, home.roster, opener))
        self.home = home
        self._lock = RLock()
        self._acceptance = Acceptance(home)
        self.link = Link(home, client=True)
        host = LiveHost(self.link, _no_work, member_log(home, echo=False).event)
        self._driver = Driver(self.link.address, host, _no_work, home.config.limits.transit_seconds)

    def call(self, role: Callable[[Mailbox], Role[T]]) -> T:
        try:
            return self._call(role)
        except Unavailable as error:
            raise self.with_cause(error) from error.__cause__

    def unaccepted(self) -> list[str]:
        """What other operators have yet to accept."""
        with self._lock:
            online = self.link.online
            if self._acceptance.is_doubtful(online):
                with suppress(Unavailable):
                    self._call(partial(self._acceptance.ask, online))
            return self._acceptance.causes(online)

    def with_cause(self, error: Unavailable) -> Unavailable:
        if names := self.home.unaccepted_keys:
            causes = [f"{self.home.name} has yet to accept the new key of {', '.join(names)}"]
        elif self.home.standing.waiting is not None:
            causes = ["a new roster waits"]
        elif not (causes := self.unaccepted()):
            return error
        hint = f"; {'; '.join(causes)} (`ccbnet roster accept`), which may be why"
        return Unavailable(str(error).removesuffix(hint) + hint, error.member)

    def _call(self, role: Callable[[Mailbox], Role[T]]) -> T:
        with self._lock:
            if self.link.socket.closed:
                raise InvalidInput("this connection has been closed")
            self.wait_connected()
            driver, link = self._driver, self.link
            task = driver.start(role)
            try:
                with link.batch:
                    driver.run()
                due = monotonic() + TICK_SECONDS
                while not task.done:
                    if zmq.zmq_poll([(link.socket, zmq.POLLIN)], _POLL_MS):
                        link.read(1)
                        self._take(link.take_events())
                    else:
                        self._take(link.poll())
                    if monotonic() >= due:
                        self._take(link.poll())
                        driver.tick()
                        due = monotonic() + TICK_SECONDS
            finally:
                task.cancel(PeerSilent(driver.me, "gave up"))
            return task.result()

    def wait_connected(self, seconds: float = CONNECT_SECONDS) -> None:
        self.link.wait_ready(seconds, (self.analyst.lead,))
        self._take(self.link.take_events())

    def _take(self, events: list[Event]) -> None:
        with self.link.batch:
            for event in events:
                if type(event) is Received:
                    self._driver.deliver(event.sender, event.payload)
                elif isinstance(event, Presence):
                    self._driver.presence(event.online)
                else:
                    self.analyst.roster, self.analyst.keys = self.home.roster, self.home.keys
                    self._driver.me = self.link.address

    def _answer(self, requests: Sequence[Request | CcbnetError]) -> list[Answer | CcbnetError]:
        with self._lock:
            outcomes = super()._answer(requests)
            return [self.with_cause(o) if isinstance(o, Unavailable) else o for o in outcomes]

    def close(self) -> None:
        with self._lock:
            self.link.close()
            super().close()


def connect(home: str | os.PathLike[str]) -> Client:
    """Connect as the member whose home this is, and fetch what has been published to it."""
    client = Client(Home(home))
    try:
        client.call(client.analyst.refresh)
    except BaseException:
        client.close()
        raise
    client.vocabulary = client.analyst.vocabulary
    return client


def _no_work(*_: object) -> Any:
    raise Unavailable("a client runs no role that needs this")
