// One group: why it is not moving, its lag, who holds which shard or slice, its held keys and its dead letters.

import { groupPath } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, plural, rate, total, UNKNOWN, word } from "../lib/format.js";
import { evict, pause } from "../lib/group-admin.js";
import { link, load, param, setParams } from "../lib/page.js";
import { badge, button, card, empty, heading, stats, table, theirs, toggle, when } from "../lib/parts.js";
import { may } from "../lib/session.js";
import { alarm, findings, status } from "./diagnosis.js";
import { heldKeys } from "./held.js";
import { deadLetters } from "./letters.js";
import { plot } from "./plot.js";
import { reshardProgress } from "./reshard.js";
import { byPrimary, shardMap } from "./shards.js";
import { holder, isMoving, sliceList } from "./slices.js";

const SHOWN_FINDINGS = 4;

/** @param {GroupRef} ref */
export function groupPage(ref) {
  /** @type {import("../lib/page.js").Loaded<GroupDetail>} */
  const detail = load(`/monitoring${groupPath(ref)}/shards`);
  const { data } = detail;
  const place = { stream: ref.streamPrefix, group: ref.consumerGroup };
  const actions = data && [
    h("a.button", { href: link("messages", place) }, "Messages"),
    may("WRITE", place.stream) && [
      h("a.button", { href: link("admin", { ...place, task: "scale" }) }, "Scale"),
      h("a.button", { href: link("admin", { ...place, task: "seek" }) }, "Seek"),
      h("a.button", { href: link("admin", { ...place, task: "group-settings" }) }, "Settings"),
      !data.group.paused && button("Pause…", () => pause(ref)),
    ],
  ];
  /** @type {[string, string][]} */
  const above = [
    ["Monitoring", link("index")],
    [place.stream, link("index", { stream: place.stream })],
  ];
  return [
    heading(place.group, { above, beside: data && status(data.stream, data.group), actions }),
    when(detail, "the group", (data) => content(ref, data)),
  ];
}

/**
 * @param {GroupRef} ref
 * @param {GroupDetail} detail
 */
function content(ref, detail) {
  const { stream, group, historyTimes, sampledAt } = detail;
  const found = findings(stream, group);
  const shown = param("alarms") ? found : found.slice(0, SHOWN_FINDINGS);
  const showAll = button(`Show all ${found.length} causes`, () => setParams({ alarms: "all" }));
  const rates = [
    { name: "Produced", values: stream.producedHistory, now: stream.producedPerSecond },
    { name: "Consumed", values: group.consumedHistory, now: group.consumedPerSecond },
  ];
  const parts = group.order === "key" ? plural(group.sliceCount, "slice") : plural(group.ownedShards, "shard");
  const lag = { name: "Records", values: group.lagHistory, now: group.lag };
  return [
    found.length > 0 &&
      h(
        "section.stack",
        { "aria-label": "Why it is behind" },
        shown.map((finding) => alarm(ref, finding)),
        shown.length < found.length && h("div", null, showAll),
      ),
    stats([
      ["Lag", count(group.lag), group.lagMs ? `the oldest from ${duration(group.lagMs)} ago` : "unread records"],
      ["Consumed", rate(group.consumedPerSecond), `${rate(stream.producedPerSecond)} produced`],
      ["Members", count(group.memberCount), `holding ${parts}, ordered by ${group.order}`],
      ["Useful members", count(group.usefulMembers), `${plural(group.balanceMoves, "move")} to balance the load`],
      ["Dead letters", count(group.deadLetters), "set aside"],
      ...waitingOutputs(group),
    ]),
    stream.activeMigration?.waitingFor.includes(group.consumerGroup) && reshardProgress(stream, [group]),
    h(
      "div.halves",
      null,
      plot("Lag", historyTimes, [lag], count, sampledAt),
      plot("Rates", historyTimes, rates, rate, sampledAt),
    ),
    heldKeys(ref, group),
    shards(ref, detail),
    sliceList(detail.shards),
    card("Members", null, members(ref, detail)),
    deadLetters(ref, group.deadLetters),
  ];
}

/**
 * Only a stage has this figure.
 * @param {{waitingOutputs: Figure}} subject
 * @returns {[string, string][]}
 */
const waitingOutputs = ({ waitingOutputs: outputs }) => (outputs == null ? [] : [["Waiting outputs", count(outputs)]]);

