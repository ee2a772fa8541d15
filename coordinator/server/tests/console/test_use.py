"""Keyboard, themes, small windows, large streams and outages."""

import os
import re
import signal
import time

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from world import Cluster, until

VIOLATIONS = """axe.run({resultTypes: ["violations"]})
    .then((found) => found.violations.map((rule) => [rule.id, ...rule.nodes.map((node) => node.html)]))"""


def test_1024_shards_by_keyboard_while_updates_leave_focus_selection_and_scroll(cluster, new_tab):
    cluster.group("wide", "g", shards=1024)
    tab = new_tab(viewport={"width": 1280, "height": 500}).open("index", stream="wide", group="g")
    page, cells = tab.page, tab.page.locator("button.cell")
    expect(cells).to_have_count(1024)
    tab.role("button", "By Redis primary").press("Enter")
    expect(page.locator(".lane")).to_contain_text(
        cluster.env["RSC_REDIS"].removeprefix("redis://").strip("/")
    )
    for key in ["Tab", "End", "ArrowLeft", "ArrowUp", "ArrowDown"]:
        page.keyboard.press(key)
    expect(tab.role("group", "Chosen shard")).to_contain_text("wide:1022")

    expect(tab.figure("Lag")).to_have_text("0")
    page.get_by_text("wide:1022").select_text()
    cells.nth(1022).focus()
    place = "[document.activeElement.dataset.shard, getSelection().toString(), scrollY > 0]"
    before = page.evaluate(place)
    assert before == ["1022", "wide:1022", True]
    top = cells.nth(1022).bounding_box()["y"]
    # This also puts a notice above all else, as the group has no member.
    cluster.produce("wide", [b"x"] * 5)
    tab.sees("No consumer is running")
    assert page.evaluate(place) == before
    assert cells.nth(1022).bounding_box()["y"] == pytest.approx(top, abs=1)

    page.keyboard.press("Tab")
    expect(tab.role("link", "Browse its messages")).to_be_focused()
    cluster.api("DELETE", "/streams/wide")
    tab.sees("Cannot load the group")


def test_a_group_is_found_paused_and_resumed_without_a_pointer(cluster, tab):
    def tab_to(name):
        for _ in range(30):
            keys.press("Tab")
            if tab.page.evaluate("document.activeElement.textContent") == name:
                return keys.press("Enter")
        raise AssertionError(f"Tab does not reach {name}")

    cluster.group("keyed", "typists")
    keys = tab.open("index").page.keyboard
    tab.sees("keyed / typists")
    keys.type("/TYPIS")
    expect(tab.role("table", "Groups").locator("tbody tr")).to_have_count(1)
    tab_to("keyed / typists")
    tab.sees("Pause…")
    tab_to("Pause…")
    expect(tab.role("button", "Cancel")).to_be_focused()
    keys.press("Escape")
    expect(tab.role("button", "Pause…")).to_be_focused()
    assert tab.changes() == []
    keys.press("Enter")
    tab_to("Pause group")
    tab.sees("The group is paused")
    expect(tab.role("button", "Close")).to_be_focused()
    keys.press("Enter")
    tab_to("Resume…")
    tab_to("Resume group")
    expect(tab.dialog).to_contain_text("Resumed")
    assert not cluster.api("GET", "/streams/keyed/groups/typists")["paused"]


def test_a_dialog_stays_closed_or_open_whatever_comes_before_the_next_frame(cluster, tab):
    cluster.group("hasty", "g")
    tab.open("index", stream="hasty", group="g").click("Pause…")
    states = tab.page.evaluate("""async () => {
        const dialog = document.querySelector("dialog");
        const closed = new Promise((resolve) => dialog.addEventListener("close", resolve));
        dialog.close();
        dispatchEvent(new Event("popstate"));
        for (let turn = 0; turn < 5; turn++) await null;
        const afterUpdate = dialog.open;
        document.querySelector("header.heading button").click();
        await closed;
        await new Promise((resolve) => setTimeout(resolve));
        return [afterUpdate, document.querySelector("dialog")?.open];
    }""")
    assert states == [False, True]


def test_pages_are_accessible_and_fit_the_window_in_both_themes(cluster, new_tab):
    stream = "long" * 21
    cluster.group(stream, "g")
    cluster.produce(stream, [{"key": "k", "n": 1}])
    record = cluster.api("GET", f"/monitoring/streams/{stream}/messages")["records"][0]["recordId"]
    tab, stranger = new_tab(), new_tab(token="")
    for who, name, params, ready in [
        (stranger, "sign-in", {}, "Password"),
        (tab, "index", {"filter": "long"}, re.compile("No consumer is running.*Reachable")),
        (tab, "index", {"stream": stream, "group": "g", "shard": 0}, "No consumer is running"),
        (tab, "messages", {"stream": stream, "group": "g", "record": record}, "Skip…"),
        (tab, "admin", {"stream": stream, "task": "scale"}, "New shard count"),
    ]:
        who.open(name, **params).sees(ready)
        who.page.evaluate(Axe().axe_script)
        for scheme, width in [("light", 1280), ("dark", 380)]:
            who.page.emulate_media(color_scheme=scheme)
            who.page.set_viewport_size({"width": width, "height": 800})
            assert who.page.evaluate(VIOLATIONS) == [], (name, scheme)
            assert who.page.evaluate("document.documentElement.scrollWidth") <= width, name


def test_the_chosen_theme_overrides_the_systems_on_every_page(new_tab):
    tab = new_tab(color_scheme="dark").open("admin")
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(14, 16, 21)")
    tab.role("button", "Theme: Auto").click()
    tab.role("link", "Monitoring").click()
    expect(tab.role("button", "Theme: Light")).to_be_visible()
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")


@pytest.fixture
def doomed():
    cluster = Cluster("--processes")
    yield cluster
    cluster.stop()


def test_empty_loading_and_failing_states_say_what_they_are(new_tab, doomed):
    tab = new_tab(on=doomed)
    # The page's time stands still, so that no state passes before it has been seen.
    tab.page.clock.pause_at(time.time())
    held = []
    tab.page.route("**/v1/monitoring/overview*", lambda route: held.append(route), times=1)
    tab.open("index").sees("Loading the streams")
    expect(tab.role("region", "Raft nodes")).to_be_visible()
    until("the request", lambda: tab.page.title() and held)
    held[0].fulfill(status=502, body="<h1>Bad gateway</h1>")
    tab.sees("Cannot load the streams")
    tab.page.clock.resume()
    tab.sees("No streams yet")

    doomed.group("s", "g")
    tab.open("index", stream="s", group="g")
    expect(tab.figure("Lag")).to_have_text("0")
    tab.context.set_offline(True)
    tab.sees(re.compile(r"Not live: this is how things stood at \d\d:"))
    tab.click("Pause…")
    tab.confirm("Pause group")
    expect(tab.dialog).to_contain_text("may or may not have been made")
    tab.confirm("Close")
    tab.context.set_offline(False)
    expect(tab.page.get_by_role("alert")).to_have_count(0)

    os.kill(doomed.pids["Redis"], signal.SIGKILL)
    tab.sees("Redis cannot serve some shards")
    expect(tab.figure("Lag")).to_have_text("–")

    for node in ["coordinator 2", "coordinator 3"]:
        os.kill(doomed.pids[node], signal.SIGKILL)
    tab.open("index").sees("The cluster has no leader")
    expect(tab.role("table", "Raft nodes")).to_contain_text("Node 3")
