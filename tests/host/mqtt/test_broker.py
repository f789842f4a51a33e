import pytest

from k210_host.base.errors import InputError
from k210_host.mqtt.broker import parse_broker


@pytest.mark.parametrize(
    ("url", "read"),
    [
        ("mqtt://localhost", ("localhost", 1883, "", "", False)),
        ("MQTTS://localhost/", ("localhost", 8883, "", "", True)),
        ("mqtt://me@[::1]:99", ("::1", 99, "me", "", False)),
        ("mqtt://me:12#a/b?c@d:e@127.0.0.1:1884", ("127.0.0.1", 1884, "me", "12#a/b?c@d:e", False)),
        ("mqtt://a%40b:%E5%AF%86%25@localhost", ("localhost", 1883, "a@b", "密%", False)),
    ],
)
def test_a_url_is_read_as_it_was_meant(url, read):
    broker = parse_broker(url)
    assert (broker.host, broker.port, broker.user, broker.password, bool(broker.tls)) == read


@pytest.mark.parametrize(
    "url",
    [
        "me:hunter2@localhost",
        "http://me:hunter2@localhost",
        "mqtt://me:hunter2",
        "mqtt://me:hunter2@",
        "mqtt://:hunter2@localhost",
        "mqtt://me:hunter2@localhost:70000",
        "mqtt://me:hunter2@a..b",
        "mqtt://me:hunter2@localhost/topic",
        "mqtt://me:hunter2@localhost?ca=ca.pem",
        "mqtts://localhost?password=hunter2",
        "mqtts://me:hunter2@localhost?ca=absent.pem",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(InputError) as refusal:
        parse_broker(url)
    assert "hunter2" not in str(refusal.value)
