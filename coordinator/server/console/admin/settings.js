// Changing a stream's or a group's settings. Only those that were edited are sent.

import { groupPath, route } from "../lib/api.js";
import { load, param, setParams } from "../lib/page.js";
import { field, input, notice, select, when } from "../lib/parts.js";
import { autoscaleFields } from "./autoscale.js";
import { audit, entry, formatField, orderField, task } from "./task.js";

/** @import {Child} from "../lib/dom.js" */

const PACKING =
  "SDKs of release 0.1.0 will stop on this stream for good. " +
  "Other Redis clients, version 1 consumers among them, will no longer see new records. " +
  "Under a Redis ACL, producers need +xsetid.";

/**
 * @param {Stream} stream
 * @param {Child} chooser
 */
export function settings({ streamPrefix, settings: now }, chooser) {
  /** @type {Record<string, string | number | boolean>} */
  const changes = {};
  /**
   * @param {"keep" | "retentionMs" | "maxLen"} name
   * @param {number} min
   * @param {number} [unit]
   */
  const amount = (name, min, unit = 1) => {
    const shown = String(now[name] / unit);
    const [typed, setTyped] = entry(name, shown);
    if (typed && typed !== shown) changes[name] = Math.round(Number(typed) * unit);
    return input(typed, setTyped, { type: "number", min, step: "any", required: true });
  };

  const [overflow, setOverflow] = entry("overflow", now.overflow);
  if (overflow !== now.overflow) changes.overflow = overflow;
  const inForce = now.minReplicasAuto ? "auto" : String(now.minReplicas);
  const [replicas, setReplicas] = entry("replicas", inForce);
  if (replicas !== inForce) {
    Object.assign(changes, replicas === "auto" ? { minReplicasAuto: true } : { minReplicas: Number(replicas) });
  }

  const [format, setFormat] = entry("format", now.format);
  if (format !== now.format) changes.format = format;
  const scaling = autoscaleFields(now);
  Object.assign(changes, scaling.changes);

  const why = audit();
  const fields = [
    chooser,
    formatField(format, setFormat),
    field("Keep", amount("keep", 0), "Records that each shard keeps after every group has read them."),
    field("Retention in seconds", amount("retentionMs", 0, 1000), "How long read records are kept."),
    field("Max length", amount("maxLen", 1), "Unread records at which a shard is full."),
    field(
      "When a shard is full",
      select(overflow, setOverflow, [
        ["push-back", "Producers wait"],
        ["drop-oldest", "Drop the oldest records"],
      ]),
    ),
    field(
      "Min replicas",
      select(replicas, setReplicas, [...new Set(["auto", "0", "1", "2", inForce])]),
      "Redis replicas that a send needs. With auto, that is one once Redis has had one.",
    ),
    scaling.fields,
    why.field,
  ];
  const risks = [
    overflow === "drop-oldest" && (changes.overflow || changes.maxLen) && "A full shard will drop unread records.",
    changes.minReplicas === 0 && "A Redis failover will be able to lose acknowledged records.",
    changes.format === "packed" && PACKING,
  ].filter(Boolean);
  const call = { method: "PATCH", path: route`/streams/${streamPrefix}`, body: { ...changes, ...why.body } };
  return task({
    verb: "Save",
    fields,
    call: Object.keys(changes).length > 0 ? call : null,
    danger: risks.length > 0 && { title: `Change the settings of ${streamPrefix}?`, detail: risks.join(" ") },
    done: () => `Updated ${streamPrefix}`,
  });
}

const REORDERING = {
  key: "Members will share shards, so only each key's records stay in order. SDKs of release 0.1.0, and members that read Redis themselves, will be refused.",
  shard: "A shard will have one owner again, and a key that fails or waits will hold up its whole shard.",
};

/**
 * @param {Stream} stream
 * @param {Child} chooser
 */
export function groupSettings({ streamPrefix, consumerGroups }, chooser) {
  const consumerGroup = consumerGroups.includes(param("group")) ? param("group") : "";
  const groups = select(consumerGroup, (group) => setParams({ group }), [["", "Choose…"], ...consumerGroups]);
  const choosers = [chooser, field("Group", groups)];
  const path = groupPath({ streamPrefix, consumerGroup });
  const done = (/** @type {Group} */ group) => `Updated ${group.consumerGroup}`;
  /** @type {import("../lib/page.js").Loaded<Group>} */
  const loaded = consumerGroup ? load(path) : {};
  const now = loaded.data;
  if (!now) {
    const fields = [choosers, consumerGroup && when(loaded, "the group", () => null)];
    return task({ verb: "Save", fields, call: null, done });
  }

  /** @type {{order?: Order, memberLeaseMs?: number}} */
  const changes = {};
  const [order, setOrder] = entry(`order of ${consumerGroup}`, now.order);
  if (order !== now.order) changes.order = /** @type {Order} */ (order);
  const inForce = String(now.memberLeaseMs / 1000);
  const [lease, setLease] = entry(`lease of ${consumerGroup}`, inForce);
  if (lease && lease !== inForce) changes.memberLeaseMs = Math.round(Number(lease) * 1000);

  const leaseInput = input(lease, setLease, { type: "number", min: 2, max: 3600, step: "any", required: true });
  const draining = "Members that do not know slices are refused until its slices have met and its held keys are done.";
  return task({
    verb: "Save",
    fields: [
      choosers,
      orderField(order, setOrder),
      now.order === "shard" && now.mayHaveSlices && notice("info", "It is still changing to this order", draining),
      field("Lease in seconds", leaseInput, "How long a silent member keeps its shards."),
    ],
    call: Object.keys(changes).length > 0 ? { method: "PATCH", path, body: changes } : null,
    danger: changes.order && { title: `Order ${consumerGroup} by ${order}?`, detail: REORDERING[changes.order] },
    done,
  });
}
