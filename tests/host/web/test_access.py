import sys
from urllib.parse import urlsplit

import pytest

from k210_host.base.errors import InputError
from k210_host.base.files import data_folder
from k210_host.web.access import SECRET_NAME, parse_address
from support.pantry import book, page_without_board

# It needs the secret as a phone's address does, and nothing outside this PC can reach it.
ANOTHER_ADDRESS = "127.0.0.2:0"
READINGS = ("/api/stock", "/api/pantry", "/api/live", "/api/camera/0", "/api/pictures/1", "/static/page.js")
SET_MILK = ("/api/count", {"label": "milk", "count": 5})

needs_another_address = pytest.mark.skipif(sys.platform == "darwin", reason="macOS has one loopback address")


@pytest.fixture
def page():
    with page_without_board() as visitor:
        yield visitor


@pytest.mark.parametrize(
    ("text", "host", "is_private"),
    [
        ("8210", "127.0.0.1", True),
        ("LocalHost:8210", "localhost", True),
        ("[::1]:8210", "::1", True),
        ("0.0.0.0:8210", "0.0.0.0", False),
        ("0:8210", "0", False),
        ("[::]:8210", "::", False),
        ("192.168.1.5:8210", "192.168.1.5", False),
        ("localhost.example:8210", "localhost.example", False),
    ],
)
def test_only_this_pcs_own_address_goes_without_a_secret(text, host, is_private):
    assert (parse_address(text), parse_address(text).is_private) == ((host, 8210), is_private)


@pytest.mark.parametrize("text", ["", "web", ":80", "65536", "-1", "http://localhost:80", "a:b:80", "８０", "a..b:80"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(InputError, match="HOST:PORT"):
        parse_address(text)


def test_a_link_for_every_address_names_real_ones():
    links = parse_address("0.0.0.0:8210").links("abc")
    assert links[-1] == "http://127.0.0.1:8210/?key=abc" and not any("0.0.0.0" in link for link in links)


def test_a_busy_port_is_named(page):
    port = urlsplit(page.link).port
    with pytest.raises(InputError, match=f"port {port}"), page_without_board(str(port)):
        pass


def test_a_name_that_another_site_points_at_this_pc_is_refused(page):
    for host in ("other.example", "other.example:80", "localhost.other.example", "127.0.0.1.other.example:80"):
        assert {page.ask(path, Host=host).status for path in ("/", *READINGS)} == {403}
    assert page.ask("/api/stock", Host="localhost:1").status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_another_site_can_neither_read_nor_change(page, headers):
    assert {page.ask(path, **headers).status for path in READINGS} == {403}
    assert (page.ask(*SET_MILK, **headers).status, page.counts()) == (403, {})


def test_a_form_cannot_change_anything_even_from_a_browser_that_names_no_origin(page):
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
        assert page.ask(*SET_MILK, Content_Type=kind).status == 415
    assert (page.ask("/api/count?label=milk&count=5").status, page.counts()) == (405, {})


def test_another_site_may_link_to_the_page_but_not_frame_it(page):
    response = page.ask("/", Sec_Fetch_Site="cross-site")
    assert response.status == 200 and "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]


def test_only_the_pages_own_files_are_served(page):
    for path in ("/static/../access.py", "/static/..%2Faccess.py", "/static/..%5Caccess.py", "/stock.csv"):
        assert page.ask(path).status == 404


def test_a_large_request_is_refused_before_it_is_read(page):
    assert page.ask("/api/count", b"", Content_Length="70000").status == 413


@needs_another_address
def test_on_another_address_everything_needs_the_secret():
    with page_without_board(ANOTHER_ADDRESS) as page:
        book(page.store, "egg")
        secret = urlsplit(page.link).query.removeprefix("key=")
        assert len(secret) >= 22
        for query in ("", "?key=", f"?key={secret[:-1]}", f"?key={secret}x", "?key=%E5%AF%86"):
            refusals = [page.ask(path + query, Host="localhost") for path in ("/", *READINGS)]
            assert {(one.status, one.headers["Set-Cookie"]) for one in refusals} == {(401, None)}
        assert page.ask(*SET_MILK, Cookie="k210-pantry=").status == 401
        cookie = page.ask(f"/?key={secret}").headers["Set-Cookie"]
        assert "HttpOnly" in cookie and "SameSite=Lax" in cookie
        assert page.ask(*SET_MILK, Cookie=cookie.split(";")[0], Origin="http://other.example").status == 403
        assert b"egg" in page.ask("/api/stock", Cookie=cookie.split(";")[0]).data
        assert b"milk" not in page.ask("/api/stock", Authorization=f"Bearer {secret}").data
        assert page.ask(*SET_MILK, Authorization=f"Bearer {secret}").status == 200


@needs_another_address
def test_the_secret_lasts_until_its_file_is_deleted_or_emptied():
    def secret():
        with page_without_board(ANOTHER_ADDRESS) as page:
            return urlsplit(page.link).query

    first, file = secret(), data_folder() / SECRET_NAME
    assert secret() == first and (sys.platform == "win32" or file.stat().st_mode & 0o077 == 0)
    file.write_bytes(b"1\n")
    assert len(second := secret()) == len(first) and secret() == second != first
    file.unlink()
    assert secret() not in (first, second)
