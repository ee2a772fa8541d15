// How far a reshard is, and what it waits for.

import { h } from "../lib/dom.js";
import { moment, plural } from "../lib/format.js";
import { link } from "../lib/page.js";
import { card, sentence } from "../lib/parts.js";
import { may } from "../lib/session.js";
import { findings, status } from "./diagnosis.js";

const STEPS = ["Prepare the new shards", "Switch the producers", "Groups finish the old shards"];
const REACHED = { PREPARING: 0, ACTIVE: 1, DRAINING: 2, ROLLING_BACK: 2, DEPRECATED: 3, ROLLED_BACK: 3 };

/** @param {Migration} reshard */
export function direction({ state, fromShardCount, toShardCount }) {
  return state === "ROLLING_BACK" ? `${toShardCount} → ${fromShardCount}` : `${fromShardCount} → ${toShardCount}`;
}

/**
 * @param {StreamOverview} stream
 * @param {GroupOverview[]} groups Those to account for.
 */
export function reshardProgress(stream, groups) {
  const reshard = stream.activeMigration;
  if (!reshard) return null;
  const isUndone = reshard.state === "ROLLING_BACK";
  const reached = isUndone && stream.shardCount !== reshard.fromShardCount ? 0 : REACHED[reshard.state];
  const step = (/** @type {string} */ name, /** @type {number} */ place) =>
    h("li", { class: place < reached && "done", "aria-current": place === reached && "step" }, name);
  const waiting = reached < 2 ? [] : reshard.waitingFor;
  const rollBack = link("admin", { stream: stream.streamPrefix, task: "roll-back" });
  return card(
    `${isUndone ? "Rolling back" : "Resharding"} ${direction(reshard)} shards`,
    [
      h("span.note", null, `Since ${moment(reshard.createdAt)}`),
      !isUndone && may("WRITE", stream.streamPrefix) && h("a.button.small", { href: rollBack }, "Roll back"),
    ],
    h("ol.steps", null, STEPS.map(step)),
    reshard.failure && h("p.wait", null, sentence(reshard.failure)),
    reached < 2 && h("p.wait", null, "Waiting for Redis to create, seal and open the shards."),
    waiting.map((name) =>
      waitFor(
        stream,
        name,
        groups.find((group) => group.consumerGroup === name),
      ),
    ),
  );
}

/**
 * @param {StreamOverview} stream
 * @param {string} name
 * @param {GroupOverview} [group]
 */
function waitFor(stream, name, group) {
  const left = group?.obstacles.find((it) => it.kind === "BARRIER")?.shards.length;
  const cause = group && findings(stream, group).find((it) => it.tone !== "info");
  return h(
    "p.wait",
    { key: name },
    "Waiting for ",
    h("a", { href: link("index", { stream: stream.streamPrefix, group: name }) }, name),
    left ? ` to finish ${plural(left, "old shard")}. ` : ". ",
    cause && [status(stream, group), ` ${cause.title}.`],
  );
}
