"""Users' text stays text, nothing is shown without a sign-in, and nobody is offered what they may not do."""

import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect
from world import REFUSES_POISON, until

# A member id may hold anything but `/` and control characters.
HOSTILE = "<img src=x onerror=alert(1)>'; touch pwned; '$(touch pwned)`touch pwned`\"\\ %2e?#{a,b}[1-2]!"
WRITERS_ONLY = re.compile(
    "Skip|Retry now|Give up|Settings|Change order|"
    "Evict|Pause|Resume|Redrive|Purge|Scale|Seek|Roll back|Create|Delete"
)


@pytest.fixture(scope="module", autouse=True)
def stuck(cluster):
    """A group with a dead letter, a stuck record and a waiting reshard, and hostile text in each."""
    cluster.group("odd", "g", shards=1)
    cluster.group("odd", "paused")
    cluster.api("POST", "/streams/odd/groups/paused/pause")
    cluster.produce("odd", [{"key": HOSTILE, "poison": "</pre><script>alert(2)</script>\u202e"}] * 2)
    first = cluster.api("GET", "/monitoring/streams/odd/messages")["records"][-1]["recordId"]
    cluster.api("POST", "/streams/odd/groups/g/skip", shardIndex=0, recordId=first, reason=HOSTILE)
    cluster.consume("odd", "g", HOSTILE, REFUSES_POISON)
    cluster.api("POST", "/streams/odd/scale", targetShardCount=2)


def tour(tab):
    """Visits each view of that group, once it shows all that it will."""
    tab.open("index", filter="odd").sees("A record has held shard 0")
    yield
    tab.open("index", stream="odd").sees(re.compile("A record has held shard 0.*Waiting for g", re.DOTALL))
    yield
    tab.open("index", stream="odd", group="paused").sees("The group is paused")
    yield
    tab.open("index", stream="odd", group="g", shard=0).sees(re.compile("Read record.*Operator", re.DOTALL))
    yield
    tab.click("Read record")
    tab.sees("It has held its shard")
    yield
    tab.open("admin", stream="odd").sees("May change")
    yield


def controls(tab):
    names = tab.page.locator("main :is(a, button)").all_text_contents()
    return {name for name in names if WRITERS_ONLY.search(name)}


def test_a_writer_sees_hostile_text_as_it_is_and_each_remedy(tab):
    shown, offered = [], set()
    for _ in tour(tab):
        assert tab.page.locator("main :is(img, script)").count() == 0
        shown.append(tab.page.locator("main").text_content())
        offered |= controls(tab)
    assert offered >= {"Skip…", "Evict…", "Pause…", "Resume…", "Purge…", "Scale", "Delete"}
    assert [HOSTILE in text for text in shown] == [True, True, False, True, True, False]
    assert "</pre><script>alert(2)</script>\\u202e" in shown[4]
    assert not any("\u202e" in text for text in shown)


def test_a_command_does_in_a_shell_what_the_console_does_and_holds_no_token(cluster, tab, tmp_path):
    tab.open("admin", task="create-stream")
    tab.field("Name").fill("by-curl")
    tab.field("Reason").fill(f"{HOSTILE}\u202e é")
    command = tab.role("group", "cURL command").text_content()
    tab.context.grant_permissions(["clipboard-read"])
    tab.click("Copy")
    assert tab.page.evaluate("navigator.clipboard.readText()") == command
    assert command.isascii()
    assert cluster.token not in tab.page.content()
    assert cluster.shell(command, tmp_path)["streamPrefix"] == "by-curl"

    with tab.page.expect_request(lambda it: it.method == "POST") as sent:
        tab.click("Create stream")
    tab.sees("HTTP 409")
    words = subprocess.check_output(["sh", "-c", command.replace("curl", r"printf '%s\0'", 1)], text=True)
    assert {sent.value.url, sent.value.post_data} <= set(words.split("\0"))
    assert sent.value.post_data_json["reason"] == f"{HOSTILE}\u202e é"

    cluster.api("POST", "/streams/by-curl/groups/g", memberLeaseMs=600_000)
    frozen = cluster.consume("by-curl", "g", HOSTILE)
    tab.open("index", stream="by-curl", group="g").sees("holding 12 shards")
    frozen.send_signal(signal.SIGSTOP)
    tab.page.locator(".notice", has_text="A member has gone silent").get_by_role("button").click()
    command = tab.role("group", "cURL command").text_content()
    assert cluster.shell(command, tmp_path).get("state") == "EMPTY"
    assert list(tmp_path.iterdir()) == []


