import hashlib
from types import SimpleNamespace

from k210_firmware import k210_digest
from k210_host.bundle.settings import digest_of


class EarlyEngine:
    """MaixPy's before 0.5.1-130, where the hash unit stops after one block unless it is given the length."""

    def __init__(self, data=b""):
        self.digest = hashlib.sha256(data[:64]).digest

    def calculate_hard(self, data):
        return hashlib.sha256(data).digest()


def test_an_early_maixpy_gives_the_hosts_digest(monkeypatch):
    data = bytes(range(256)) * 100
    expected = digest_of(data)
    monkeypatch.setattr(k210_digest, "hashlib", SimpleNamespace(sha256=EarlyEngine))
    assert digest_of(data) == expected
