"""What a group's page makes of its figures."""

from playwright.sync_api import expect
from world import Cluster, Tab


def test_a_slow_group_is_behind_or_catching_up(cluster, tab):
    def slow(detail):
        detail["stream"] |= {"producedPerSecond": 100}
        detail["group"] |= {"obstacles": [], "state": "STABLE", "lag": 6000, "ownedShards": 2} | figures

    cluster.group("slow", "g")
    figures = {}
    tab.alter("**/groups/g/shards*", slow)
    tab.open("index", stream="slow", group="g")
    for age, pace, members, status, told in [
        (29_999, 40, 1, "Healthy", "6,000"),
        (30_000, 40, 1, "Behind", "It handles 40/s, and 100/s arrive. It has 1 member, and more would"),
        (30_000, 100, 2, "Behind", "Order the group by key"),
        (30_000, 120, 2, "Catching up", "At that pace it needs 5 min more"),
        (30_000, None, 2, "Behind", "Its pace is not known yet"),
    ]:
        figures = {"lagMs": age, "consumedPerSecond": pace, "memberCount": members}
        # As on coming back to the tab, which saves the wait for the next poll.
        tab.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        tab.sees(told)
        expect(tab.page.locator(".heading .badge")).to_have_text(status)


def test_the_map_has_a_lane_for_each_primary_and_the_arrows_cross_them(cluster, tab):
    def spread(detail):
        detail["primaries"] = [{"address": it} for it in ["a:1", "b:1", "idle:1"]]
        for shard, primary in zip(detail["shards"], ["a:1", "b:1", "a:1", "b:1", None], strict=True):
            shard["primary"] = primary

    cluster.group("spread", "g", shards=5)
    tab.alter("**/groups/g/shards*", spread)
    tab.open("index", stream="spread", group="g", map="primary")
    for lane, shards in {"a:1": "02", "b:1": "13", "idle:1": "", "Primary unknown": "4"}.items():
        expect(tab.role("group", lane).locator(".cells")).to_have_text(shards)
    tab.page.locator("[data-shard='2']").click()
    for key, shard in [("ArrowDown", 3), ("ArrowDown", 4), ("ArrowUp", 1)]:
        tab.page.keyboard.press(key)
        expect(tab.role("group", "Chosen shard")).to_contain_text(f"spread:{shard}")


def test_dead_letters_come_in_pages_and_an_emptied_page_says_so(cluster, tab):
    cluster.group("dead", "g")
    cluster.produce("dead", [{"key": f"k{n}"} for n in range(26)])
    cluster.consume("dead", "g", "refuser", "exit 65")
    keys = tab.open("index", stream="dead", group="g").role("table", "Dead letters").locator(".clipped")
    expect(tab.figure("Dead letters")).to_have_text("26")
    listed = [it["key"] for it in cluster.api("GET", "/streams/dead/groups/g/dead-letters")["letters"]]
    expect(keys).to_have_text(listed[:25])
    tab.click("Next page")
    expect(keys).to_have_text(listed[25:])
    tab.click("Purge…")
    tab.confirm("Purge")
    tab.sees("The others are on earlier pages")
    tab.confirm("Close")
    tab.click("First page")
    expect(keys).to_have_text(listed[:25])


def test_a_member_that_reads_redis_itself_is_named_wherever_order_matters(cluster: Cluster, tab: Tab) -> None:
    cluster.group("mixed", "g")
    capacity = {"runtimeMaxConcurrency": 1, "availableConcurrency": 1}
    join = {"protocolVersion": 1, "requestId": "1", "memberId": "py", "memberEpoch": 0, "metadataVersion": 0}
    path = "/streams/mixed/groups/g/members/py/heartbeat"
    cluster.api("POST", path, **join, runtimeConsumerCapacity=capacity, ownedShards=[])
    tab.open("index", stream="mixed", group="g").sees("Member py reads Redis itself")
    expect(tab.role("table", "Members")).to_contain_text("1, reads Redis itself")
    tab.open("index", stream="mixed").sees("no key order across reshards")
    tab.open("admin", stream="mixed", task="scale").field("New shard count").fill("4")
    tab.sees("g has no key order across reshards")