def test_a_reader_is_offered_no_change(cluster, new_tab):
    reader = new_tab(cluster.user("reader", "READ"))
    assert set().union(*(controls(reader) for _ in tour(reader))) == set()
    reader.open("index", stream="odd", group="g").click("Read")
    expect(reader.dialog).to_contain_text("poison")
    reader.open("admin", stream="odd", task="delete").sees("No stream")
    assert controls(reader) == set()


def test_a_limited_user_is_offered_only_their_streams(cluster, new_tab):
    cluster.group("pay-in", "g")
    cluster.group("secret", "g")
    tab = new_tab(cluster.user("limited", "READ:odd", "WRITE:pay-*"))
    tab.open("index").sees("pay-in / g")
    assert tab.role("table", "Streams").get_by_role("link").all_text_contents() == ["odd", "pay-in"]
    expect(tab.role("table", "Raft nodes")).to_contain_text("Leader")
    tab.open("index", stream="odd", group="g").sees("Operator")
    assert controls(tab) == set()
    tab.open("index", stream="pay-in", group="g").sees("Pause…")
    tab.open("admin", task="scale")
    expect(tab.field("Stream").locator("option")).to_have_text(["pay-in"])

    member = new_tab(cluster.user("service", "MEMBER"))
    member.open("index").sees("Your user may read no stream")
    expect(member.role("link", "Messages")).to_have_count(0)


def test_one_sign_in_serves_every_page_and_a_link_keeps_its_place(cluster, new_tab):
    cluster.user("night", "READ")
    tab = new_tab(token="").open("index", stream="odd", group="g")
    tab.field("User name").fill("night")
    assert not [it for it in tab.requests if "/coord/" in it]
    tab.field("Password").fill("wrong")
    tab.click("Sign in")
    expect(tab.page.get_by_role("alert")).to_contain_text("Wrong user name or password")
    tab.field("Password").fill("secret")
    tab.click("Sign in")
    expect(tab.role("heading", "g")).to_be_visible()

    other = tab.context.new_page()
    other.goto(f"{cluster.url}/")
    other.get_by_role("button", name="Sign out night").click()
    expect(tab.page).to_have_url(re.compile("sign-in.html"))
    other.close()

    tab.field("User name").fill("night")
    tab.field("Password").fill("secret")
    tab.click("Sign in")
    expect(tab.role("heading", "g")).to_be_visible()
    cluster.api("DELETE", "/users/night")
    tab.sees("Your session has ended")


def test_a_sign_in_leads_only_into_the_console(cluster, tab):
    for elsewhere in [
        f"{cluster.url}/healthz",
        "../healthz",
        "javascript:alert(1)",
        "index.html/../../healthz",
    ]:
        tab.open("sign-in", next=elsewhere)
        expect(tab.page).to_have_url(f"{cluster.url}/console/index.html")


def test_the_policy_stops_inline_code_and_markup_and_the_tests_would_notice(tab):
    tab.open("admin").sees("May change")
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.page.evaluate("document.body.innerHTML = '<b>'")
    tab.page.evaluate("document.body.setAttribute('style', 'color: red')")
    until("the violation", lambda: any("Content Security Policy" in it for it in tab.breaches))
    tab.breaches.clear()


def test_every_file_is_embedded_as_it_is_and_has_the_policy(cluster):
    root = Path(__file__).parents[2] / "console"
    files = [it for it in root.rglob("*") if it.suffix in {".html", ".css", ".js", ".svg"}]
    assert files
    for file in files:
        with urllib.request.urlopen(f"{cluster.console}/{file.relative_to(root)}") as reply:
            assert reply.read() == file.read_bytes(), file
            policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert not re.search(r"unsafe|\*|:", policy)
