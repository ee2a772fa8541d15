// Says in a few words whether a group is behind, and why.

import { h } from "../lib/dom.js";
import { count, duration, plural, rate, word } from "../lib/format.js";
import { evict, resume, skip } from "../lib/group-admin.js";
import { link } from "../lib/page.js";
import { badge, button, notice, sentence, theirs } from "../lib/parts.js";
import { may } from "../lib/session.js";

/** @import {Child} from "../lib/dom.js" */
/** @import {Tone} from "../lib/parts.js" */
/** @typedef {{tone: Tone, label: string, title: string, detail: Child, obstacle?: Obstacle}} Finding */

/** A group that nothing obstructs is behind once its oldest unacknowledged record is this old. */
const BEHIND_MS = 30_000;

/**
 * Causes come before their effects: a stuck record is why a reshard waits.
 * @type {Record<string, [tone: Tone, label: string, title: string]>}
 */
const KINDS = {
  REDIS: ["bad", "Redis failing", "Redis cannot serve some shards"],
  HELD_KEYS_FULL: ["bad", "Held keys full", "It can hold no more keys in a shard"],
  WAITING_OUTPUTS: ["bad", "Outputs wait", "Its outputs do not reach their streams"],
  STUCK_RECORD: ["bad", "Stuck", "A record is stuck"],
  SILENT_MEMBER: ["bad", "Silent member", "A member has gone silent"],
  REVOKE_BLOCKED: ["bad", "Handover blocked", "A member does not let go of its shards"],
  PAUSED: ["warn", "Paused", "The group is paused"],
  NO_MEMBERS: ["warn", "No members", "No consumer is running"],
  IDLE_MEMBERS: ["warn", "Idle members", "A shard is behind while members are idle"],
  DELAYED_RECORD: ["info", "Delayed", "A record waits for a delay"],
  BARRIER: ["info", "Resharding", "It must finish the shards from before a reshard"],
};

/**
 * What holds a group up, the likeliest cause first.
 * @param {StreamOverview} stream
 * @param {GroupOverview} group
 * @returns {Finding[]}
 */
export function findings(stream, group) {
  const rank = (/** @type {Obstacle} */ it) => Object.keys(KINDS).indexOf(it.kind);
  const obstacles = group.obstacles.filter((it) => it.kind !== "NO_MEMBERS" || group.lag !== 0);
  const found = obstacles.sort((a, b) => rank(a) - rank(b)).map(explain);
  const isOld = (group.lagMs ?? 0) >= BEHIND_MS && (group.lag ?? Infinity) > (group.held?.records ?? 0);
  const isSlow = isOld && obstacles.every((it) => it.kind === "BARRIER");
  const all = [...found, ...holding(group), ...(isSlow ? [slowness(stream, group)] : [])];
  return [...all.filter((it) => it.tone !== "info"), ...all.filter((it) => it.tone === "info"), ...disorder(group)];
}

/**
 * Ordered by shard, a group holds keys only in passing, as after a redrive. One that fails there is a stuck record.
 * @param {GroupOverview} group
 * @returns {Finding[]}
 */
function holding({ held, oldestHeldMs, order }) {
  if (!held?.keys || order !== "key") return [];
  const title = `It holds ${plural(held.keys, "key")}, with ${plural(held.records, "record")}`;
  if (oldestHeldMs === 0) {
    return [{ tone: "info", label: "Delayed keys", title, detail: "Their handler asked for a delay." }];
  }
  const oldest = oldestHeldMs ? ` The oldest has been held for ${duration(oldestHeldMs)}.` : "";
  const detail = `A key that fails is retried on its own, while the others go on.${oldest}`;
  return [{ tone: "warn", label: "Held keys", title, detail }];
}

/**
 * A member that reads Redis itself stops at no reshard, so nobody in its group does.
 * @param {GroupOverview} group
 * @returns {Finding[]}
 */
function disorder({ unguardedMembers: [first] = [] }) {
  if (first === undefined) return [];
  const detail = [
    ["Member ", h("code", null, theirs(first)), " reads Redis itself. While such a member is in the group, "],
    "a key's records from after a reshard can be handled before those from before it.",
  ];
  return [{ tone: "warn", label: "Unordered", title: "It has no key order across reshards", detail }];
}

/**
 * The coordinator knows whether records wait behind an obstacle, and then names this cure.
 * @param {Obstacle} obstacle
 */
const wantsKeyOrder = ({ message }) => message.includes("--order key");

/**
 * @param {Obstacle} obstacle
 * @returns {Finding}
 */
