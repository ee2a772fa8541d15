"""The message explorer."""

import subprocess
from collections.abc import Callable

import pytest
from playwright.sync_api import expect
from world import Cluster, Tab


@pytest.fixture(scope="module")
def stored(cluster):
    """The records of a stream, newest first."""
    cluster.group("paged", "g", shards=3)
    cluster.produce("paged", [{"key": f"k{n}", "n": n} for n in range(60)])
    records = cluster.api("GET", "/monitoring/streams/paged/messages?limit=500")["records"]
    assert len(records) == 60
    return records


def shows(tab, records):
    expect(tab.role("table", "Records").locator("td:last-child")).to_have_text(
        [record["fields"][0]["value"] for record in records]
    )


def test_pages_run_both_ways_and_keep_their_place(tab, stored):
    tab.open("messages", stream="paged")
    shows(tab, stored[:25])
    expect(tab.role("button", "‹ Newer")).to_be_disabled()
    tab.click("Older ›")
    shows(tab, stored[25:50])
    tab.click("Older ›")
    shows(tab, stored[50:])
    expect(tab.role("button", "Older ›")).to_be_disabled()
    tab.click("‹ Newer")
    shows(tab, stored[25:50])
    tab.page.reload()
    shows(tab, stored[25:50])
    tab.page.go_back()
    shows(tab, stored[50:])
    tab.click("Oldest")
    shows(tab, stored[35:])
    tab.field("Shard").select_option("1")
    shows(tab, [it for it in stored if it["shardIndex"] == 1][:25])


def test_a_record_is_found_in_any_shard_and_a_key_leads_to_its_shard(cluster, tab, stored, tmp_path):
    wanted = next(it for it in stored if it["shardIndex"] == 2)
    tab.open("messages", stream="paged", group="g", shard=0)
    tab.field("Record id").fill(f" {wanted['recordId']} ")
    tab.field("Record id").press("Enter")
    found = [it for it in stored if it["recordId"] == wanted["recordId"]]
    shows(tab, found)
    expect(tab.role("table", "Records").locator("tbody tr").first).to_contain_text("Waiting")
    assert cluster.shell(tab.role("group", "cURL command").text_content(), tmp_path)["records"] == found

    for text, answer in [("1-1", "No record has this id"), ("nonsense", "Cannot load the records")]:
        tab.field("Record id").fill(text)
        tab.field("Record id").press("Enter")
        tab.sees(answer)

    tab.field("Key").fill(wanted["key"])
    tab.field("Key").press("Enter")
    shows(tab, [wanted])
    tab.click("Shard 2")
    expect(tab.field("Shard")).to_have_value("2")
    shows(tab, [wanted])


def test_a_key_leads_to_its_shard_from_before_a_reshard_too(cluster: Cluster, tab: Tab) -> None:
    cluster.group("moved", "g", shards=1)
    cluster.produce("moved", [{"key": "hello"}])
    cluster.api("POST", "/streams/moved/scale", targetShardCount=4)
    tab.open("messages", stream="moved", key="hello", shard=3)
    tab.sees("Shard 3 of 4, in moved:3. From before a reshard: Shard 0")
    tab.click("Shard 0")
    expect(tab.role("table", "Records")).to_contain_text("hello")


def test_a_column_is_resized_by_pointer_or_keyboard_and_stays_so(tab, stored):
    def width(column="Key"):
        return round(tab.page.locator("th", has_text=column).bounding_box()["width"])

    tab.open("messages", stream="paged").sees("All shards012")
    before, grip = width(), tab.role("separator", "Width of Key")
    grip.hover()
    tab.page.mouse.down()
    tab.page.mouse.move(grip.bounding_box()["x"] + 110, 300)
    tab.page.mouse.up()
    assert width() == before + 100
    grip.press("ArrowLeft")
    tab.page.reload()
    assert width() == before + 84
    grip.dblclick()
    assert width() == before

    before = width("Value")
    tab.role("separator", "Width of Value").press("ArrowRight")
    assert width("Value") == before + 16


