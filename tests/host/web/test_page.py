"""The page in Chromium, on a virtual board that looks at a drawn counter."""

import os
from pathlib import Path

import pytest

from support.kitchen import Kitchen, photographed
from support.pantry import book, page_without_board

pytestmark = pytest.mark.posix

MARKUP = "<img src=x onerror=alert(1)>&amp;"


def card(page, name):
    return page.locator("#stock li").filter(has=page.get_by_text(name, exact=True))


def check_layout(page, name):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    if folder := os.environ.get("K210_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_a_day_in_the_kitchen(open_page, expect, screen):
    kitchen = Kitchen()
    with kitchen.watched() as visitor:
        page = open_page(visitor.link, screen)
        latest, bananas = page.locator("#events li").first, card(page, "banana").locator(".count")
        with kitchen.showing("banana"):
            expect(page.locator(".box")).to_contain_text("banana")
            expect(page.locator("#top li")).to_have_count(5)
            expect(page.locator("#picture")).not_to_have_js_property("naturalWidth", 0)
        kitchen.show("banana")
        expect(bananas).to_have_text("2")
        expect(card(page, "banana").locator("img")).not_to_have_js_property("naturalWidth", 0)
        page.get_by_role("button", name="Take out").click()
        expect(page.get_by_role("button", name="Take out")).to_have_attribute("aria-pressed", "true")
        kitchen.show("banana")
        expect(bananas).to_have_text("1")

        latest.get_by_role("button", name="Undo").click()
        expect(bananas).to_have_text("2")
        page.get_by_role("button", name="Stock in").click()
        expect(page.get_by_role("button", name="Stock in")).to_have_attribute("aria-pressed", "true")

        kitchen.show(kitchen.stranger)
        expect(page.locator("#unknown img")).to_have_count(1)
        check_layout(page, f"{screen}-unknown")
        page.locator("#unknown").get_by_role("button", name="Name it").click()
        page.locator("#name").fill("aubergine")
        page.locator("#zh").fill("茄子")
        page.get_by_role("button", name="Save as a new food").click()
        expect(page.locator(".lesson.taught")).to_contain_text("aubergine")
        kitchen.show(kitchen.stranger)
        expect(card(page, "aubergine").locator(".count")).to_have_text("2")
        expect(page.locator("#unknown li")).to_have_count(0)

        page.locator("#events li").nth(1).get_by_role("button", name="Change").click()
        page.locator("#name").fill("plum")
        page.locator("#save").click()
        expect(card(page, "plum").locator(".count")).to_have_text("1")
        expect(page.locator(".lesson.asking")).to_contain_text("aubergine")
        check_layout(page, f"{screen}-harm")
        page.get_by_role("button", name="Don't teach").click()
        page.get_by_role("button", name="Undo the lesson").click()
        expect(page.locator(".lesson.undone")).to_contain_text("aubergine")
        assert "aubergine" not in visitor.watcher.boards[0].settings.labels
        card(page, "banana").click()
        page.locator("#more").click()
        page.locator("#save").click()
        expect(bananas).to_have_text("3")
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#caption")).to_have_text("Counting is paused")

    expect(page.locator("#connection")).to_have_text("The PC does not answer")
    with kitchen.watched(visitor.link.split("/")[2]) as visitor:
        page.reload()
        page.get_by_role("button", name="中文").click()
        expect(page.locator("#caption")).to_have_text("计数已暂停")
        expect(page.locator("#stock b")).to_have_count(3)
        expect(card(page, "茄子").locator("img")).not_to_have_js_property("naturalWidth", 0)
        expect(page.locator("#events li.undone")).to_have_count(1)
        assert visitor.counts() == {"aubergine": 1, "banana": 3, "plum": 1}
        assert visitor.call("pantry")["lessons"] == []
        check_layout(page, f"{screen}-chinese")


def test_a_lesson_names_the_demos_foods_that_it_may_take(open_page, expect):
    with Kitchen().watched(keep_demo=False) as visitor:
        visitor.call("name", {"keys": [photographed(visitor, "banana", 0)], "label": "plantain", "zh": "大蕉"})
        page = open_page(visitor.link, "phone")
        warning = "These may be taken for plantain, unless you teach them too: banana."
        expect(page.locator(".lesson.asking")).to_contain_text(warning)
        check_layout(page, "look-alikes")
        page.get_by_role("button", name="Teach it anyway").click()
        page.get_by_role("button", name="中文").click()
        expect(page.locator(".lesson.taught")).to_contain_text("香蕉可能会被认成大蕉")


def test_labels_stay_text_and_a_phone_keeps_the_secret_out_of_sight(open_page, expect):
    with page_without_board("127.0.0.2:0") as visitor:
        book(visitor.store, MARKUP, "W" * 200)
        page = open_page(visitor.link, "phone", locale="zh-CN")
        card(page, MARKUP).click()
        expect(page.locator("#dialog-title")).to_have_text(f"{MARKUP}的数量")
        assert "key" not in page.url
        page.reload()
        expect(page.locator("#events b")).to_have_text(["W" * 200, MARKUP])
        assert page.locator("img[src=x]").count() == 0
        check_layout(page, "labels")
