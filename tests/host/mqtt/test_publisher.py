import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import jinja2
import pytest

from k210_host.mqtt.publisher import publishing
from k210_host.stock.store import Store
from support.mosquitto import Mosquitto, until
from support.pantry import BOARD, book
from support.skips import program

pytestmark = pytest.mark.posix


@contextmanager
def pc(url, ledger="stock.csv"):
    """A store that is published, with one board."""
    with Store(Path(ledger)) as store:
        watcher = SimpleNamespace(store=store, boards=[SimpleNamespace(board_id=BOARD, is_online=True)], reports=[])
        with publishing(watcher, url, watcher.reports.append):
            yield watcher


def events(heard):
    return [json.loads(message.payload) for message in heard if message.topic.endswith("/event")]


def counts(broker):
    return {topic[11:]: int(text) for topic, text in broker.retained().items() if topic.startswith("k210/stock/")}


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


def test_events_have_the_ledgers_keys_and_counts_are_retained(broker):
    with broker.listener() as heard:
        with pc(broker.url) as watcher:
            book(watcher.store, "banana", "banana", "milk")
            book(watcher.store, "banana", direction="out")
        until(lambda: len(events(heard)) == 4)
    assert {message.topic for message in heard if message.topic.endswith("/event")} == {f"k210/{BOARD}/event"}
    assert [(one["label"], one["direction"]) for one in events(heard)][2:] == [("milk", "in"), ("banana", "out")]
    assert list(events(heard)[0]) == Path("stock.csv").read_text("utf-8-sig").splitlines()[0].split(",")
    assert counts(broker) == {"banana": 1, "milk": 1}
    assert not any(topic.endswith("/event") for topic in broker.retained())


def test_a_correction_changes_the_counts(broker):
    with pc(broker.url) as watcher:
        first, _ = book(watcher.store, "lemon", "lemon")
        until(lambda: counts(broker) == {"lemon": 2})
        watcher.store.name(first, "pear")
        watcher.store.set_count("lemon", 0)
        until(lambda: counts(broker) == {"lemon": 0, "pear": 1})


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_food_that_is_edited_out_of_the_ledger_is_at_zero(broker, is_watched):
    def edit(store):
        Path("stock.csv").write_bytes(Path("stock.csv").read_bytes().replace(b"lemon", b"fig"))
        store.sync()

    with pc(broker.url) as watcher:
        book(watcher.store, "lemon")
        until(lambda: counts(broker) == {"lemon": 1})
        if is_watched:
            edit(watcher.store)
    if not is_watched:
        with Store(Path("stock.csv")) as store:
            edit(store)
        with pc(broker.url):
            pass
    assert counts(broker) == {"lemon": 0, "fig": 1}


def test_a_label_cannot_leave_its_level_of_the_topic(broker):
    with pc(broker.url) as watcher:
        book(watcher.store, "a/b", "#", "c++ 2%", "青 椒")
    assert counts(broker) == {"a%2Fb": 1, "%23": 1, "c%2B%2B 2%25": 1, "青 椒": 1}


def test_nothing_is_lost_while_the_broker_is_away_nor_sent_twice(tmp_path):
    broker = Mosquitto(tmp_path)
    with pc(broker.url) as watcher:
        book(watcher.store, *["egg"] * 250)
        until(lambda: watcher.reports)
    assert "Events wait" in watcher.reports[0]
    with broker, broker.listener() as heard:
        for _ in range(2):
            with pc(broker.url) as watcher:
                book(watcher.store, "egg")
        until(lambda: len({one["event_id"] for one in events(heard)}) == 252)
        assert len(events(heard)) == 252


def test_a_broker_that_restarts_with_nothing_is_told_it_all_again(tmp_path):
    broker = Mosquitto(tmp_path)
    with pc(broker.url) as watcher:
        with broker:
            book(watcher.store, "egg")
            until(lambda: counts(broker) == {"egg": 1})
            before = broker.retained()
        with broker:
            until(lambda: broker.retained() == before)


