"""Turns roles into a state machine: an input goes in, and effects come out through the host.

The live agent, the simulator and replay differ only in their host.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ...inference.errors import Tampered, TooLarge
from .conversation import TICK_SECONDS, Abort, Conversation, PeerSilent, Probe, Pulse
from .effects import BYTES_PER_ENTRY, Effects
from .host import Host
from .mailbox import Mailbox, begin_conversation
from .tasks import Role, Task
from .wire import Envelope, Malformed, Message, decode, member_of

M = TypeVar("M", bound=Message)
T = TypeVar("T")
Service = Callable[[Mailbox, str, M], Role[None]]
Responder = Callable[[Mailbox, str, M], Role[Message]]

UNREAD_BYTES_PER_MEMBER = 1 << 30
_EARLY_SECONDS = 30.0
_LONGEST_LABEL = 200


class Driver(Effects):
    def __init__(
        self, me: str, host: Host, pair_key: Callable[[str], bytes], transit_seconds: int = 0
    ) -> None:
        super().__init__(me, host, pair_key)
        # Whose messages may wait for a conversation that has not reached this member yet.
        self.may_be_early: Callable[[str], bool] = lambda sender: False
        # On a slow link, a long message holds up the signs of life behind it.
        self._transit_seconds = transit_seconds
        self._services: dict[str, tuple[type[Any], Service[Any], float | None]] = {}

    @property
    def busy(self) -> int:
        """The conversations in which this member has a role, its standing duties included."""
        return sum(conversation.role is not None for conversation in self._conversations.values())

    def serve(self, kind: type[M], service: Service[M], patience: float | None = None) -> None:
        """Start `service(box, sender, message)` whenever such a message opens a conversation."""
        self._services[kind.__name__] = (kind, service, patience)
        self._can_be_opened = True

    def answer(self, kind: type[M], responder: Responder[M]) -> None:
        """Reply to `Mailbox.request` with what `responder(box, sender, message)` returns."""

        async def service(box: Mailbox, sender: str, message: M) -> None:
            box.send(sender, await responder(box, sender, message))

        self.responders[kind] = responder
        self.serve(kind, service)

    def start(self, role: Callable[[Mailbox], Role[T]], patience: float | None = None) -> Task[T]:
        """Begin a new conversation. The role first runs at the next `run`."""
        return begin_conversation(self, role, patience)

    def deliver(self, sender: str, payload: bytes) -> None:
        """Input: a message from an authenticated sender."""
        self._accept(sender, payload)
        self.run()

    def tick(self) -> None:
        """Input: `TICK_SECONDS` have passed."""
        self._clock += TICK_SECONDS
        for due, alarm in self._alarms:
            if due <= self._clock:
                alarm.resolve(None)
        self._alarms = [entry for entry in self._alarms if not entry[1].done]
        for conversation in list(self._conversations.values()):
            for address in conversation.tick(self.me, self._transit_seconds):
                self.post(address, conversation.id, "", Probe())
            if (
                conversation.role is None
                and conversation.age > _EARLY_SECONDS + self._transit_seconds
            ):
                self._forget(conversation)
        self.run()

    def presence(self, online: frozenset[str]) -> None:
        """Input: the agents that the broker can reach."""
        left, self.online = self.online - online - {self.me}, online
        for conversation in list(self._conversations.values()):
            for address in sorted(left.intersection(conversation.peers)):
                conversation.lose(address, PeerSilent(address, "is offline"))
        self.run()

    def finish(self, job: int, result: Any = None, error: Exception | None = None) -> None:
        """Input: submitted work is done."""
        future = self._jobs.pop(job)
        if error is None:
            future.resolve(result)
        else:
            future.fail(error)
        self.run()

    def run(self) -> None:
        """Step every role that can move, until all are waiting."""
        while self._ready or self._own_mail:
            if self._ready:
                self._ready.popleft().step()
            else:
                self._accept(self.me, self._own_mail.popleft())

    def hang_up(self, error: Exception) -> None:
        """End every conversation with others, and drop the messages that came early."""
        for conversation in list(self._conversations.values()):
            if conversation.id not in self._conversations or not conversation.peers:
                continue
            if conversation.role is None:
                self._end(conversation, error)
            else:
                conversation.role.cancel(error)

    def close(self) -> None:
        """End every role where it stands. Nobody is told, as in a crash."""
        conversations = list(self._conversations.values())
        for conversation in conversations:
            conversation.peers.clear()
        while conversations or self._ready:
            task = conversations.pop().role if conversations else self._ready.pop()
            if task is not None:
                task.cancel(PeerSilent(self.me, "has stopped"))

    def _accept(self, sender: str, payload: bytes) -> None:
        try:
            envelope = decode(payload, Envelope)
            labels = len(envelope.conversation) + len(envelope.scope) + len(envelope.kind)
            if labels > _LONGEST_LABEL:
                raise Malformed("labels too long")
            if envelope.kind in ("Probe", "Pulse", "Abort"):
                self._control(sender, envelope)
            elif envelope.conversation not in self._ended:
                self._file(sender, envelope)
        except Malformed:
            self.host.report("malformed message", sender=member_of(sender))

    def _control(self, sender: str, envelope: Envelope) -> None:
        conversation = self._conversations.get(envelope.conversation)
        peer = conversation.peers.get(sender) if conversation else None
        if envelope.kind == "Probe":
            taking_part = conversation is not None and conversation.role is not None
            pulse = Pulse(taking_part, peer.sent if peer else 0)
            self.post(sender, envelope.conversation, "", pulse)
        elif conversation is None or peer is None:
            return
        elif envelope.kind == "Pulse":
            conversation.take_pulse(sender, decode(envelope.body, Pulse), self._transit_seconds)
        else:
            error = _error_from(sender, decode(envelope.body, Abort))
            conversation.lose(sender, error)
            if conversation.role is not None and sender == conversation.opener:
                conversation.role.cancel(error)

    def _file(self, sender: str, envelope: Envelope) -> None:
        conversation = self._conversations.get(envelope.conversation)
        if conversation is None or conversation.role is None:
            if envelope.kind in self._services and not envelope.scope:
                self._open(conversation or Conversation(envelope.conversation), sender, envelope)
                return
            if not self.may_be_early(sender):
                return
        key = (envelope.scope, envelope.kind, sender)
        if conversation is not None and key in conversation.inbox:
            return
        size = len(envelope.body) + BYTES_PER_ENTRY
        if self._unread[member_of(sender)] + size > UNREAD_BYTES_PER_MEMBER:
            self.host.report("too many unread messages", sender=member_of(sender))
            return
        if conversation is None:
            conversation = Conversation(envelope.conversation)
            self._conversations[conversation.id] = conversation
        elif sender not in conversation.peers and not self.may_be_early(sender):
            return
        self._unread[member_of(sender)] += size
        conversation.inbox[key] = envelope.body
        peer = conversation.peer(sender)
        peer.received += 1
        peer.heard()
        arrival = conversation.waits.pop(key, None)
        if arrival is not None:
            arrival.resolve(None)

    def _open(self, conversation: Conversation, sender: str, envelope: Envelope) -> None:
        kind, service, patience = self._services[envelope.kind]
        message = decode(envelope.body, kind)
        conversation.opener = sender
        conversation.inbox["", envelope.kind, sender] = None
        conversation.peer(sender).received += 1
        self.begin(conversation, service(Mailbox(self, conversation), sender, message), patience)


def _error_from(sender: str, abort: Abort) -> Exception:
    culprit = abort.culprit[:_LONGEST_LABEL]
    if abort.kind == TooLarge.kind:
        return TooLarge(f"the work is past a limit of {culprit}")
    if abort.kind == Tampered.kind:
        return Tampered.between(culprit)
    if culprit != member_of(sender):
        return PeerSilent(culprit, "did not answer")
    return PeerSilent(sender, f"gave up ({abort.kind[:_LONGEST_LABEL]})")