def test_bytes_and_long_numbers_are_shown_exactly(cluster, tab):
    cluster.group("exact", "g", shards=1)
    binary, number, deep = b"\xff\x00\xfeAB", b'{"id":12345678901234567890,"a":[],"x":1.10}', b"[" * 9000
    cluster.produce("exact", [binary, number, deep + b"]" * 9000, b"x" * 200_000])
    tab.open("messages", stream="exact")
    rows, value = tab.page.locator("button.opener"), tab.role("group", "Value of payload")
    rows.nth(0).click()
    expect(value).to_contain_text("(cut short)")
    rows.nth(1).click()
    assert len(value.text_content()) < 30_000
    rows.nth(2).click()
    assert value.text_content() == '{\n  "id": 12345678901234567890,\n  "a": [],\n  "x": 1.10\n}'
    rows.nth(3).click()
    tab.page.reload()
    expect(value).to_contain_text("ff 00 fe 41 42")
    with tab.page.expect_download() as saved:
        tab.click("Save")
    assert saved.value.path().read_bytes() == binary


def test_a_packed_stream_is_searched_by_key_and_by_time(
    cluster: Cluster, new_tab: Callable[..., Tab]
) -> None:
    cluster.api("POST", "/streams/searched", initialShardCount=2, format="packed")
    cluster.produce("searched", [{"key": f"k{n % 5}", "n": n} for n in range(150)])
    records = cluster.api("GET", "/monitoring/streams/searched/messages?limit=500")["records"]
    wanted = [it for it in records if it["key"] == "k3"]
    assert len(wanted) == 30
    tab = new_tab(timezone_id="Asia/Tokyo").open("messages", stream="searched")
    tab.field("Key").fill("k3")
    tab.field("Key").press("Enter")
    shows(tab, wanted[:25])
    tab.click("Older ›")
    shows(tab, wanted[25:])
    tab.page.locator("button.opener").last.click()
    expect(tab.role("group", "Value of payload")).to_contain_text('"n": 3')

    tab.field("Until").fill("2020-01-01T09:00")
    tab.role("button", "Find: Time").click()
    tab.sees("No record matches")
    tab.page.reload()
    expect(tab.role("group", "cURL command")).to_contain_text("key=k3&until=2020-01-01T00%3A00%3A00.000Z")
    expect(tab.field("Until")).to_have_value("2020-01-01T09:00")
    tab.field("Until").fill("")
    tab.field("Since").fill("2020-01-01T09:00")
    tab.role("button", "Find: Time").click()
    shows(tab, wanted[:25])


def test_a_long_search_says_how_far_it_has_come_and_goes_on(cluster: Cluster, tab: Tab) -> None:
    cluster.api("POST", "/streams/long", initialShardCount=1, format="packed")
    cluster.produce("long", [{"key": "rare"}])
    cluster.produce("long", [b"x"] * 101_000)
    tab.open("messages", stream="long", key="rare").sees("The search has not reached the end")
    tab.sees("No match so far")
    # A slow machine needs more steps.
    while "rare" not in "".join(tab.page.locator("td").all_text_contents()):
        with tab.page.expect_response("**/messages?*cursor=*"):
            tab.click("Search on")
        expect(tab.role("table", "Records").or_(tab.role("button", "Search on"))).to_be_visible()
    expect(tab.page.locator("main")).not_to_contain_text("has not reached the end")


def test_a_damaged_batch_is_shown_with_the_reason(cluster: Cluster, tab: Tab) -> None:
    cluster.api("POST", "/streams/damaged", initialShardCount=1, format="packed")
    entry = ["XADD", "damaged:0", "5-1", "rsc:batch", "2 2 1", "rsc:data", "cut"]
    subprocess.run(["redis-cli", "-u", cluster.env["RSC_REDIS"], *entry], check=True)
    tab.open("messages", stream="damaged")
    expect(tab.role("table", "Records").locator("td:last-child")).to_have_text(["Damaged"] * 2)
    tab.page.locator("button.opener").first.click()
    tab.sees("The packed batch of the records 5-0 to 5-1 cannot be read: it is cut short")
