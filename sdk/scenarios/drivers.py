"""Starts and steers a driver. README.md has the protocol."""

import base64
import json
import queue
import shlex
import subprocess
import threading
from collections.abc import Callable, Iterable
from typing import Any

PATIENCE = 60.0

Event = dict[str, Any]


def encode(data: bytes | str) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def decode(text: str) -> bytes:
    return base64.b64decode(text)


def payloads(call: Event) -> list[str]:
    return [decode(message["payload"]).decode() for message in call["messages"]]


class Driver:
    """One driver's process. It answers by itself the callbacks that are not in `held`."""

    def __init__(self, command: str, first: Event, held: Iterable[str] = ()) -> None:
        self.process = subprocess.Popen(
            shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.history: list[Event] = []
        self._held = set(held)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._passed: list[Event] = []
        self._writing = threading.Lock()
        self._sent = 0
        self.write(first)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            event = json.loads(line)
            self.history.append(event)
            if event["event"] in {"assigned", "revoked", "lost"} - self._held:
                self.answer(event)
            self._events.put(event)
        self._events.put({"event": "exited"})

    def write(self, line: Event) -> None:
        assert self.process.stdin
        with self._writing:
            try:
                self.process.stdin.write(json.dumps(line) + "\n")
                self.process.stdin.flush()
            except BrokenPipeError:
                pass

    def answer(self, call: Event, outcome: str = "ack", **more: object) -> None:
        self.write({"op": "answer", "n": call["n"], "outcome": outcome, **more})

    def send(self, key: bytes | str | None, payload: bytes | str, **more: object) -> None:
        self._sent += 1
        encoded = None if key is None else encode(key)
        self.write({"op": "send", "n": self._sent, "key": encoded, "payload": encode(payload), **more})

    def next(self, name: str, wanted: Callable[[Event], bool] = lambda _: True) -> Event:
        """The first such event that has not been returned before."""
        while True:
            for index, event in enumerate(self._passed):
                if event["event"] == name and wanted(event):
                    return self._passed.pop(index)
            assert {"event": "exited"} not in self._passed, f"it exited with no {name!r}: {self.history[-3:]}"
            self._passed.append(self._events.get(timeout=PATIENCE))

    def handle(self, records: int) -> list[Event]:
        """Acknowledges calls until they have had so many records, and returns those."""
        messages: list[Event] = []
        while len(messages) < records:
            messages += (call := self.next("handle"))["messages"]
            self.answer(call)
        return messages

    def close(self) -> Event | None:
        """Closes it gracefully, and returns its error."""
        self.write({"op": "close"})
        return self.ended()

    def ended(self) -> Event | None:
        error: Event | None = self.next("ended")["error"]
        assert self.process.wait(PATIENCE) == 0
        return error

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._reader.join()
