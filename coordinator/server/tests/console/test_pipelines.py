"""Named producers, and a stage's outputs that wait."""

import subprocess
from collections.abc import Callable

from playwright.sync_api import expect
from world import RSCCTL, Cluster, Tab, until


def test_a_named_producer_is_listed_and_forgotten(cluster: Cluster, new_tab: Callable[..., Tab]) -> None:
    cluster.group("imported", "g")
    command = [RSCCTL, "produce", "imported", "--name", "nightly"]
    subprocess.run(command, input=b"a\nb\nc\n", env=cluster.env, check=True, stdout=subprocess.DEVNULL)

    reader = new_tab(cluster.user("auditor", "READ")).open("index", stream="imported")
    expect(reader.role("table", "Named producers").locator("tbody tr")).to_contain_text("nightlyClosed31")
    expect(reader.role("table", "Named producers").get_by_role("button")).to_have_count(0)

    tab = new_tab().open("index", stream="imported")
    tab.click("Forget…")
    tab.field("Type nightly to confirm").fill("nightly")
    tab.confirm("Forget producer")
    expect(tab.dialog).to_contain_text("Forgotten")
    assert cluster.api("GET", "/streams/imported/producers") == {"producers": []}


def test_outputs_that_wait_are_explained_and_a_delete_warns_of_them(cluster: Cluster, tab: Tab) -> None:
    cluster.group("staged", "g", shards=1)
    cluster.api("POST", "/streams/full", initialShardCount=1, maxLen=1)
    cluster.produce("full", [b"in the way"])
    cluster.produce("staged", [b"x"] * 3)
    command = [RSCCTL, "consume", "staged", "--group", "g", "--to", "full"]
    cluster.consumers.append(subprocess.Popen(command, env=cluster.env, stderr=subprocess.DEVNULL))
    figures = "/monitoring/streams/staged/groups/g/shards"
    until("an obstacle", lambda: "is full" in str(cluster.api("GET", figures)["group"]["obstacles"]))

    tab.open("index", stream="staged", group="g").sees("Its outputs do not reach their streams")
    expect(tab.figure("Waiting outputs")).to_have_text("3")
    expect(tab.role("button", "Skip…")).to_have_count(0)

    with tab.page.expect_response("**/monitoring/streams/staged"):
        tab.open("admin", stream="staged", task="delete")
    tab.field("What").select_option("g")
    tab.click("Delete…")
    expect(tab.dialog).to_contain_text("It also loses 3 waiting outputs")
