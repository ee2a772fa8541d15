// One stream: its traffic, its groups and named producers, its reshard and where Redis keeps it.

import { route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, rate } from "../lib/format.js";
import { link, load } from "../lib/page.js";
import { card, heading, notice, sentence, stats, when } from "../lib/parts.js";
import { may } from "../lib/session.js";
import { autoscaling } from "./autoscaling.js";
import { attention, groupTable, pairsOf, streamStatus } from "./overview.js";
import { plot } from "./plot.js";
import { namedProducers } from "./producers.js";
import { reshardProgress } from "./reshard.js";
import { byPrimary, shardMap } from "./shards.js";

/** As many as there are colours for. */
const PLOTTED_GROUPS = 4;

/** @param {string} name */
export function streamPage(name) {
  /** @type {import("../lib/page.js").Loaded<StreamDetail>} */
  const detail = load(route`/monitoring/streams/${name}`);
  const actions = detail.data && [
    h("a.button", { href: link("messages", { stream: name }) }, "Messages"),
    may("WRITE", name) && h("a.button", { href: link("admin", { stream: name, task: "scale" }) }, "Scale"),
  ];
  const beside = detail.data && streamStatus(detail.data.stream);
  return [
    heading(name, { above: [["Monitoring", link("index")]], beside, actions }),
    when(detail, "the stream", content),
  ];
}

/** @param {StreamDetail} detail */
function content(detail) {
  const { stream, shards, historyTimes, sampledAt } = detail;
  const produced = { name: "Produced", values: stream.producedHistory, now: stream.producedPerSecond };
  const slowest = new Set(stream.groups.toSorted((a, b) => (b.lag ?? 0) - (a.lag ?? 0)).slice(0, PLOTTED_GROUPS));
  const lags = stream.groups
    .filter((group) => slowest.has(group))
    .map((group) => ({ name: group.consumerGroup, values: group.lagHistory, now: group.lag }));
  return [
    stream.problem && notice("bad", "The leader's work on this stream is failing", sentence(stream.problem)),
    stream.format === "plain" &&
      stream.mayHoldBatches &&
      notice(
        "info",
        "It may still hold packed batches",
        "Members that read Redis themselves are refused until every group has read them and they are trimmed.",
      ),
    attention(pairsOf(stream)),
    stats([
      ["Produced", rate(stream.producedPerSecond), "records stored"],
      ["Records", count(stream.length), "read and unread"],
      ["Memory", bytes(stream.memoryBytes), `${stream.format} format, as Redis estimates it`],
      ["Shards", count(stream.shardCount), `${stream.keyLayout} layout, generation ${stream.generation}`],
    ]),
    reshardProgress(stream, stream.groups),
    h(
      "div.halves",
      null,
      plot("Rate", historyTimes, [produced], rate, sampledAt),
      lags.length > 0 && plot("Lag", historyTimes, lags, count, sampledAt),
    ),
    autoscaling(detail),
    card("Groups", null, groupTable(pairsOf(stream))),
    namedProducers(stream),
    shardMap({
      shards,
      ...byPrimary(detail),
      measure: "Records",
      figure: (shard) => shard.length,
      tools: h("span.note", null, "By Redis primary"),
    }),
  ];
}
