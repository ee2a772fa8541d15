import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from world import PATIENCE_S, Cluster, Tab

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        # The same engine as `chromium`, without the windows that cost more than the pages in them.
        program = shutil.which("chromium-headless-shell")
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def shared_cluster():
    started = Cluster()
    yield started
    started.stop()


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    """Each file finds it without a stream, so their order does not matter."""
    yield shared_cluster
    shared_cluster.stop_consumers()
    for stream in shared_cluster.api("GET", "/streams")["streams"]:
        shared_cluster.api("DELETE", f"/streams/{stream['streamPrefix']}", force=True)


@pytest.fixture
def new_tab(browser, cluster):
    """Opens a tab with a token: by default the administrator's."""
    tabs = []

    def new(token=None, on=cluster, **options):
        tabs.append(Tab(browser, on, on.token if token is None else token, **options))
        return tabs[-1]

    yield new
    for tab in tabs:
        tab.page.unroute_all(behavior="ignoreErrors")
        tab.context.close()
    assert [breach for tab in tabs for breach in tab.breaches] == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
