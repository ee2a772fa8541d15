// Creating and deleting streams and groups.

import { groupPath, route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { link, load } from "../lib/page.js";
import { field, input, select } from "../lib/parts.js";
import { may, reach } from "../lib/session.js";
import { autoscaleFields } from "./autoscale.js";
import { audit, entry, formatField, orderField, shardCount, task } from "./task.js";

/** @import {Child} from "../lib/dom.js" */

const NAME_RULE = "Letters, digits and . _ : -";

/**
 * The coordinator judges a name. These few cannot reach it, as a URL would lose them.
 * @param {string} name
 */
const fitsUrl = (name) => !["", ".", ".."].includes(name) && name.isWellFormed();

/** @param {Partial<GroupRef>} made */
const created = ({ streamPrefix, consumerGroup }) => [
  "Created ",
  h("a", { href: link("index", { stream: streamPrefix, group: consumerGroup }) }, consumerGroup ?? streamPrefix),
];

export function createStream() {
  const [[typed, setName], [shards, setShards]] = [entry("name"), entry("shards", "12")];
  const [[keyLayout, setLayout], why, name] = [entry("layout", "plain"), audit(), typed.trim()];
  const [format, setFormat] = entry("format", "plain");
  const scaling = autoscaleFields();
  const body = { initialShardCount: Number(shards), keyLayout, format, ...scaling.changes, ...why.body };
  const rule = may("WRITE", "*") ? NAME_RULE : `You may create: ${[...new Set(reach("WRITE"))].join(", ")}`;
  const layouts = select(keyLayout, setLayout, [
    ["plain", "Plain"],
    ["balanced", "Balanced"],
  ]);
  return task({
    verb: "Create stream",
    fields: [
      field("Name", input(typed, setName, { required: true }), rule),
      field(
        "Shards",
        input(shards, setShards, shardCount(1)),
        "The most consumers that a group ordered by shard can use.",
      ),
      field("Key layout", layouts, "Balanced spreads evenly over a Redis Cluster. Version 1 consumers need plain."),
      formatField(format, setFormat),
      scaling.fields,
      why.field,
    ],
    call: fitsUrl(name) && shards ? { method: "POST", path: route`/streams/${name}`, body } : null,
    done: (made) => [...created(made), made.durability && `. ${made.durability}`],
  });
}

/**
 * @param {Stream} stream
 * @param {Child} chooser
 */
export function createGroup({ streamPrefix }, chooser) {
  const [[typed, setName], [startFrom, setStart], why] = [entry("name"), entry("start", "earliest"), audit()];
  const consumerGroup = typed.trim();
  const starts = select(startFrom, setStart, [
    ["earliest", "The oldest record"],
    ["latest", "New records only"],
  ]);
  const [order, setOrder] = entry("order", "shard");
  const body = { startFrom, order, ...why.body };
  return task({
    verb: "Create group",
    fields: [
      chooser,
      field("Name", input(typed, setName, { required: true }), NAME_RULE),
      field("Start from", starts),
      orderField(order, setOrder),
      why.field,
    ],
    call: fitsUrl(consumerGroup) ? { method: "POST", path: groupPath({ streamPrefix, consumerGroup }), body } : null,
    done: created,
  });
}

/**
 * @param {Stream} stream
 * @param {Child} chooser
 */
export function remove({ streamPrefix, consumerGroups }, chooser) {
  // No group can have the name that stands for the stream.
  const WHOLE = "*";
  const [[what, setWhat], [force, setForce], why] = [entry("what"), entry("force"), audit()];
  /** @type {[string, string][]} */
  const groups = consumerGroups.map((name) => [name, `Group ${name}`]);
  const isChosen = what === WHOLE || consumerGroups.includes(what);
  const things = select(isChosen ? what : "", setWhat, [["", "Choose…"], ...groups, [WHOLE, "The whole stream"]]);
  const [name, path, loses] =
    what === WHOLE
      ? [streamPrefix, route`/streams/${streamPrefix}`, "Its records, groups and dead letters are"]
      : [what, groupPath({ streamPrefix, consumerGroup: what }), "Its positions, held keys and dead letters are"];
  /** @type {import("../lib/page.js").Loaded<StreamDetail>} */
  const detail = load(route`/monitoring/streams/${streamPrefix}`);
  const doomed = detail.data?.stream.groups.filter((it) => what === WHOLE || it.consumerGroup === what) ?? [];
  const outputs = doomed.reduce((sum, it) => sum + (it.waitingOutputs ?? 0), 0);
  const alsoLost = outputs > 0 ? ` It also loses ${plural(outputs, "waiting output")} that no stream has yet.` : "";
  return task({
    verb: "Delete",
    fields: [
      chooser,
      field("What", things),
      field(
        "If consumers are running",
        select(force, setForce, [
          ["", "Refuse"],
          ["yes", "Delete anyway"],
        ]),
      ),
      why.field,
    ],
    call: isChosen ? { method: "DELETE", path, body: { force: force === "yes", ...why.body } } : null,
    danger: {
      title: `Delete ${what === WHOLE ? "stream" : "group"} ${name}?`,
      detail: `${loses} lost for good.${alsoLost}`,
      retype: name,
    },
    done: (body) => `Deleted ${body.consumerGroup ?? body.streamPrefix}`,
  });
}
