"""The admin calls that an application needs."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._errors import AlreadyExistsError, ConfigError
from ._options import Data, GroupSettings, StreamSettings, checked, dumps
from ._waiting import Awaiting, Blocking, Waits, operation

if TYPE_CHECKING:
    from typing_extensions import Unpack

Reply = dict[str, Any]


def to_base64(data: Data) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def _body(settings: Mapping[str, Any], known: type) -> dict[str, Any]:
    def camel(name: str) -> str:
        first, *rest = name.split("_")
        return first + "".join(word.title() for word in rest)

    return {camel(name): value for name, value in checked(settings, known).items()}


class _Admin(Waits):
    def __init__(self, client: _native.Client) -> None:
        self._client = client

    async def _call(self, method: str, stream: str = "", group: str = "", body: object = None) -> Any:
        return json.loads(
            await self._finish(self._client.admin(method, dumps(stream=stream, group=group, body=body)))
        )

    async def _get(self, method: str, stream: str = "", group: str = "", body: object = None) -> Reply:
        return dict(await self._call(method, stream, group, body))

    async def _create(self, kind: str, stream: str, group: str, body: object, exist_ok: bool) -> Reply:
        try:
            return await self._get(f"create_{kind}", stream, group, body)
        except AlreadyExistsError:
            if not exist_ok:
                raise
        return await self._get(kind, stream, group)

    @operation
    async def streams(self) -> list[Reply]:
        """Every stream, by name."""
        return list(await self._call("streams"))

    @operation
    async def stream(self, stream: str) -> Reply:
        """Describes a stream."""
        return await self._get("stream", stream)

    @operation
    async def create_stream(
        self,
        stream: str,
        shards: int | None = None,
        *,
        key_layout: Literal["plain", "balanced"] | None = None,
        exist_ok: bool = False,
        **settings: Unpack[StreamSettings],
    ) -> Reply:
        """Creates a stream. With `exist_ok`, one that exists is left as it is."""
        body = {"initialShardCount": shards, "keyLayout": key_layout, **_body(settings, StreamSettings)}
        return await self._create("stream", stream, "", body, exist_ok)

    @operation
    async def update_stream(self, stream: str, **settings: Unpack[StreamSettings]) -> Reply:
        """Changes the settings given. Running producers and consumers need no restart."""
        return await self._get("update_stream", stream, body=_body(settings, StreamSettings))

    @operation
    async def delete_stream(self, stream: str, *, force: bool = False) -> Reply:
        """Deletes a stream with its groups and records. With live members it needs `force`."""
        return await self._get("delete_stream", stream, body={"force": force})

    @operation
    async def scale(self, stream: str, shards: int, *, wait: bool = False) -> Reply:
        """Starts a reshard. With `wait`, it returns once producers use the new shards."""
        return await self._get("scale", stream, body={"shards": shards, "wait": wait})

    @operation
    async def groups(self, stream: str) -> list[Reply]:
        """A stream's groups, by name."""
        return list(await self._call("groups", stream))

    @operation
    async def group(self, stream: str, group: str) -> Reply:
        """Describes a group."""
        return await self._get("group", stream, group)

    @operation
    async def group_shards(self, stream: str, group: str) -> Reply:
        """A group with its members, and the owner, position and lag of each shard."""
        return await self._get("group_shards", stream, group)

    @operation
    async def lag(self, stream: str, group: str) -> int | None:
        """The records that a group has not acknowledged, or None if Redis did not tell."""
        lag: int | None = (await self._get("group_shards", stream, group)).get("totalLag")
        return lag

    @operation
    async def create_group(
        self,
        stream: str,
        group: str,
        *,
        start_from: Literal["earliest", "latest"] = "earliest",
        exist_ok: bool = False,
        **settings: Unpack[GroupSettings],
    ) -> Reply:
        """Creates a group, and its stream too if that is new. With `exist_ok`, one that exists is left."""
        body = {"startFrom": start_from, **_body(settings, GroupSettings)}
        return await self._create("group", stream, group, body, exist_ok)

    @operation
    async def update_group(self, stream: str, group: str, **settings: Unpack[GroupSettings]) -> Reply:
        """Changes the settings given, also while the group runs."""
        return await self._get("update_group", stream, group, _body(settings, GroupSettings))

    @operation
    async def delete_group(self, stream: str, group: str, *, force: bool = False) -> Reply:
        """Deletes a group. With live members it needs `force`."""
        return await self._get("delete_group", stream, group, {"force": force})

    @operation
    async def seek(
        self, stream: str, group: str, to: Literal["earliest", "latest"] | datetime, *, dry_run: bool = False
    ) -> Reply:
        """Moves a group's position, also while it runs. With `dry_run` it only counts."""
        if isinstance(to, datetime):
            target = {"to": "TIME", "time": to.astimezone(timezone.utc).isoformat()}
        elif to in ("earliest", "latest"):
            target = {"to": to.upper()}
        else:
            raise ConfigError(f"cannot seek to {to!r}; give 'earliest', 'latest' or a datetime")
        return await self._get("seek", stream, group, {**target, "dryRun": dry_run})

    @operation
    async def pause(self, stream: str, group: str) -> Reply:
        """Revokes all of a group's shards until `resume`."""
        return await self._get("pause", stream, group)

    @operation
    async def resume(self, stream: str, group: str) -> Reply:
        """Lets a paused group read again."""
        return await self._get("resume", stream, group)

    @operation
    async def evict(self, stream: str, group: str, member: str) -> Reply:
        """Removes and fences a member, without waiting for its lease. One that is alive joins again."""
        return await self._get("evict", stream, group, member)

    @operation
    async def skip(self, stream: str, group: str, shard: int, id: str, *, reason: str | None = None) -> Reply:
        """Makes a record a dead letter, so that the group goes on without it."""
        return await self._get("skip", stream, group, {"shardIndex": shard, "recordId": id, "reason": reason})

    @operation
    async def dead_letters(self, stream: str, group: str, *, limit: int = 1000) -> list[Reply]:
        """Up to `limit` of a group's dead letters, without their records."""
        return list(await self._call("dead_letters", stream, group, {"limit": limit}))

    @operation
    async def dead_letter(self, stream: str, group: str, id: str) -> Reply:
        """One dead letter: `letter`, and its record's `key` and `fields` as a `Message` has them."""
        opened = await self._get("dead_letter", stream, group, id)
        fields = [(base64.b64decode(it["name"]), base64.b64decode(it["value"])) for it in opened["fields"]]
        return opened | {
            "key": None if opened.get("key") is None else base64.b64decode(opened["key"]),
            "fields": {name.decode(errors="replace"): value for name, value in reversed(fields)},
        }

    @operation
    async def redrive(self, stream: str, group: str, ids: Iterable[str]) -> Reply:
        """Sends dead letters to their group again. Those that could not be sent are in `failed`."""
        return await self._get("redrive", stream, group, list(ids))

    @operation
    async def purge(self, stream: str, group: str, ids: Iterable[str]) -> Reply:
        """Deletes dead letters for good."""
        return await self._get("purge", stream, group, list(ids))

    @operation
    async def held_keys(self, stream: str, group: str, *, limit: int = 1000) -> list[Reply]:
        """Up to `limit` of the keys that a group has set aside while they fail or wait."""
        return list(await self._call("held_keys", stream, group, {"limit": limit}))

    @operation
    async def retry_held_key(self, stream: str, group: str, key: Data) -> Reply:
        """Has a held key's first record tried now."""
        return await self._get("retry_held_key", stream, group, {"keyBase64": to_base64(key)})

    @operation
    async def skip_held_key(self, stream: str, group: str, key: Data, *, all: bool = False) -> Reply:
        """Makes a held key's first record a dead letter, or all that it has now."""
        return await self._get("skip_held_key", stream, group, {"keyBase64": to_base64(key), "all": all})

    @operation
    async def categories(self) -> list[Reply]:
        """Every category of the event store, by name."""
        return list(await self._call("categories"))

    @operation
    async def create_category(
        self,
        name: str,
        shards: int | None = None,
        *,
        allow_no_aof: bool = False,
        exist_ok: bool = False,
        **settings: Unpack[StreamSettings],
    ) -> Reply:
        """Creates a category of the event store. The settings are those of its feed."""
        body = {"initialShardCount": shards, "allowNoAof": allow_no_aof, **_body(settings, StreamSettings)}
        return await self._create("category", name, "", body, exist_ok)

    @operation
    async def delete_category(self, name: str, *, force: bool = False) -> Reply:
        """Deletes a category with its feed and projections. The events stay in Redis."""
        return await self._get("delete_category", name, body={"force": force})

    @operation
    async def health(self) -> Reply:
        """The health of the coordinators and of Redis."""
        return await self._get("health")


class Admin(_Admin, Blocking):
    """Manages streams and groups. Replies are the HTTP API's JSON, as dictionaries.

    A change is retried under one request id, so it acts once. After an `UnavailableError` it may or may not
    have been made.
    """


class AsyncAdmin(_Admin, Awaiting):
    """An `Admin` for asyncio."""
