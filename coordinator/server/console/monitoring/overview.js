// Everything at a glance: what needs attention, then streams, groups and the coordinator's nodes.

import { h } from "../lib/dom.js";
import { bytes, count, duration, moment, plural, rate, UNKNOWN, word } from "../lib/format.js";
import { link, load, param, setParams } from "../lib/page.js";
import { badge, card, empty, heading, input, notice, sentence, table, when } from "../lib/parts.js";
import { may, reach } from "../lib/session.js";
import { health } from "../lib/shell.js";
import { behind, findings, remedies, status } from "./diagnosis.js";
import { MANY, trend } from "./plot.js";
import { direction } from "./reshard.js";

/** @typedef {{stream: StreamOverview, group: GroupOverview}} Pair */

const SPARK_POINTS = 24;
const SHOWN_ALARMS = 5;
/** The leader calls every node to answer, so this is asked less often. */
const NODES_POLL_MS = 5000;

/** @param {StreamOverview} stream */
export const pairsOf = (stream) => stream.groups.map((group) => ({ stream, group }));

/** @param {Pair} pair */
const nameOf = ({ stream, group }) => `${stream.streamPrefix} / ${group.consumerGroup}`;

/** @param {Pair} pair */
const linkTo = ({ stream, group }) => link("index", { stream: stream.streamPrefix, group: group.consumerGroup });

export function overview() {
  const filter = input(param("filter"), (filter) => setParams({ filter }), {
    type: "search",
    placeholder: "Filter streams and groups",
    "aria-label": "Filter streams and groups",
  });
  return [
    heading("Monitoring", { actions: filter }),
    clusterAlarms(),
    when(load(`/monitoring/overview?points=${SPARK_POINTS}`), "the streams", everything),
    nodes(),
  ];
}

/** @param {Overview} overview */
function everything({ streams }) {
  if (streams.length === 0) {
    const create = h("a.button.primary", { href: link("admin", { task: "create-stream" }) }, "Create a stream");
    const advice = reach("WRITE").length ? create : "Streams that you may read will show here.";
    return card("Streams", null, empty("No streams yet", advice));
  }
  const wanted = param("filter").trim().toLowerCase();
  const matches = (/** @type {string} */ name) => name.toLowerCase().includes(wanted);
  const pairs = streams.flatMap(pairsOf);
  const shownPairs = pairs.filter((pair) => matches(nameOf(pair)));
  const holders = new Set(shownPairs.map((pair) => pair.stream));
  const shown = streams.filter((stream) => matches(stream.streamPrefix) || holders.has(stream));
  const none = empty("Nothing matches", "Try another part of a name.");
  return [
    attention(pairs),
    card("Streams", null, shown.length ? streamTable(shown) : none),
    card("Groups", null, pairs.length && !shownPairs.length ? none : groupTable(shownPairs)),
  ];
}

function clusterAlarms() {
  const { status, problems, losses } = health().data ?? {};
  const list = (/** @type {string[]} */ lines) => lines.map((line) => h("p", null, sentence(line)));
  const title = status === "DOWN" ? "The cluster has no leader" : "The cluster needs attention";
  const lost = losses?.map((it) => `${moment(it.foundAt)}, in ${it.streamPrefix}: ${it.cause}`);
  return [
    (status === "DOWN" || Boolean(problems?.length)) &&
      notice(status === "UP" ? "warn" : "bad", title, list(problems ?? [])),
    lost && lost.length > 0 && notice("warn", "Redis has lost data", list(lost.slice(-SHOWN_ALARMS))),
  ];
}

/**
 * The groups that are held up: the gravest cause first, and then the longest wait.
 * @param {Pair[]} pairs
 */
export function attention(pairs) {
  const troubled = pairs
    .map((pair) => ({ ...pair, first: findings(pair.stream, pair.group)[0] }))
    .filter(({ first }) => first && first.tone !== "info")
    .sort((a, b) => a.first.tone.localeCompare(b.first.tone) || (b.group.lagMs ?? 0) - (a.group.lagMs ?? 0));
  if (troubled.length === 0) {
    const isKnown = pairs.length > 0 && pairs.every(({ group }) => group.lag !== null);
    return isKnown && notice("good", "No group is behind");
  }
  const alarms = troubled.slice(0, param("alarms") ? undefined : SHOWN_ALARMS).map((pair) => {
    const { stream, group, first } = pair;
    const title = [h("a", { href: linkTo(pair) }, nameOf(pair)), h("span.note", null, behind(group))];
    const others =
      group.obstacleCount > 1 && h("p.note", null, `And ${plural(group.obstacleCount - 1, "more cause")}.`);
    const detail = [h("b", null, `${first.title}. `), first.detail, others];
    const steps = remedies({ ...stream, ...group }, first);
    return h("div", { key: nameOf(pair) }, notice(first.tone, title, detail, steps));
  });
  const all = link("index", { stream: param("stream"), alarms: "all" });
  const rest = troubled.length - alarms.length;
  return h(
    "section.stack",
    { "aria-label": "Needs attention" },
    alarms,
    rest > 0 && h("a", { href: all }, `Show ${plural(rest, "more group")} in trouble`),
  );
}

