// A group's dead letters. Listing them reads Redis, so that is done again only when their number changes.

import { ask, close, open } from "../lib/action.js";
import { groupPath, query, route } from "../lib/api.js";
import { contents } from "../lib/code.js";
import { h } from "../lib/dom.js";
import { moment, plural, word } from "../lib/format.js";
import { loadOnce, param } from "../lib/page.js";
import { button, card, empty, pager, table, theirs, when } from "../lib/parts.js";
import { may } from "../lib/session.js";

const PAGE = 25;

const TASKS = {
  redrive: ["Redrive", "It is sent again, to this group only, after the records that its key has had since."],
  purge: ["Purge", "It is deleted, and this group never handles its record."],
};

/**
 * @param {GroupRef} group
 * @param {Figure} number
 */
export function deadLetters(group, number) {
  if (number === 0) {
    return card("Dead letters", null, empty("No dead letters", "A record that is skipped or given up is kept here."));
  }
  const after = param("letters");
  /** @type {import("../lib/page.js").Loaded<{letters: DeadLetter[], next: string | null}>} */
  const page = loadOnce(`${groupPath(group)}/dead-letters${query({ limit: PAGE, after })}`, number);
  const none = empty("No dead letters here", after ? "The others are on earlier pages." : "They have just gone.");
  return card(
    "Dead letters",
    pager("letters", page.data?.next),
    when(page, "the dead letters", ({ letters }) => (letters.length ? letterTable(group, letters) : none)),
  );
}

/**
 * @param {GroupRef} group
 * @param {DeadLetter[]} letters
 */
const letterTable = (group, letters) =>
  table("Dead letters", letters, (it) => it.id, [
    [
      "Given up",
      (it) => [moment(it.storedAt), h("p.note", null, word(it.cause), " · ", plural(it.attempts, "attempt"))],
    ],
    ["Record", (it) => [h("code", null, it.recordId), h("p.note", null, `Shard ${it.id.split(":")[0]}`)]],
    ["Key", (it) => h("div.clipped", null, theirs(it.key ?? ""))],
    ["Error", (it) => theirs(it.error.trim()), "wide"],
    ["Actions", (it) => actions(group, it), "actions"],
  ]);

/**
 * @param {GroupRef} group
 * @param {DeadLetter} letter
 */
function actions(group, { id }) {
  const path = `${groupPath(group)}/dead-letters`;
  const task = (/** @type {[string, string[]]} */ [name, [verb, detail]]) => {
    const call = { method: "POST", path: `${path}/${name}`, body: { ids: [id] } };
    const done = (/** @type {{done: number, missing: number}} */ { done, missing }) =>
      done ? "Done" : missing ? "It was already gone" : "There was no time for it. Try again";
    const question = { title: `${verb} this dead letter?`, detail, verb, call, done };
    return button(`${verb}…`, () => ask({ ...question, isHarmless: name === "redrive" }), { class: "small" });
  };
  const read = () =>
    open(`Dead letter ${id}`, () => [
      h("div.stack", null, when(loadOnce(path + route`/${id}`), "the letter", opened)),
      h("div.row.end", null, button("Close", close, { autofocus: true })),
    ]);
  const tasks = may("WRITE", group.streamPrefix) ? Object.entries(TASKS) : [];
  return [button("Read", read, { class: "small" }), tasks.map(task)];
}

/** @param {OpenedLetter} letter */
const opened = ({ key, fields }) =>
  contents({
    key: key === null ? null : { base64: key },
    fields: fields.map(({ name, value }) => ({ name: { base64: name }, value: { base64: value } })),
  });
