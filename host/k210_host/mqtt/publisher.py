"""Sends the store's outbox to a broker, and keeps the retained topics true, however often the broker goes away."""

import json
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from threading import Event
from typing import TYPE_CHECKING, Any

import msgspec
from filelock import FileLock, Timeout
from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo, error_string
from paho.mqtt.reasoncodes import ReasonCode

from k210_host.base.errors import HostError
from k210_host.base.files import data_folder
from k210_host.base.label_names import folded
from k210_host.base.threads import in_background
from k210_host.mqtt import messages
from k210_host.mqtt.broker import Broker, parse_broker
from k210_host.mqtt.messages import OFFLINE, ONLINE, Share, ledger_topic

if TYPE_CHECKING:
    from k210_host.operations.watch import Watcher

_KEEPALIVE_S = 30
_ANSWER_S = 10
_POLL_S = 0.05
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 8.0
_FAREWELL_S = 6


def publishing(
    watcher: "Watcher", url: str, report: Callable[[str], None] = lambda _: None
) -> AbstractContextManager[None]:
    """`report` hears, from another thread, of each change in whether the broker can be reached."""
    publisher = _Publisher(watcher, parse_broker(url), report)
    return in_background(publisher.run, publisher.stop.set, _FAREWELL_S)


class _Publisher:
    def __init__(self, watcher: "Watcher", broker: Broker, report: Callable[[str], None]) -> None:
        self.stop = Event()
        self._watcher, self._store, self._broker, self._report = watcher, watcher.store, broker, report
        self._outbox = self._store.outbox(str(broker))
        self._id, self._trouble, self._retry_s = self._store.id, "", _FIRST_RETRY_S
        self._status_topic = ledger_topic(self._id, "status")
        ledger = self._store.ledger
        self._place = messages.digest(f"{platform.node()} {ledger.resolve() if ledger else self._id}")
        # Watchers that share a ledger share its outbox too.
        self._turn = FileLock(data_folder() / "mqtt" / f"{self._id}.lock", blocking=False)
        self._retained: dict[str, str] = {}
        self._others: dict[str, Share] = {}
        self._labels: dict[str, str] = {}
        """Of every food that a share has had, by its folded name."""

    def run(self) -> None:
        while True:
            is_last_try, client = self.stop.is_set(), self._broker.client()
            try:
                self._connect(client)
                self._serve(client)
                return
            except (OSError, HostError) as error:
                cause = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error
                self._tell(f"MQTT broker {self._broker}: {str(cause).rstrip('.')}. Events wait until it answers.")
            finally:
                if connection := client.socket():
                    connection.close()
            if is_last_try:
                return
            self.stop.wait(self._retry_s)
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

    def _tell(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._trouble = trouble
            self._report(trouble or f"MQTT broker {self._broker} answers again.")

    def _connect(self, client: Client) -> None:
        answers: list[ReasonCode] = []
        client.on_connect = lambda _client, _data, _flags, answer, _properties: answers.append(answer)
        client.on_message = self._hear
        client.will_set(self._status_topic, OFFLINE, qos=1, retain=True)
        client.connect(self._broker.host, self._broker.port, _KEEPALIVE_S)
        try:
            _wait(client, lambda: bool(answers))
        finally:
            if answers and answers[0].is_failure:
                raise ConnectionError(f"it refused us ({answers[0]}); check the user name and the password")
        # A broker that restarts may have forgotten all that it retained.
        self._retained, self._others = {}, {}
        client.subscribe([(ledger_topic("+", "stock"), 1), (self._status_topic, 1)])
        # The other ledgers' shares arrive before this is acknowledged, so that the first totals are whole.
        self._retain(client, {self._status_topic: ONLINE})

    def _serve(self, client: Client) -> None:
        sent_for = None
        while True:
            is_ending = self.stop.is_set()
            boards = {one.board_id: one.is_online and not is_ending for one in self._watcher.boards if one.board_id}
            state = (self._store.revision(), boards, dict(self._others), self._retained.get(self._status_topic))
            if state != sent_for or is_ending:
                self._retain(client, self._standing(boards))
                sent_for = state if self._send_events(client) else None
                self._tell("")
                self._retry_s = _FIRST_RETRY_S
            if is_ending:
                self._retain(client, {self._status_topic: OFFLINE})
                client.disconnect()
                return
            _step(client)

    def _standing(self, boards: Mapping[str, bool]) -> dict[str, str]:
        own = Share(self._place, {food.label: food.count for food in self._store.stock()})
        others = {ledger: share for ledger, share in self._others.items() if share.place != self._place}
        replaced = self._others.keys() - others.keys()
        standing = {self._status_topic: ONLINE, ledger_topic(self._id, "stock"): json.dumps(msgspec.to_builtins(own))}
        standing |= {ledger_topic(ledger, leaf): "" for ledger in replaced for leaf in ("stock", "status")}
        # A food that no ledger has any more is at zero, not at its last count.
        present = {folded(label): label for share in (own, *others.values()) for label in share.counts}
        self._labels |= present
        gone = {label: 0 for name, label in self._labels.items() if name not in present}
        standing |= messages.stock_messages({**others, self._id: Share(self._place, gone | own.counts)})
        for board, is_online in boards.items():
            standing |= messages.board_messages(board, is_online, self._id)
        return standing

    def _send_events(self, client: Client) -> bool:
        with suppress(Timeout), self._turn:
            while rows := self._outbox.unsent():
                sent = [client.publish(messages.event_topic(row["board"]), json.dumps(row), qos=1) for _, row in rows]
                try:
                    _wait_for(client, sent)
                finally:
                    if taken := next((at for at, one in enumerate(sent) if not _is_acknowledged(one)), len(sent)):
                        self._outbox.mark_sent(rows[taken - 1][0])
            return True
        return False

    def _retain(self, client: Client, wanted: Mapping[str, str]) -> None:
        changed = {topic: text for topic, text in wanted.items() if self._retained.get(topic) != text}
        self._retained |= changed
        _wait_for(client, [client.publish(topic, text, qos=1, retain=True) for topic, text in changed.items()])

    def _hear(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        if message.topic == self._status_topic:
            # The will of our own earlier connection may come late, and another watcher of this ledger may leave.
            self._retained[message.topic] = message.payload.decode(errors="replace")
            return
        self._others.pop(ledger := message.topic.split("/")[2], None)
        with suppress(ValueError, RecursionError):
            share = msgspec.json.decode(message.payload, type=Share)
            self._labels |= {folded(label): label for label in share.counts}
            if ledger != self._id:
                self._others[ledger] = share


def _is_acknowledged(message: MQTTMessageInfo) -> bool:
    return not message.rc and message.is_published()


def _wait_for(client: Client, sent: list[MQTTMessageInfo]) -> None:
    for message in sent:
        _wait(client, lambda: _is_acknowledged(message))  # noqa: B023


def _wait(client: Client, is_done: Callable[[], bool]) -> None:
    deadline_s = time.monotonic() + _ANSWER_S
    while not is_done():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"it has not answered for {_ANSWER_S} s")
        _step(client)


def _step(client: Client) -> None:
    if failure := client.loop(_POLL_S):
        raise ConnectionError(error_string(failure))
