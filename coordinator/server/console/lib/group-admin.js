// What an operator can do to a group, from any page. Each action asks for confirmation first.

import { ask } from "./action.js";
import { groupPath, route } from "./api.js";
import { h } from "./dom.js";
import { theirs } from "./parts.js";

/**
 * @param {GroupRef} group
 * @param {number} shardIndex
 * @param {string} recordId
 */
export const skip = (group, shardIndex, recordId) =>
  ask({
    title: "Skip this record?",
    detail: [
      `Group ${group.consumerGroup} gives up record `,
      h("code", null, recordId),
      ` of shard ${shardIndex} and goes on. It is kept as a dead letter, which you can redrive. Other groups still get it.`,
    ],
    verb: "Skip record",
    call: { method: "POST", path: `${groupPath(group)}/skip`, body: { shardIndex, recordId } },
    done: ({ letter }) => (letter ? "Skipped. It is now a dead letter" : "The group had already passed it"),
  });

/**
 * @param {GroupRef} group
 * @param {string} member
 */
export const evict = (group, member) =>
  ask({
    title: "Evict this member?",
    detail: [
      h("code", null, theirs(member)),
      " is fenced, and its shards go to the others at once. What it has in hand is delivered again. If its process is alive, it joins again.",
    ],
    verb: "Evict member",
    call: { method: "POST", path: groupPath(group) + route`/members/${member}/evict` },
    done: () => "Evicted",
  });

/** @param {GroupRef} group */
export const pause = (group) =>
  ask({
    title: `Pause ${group.consumerGroup}?`,
    detail: "Its members finish what they have in hand, and read nothing more until you resume it.",
    verb: "Pause group",
    call: { method: "POST", path: `${groupPath(group)}/pause` },
    done: () => "Paused",
  });

/** @param {GroupRef} group */
export const resume = (group) =>
  ask({
    title: `Resume ${group.consumerGroup}?`,
    detail: "Its members go on from where they stopped.",
    verb: "Resume group",
    isHarmless: true,
    call: { method: "POST", path: `${groupPath(group)}/resume` },
    done: () => "Resumed",
  });
