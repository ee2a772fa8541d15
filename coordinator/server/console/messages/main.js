// The Messages page: a stream's records, newest first, and a search by id, key or time. Looking moves no group.
//
// A page of records is read from Redis, so it is fetched only when asked for.

import { groupPath, query, route } from "../lib/api.js";
import { command } from "../lib/code.js";
import { h } from "../lib/dom.js";
import { moment, timeOf } from "../lib/format.js";
import { link, load, loadOnce, param, setParams } from "../lib/page.js";
import { button, card, empty, failure, field, form, heading, input, notice, select, when } from "../lib/parts.js";
import { show } from "../lib/shell.js";
import { recordPanel } from "./record.js";
import { idOf, recordTable } from "./table.js";

/** @import {Loaded, Params} from "../lib/page.js" */

const LIMITS = ["25", "100", "500"];
/** The parameters that say where in a stream the page is. */
const NOWHERE = { cursor: "", direction: "", record: "", open: "" };

/** What has been typed, and not yet searched for. */
const drafts = new Map();
/** Rises to fetch the same page again. */
let reloads = 0;

/** @param {Params} changes */
function go(changes) {
  drafts.clear();
  reloads++;
  setParams({ ...NOWHERE, ...changes }, "step");
}

show("messages", () => [heading("Messages"), when(load("/streams"), "the streams", browser)]);

/** @param {{streams: Stream[]}} reply */
function browser({ streams }) {
  if (streams.length === 0) return card("Records", null, empty("No streams yet", "Their records will show here."));
  const names = streams.map((it) => it.streamPrefix);
  if (!param("stream")) setParams({ stream: names[0] });
  const stream = streams.find((it) => it.streamPrefix === param("stream"));
  const chooser = select(param("stream"), (stream) => go({ stream, group: "", shard: "", key: "" }), names);
  const tools = [field("Stream", chooser), stream && selectors(stream)];
  return [
    h("div.card.padded.tools", null, tools),
    stream ? records(stream) : failure("No such stream", `${param("stream")} does not exist, or is not yours to read`),
  ];
}

/** @param {Stream} stream */
function selectors({ streamPrefix, consumerGroups }) {
  /** @type {Loaded<StreamDetail>} */
  const { data } = load(`${route`/monitoring/streams/${streamPrefix}`}?points=0`);
  /** @type {[string, string][]} */
  const shards = (data?.shards ?? []).map((it) => [
    `${it.shardIndex}`,
    `${it.shardIndex}${it.removed ? " (removed)" : ""}`,
  ]);
  const place = keyPlace(streamPrefix);
  const answer = place.data && keyShards(streamPrefix, place.data);
  return [
    field(
      "Group",
      select(param("group"), (group) => setParams({ group }), [["", "None"], ...consumerGroups]),
    ),
    field(
      "Shard",
      select(param("shard"), (shard) => go({ shard }), [["", "All shards"], ...shards]),
    ),
    search("record", "Record id", "1767225600000-0", (id) =>
      go({ record: id.trim(), shard: "", key: "", since: "", until: "" }),
    ),
    search("key", "Key", "customer-42", (key) => go({ key, shard: "" }), place.error ?? answer),
    period(),
  ];
}

/**
 * @param {string} stream
 * @returns {Loaded<KeyPlace>}
 */
function keyPlace(stream) {
  const key = param("key");
  return key ? load(route`/monitoring/streams/${stream}/shard-for-key` + query({ key })) : {};
}

/**
 * The key's shard now, and the others that have its records from before a reshard.
 * @param {string} stream
 * @param {KeyPlace} place
 */
function keyShards(stream, { shardIndex, generations }) {
  const to = (/** @type {number} */ shard) =>
    h("a", { href: link("messages", { stream, group: param("group"), shard, key: param("key") }) }, `Shard ${shard}`);
  const now = shardIndex === null ? undefined : generations.at(-1);
  const earlier = new Set(generations.map((it) => it.shardIndex).filter((it) => it !== shardIndex));
  return [
    now ? [to(now.shardIndex), ` of ${now.shardCount}, in `, h("code", null, now.streamKey)] : "No shard now",
    [...earlier].reverse().map((shard, at) => [at === 0 ? ". From before a reshard: " : ", ", to(shard)]),
  ];
}

/**
 * @param {string} name
 * @param {string} label
 * @param {string} placeholder
 * @param {(text: string) => void} find
 * @param {import("../lib/dom.js").Child} [answer]
 */
function search(name, label, placeholder, find, answer) {
  const text = drafts.get(name) ?? param(name);
  const control = input(text, (text) => drafts.set(name, text), { type: "search", placeholder });
  const submit = () => {
    drafts.delete(name);
    find(text);
  };
  const hint = answer && h("span", { role: "status" }, answer);
  return form(submit, field(label, control, hint), h("button.button", { "aria-label": `Find: ${label}` }, "Find"));
}