/** @param {StreamOverview[]} streams */
const streamTable = (streams) =>
  table("Streams", streams, (it) => it.streamPrefix, [
    ["Stream", (it) => h("a", { href: link("index", { stream: it.streamPrefix }) }, it.streamPrefix), "wide"],
    ["Status", streamStatus],
    ["Shards", (it) => count(it.shardCount), "number"],
    ["Groups", (it) => count(it.groups.length), "number"],
    ["Records", (it) => count(it.length), "number"],
    ["Memory", (it) => bytes(it.memoryBytes), "number"],
    ["Produced", (it) => trend(rate(it.producedPerSecond), it.producedHistory), "number"],
  ]);

/** @param {StreamOverview} stream */
export function streamStatus({ problem, activeMigration, shardCount }) {
  if (problem) return badge("bad", "Failing");
  if (activeMigration) return badge("info", `Resharding ${direction(activeMigration)}`);
  return shardCount ? badge("good", "Open") : badge("plain", "Drained");
}

/** @param {Pair[]} pairs */
export function groupTable(pairs) {
  if (pairs.length === 0) return empty("No groups yet", "Nothing is read, or trimmed, until there is one.");
  return table("Groups", pairs, nameOf, [
    ["Group", (it) => h("a", { href: linkTo(it) }, nameOf(it)), "wide"],
    ["Status", (it) => status(it.stream, it.group)],
    ["Lag", ({ group }) => trend(count(group.lag), group.lagHistory.slice(-SPARK_POINTS), MANY), "number"],
    ["Oldest waiting", ({ group }) => (group.lag === 0 ? "none" : duration(group.lagMs)), "number"],
    ["Consumed", ({ group }) => rate(group.consumedPerSecond), "number"],
    ["Members", ({ group }) => count(group.memberCount), "number"],
    pairs.some(({ group }) => group.order === "key") && ["Held keys", ({ group }) => count(group.held?.keys), "number"],
    ["Dead letters", ({ group }) => count(group.deadLetters), "number"],
  ]);
}

function nodes() {
  /** @type {import("../lib/page.js").Loaded<Cluster>} */
  const cluster = load("/cluster");
  /** @type {import("../lib/page.js").Loaded<{nodes: NodeHealth[]}>} */
  const survey = may("READ", "*") ? load("/cluster/nodes", NODES_POLL_MS) : {};
  const found = (/** @type {RaftNode} */ node) =>
    survey.error ? undefined : survey.data?.nodes.find((it) => it.nodeId === node.nodeId);
  const reachability = (/** @type {RaftNode} */ node) => {
    const problem = found(node)?.problem;
    if (problem === undefined) return UNKNOWN;
    return problem ? [badge("bad", "Unreachable"), " ", sentence(problem)] : badge("good", "Reachable");
  };
  const { data } = cluster;
  const isSurveyed = may("READ", "*");
  return card(
    "Raft nodes",
    data && h("span.note", null, `Term ${count(data.term)} · commit ${count(data.commitIndex)}`),
    when(cluster, "the nodes", ({ nodes, nodeId }) =>
      table("Raft nodes", nodes, (it) => it.nodeId, [
        ["Node", (it) => [`Node ${it.nodeId} `, it.nodeId === nodeId && h("span.note", null, "serves this page")]],
        ["Role", (it) => badge(it.role === "leader" ? "info" : "plain", word(it.role.toUpperCase()))],
        ["URL", (it) => h("code", null, it.url)],
        isSurveyed && ["Status", reachability, "wide"],
        isSurveyed && ["Entries behind", (it) => count(found(it)?.lag), "number"],
        isSurveyed && ["Release", (it) => found(it)?.release ?? UNKNOWN, "number"],
      ]),
    ),
  );
}
