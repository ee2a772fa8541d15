// Moving a group. The question that confirms it has the counts of a dry run made just before.

import { groupPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { link, param, setParams } from "../lib/page.js";
import { field, input, select } from "../lib/parts.js";
import { entry, task } from "./task.js";

/** @type {[string, string][]} */
const TARGETS = [
  ["TIME", "A time"],
  ["EARLIEST", "The oldest record"],
  ["LATEST", "The end"],
];

/**
 * @param {Stream} stream
 * @param {import("../lib/dom.js").Child} chooser
 */
export function seek({ streamPrefix, consumerGroups }, chooser) {
  const consumerGroup = consumerGroups.includes(param("group")) ? param("group") : "";
  const [[to, setTo], [local, setLocal]] = [entry("to", "TIME"), entry("time")];
  const time = to === "TIME" ? new Date(local).toJSON() : undefined;
  const path = `${groupPath({ streamPrefix, consumerGroup })}/seek`;
  const groups = select(consumerGroup, (group) => setParams({ group }), [["", "Choose…"], ...consumerGroups]);
  const zone = `In your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
  return task({
    verb: "Seek",
    fields: [
      chooser,
      field("Group", groups),
      field("Move to", select(to, setTo, TARGETS), "You see what it would replay and skip before it does."),
      to === "TIME" && field("Time", input(local, setLocal, { type: "datetime-local", step: 1, required: true }), zone),
    ],
    call: consumerGroup && time !== null ? { method: "POST", path, body: { to, time } } : null,
    danger: { title: `Move ${streamPrefix} / ${consumerGroup}?`, dryRun: effect },
    done: ({ group }) => [
      "Moved ",
      h("a", { href: link("index", { stream: streamPrefix, group: group.consumerGroup }) }, group.consumerGroup),
    ],
  });
}

/** @param {{estimate: SeekEstimate}} reply */
function effect({ estimate: { replayed, skipped, uncountedShards } }) {
  const least = uncountedShards ? "at least " : "";
  return [
    ["It gets ", h("b", null, least + plural(replayed, "record")), " again, and never gets "],
    [h("b", null, least + plural(skipped, "record")), "."],
    uncountedShards > 0 && ` ${plural(uncountedShards, "shard")} could not be counted in time.`,
  ];
}
