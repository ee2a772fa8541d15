// What the autoscaler makes of a stream's load now, and its latest decisions.

import { h } from "../lib/dom.js";
import { count, moment, rate, word } from "../lib/format.js";
import { badge, card, sentence, table } from "../lib/parts.js";

/** @param {AutoscaleDecision} decision */
function verdict({ verdict }) {
  const tone = verdict === "STEADY" ? "good" : verdict === "SCALE" || verdict === "ADVISE" ? "info" : "warn";
  return badge(tone, word(verdict));
}

/** @param {StreamDetail} detail */
export function autoscaling({ stream, autoscaleDecisions }) {
  const now = stream.autoscaling;
  if (!now && autoscaleDecisions.length === 0) return null;
  const settings = now
    ? `${now.autoscale} shards, at ${rate(now.targetRate)} each${now.dryRun ? ", as a dry run" : ""}`
    : "Off";
  const waiting = stream.shardCount === 0 ? "A stream with no shards is left alone." : "Measuring the write rate.";
  const rows = autoscaleDecisions.map((decision, place) => ({ ...decision, place })).reverse();
  return card(
    "Autoscaling",
    h("span.note", null, settings),
    now && h("p.wait", null, now.current ? [verdict(now.current), " ", sentence(now.current.message)] : waiting),
    rows.length > 0 &&
      table("Decisions", rows, (it) => it.place, [
        ["Decided", (it) => it.decidedAt && moment(it.decidedAt)],
        ["Verdict", verdict],
        ["Shards", (it) => `${count(it.fromShardCount)} → ${count(it.toShardCount)}`],
        ["Rate", (it) => rate(it.recordsPerSecond), "number"],
        ["Reason", (it) => sentence(it.message), "wide"],
      ]),
  );
}
