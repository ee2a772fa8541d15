import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from world import PATIENCE_S, Cluster, Tab

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="session")
def cluster():
    started = Cluster()
    yield started
    started.stop()


@pytest.fixture
def new_tab(browser, cluster):
    """Opens a tab with a token: by default the administrator's."""
    tabs = []

    def new(token=None, on=cluster, **options):
        tabs.append(Tab(browser, on, on.token if token is None else token, **options))
        return tabs[-1]

    yield new
    for tab in tabs:
        tab.context.close()
    assert [breach for tab in tabs for breach in tab.breaches] == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
