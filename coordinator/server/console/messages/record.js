// One record in full, and where it stands with a group.

import { contents } from "../lib/code.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, moment, timeOf, UNKNOWN } from "../lib/format.js";
import { skip } from "../lib/group-admin.js";
import { link, param, setParams } from "../lib/page.js";
import { badge, button, card, facts, notice, sentence, theirs } from "../lib/parts.js";
import { may } from "../lib/session.js";

/**
 * An id as one number. Each of its halves can be too large for a float.
 * @param {string} id
 */
const order = (id) => id.split("-").reduce((high, low) => (high << 64n) + BigInt(low), 0n);

/**
 * @param {StoredRecord} record
 * @param {GroupDetail} detail
 */
export function standing({ shardIndex, recordId }, { shards, group }) {
  const stuck = group.obstacles.find((it) => it.shards[0] === shardIndex && it.record?.recordId === recordId)?.record;
  if (stuck?.retryInMs !== undefined) return { badge: badge("info", "Delayed"), isAhead: true };
  if (stuck) return { badge: badge("bad", "Stuck"), isAhead: true, stuck };
  const shard = shards.find((it) => it.shardIndex === shardIndex);
  if (!shard?.position) return { badge: UNKNOWN, isAhead: false };
  const { nextRecordId: next, position } = shard;
  const isAhead = next ? order(recordId) >= order(next) : order(recordId) > order(position);
  // The position is that of the slowest slice, and has passed the records of held keys.
  const ahead = (shard.slices?.length ?? 0) > 1 ? "Waiting or passed" : recordId === next ? "Next" : "Waiting";
  const behind = group.held?.keys ? "Passed or held" : "Passed";
  return { badge: isAhead ? badge("info", ahead) : badge("plain", behind), isAhead };
}

/**
 * @param {StoredRecord} record
 * @param {GroupDetail} [detail]
 */
export function recordPanel(record, detail) {
  const { shardIndex, recordId, streamKey, size, fields, damage } = record;
  const close = () => {
    /** @type {HTMLElement | null} */ (document.querySelector("tr.open button"))?.focus();
    setParams({ open: "" });
  };
  const panel = card(
    "Record",
    !param("record") && button("Close", close, { class: "small quiet" }),
    h(
      "div.stack.padded",
      null,
      detail && withGroup(record, detail),
      facts([
        ["Record id", h("code", null, recordId)],
        ["Stored", moment(timeOf(recordId))],
        ["Shard", [`${shardIndex}, in `, h("code", null, streamKey)]],
        ["Size", damage ? UNKNOWN : bytes(size)],
      ]),
      damage && notice("bad", "This record is in a damaged batch", sentence(damage)),
      !damage && fields.length === 0 && notice("warn", "This entry is too large to show"),
      contents(record),
    ),
  );
  return h("aside", { tabindex: -1 }, panel);
}

/**
 * @param {StoredRecord} record
 * @param {GroupDetail} detail
 */
function withGroup(record, detail) {
  const { badge, isAhead, stuck } = standing(record, detail);
  const ref = { streamPrefix: detail.stream.streamPrefix, consumerGroup: detail.group.consumerGroup };
  const href = link("index", { stream: ref.streamPrefix, group: ref.consumerGroup });
  const skipper = button("Skip…", () => skip(ref, record.shardIndex, record.recordId), { class: "end" });
  return [
    h(
      "div.row",
      null,
      badge,
      "in",
      h("a", { href }, ref.consumerGroup),
      isAhead && may("WRITE", ref.streamPrefix) && skipper,
    ),
    stuck &&
      notice(
        "bad",
        `It has held its shard for ${duration(stuck.forMs)}, at attempt ${count(stuck.attempts)}`,
        stuck.error === null ? "Its handler has not returned." : h("samp", null, theirs(stuck.error.trim())),
      ),
  ];
}
