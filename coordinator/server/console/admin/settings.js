// Changing a stream's settings. Only those that differ from the stream's are sent.

import { route } from "../lib/api.js";
import { field, input, select } from "../lib/parts.js";
import { audit, entry, formatField, task } from "./task.js";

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