/**
 * A time of the URL as a `datetime-local` control takes it, in the browser's zone.
 * @param {string} time
 */
function localTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19) ?? "";
}

/** The URL has the times in UTC, so that a link means the same in every zone. */
function period() {
  const typed = (/** @type {string} */ name) => drafts.get(name) ?? localTime(param(name));
  const time = (/** @type {string} */ name) => new Date(typed(name)).toJSON() ?? "";
  const control = (/** @type {string} */ name) =>
    input(typed(name), (text) => drafts.set(name, text), { type: "datetime-local", step: 1 });
  const times = form(
    () => go({ since: time("since"), until: time("until") }),
    field("Since", control("since")),
    field("Until", control("until")),
    h("button.button", { "aria-label": "Find: Time" }, "Find"),
  );
  Object.assign(times.props, { class: "period" });
  return times;
}

/** @param {Stream} stream */
function records({ streamPrefix }) {
  const [recordId, cursor, consumerGroup] = [param("record"), param("cursor"), param("group")];
  const isForward = param("direction") === "forward";
  const limit = LIMITS.includes(param("limit")) ? param("limit") : LIMITS[0];
  const base = route`/monitoring/streams/${streamPrefix}/messages`;
  const shardIndex = param("shard") || "all";
  const filters = { key: param("key"), since: param("since"), until: param("until") };
  const direction = isForward ? "FORWARD" : "BACKWARD";
  const path = base + query({ shardIndex, recordId, ...filters, direction, cursor, limit });
  /** @type {Loaded<RecordPage>} */
  const page = loadOnce(path, reloads);
  const rows = (isForward ? page.data?.records.toReversed() : page.data?.records) ?? [];
  /** @type {Loaded<GroupDetail>} */
  const group = consumerGroup ? load(`/monitoring${groupPath({ streamPrefix, consumerGroup })}/shards?points=0`) : {};

  // A link to a record must still show it when the page around it has moved on.
  const open = param("open") || (recordId && rows.length === 1 ? idOf(rows[0]) : "");
  const [openShard, openId] = open.split(":");
  const listed = rows.find((row) => idOf(row) === open);
  /** @type {Loaded<RecordPage>} */
  const alone = open && !listed && page.data ? loadOnce(base + query({ shardIndex: openShard, recordId: openId })) : {};
  const record = listed ?? alone.data?.records[0];

  // A cursor is a place that the user came from, so there are records on its other side.
  const [onward, back] = [Boolean(page.data?.nextCursor), cursor !== "" || recordId !== ""];
  const [hasNewer, hasOlder] = recordId ? [true, true] : isForward ? [onward, back] : [back, onward];
  // A search that stopped early has come further than its last record.
  const reached = (page.data?.stoppedEarly && page.data.nextCursor) || "";
  const newer = (isForward && reached) || rows[0]?.cursor || cursor;
  const older = (!isForward && reached) || rows.at(-1)?.cursor || cursor;
  const step = (/** @type {string} */ label, /** @type {unknown} */ can, /** @type {Params} */ to) =>
    button(label, () => can && go(to), { class: "small", "aria-disabled": !can });
  const pager = [
    select(
      limit,
      (limit) => setParams({ limit }),
      LIMITS.map((it) => [it, `${it} a page`]),
    ),
    h(
      "div.row.pager",
      { role: "group", "aria-label": "Pages" },
      step("Newest", true, {}),
      step("‹ Newer", hasNewer && newer, { cursor: newer, direction: "forward" }),
      step("Older ›", hasOlder && older, { cursor: older }),
      step("Oldest", true, { direction: "forward" }),
    ),
  ];
  Object.assign(pager[0].props, { class: "small", "aria-label": "Records on a page" });
  const title = Object.values(filters).some(Boolean) ? "No record matches" : "No records here";
  const nothing = recordId
    ? empty("No record has this id", "It may have been trimmed, or belong to another stream.")
    : reached
      ? empty("No match so far", "There may be some further on.")
      : empty(title, cursor ? "There is none further this way." : "Newest looks again.");
  return [
    group.error && !group.data && failure("Cannot load the group", group.error),
    h(
      "div.split",
      null,
      h(
        "div.stack",
        null,
        reached &&
          notice(
            "info",
            "The search has not reached the end",
            `It has come as far as the records of ${moment(timeOf(reached))}.`,
            button("Search on", () => go({ cursor: reached, direction: param("direction") })),
          ),
        card(
          "Records",
          pager,
          when(page, "the records", () => (rows.length ? recordTable(rows, open, group.data) : nothing)),
        ),
        command({ method: "GET", path }),
      ),
      record && recordPanel(record, group.data),
    ),
  ];
}
