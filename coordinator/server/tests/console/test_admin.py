"""Each task changes the real cluster, and a dangerous one sends nothing until it is confirmed."""

import re

from playwright.sync_api import expect
from world import Cluster, Tab, until


def test_create_scale_in_roll_back_and_delete(cluster, tab):
    def shards():
        return cluster.api("GET", "/streams/made")["shardCount"]

    cluster.group("bystander", "g")
    tab.open("admin", task="create-stream")
    tab.field("Name").fill("not a name")
    tab.click("Create stream")
    expect(tab.page.get_by_role("alert")).to_contain_text("' ' is not allowed")
    tab.field("Name").fill(" made ")
    tab.field("Shards").fill("6")
    tab.click("Create stream")
    expect(tab.role("group", "Reply")).to_contain_text('"shardCount": 6')
    tab.sees("Created made. A primary has no replica")

    tab.click("Create group")
    tab.field("Stream").select_option("made")
    tab.field("Name").fill("readers")
    tab.field("Name").press("Enter")
    tab.sees("Created readers")

    tab.click("Scale")
    tab.field("New shard count").fill("4")
    expect(tab.figure("Shards")).to_have_text("6 → 4")
    before = tab.changes()
    tab.click("Scale in…")
    tab.confirm("Cancel")
    assert tab.changes() == before
    tab.click("Scale in…")
    tab.confirm("Scale in")
    tab.sees("HTTP 202")
    until("4 shards", lambda: shards() == 4)

    tab.click("Roll back")
    tab.sees("goes back from 4 to 6 shards")
    tab.click("Roll back…")
    tab.confirm("Roll back")
    until("6 shards", lambda: shards() == 6)
    tab.sees("There is no reshard to roll back")

    tab.click("Delete")
    tab.field("What").select_option(label="The whole stream")
    tab.click("Delete…")
    before = tab.changes()
    tab.field("Type made to confirm").fill("mad")
    tab.page.keyboard.press("Enter")
    expect(tab.dialog.get_by_role("button", name="Delete")).to_be_disabled()
    assert tab.changes() == before
    tab.page.keyboard.type("e\n")
    tab.sees("HTTP 200")
    assert "made" not in [it["streamPrefix"] for it in cluster.api("GET", "/streams")["streams"]]
    # It must not have moved on to another stream, ready for the next click.
    expect(tab.role("button", "Delete…")).to_have_count(0)


def test_a_seek_tells_its_effect_first_and_takes_the_time_in_the_browsers_zone(cluster, new_tab):
    def lag():
        return cluster.api("GET", "/streams/sought/groups/g/shards")["totalLag"]

    cluster.group("sought", "g")
    cluster.produce("sought", [b"x"] * 7)
    tab = new_tab(timezone_id="Asia/Seoul").open("admin", stream="sought", group="g", task="seek")
    tab.field("Move to").select_option("LATEST")
    tab.click("Seek…")
    expect(tab.dialog).to_contain_text("It gets 0 records again, and never gets 7 records")
    until("the lag from before", lambda: lag() == 7)
    tab.confirm("Seek")
    tab.sees("Moved g")
    until("no lag", lambda: lag() == 0)

    tab.field("Move to").select_option("TIME")
    tab.field("Time").fill("2001-01-01T09:00")
    tab.click("Seek…")
    expect(tab.dialog).to_contain_text("It gets 7 records again")
    expect(tab.dialog).to_contain_text('"time":"2001-01-01T00:00:00.000Z"')
    tab.confirm("Seek")
    until("the replay", lambda: lag() == 7)


def test_a_waiting_record_is_skipped_and_redriven(cluster, tab):
    cluster.group("again", "g", shards=1)
    cluster.produce("again", [b"once more"])
    tab.open("messages", stream="again", group="g").sees("Next")
    tab.page.locator("button.opener").click()
    tab.click("Skip…")
    tab.confirm("Skip record")
    tab.sees("Passed")
    tab.open("index", stream="again", group="g").click("Redrive…")
    tab.confirm("Redrive")
    tab.sees("No dead letters")
    expect(tab.figure("Lag")).to_have_text("1")


def test_rotating_the_token_key_ends_every_token(new_tab):
    own = Cluster()
    try:
        tab = new_tab(on=own).open("admin")
        tab.click("Rotate…")
        tab.field("Type rotate to confirm").fill("rotate")
        tab.confirm("Rotate")
        expect(tab.page).to_have_url(re.compile("sign-in"))
    finally:
        own.stop()


def test_settings_change_only_what_was_edited_and_a_risky_one_is_confirmed(cluster, tab):
    def settings():
        return cluster.api("GET", "/streams/tuned")["settings"]

    cluster.group("tuned", "g")
    before = settings()
    tab.open("admin", stream="tuned", task="settings")
    expect(tab.field("Min replicas")).to_have_value("auto")
    tab.field("Retention in seconds").fill("90")
    tab.click("Save")
    tab.sees("Updated tuned")
    assert settings() == before | {"retentionMs": 90_000}

    tab.field("Min replicas").select_option("0")
    tab.click("Save…")
    expect(tab.dialog).to_contain_text("lose acknowledged records")
    tab.confirm("Save")
    until("a fixed number", lambda: not settings()["minReplicasAuto"])


def test_autoscaling_is_turned_on_and_its_decisions_show(cluster: Cluster, tab: Tab) -> None:
    cluster.api("POST", "/streams/elastic", initialShardCount=1)
    tab.open("admin", stream="elastic", task="settings")
    tab.field("Autoscale").fill("2..4")
    tab.field("Target rate").fill("500")
    tab.click("Save")
    tab.sees("Updated elastic")
    settings = cluster.api("GET", "/streams/elastic")["settings"]
    assert (settings["autoscale"], settings["targetRate"]) == ("2..4", 500)
    until("a reshard into the range", lambda: cluster.api("GET", "/streams/elastic")["shardCount"] == 2)
    tab.open("index", stream="elastic")
    tab.sees("its range is 2..4")


def test_a_stream_is_created_packed_without_a_question_and_changed_to_packed_with_one(
    cluster: Cluster, tab: Tab
) -> None:
    def format_of(stream: str) -> str:
        return str(cluster.api("GET", f"/streams/{stream}")["settings"]["format"])

    tab.open("admin", task="create-stream")
    tab.field("Name").fill("dense")
    tab.field("Format").select_option("packed")
    tab.click("Create stream")
    tab.sees("Created dense")
    assert format_of("dense") == "packed"
    tab.open("index", stream="dense").sees("packed format")

    cluster.group("converted", "g", shards=1)
    tab.open("admin", stream="converted", task="settings")
    tab.field("Format").select_option("packed")
    tab.click("Save…")
    expect(tab.dialog).to_contain_text("release 0.1.0 will stop on this stream for good")
    assert format_of("converted") == "plain"
    tab.confirm("Save")
    tab.sees("Updated converted")
    cluster.produce("converted", [b"x"] * 500)

    tab.field("Format").select_option("plain")
    tab.click("Save")
    until("the change back", lambda: format_of("converted") == "plain")
    tab.open("index", stream="converted").sees("It may still hold packed batches")
