// A group's held keys. Listing them reads Redis, so that is done only while there are some, and less often.

import { ask } from "../lib/action.js";
import { groupPath, query } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, plural, word } from "../lib/format.js";
import { link, load, param } from "../lib/page.js";
import { badge, button, card, empty, pager, table, theirs, when } from "../lib/parts.js";
import { may } from "../lib/session.js";

const PAGE = 25;
const POLL_MS = 5000;

/** @type {Record<string, import("../lib/parts.js").Tone>} */
const TONES = { FAILING: "bad", DELAYED: "info" };

/**
 * @param {GroupRef} ref
 * @param {GroupOverview} group
 */
export function heldKeys(ref, { held, order }) {
  if (!held?.keys) {
    const none = empty("No held keys", "A key that fails or asks for a delay waits here, while the others go on.");
    return held && order === "key" && card("Held keys", null, none);
  }
  const after = param("held");
  /** @type {import("../lib/page.js").Loaded<{keys: HeldKey[], next: string | null}>} */
  const page = load(`${groupPath(ref)}/held-keys${query({ limit: PAGE, after })}`, POLL_MS);
  const isPaged = after || page.data?.next;
  const none = empty("No held keys here", isPaged ? "The others are on other pages." : "They have just gone.");
  return card(
    "Held keys",
    [
      h("span.note", null, `${plural(held.keys, "key")} · ${plural(held.records, "record")} · ${bytes(held.bytes)}`),
      pager("held", page.data?.next),
    ],
    when(page, "the held keys", ({ keys }) => (keys.length ? keyTable(ref, keys) : none)),
  );
}

/** @param {HeldKey} held */
const nameOf = ({ key }) => (key === null ? h("em", null, "No key") : theirs(key));

/**
 * @param {GroupRef} ref
 * @param {HeldKey[]} keys
 */
function keyTable(ref, keys) {
  const first = (/** @type {HeldKey} */ { recordShardIndex: shard, recordId: record }) =>
    h("a", { href: link("messages", { stream: ref.streamPrefix, shard, record }) }, record);
  const next = (/** @type {HeldKey} */ it) => (it.retryInMs ? `in ${duration(it.retryInMs)}` : "now");
  return table("Held keys", keys, (it) => `${it.shardIndex} ${it.keyHash}`, [
    ["Key", (it) => [h("div.clipped", null, nameOf(it)), h("p.note", null, first(it))]],
    ["State", (it) => badge(TONES[it.state] ?? "plain", word(it.state))],
    ["Error", (it) => theirs(it.error?.trim() ?? ""), "wide"],
    ["Attempts", (it) => count(it.attempts), "number"],
    ["Held for", (it) => duration(it.forMs), "number"],
    ["Next attempt", next, "number"],
    ["Backlog", (it) => [count(it.records), h("p.note", null, bytes(it.bytes))], "number"],
    may("WRITE", ref.streamPrefix) && ["Actions", (it) => actions(ref, it), "actions"],
  ]);
}

/**
 * A request names the key by its hash, since the list has only the start of a key, as text.
 * @param {GroupRef} ref
 * @param {HeldKey} held
 */
function actions(ref, held) {
  const { keyHash, recordId } = held;
  const key = h("code", null, nameOf(held));
  const call = (/** @type {string} */ action, more = {}) => ({
    method: "POST",
    path: `${groupPath(ref)}/held-keys/${action}`,
    body: { keyHash, ...more },
  });
  const done = (/** @type {{skipped: number, remaining: number}} */ { skipped, remaining }) =>
    `Made ${plural(skipped, "dead letter")}. The key has ${plural(remaining, "record")} left`;
  const questions = [
    {
      verb: "Retry now",
      title: "Retry this key now?",
      detail: ["The first record of ", key, " is delivered again at once, even if its handler asked for a delay."],
      call: call("retry"),
      isHarmless: true,
      done: () => "It is due now",
    },
    {
      verb: "Give up first",
      title: "Give up this key's first record?",
      detail: ["Record ", h("code", null, recordId), " of ", key, " becomes a dead letter, and the next one follows."],
      call: call("skip", { recordId }),
      done,
    },
    {
      verb: "Give up all",
      title: "Give up all of this key's records?",
      detail: ["Every held record of ", key, ` becomes a dead letter. It has ${count(held.records)} now.`],
      call: call("skip", { all: true }),
      done,
    },
  ];
  const buttons = questions.map((question) => button(`${question.verb}…`, () => ask(question), { class: "small" }));
  return h("div.stacked", null, buttons);
}
