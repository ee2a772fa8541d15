"""A group's order, its slices and its held keys."""

import re
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Locator, expect
from world import REFUSES_POISON, Cluster, Tab, until

MARKUP = "<img src=x onerror=alert(1)>\u202e"


def press(tab: Tab, row: Locator, verb: str, result: str) -> None:
    row.get_by_role("button", name=f"{verb}…").click()
    tab.confirm(verb)
    expect(tab.dialog).to_contain_text(result)
    tab.confirm("Close")


def test_a_stuck_group_is_led_to_key_order_where_its_members_share_the_shard(
    cluster: Cluster, tab: Tab
) -> None:
    def group(name: str) -> dict[str, object]:
        return dict(cluster.api("GET", f"/streams/shared/groups/{name}"))

    cluster.group("shared", "g", shards=1)
    cluster.produce("shared", [{"key": "poison"}, *({"key": key} for key in range(20))])
    for member in ["ada", "bob"]:
        cluster.consume("shared", "g", member, REFUSES_POISON)
    tab.open("index", stream="shared", group="g").sees("it would hold up only its own key")
    tab.role("link", "Change order").first.click()
    tab.field("Order").select_option("key")
    tab.field("Lease in seconds").fill("900")
    tab.click("Save…")
    expect(tab.dialog).to_contain_text("only each key's records stay in order")
    assert group("g")["order"] == "shard"
    tab.confirm("Save")
    tab.sees("Updated g")
    assert (group("g")["order"], group("g")["memberLeaseMs"]) == ("key", 900_000)

    tab.open("index", stream="shared", group="g")
    expect(tab.figure("Lag")).to_have_text("1")
    for member in ["ada", "bob"]:
        row = tab.role("table", "Slices").locator("tr", has_text=member)
        expect(row).to_contain_text(re.compile(r"[0-9a-f]{4}-[0-9a-f]{4}.*Keeping up\d+%"))
    tab.click("Scale")
    tab.field("New shard count").fill("2")
    expect(tab.role("table", "Effect on groups")).to_contain_text("they share shards")

    tab.click("Create group")
    tab.field("Name").fill("h")
    tab.field("Order").select_option("key")
    tab.field("Name").press("Enter")
    tab.sees("Created h")
    assert group("h")["order"] == "key"


def test_held_keys_stay_text_and_are_retried_and_given_up(
    cluster: Cluster, new_tab: Callable[..., Tab], tmp_path: Path
) -> None:
    awake = tmp_path / "awake"
    naps = f'[ "$RSC_KEY" != later -o -e {awake} ] || {{ echo retry-after 3days >&2; exit 75; }}; '
    cluster.group("held", "g", shards=1, order="key")
    cluster.produce("held", [*[{"key": MARKUP, "is": "poison"}] * 3, {"key": "later"}, {"key": "fine"}])
    cluster.consume("held", "g", "ada", naps + REFUSES_POISON)

    reader = new_tab(cluster.user("onlooker", "READ")).open("index")
    expect(reader.role("region", "Needs attention")).to_contain_text("It holds 2 keys, with 4 records")
    reader.open("index", stream="held", group="g").sees("Failing")
    expect(reader.role("table", "Held keys").get_by_role("button")).to_have_count(0)

    tab = new_tab().open("index", stream="held", group="g")
    rows = tab.role("table", "Held keys").locator("tbody tr")
    failing, delayed = rows.filter(has_text="onerror"), rows.filter(has_text="later")
    expect(failing).to_contain_text(
        re.compile(r"^<img src=x onerror=alert\(1\)>\\u202e.*Failing.*cannot handle.*<img")
    )
    expect(delayed).to_contain_text(re.compile("Delayed.*in 3 days"))
    expect(tab.page.locator("main img")).to_have_count(0)

    awake.touch()
    press(tab, delayed, "Retry now", "It is due now")
    expect(delayed).to_have_count(0)
    press(tab, failing, "Give up first", "Made 1 dead letter. The key has 2 records left")
    press(tab, failing, "Give up all", "Made 2 dead letters. The key has 0 records left")
    tab.sees("No held keys")
    expect(tab.figure("Dead letters")).to_have_text("3")
    until("no lag", lambda: cluster.api("GET", "/streams/held/groups/g/shards")["totalLag"] == 0)