def test_events_that_the_broker_did_not_acknowledge_are_sent_again(tmp_path):
    broker = Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 900")
    with broker, pc(broker.url) as watcher:
        book(watcher.store, "egg", id="b" * 1000 + "-1")
        until(lambda: watcher.reports)
        assert len(watcher.store.outbox(f"127.0.0.1:{broker.port}").unsent()) == 1


def test_the_counts_of_two_pcs_add_up_and_a_fresh_ledger_replaces_its_forerunner(broker):
    with pc(broker.url, "fridge.csv") as fridge, pc(broker.url, "cellar.csv") as cellar:
        book(fridge.store, "apple", "apple", "milk")
        book(cellar.store, "Apple", "potato")
        until(lambda: counts(broker).items() >= {"apple": 3, "milk": 1, "potato": 1}.items())
    for path in Path().glob("fridge*"):
        path.unlink()
    with pc(broker.url, "fridge.csv") as fridge:
        book(fridge.store, "apple")
    assert counts(broker).items() >= {"apple": 2, "milk": 0, "potato": 1}.items()


def test_availability_follows_the_board_and_the_watcher(broker):
    def statuses():
        return [text for topic, text in sorted(broker.retained().items()) if topic.endswith("/status")]

    with pc(broker.url) as watcher:
        until(lambda: statuses() == ["online", "online"])
        watcher.boards[0].is_online = False
        until(lambda: statuses() == ["offline", "online"])
        watcher.boards[0].is_online = True
    assert statuses() == ["offline", "offline"]


def test_home_assistant_can_follow_each_discovery_message(broker):
    with broker.listener() as heard, pc(broker.url) as watcher:
        book(watcher.store, "青椒/red", "{{ 1 }}")
        until(lambda: len(events(heard)) == 2 and len(counts(broker)) == 2)
        retained = broker.retained()
    configs = {topic: json.loads(text) for topic, text in retained.items() if topic.startswith("homeassistant/")}
    assert sorted(config["name"] for config in configs.values()) == ["Item", "{{ 1 }}", "青椒/red"]
    for topic, config in configs.items():
        assert re.fullmatch(r"homeassistant/(sensor|event)/([a-zA-Z0-9_-]+)/config", topic)[2] == config["unique_id"]
        assert config["device"]["identifiers"] and config["device"]["name"] and config["origin"]["name"]
        assert {retained[one["topic"]] for one in config["availability"]} == {"online"}
        if "/sensor/" in topic:
            assert retained[config["state_topic"]] == "1"
        else:
            row = next(json.loads(one.payload) for one in heard if one.topic == config["state_topic"])
            event = json.loads(jinja2.Template(config["value_template"]).render(value_json=row))
            assert (event["event_type"], event["label"]) == ("in", "青椒/red") and "in" in config["event_types"]


def test_a_password_and_tls_are_checked_and_the_password_is_never_repeated(tmp_path):
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("broker.pem")
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", "users", "me", "hunter#2"], check=True)
    settings = f"password_file {tmp_path}/users\ncertfile {tmp_path}/broker.pem\nkeyfile {tmp_path}/broker.pem"

    def log_in(client):
        client.tls_set("ca.pem")
        client.username_pw_set("me", "hunter#2")

    with Mosquitto(tmp_path, settings) as broker, broker.listener(log_in) as heard:
        for url, cause in {
            f"mqtts://me:hunter#2@127.0.0.1:{broker.port}": "certificate",
            f"mqtts://me:hunter#2@localhost:{broker.port}?ca=ca.pem": "not valid for 'localhost'",
            f"mqtts://me:hunter#3@127.0.0.1:{broker.port}?ca=ca.pem": "check the user name and the password",
        }.items():
            with pc(url) as watcher:
                book(watcher.store, "egg")
                until(lambda: watcher.reports)
            assert cause in watcher.reports[0] and "hunter" not in watcher.reports[0]
        assert not heard
        with pc(f"mqtts://me:hunter#2@127.0.0.1:{broker.port}?ca=ca.pem"):
            until(lambda: len(events(heard)) == 3)
    assert not any(b"hunter" in path.read_bytes() for path in tmp_path.rglob("stock*"))