/**
 * @param {GroupRef} ref
 * @param {GroupDetail} detail
 */
function shards(ref, detail) {
  const isStuck = (/** @type {Obstacle} */ it) => it.record && it.kind !== "DELAYED_RECORD";
  const stuck = new Set(detail.group.obstacles.flatMap((it) => (isStuck(it) ? it.shards : [])));
  // A shard that is cut into slices has no one owner.
  const isSliced = detail.group.order === "key";
  const by = isSliced || param("map") === "primary" ? "primary" : "owner";
  const byOwner = {
    lanes: detail.members.map((member) => member.memberId),
    laneOf: (/** @type {GroupShard} */ shard) => shard.owner,
    noLane: "No owner",
  };
  const next = (/** @type {GroupShard} */ { shardIndex, nextRecordId: record }) => {
    const href = link("messages", { stream: ref.streamPrefix, group: ref.consumerGroup, shard: shardIndex, record });
    return record ? h("a", { href }, h("code", null, record)) : UNKNOWN;
  };
  return shardMap({
    shards: detail.shards,
    ...(by === "owner" ? byOwner : byPrimary(detail)),
    measure: "Lag",
    figure: (shard) => shard.lag,
    mark: (shard) => (stuck.has(shard.shardIndex) ? "stuck" : isMoving(shard) ? "moving" : undefined),
    more: (shard) => [
      isSliced
        ? ["Slices and held keys", `${count(shard.slices?.length)} · ${count(shard.held?.keys)}`]
        : ["Owner", holder(shard)],
      ["Lag", count(shard.lag)],
      ...waitingOutputs(shard),
      ["Position", h("code", null, shard.position ?? UNKNOWN)],
      ["Next record", next(shard)],
    ],
    tools: isSliced
      ? h("span.note", null, "By Redis primary")
      : toggle("Arrange shards", { owner: "By owner", primary: "By Redis primary" }, by, (map) => setParams({ map })),
  });
}

/**
 * @param {GroupRef} ref
 * @param {GroupDetail} detail
 */
function members(ref, { members, shards, group, stream, sampledAt }) {
  if (members.length === 0) {
    const command = `rscctl consume ${ref.streamPrefix} --group ${ref.consumerGroup}`;
    return empty("No members", "Start a consumer, such as ", h("code", null, command));
  }
  const lags = new Map(shards.map((shard) => [shard.shardIndex, shard.lag]));
  const faults = new Map(
    findings(stream, group)
      .toReversed()
      .map((it) => [it.obstacle?.memberId, it]),
  );
  const state = (/** @type {Member} */ it) => {
    const fault = faults.get(it.memberId);
    return fault ? badge(fault.tone, fault.label) : badge(it.state === "ACTIVE" ? "good" : "info", word(it.state));
  };
  const name = (/** @type {Member} */ it) => [
    theirs(it.memberId),
    it.memberName !== it.memberId && h("span.note", null, " ", theirs(it.memberName)),
  ];
  const held = (/** @type {Member} */ { currentAssignment: now, targetAssignment: then }) =>
    count(now.length) + (now.length === then.length ? "" : ` → ${count(then.length)}`);
  const lag = (/** @type {Member} */ it) => count(total(it.currentAssignment.map((it) => lags.get(it.shardIndex))));
  const unguarded = new Set(group.unguardedMembers);
  const protocol = (/** @type {Member} */ it) =>
    [it.protocolVersion, it.staticMember && "static", unguarded.has(it.memberId) && "reads Redis itself"]
      .filter(Boolean)
      .join(", ");
  const silence = (/** @type {Member} */ it) => Date.parse(sampledAt) - Date.parse(it.lastHeartbeatAt);
  return table("Members", members, (it) => it.memberId, [
    ["Member", name, "wide"],
    ["Status", state],
    ["Protocol", protocol],
    [group.order === "key" ? "Slices" : "Shards", held, "number"],
    group.order !== "key" && ["Lag", lag, "number"],
    ["Load", (it) => (it.loadPercent == null ? UNKNOWN : `${count(it.loadPercent)}%`), "number"],
    ["Last heartbeat", (it) => `${duration(silence(it))} ago`, "number"],
    may("WRITE", ref.streamPrefix) && [
      "Actions",
      (it) => button("Evict…", () => evict(ref, it.memberId), { class: "small" }),
      "actions",
    ],
  ]);
}
