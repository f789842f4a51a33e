"""A real Mosquitto broker on loopback, and a client that listens to it."""

import getpass
import socket
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from support.skips import program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it did not happen in time"
        time.sleep(0.05)
    return result


class Mosquitto:
    """With `persistent`, what it retains and what waits for a listener outlive a stop."""

    def __init__(self, folder, settings="allow_anonymous true", persistent=False):
        self.port, self._process = free_port(), None
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = folder / f"mosquitto-{self.port}.conf"
        kept = f"persistence true\npersistence_location {folder}/\n" * persistent
        self._config.write_text(
            f"user {getpass.getuser()}\nmax_queued_messages 0\n{kept}listener {self.port} 127.0.0.1\n{settings}\n"
        )

    def __enter__(self):
        self._process = subprocess.Popen([program("mosquitto"), "-c", self._config], stderr=subprocess.DEVNULL)
        until(self._is_listening)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()

    def _is_listening(self):
        assert self._process.poll() is None, f"mosquitto refused {self._config}"
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    @contextmanager
    def listener(self, prepare=lambda client: None):
        """Yields the list of messages heard. The broker keeps its session, if it keeps anything."""
        heard, subscribed = [], []
        client = Client(CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        client.on_connect = lambda client, _data, flags, *_: flags.session_present or client.subscribe("#", 1)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.on_message = lambda _client, _data, message: heard.append(message)
        client.reconnect_delay_set(0.1, 0.5)
        prepare(client)
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        try:
            until(lambda: subscribed)
            yield heard
        finally:
            client.disconnect()
            client.loop_stop()

    def retained(self):
        """What a newcomer is told, by topic."""
        clients = []
        with self.listener(clients.append) as heard:
            clients[0].publish("end", "", qos=1)
            until(lambda: any(message.topic == "end" for message in heard))
        return {message.topic: message.payload.decode() for message in heard if message.retain}
