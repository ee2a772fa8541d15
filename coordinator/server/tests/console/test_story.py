"""A night on call, with the console alone."""

import re

from playwright.sync_api import expect
from world import REFUSES_POISON, until


def heights(tab):
    """The points of the plot of lag, from its top at 0 to no lag at 100."""
    line = tab.role("region", "Lag").locator("path.line").get_attribute("d")
    return [float(it) for it in re.findall(r" ([\d.]+)", line)]


def test_find_a_stuck_consumer_read_its_record_skip_it_scale_and_watch_the_lag_fall(cluster, new_tab):
    cluster.group("flights", "delays", shards=2)
    cluster.group("flights", "archive")
    flights = [{"key": "ORD", "delay": delay} for delay in range(40)]
    cluster.produce("flights", [*flights[:10], {"key": "ORD", "delay": "poison"}, *flights[10:]])
    cluster.consume("flights", "delays", "worker-1", REFUSES_POISON)
    cluster.consume("flights", "archive", "archiver")

    tab = new_tab(token="")
    tab.page.goto(cluster.console)
    tab.field("User name").fill("admin")
    tab.field("Password").fill(cluster.password)
    tab.click("Sign in")

    alarm = tab.role("region", "Needs attention").locator(".notice", has_text="flights / delays")
    for told in ["31 records behind", "A record has held shard", "key ORD", "worker-1", "cannot handle"]:
        expect(alarm).to_contain_text(told)
    expect(tab.role("table", "Groups").locator("tr", has_text="flights / archive")).to_contain_text("Healthy")
    expect(tab.role("table", "Raft nodes").get_by_text("Reachable")).to_have_count(3)
    expect(tab.role("table", "Raft nodes").get_by_text("Leader")).to_have_count(1)

    alarm.get_by_role("link", name="Read record").click()
    expect(tab.role("group", "Value of payload")).to_contain_text('"delay": "poison"')
    expect(tab.role("region", "Record")).to_contain_text("Stuck")

    # A reshard waits for the stuck group, and says so.
    record = tab.page.url
    tab.click("delays")
    expect(tab.page.locator(".cell.stuck[data-shard]")).to_have_count(1)
    tab.click("Scale")
    tab.field("New shard count").fill("4")
    expect(tab.figure("Keys that change shard")).to_have_text("50%")
    tab.sees("delays has a stuck record")
    tab.click("Scale out")
    tab.click("Watch it")
    expect(tab.role("region", "Resharding 2 → 4 shards")).to_contain_text(
        re.compile("Waiting for delays to finish 1 old shard.*Stuck")
    )
    expect(tab.figure("Lag")).to_have_text("31")
    until("a past with lag", lambda: min(heights(tab)[:-1], default=100) < 100)

    tab.page.goto(record)
    tab.click("Skip…")
    tab.confirm("Skip record")
    expect(tab.dialog).to_contain_text("It is now a dead letter")
    tab.confirm("Close")
    tab.click("delays")
    expect(tab.figure("Lag")).to_have_text("0")
    expect(tab.role("region", "Why it is behind")).to_have_count(0)
    expect(tab.role("group", "worker-1").get_by_role("button")).to_have_count(4)
    until("the plot to show the fall", lambda: (line := heights(tab)) and min(line) < line[-1] == 100)

    expect(tab.role("table", "Dead letters")).to_contain_text(re.compile("Operator.*ORD.*cannot handle"))
    tab.click("Read")
    expect(tab.dialog).to_contain_text('"delay": "poison"')
    tab.confirm("Close")
    tab.click("Purge…")
    tab.confirm("Purge")
    tab.sees("No dead letters")
