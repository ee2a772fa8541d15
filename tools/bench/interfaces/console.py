"""The console's pages, from the start of the navigation to the first frame that has their content."""

import statistics

from playwright.sync_api import Browser
from trial import READS, Trial
from world import PATIENCE_S, Tab

# Playwright's own waits look less and less often.
SHOWN_AT_MS = """async ([selector, patience]) => {
  while (!document.querySelector(selector)) {
    if (performance.now() > patience) throw new Error(`the page has no ${selector}`);
    await new Promise(requestAnimationFrame);
  }
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""


def row_of(table: str) -> str:
    return f"table[aria-label='{table}'] tbody tr"


def open_pages(trial: Trial, browser: Browser) -> None:
    last_shard = f"[data-shard='{trial.size.shards - 1}']"
    pages = [
        ("Overview", "index", {}, row_of("Groups")),
        ("Describe a stream", "index", {"stream": "main"}, last_shard),
        ("Describe a group, with its lag", "index", {"stream": "main", "group": "live"}, row_of("Members")),
        ("First page of dead letters", "index", {"stream": "failing", "group": "g"}, row_of("Dead letters")),
        ("First page of held keys", "index", {"stream": "held", "group": "g"}, row_of("Held keys")),
        ("Newest 25 records", "messages", {"stream": "main"}, row_of("Records")),
        ("Form to scale a stream", "admin", {"stream": "main", "task": "scale"}, "main form input"),
    ]
    tab = Tab(browser, trial.cluster, trial.cluster.token)
    for operation, page, params, content in pages:
        times = [
            tab.open(page, **params).page.evaluate(SHOWN_AT_MS, [content, 1000 * PATIENCE_S])
            for _ in range(READS)
        ]
        trial.seconds[operation, "Console"] = statistics.median(times) / 1000
    tab.context.close()
    assert not tab.breaches, tab.breaches
