// Changing a stream's shard count, and bringing the last one back.

import { query, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment, plural, word } from "../lib/format.js";
import { link, load, param } from "../lib/page.js";
import { empty, field, input, notice, sentence, stats, table, when } from "../lib/parts.js";
import { audit, entry, shardCount, task } from "./task.js";

/** @import {Child} from "../lib/dom.js" */

/**
 * @param {string} stream
 * @param {string} text
 */
const begun = (stream, text) => [
  `${text} `,
  h("a", { href: link("index", { stream, group: param("group") }) }, "Watch it"),
];

/**
 * @param {Stream} stream
 * @param {Child} chooser
 */
export function scale({ streamPrefix, shardCount: from }, chooser) {
  const [[typed, setTarget], why] = [entry("target"), audit()];
  const to = Number(typed);
  const isChange = typed !== "" && to !== from;
  const path = route`/streams/${streamPrefix}`;
  const detail =
    to === 0
      ? "With no shard, the stream takes no more records. Groups still read those that it has."
      : `${plural(from - to, "shard")} will take no more records. Each group reads them to their end, and no record is lost.`;
  return task({
    verb: !isChange ? "Scale" : to > from ? "Scale out" : to > 0 ? "Scale in" : "Drain",
    fields: [
      chooser,
      field("New shard count", input(typed, setTarget, shardCount(0)), `It has ${count(from)} now. 0 drains it.`),
      why.field,
    ],
    preview:
      isChange &&
      when(load(`/monitoring${path}/scale-preview${query({ targetShardCount: to })}`), "the preview", (it) => [
        preview(it, streamPrefix),
        warning(streamPrefix),
      ]),
    call: isChange ? { method: "POST", path: `${path}/scale`, body: { targetShardCount: to, ...why.body } } : null,
    danger: isChange && to < from && { title: `Take ${streamPrefix} from ${from} to ${plural(to, "shard")}?`, detail },
    done: (body) => begun(streamPrefix, `Resharding to ${plural(body.targetShardCount, "shard")}.`),
  });
}

/** @param {string} stream */
function groupsOf(stream) {
  /** @type {import("../lib/page.js").Loaded<StreamDetail>} */
  const { data } = load(`${route`/monitoring/streams/${stream}`}?points=0`);
  return data?.stream.groups ?? [];
}

/**
 * @param {ScalePreview} preview
 * @param {string} stream
 */
function preview({ fromShardCount, toShardCount, movedKeyShare, groups, primaries }, stream) {
  const sharing = new Set(groupsOf(stream).flatMap((it) => (it.order === "key" ? it.consumerGroup : [])));
  const idle = (/** @type {ScalePreview["groups"][number]} */ it) =>
    toShardCount > 0 && sharing.has(it.consumerGroup) ? "none: they share shards" : count(it.idleMembers);
  return [
    stats([
      ["Shards", `${count(fromShardCount)} → ${count(toShardCount)}`],
      ["Keys that change shard", `${Math.round(movedKeyShare * 100)}%`, "each keeps its order"],
    ]),
    groups.length > 0 &&
      table("Effect on groups", groups, (it) => it.consumerGroup, [
        ["Group", (it) => it.consumerGroup, "wide"],
        ["Members", (it) => count(it.memberCount), "number"],
        ["Left without a shard", idle, "number"],
        ["Lag", (it) => count(it.lag), "number"],
      ]),
    table("Effect on Redis", primaries, (it) => it.address, [
      ["Redis primary", (it) => it.address, "wide"],
      ["Shards", (it) => `${count(it.fromShardCount)} → ${count(it.toShardCount)}`, "number"],
    ]),
  ];
}

/**
 * A group passes a reshard only with all its old shards, so one stuck record then stops the whole group.
 * @param {string} name
 */
function warning(name) {
  const groups = groupsOf(name);
  const stuck = groups.filter((group) => group.obstacles.some((it) => it.record));
  const halts = (/** @type {GroupOverview} */ { consumerGroup: group, obstacles }) =>
    notice(
      "warn",
      [
        h("a", { href: link("index", { stream: name, group }) }, group),
        obstacles.some((it) => it.record && it.kind !== "DELAYED_RECORD")
          ? " has a stuck record"
          : " has a delayed record",
      ],
      "After a reshard the group reads nothing new, in any shard, until that is handled or skipped.",
    );
  const unordered = groups.filter((group) => group.unguardedMembers?.length);
  const reorders = (/** @type {GroupOverview} */ { consumerGroup: group }) =>
    notice(
      "warn",
      [h("a", { href: link("index", { stream: name, group }) }, group), " has no key order across reshards"],
      "One of its members reads Redis itself, so new records can overtake older ones of their key.",
    );
  const warnings = [...stuck.map(halts), ...unordered.map(reorders)];
  const backlog = "Each group finishes its lag on the old shards first.";
  if (warnings.length > 0) return h("div.padded.stack", null, warnings);
  // Held keys move with a reshard, so it does not wait for them.
  const isBehind = groups.some((it) => (it.lag ?? 0) > (it.order === "key" ? (it.held?.records ?? 0) : 0));
  return isBehind && h("div.padded", null, notice("info", "A backlog does not go faster", backlog));
}

/**
 * @param {Stream} stream
 * @param {Child} chooser
 */
export function rollBack({ streamPrefix }, chooser) {
  const path = route`/streams/${streamPrefix}/migrations`;
  /** @type {import("../lib/page.js").Loaded<{migrations: Migration[]}>} */
  const history = load(path);
  const [last, why] = [history.data?.migrations.at(-1), audit()];
  const undone = last && !last.state.startsWith("ROLL") && last;
  const effect = undone
    ? `The stream goes back from ${undone.toShardCount} to ${plural(undone.fromShardCount, "shard")}, by one more reshard. No record is lost.`
    : history.data && "There is no reshard to roll back.";
  const list = (/** @type {{migrations: Migration[]}} */ { migrations }) =>
    migrations.length === 0
      ? empty("No reshards", "This stream has always had the same shards.")
      : table("Reshards", migrations.toReversed(), (it) => it.reshardingId, [
          ["Asked for", (it) => moment(it.createdAt)],
          ["Shards", (it) => `${it.fromShardCount} → ${it.toShardCount}`],
          [
            "State",
            (it) => [
              it.state === "DEPRECATED" ? "Finished" : word(it.state),
              it.failure && [". ", sentence(it.failure)],
            ],
            "wide",
          ],
        ]);
  return task({
    verb: "Roll back",
    fields: [chooser, h("p", null, effect), why.field],
    preview: [when(history, "the reshards", list), undone && warning(streamPrefix)],
    call: undone ? { method: "POST", path: path + route`/${undone.reshardingId}/rollback`, body: why.body } : null,
    danger: { title: `Roll back the latest reshard of ${streamPrefix}?`, detail: effect },
    done: (body) => begun(streamPrefix, `Going back to ${plural(body.fromShardCount, "shard")}.`),
  });
}