function explain(obstacle) {
  const { kind, record, shards, memberId, message } = obstacle;
  const [tone, label, title] = KINDS[kind] ?? ["warn", "Held up", "Something holds it up"];
  const found = { tone, label, title, obstacle };
  if (kind === "PAUSED") return { ...found, detail: "An operator stopped its reading." };
  if (kind === "NO_MEMBERS") return { ...found, detail: "Its records wait until one joins." };
  if (!record || kind === "HELD_KEYS_FULL") return { ...found, detail: sentence(message) };
  const code = (/** @type {string} */ text) => h("code", null, theirs(text));
  const isDelayed = kind === "DELAYED_RECORD";
  const outcome = isDelayed
    ? "Its handler asked for that. "
    : record.error === null && "Its handler has not returned. ";
  return {
    ...found,
    title: isDelayed
      ? `A record holds shard ${shards[0]} for another ${duration(record.retryInMs)}`
      : `A record has held shard ${shards[0]} for ${duration(record.forMs)}`,
    detail: [
      ["Record ", code(record.recordId), record.key !== null && [" with key ", code(record.key)]],
      [" is with member ", code(memberId ?? ""), `, at attempt ${count(record.attempts)}. `],
      [outcome, record.error && h("samp", null, theirs(record.error.trim()))],
      wantsKeyOrder(obstacle) && h("p.note", null, "In a group ordered by key, it would hold up only its own key."),
    ],
  };
}

/**
 * @param {StreamOverview} stream
 * @param {GroupOverview} group
 * @returns {Finding}
 */
function slowness({ producedPerSecond }, { consumedPerSecond, lag, memberCount, ownedShards, order }) {
  if (producedPerSecond === null || consumedPerSecond === null) {
    return { tone: "warn", label: "Behind", title: "It has a backlog", detail: "Its pace is not known yet." };
  }
  const detail = `It handles ${rate(consumedPerSecond)}, and ${rate(producedPerSecond)} arrive.`;
  const gain = consumedPerSecond - producedPerSecond;
  const advice =
    order === "key" || memberCount < ownedShards
      ? ` It has ${plural(memberCount, "member")}, and more would share the work.`
      : " Each shard has a member of its own. Order the group by key, and more members can share the work.";
  if (gain <= 0) {
    return { tone: "warn", label: "Behind", title: "Its consumers do not keep up", detail: detail + advice };
  }
  const left = ` At that pace it needs ${duration(((lag ?? 0) / gain) * 1000)} more.`;
  return { tone: "warn", label: "Catching up", title: "It is working off a backlog", detail: detail + left };
}

/**
 * @param {StreamOverview} stream
 * @param {GroupOverview} group
 */
export function status(stream, group) {
  const [first] = findings(stream, group);
  if (first) return badge(first.tone, first.label);
  if (group.memberCount === 0) return badge("plain", "Idle");
  if (group.lag === null) return badge("plain", "Lag unknown");
  return group.state === "STABLE" ? badge("good", "Healthy") : badge("info", word(group.state));
}

/** @param {GroupOverview} group */
export function behind({ lag, lagMs }) {
  if (lag === null) return "lag unknown";
  return `${plural(lag, "record")} behind${lagMs ? `, the oldest from ${duration(lagMs)} ago` : ""}`;
}

/**
 * The next steps for a finding, as far as the user may take them.
 * @param {GroupRef} group
 * @param {Finding} finding
 */
export function remedies(group, { obstacle }) {
  if (!obstacle) return [];
  const { kind, record, shards, memberId } = obstacle;
  const place = { stream: group.streamPrefix, group: group.consumerGroup, shard: shards[0] };
  const mayWrite = may("WRITE", group.streamPrefix);
  const isMembersFault = kind === "SILENT_MEMBER" || kind === "REVOKE_BLOCKED";
  const settings = link("admin", { stream: place.stream, group: place.group, task: "group-settings" });
  return [
    record && h("a.button", { href: link("messages", { ...place, record: record.recordId }) }, "Read record"),
    mayWrite && record && button("Skip…", () => skip(group, shards[0], record.recordId)),
    mayWrite && isMembersFault && memberId !== null && button("Evict…", () => evict(group, memberId)),
    mayWrite && wantsKeyOrder(obstacle) && h("a.button", { href: settings }, "Change order"),
    mayWrite && kind === "PAUSED" && button("Resume…", () => resume(group)),
  ];
}

/**
 * @param {GroupRef} group
 * @param {Finding} finding
 */
export function alarm(group, finding) {
  const { tone, label, title, detail, obstacle } = finding;
  const key = [label, obstacle?.memberId, obstacle?.record && [obstacle.shards[0], obstacle.record.recordId]].join();
  return h("div", { key }, notice(tone, title, detail, remedies(group, finding)));
}
