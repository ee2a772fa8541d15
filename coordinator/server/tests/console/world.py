"""A cluster from `rscctl dev`, its clients, and a browser tab that fails its test on any breach."""

import json
import os
import re
import subprocess
import time
import urllib.request
import uuid
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode

from playwright.sync_api import expect

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[4] / "target"))
RSCCTL = os.environ.get("RSCCTL", TARGET / "debug/rscctl")
PATIENCE_S = 60

# A handler that fails on one record, with that record as its error.
REFUSES_POISON = 'line=$(cat); case "$line" in *poison*) printf "cannot handle %s" "$line" >&2; exit 1;; esac'


def until(what, check):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


class Cluster:
    def __init__(self, *options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = subprocess.Popen([RSCCTL, "dev", *options], **pipes)
        self.consumers = []
        said = ""
        while "Ctrl-C" not in said:
            line = self.process.stdout.readline()
            assert line, said
            said += line
        self.console = re.search(r"The console is at (\S+)", said)[1]
        self.password = re.search(r"Sign in as admin, with the password (\S+)", said)[1]
        self.url = self.console.removesuffix("/console")
        self.pids = {name: int(pid) for name, pid in re.findall(r"(coordinator \d|Redis) .* pid (\d+)", said)}
        self.env = os.environ | dict(re.findall(r"export (\w+)=(\S+)", said))
        self.token = self.env["RSC_TOKEN"]

    def stop(self):
        self.stop_consumers()
        self.process.terminate()
        self.process.communicate()

    def api(self, method, path, **body):
        data = json.dumps(body).encode() if body else None
        headers = {"Authorization": f"Bearer {self.token}", "X-Request-Id": str(uuid.uuid4())}
        request = urllib.request.Request(f"{self.url}/coord/v1{path}", data, headers, method=method)

        def attempt():
            try:
                with urllib.request.urlopen(request, timeout=PATIENCE_S) as reply:
                    return [json.load(reply)]
            except HTTPError as refusal:
                if refusal.code != 503:
                    raise

        return until(f"a reply to {method} {path}", attempt)[0]

    def group(self, stream, group, shards=2, order="shard"):
        """No member of it expires, however slow the machine."""
        body = {"initialShardCount": shards, "startFrom": "earliest", "memberLeaseMs": 600_000}
        self.api("POST", f"/streams/{stream}/groups/{group}", order=order, **body)

    def user(self, name, *roles):
        """Adds a user, and returns their token."""
        self.api("POST", f"/users/{name}", password="secret", roles=roles)
        return self.api("POST", "/auth/login", username=name, password="secret")["accessToken"]

    def produce(self, stream, lines):
        """Sends objects under their `key`, or bytes under none."""
        keyed = [] if isinstance(lines[0], bytes) else ["--key-field", "key"]
        data = b"\n".join(json.dumps(line, ensure_ascii=False).encode() if keyed else line for line in lines)
        command = [RSCCTL, "produce", stream, *keyed]
        subprocess.run(command, input=data, env=self.env, check=True, stdout=subprocess.DEVNULL)

    def consume(self, stream, group, member, handler=None):
        command = [RSCCTL, "consume", stream, "--group", group, "--member-id", member]
        command += ["--exec", handler] if handler else []
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.consumers.append(subprocess.Popen(command, env=self.env, **quiet))
        return self.consumers[-1]

    def stop_consumers(self):
        while self.consumers:
            consumer = self.consumers.pop()
            consumer.kill()
            consumer.wait()

    def shell(self, command, cwd):
        """Runs a command of the console as a user would, and returns the reply."""
        ran = subprocess.run(["sh", "-c", command], env=self.env, cwd=cwd, capture_output=True, check=True)
        return json.loads(ran.stdout)


class Tab:
    def __init__(self, browser, cluster, token, **options):
        stored = [{"origin": cluster.url, "localStorage": [{"name": "rsc.token", "value": token}]}]
        state = {"cookies": [], "origins": stored if token else []}
        self.context = browser.new_context(storage_state=state, **options)
        self.context.set_default_timeout(PATIENCE_S * 1000)
        self.url, self.breaches, self.requests = cluster.url, [], []
        self.context.on("weberror", lambda it: self.breaches.append(f"uncaught: {it.error}"))
        self.context.on("console", self._logged)
        self.context.on("request", self._requested)
        self.context.on("response", self._answered)
        self.page = self.context.new_page()

    def _logged(self, message):
        # A violation of the content security policy is logged as an error. So is a refusal by the API.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.breaches.append(f"logged: {message.text}")

    def _requested(self, request):
        self.requests.append(f"{request.method} {request.url}")
        if not request.url.removeprefix("blob:").startswith(f"{self.url}/"):
            self.breaches.append(f"outside request: {request.url}")

    def _answered(self, response):
        # The console must not ask for what its user may not have, nor for a file that is not embedded.
        if response.status == 403 or (response.status >= 400 and "/coord/v1/" not in response.url):
            self.breaches.append(f"{response.status}: {response.url}")

    def open(self, name, **params):
        self.page.goto(f"{self.url}/console/{name}.html?{urlencode(params)}")
        return self

    def alter(self, pattern, change):
        """Has `change` edit each reply, for a state that would take long to bring about."""

        def answer(route):
            reply = route.fetch()
            body = reply.json()
            if reply.ok:
                change(body)
            route.fulfill(response=reply, json=body)

        self.page.route(pattern, answer)

    def role(self, role, name):
        return self.page.get_by_role(role, name=name, exact=True)

    def click(self, name):
        """Clicks a button or a link, but not the one to the task that is already open."""
        self.page.locator("main :is(button, a):not([aria-current=page])").filter(
            has_text=re.compile(f"^{re.escape(name)}$")
        ).click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def confirm(self, verb):
        self.dialog.get_by_role("button", name=verb, exact=True).click()

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text)

    def figure(self, label):
        return self.page.locator(f".stats dt:text-is('{label}') + dd")

    def changes(self):
        return [it for it in self.requests if not it.startswith("GET")]

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")
