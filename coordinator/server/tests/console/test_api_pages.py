"""Scalar and Swagger UI. The tab fails a test on any outside request or breach of the page's policy."""

import pytest
from playwright.sync_api import expect


@pytest.mark.parametrize("path", ["scalar", "swagger-ui.html"])
def test_the_page_shows_the_routes_with_no_outside_request(tab, path):
    tab.page.goto(f"{tab.url}/{path}")
    expect(tab.page.locator("body")).to_contain_text("/coord/v1/auth/login")
    tab.page.wait_for_load_state("networkidle")
