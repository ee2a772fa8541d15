// The slices of a group ordered by key: which member has which keys of a shard, and how busy they keep it.

import { h } from "../lib/dom.js";
import { plural, rate, UNKNOWN } from "../lib/format.js";
import { badge, card, table, theirs } from "../lib/parts.js";

/** @typedef {GroupSlice & {shardIndex: number}} Slice */

const POINTS = 0x10000;

/** @param {{owner: string | null, targetOwner: string | null}} part */
export const isMoving = ({ owner, targetOwner }) => targetOwner !== null && targetOwner !== owner;

/**
 * Who holds a shard or a slice, and who is next if it is changing hands.
 * @param {{owner: string | null, targetOwner: string | null}} part
 */
export const holder = (part) => [
  theirs(part.owner ?? "none"),
  isMoving(part) && [" → ", theirs(part.targetOwner ?? "")],
];

/** @param {GroupShard[]} shards */
export function sliceList(shards) {
  const slices = shards.flatMap(({ shardIndex, slices = [] }) => slices.map((it) => ({ ...it, shardIndex })));
  if (slices.length === 0) return null;
  return card(
    "Slices",
    h("span.note", null, plural(slices.length, "slice")),
    table("Slices", slices, (it) => `${it.shardIndex} ${it.keys}`, [
      ["Shard", (it) => it.shardIndex],
      ["Keys", keys],
      ["Owner", holder, "wide"],
      ["Status", state],
      ["Busy", ({ load }) => (load ? `${load.busyPercent}%` : UNKNOWN), "number"],
      ["Reads", ({ load }) => rate(load?.readPerSecond), "number"],
      ["Position", (it) => h("code", null, it.position ?? UNKNOWN), "number"],
    ]),
  );
}

/** @param {Slice} slice */
function keys({ keys }) {
  const [first, last] = keys.split("-").map((point) => Number.parseInt(point, 16));
  const vars = { start: first / POINTS, share: (last - first + 1) / POINTS };
  return [h("span.range", null, h("i", { vars })), h("code", null, keys)];
}

/** @param {Slice} slice */
function state({ owner, revoking, load }) {
  if (revoking) return badge("info", "Handing over");
  if (!load) return badge("plain", owner === null ? "No owner" : "Starting");
  if (load.isPinned) return badge("warn", "Slow handler");
  return load.backlogMs > 0 ? badge("info", "Backlog") : badge("good", "Keeping up");
}
