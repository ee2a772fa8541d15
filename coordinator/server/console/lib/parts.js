// The pieces that every page is built from.

import { h } from "./dom.js";
import { count, visible } from "./format.js";
import { icon } from "./icons.js";
import { changing, param, setParams } from "./page.js";

/** @import {Child, Children, Props} from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** Rows that a table shows at first, and that each click adds. */
const ROWS = 50;

/**
 * Text that a user or a program chose.
 * @param {string} text
 */
export const theirs = (text) => h("bdi.theirs", null, visible(text));

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, null, text);

/**
 * A page's title, which also names the browser's tab.
 * @param {string} title
 * @param {{above?: [string, string][], beside?: Child, actions?: Child}} [more] `above` has names and links.
 */
export function heading(title, { above = [], beside, actions } = {}) {
  document.title = `${title} · Redis Stream Coordinator`;
  const crumbs = above.map(([name, href]) => h("a", { href }, name));
  return h(
    "header.heading",
    null,
    above.length > 0 && h("nav.crumbs", { "aria-label": "Breadcrumb" }, crumbs),
    h("div.row", null, h("h1", null, title), beside, h("div.row.end", null, actions)),
  );
}

/**
 * @param {string} title
 * @param {Child} tools What stands beside the title.
 * @param {Children} content
 */
export const card = (title, tools, ...content) =>
  h(
    "section.card",
    { "aria-label": title },
    h("header.row", null, h("h2", null, title), h("div.row.end", null, tools)),
    content,
  );

/**
 * @param {Tone} tone
 * @param {Child} title
 * @param {Child} [detail]
 * @param {Child} [actions]
 */
export const notice = (tone, title, detail, actions) =>
  h(
    `div.notice.${tone}`,
    null,
    icon(tone === "good" ? "check" : tone === "bad" || tone === "warn" ? "alert" : "info"),
    h("div.text", null, h("strong", null, title), detail && h("div", null, detail)),
    actions && h("div.row", null, actions),
  );

/**
 * One of the coordinator's messages, which begin in lower case and have no full stop.
 * @param {string} message
 */
export function sentence(message) {
  const text = visible(message.charAt(0).toUpperCase() + message.slice(1));
  return h("span.theirs", null, /[.?!]$/.test(text) ? text : `${text}.`);
}

/**
 * @param {string} title
 * @param {string} error
 */
export const failure = (title, error) => h("div", { role: "alert" }, notice("bad", title, sentence(error)));

/**
 * @param {string} title
 * @param {Children} advice
 */
export const empty = (title, ...advice) => h("div.empty", null, h("strong", null, title), h("p", null, advice));

/**
 * What `show` makes of a reply, or else that it is on its way, or why it failed.
 * @template T
 * @param {import("./page.js").Loaded<T>} loaded
 * @param {string} what
 * @param {(data: T) => Child} show
 */
export function when({ data, error }, what, show) {
  if (data) return [show(data)];
  if (error) return failure(`Cannot load ${what}`, error);
  return h("div.loading", { key: "loading", role: "status" }, `Loading ${what}…`);
}

/** @param {[label: string, value: Child, note?: Child][]} figures */
export const stats = (figures) =>
  h(
    "dl.stats",
    null,
    figures.map(([label, value, note]) =>
      h("div", null, h("dt", null, label), h("dd", null, value), h("dd.note", null, note)),
    ),
  );

/** @param {[label: string, value: Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    null,
    pairs.map(([label, value]) => h("div", null, h("dt", null, label), h("dd", null, value))),
  );

/**
 * @param {Child} label
 * @param {(event: MouseEvent) => unknown} click
 * @param {Props} [props]
 */
export const button = (label, click, props) =>
  h("button.button", { type: "button", onclick: changing(click), ...props }, label);

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {Record<string, string>} choices Values and their labels.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export const toggle = (label, choices, chosen, choose) =>
  h(
    "div.toggle",
    { role: "group", "aria-label": label },
    Object.entries(choices).map(([value, text]) =>
      button(text, () => choose(value), { "aria-pressed": value === chosen }),
    ),
  );

/**
 * The buttons of a list that the coordinator gives in pages, if it has more than one.
 * @param {string} name The URL's parameter for the place in the list.
 * @param {string | null} [next]
 */
export function pager(name, next) {
  const go = (/** @type {string} */ label, /** @type {string} */ place, /** @type {boolean} */ can) =>
    button(label, () => can && setParams({ [name]: place }, "step"), { class: "small", "aria-disabled": !can });
  const isLater = param(name) !== "";
  return (isLater || next) && [go("First page", "", isLater), go("Next page", next ?? "", Boolean(next))];
}

/** @type {Map<string, number>} */
const rowLimits = new Map();

/**
 * @template T
 * @typedef {[title: string, cell: (row: T) => Child, kind?: "number" | "wide" | "actions"]} Column
 */

/**
 * @template T
 * @param {string} name
 * @param {T[]} rows
 * @param {(row: T) => string | number} key
 * @param {(Column<T> | false)[]} columns
 */
export function table(name, rows, key, columns) {
  const shown = columns.filter((column) => column !== false);
  const limit = rowLimits.get(name) ?? ROWS;
  const head = shown.map(([title, , kind]) => h("th", { scope: "col", class: kind }, h("span", null, title)));
  const cells = (/** @type {T} */ row) => shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  const body = rows.slice(0, limit).map((row) => h("tr", { key: key(row) }, cells(row)));
  return [
    h(
      "div.scroll",
      { tabindex: 0 },
      h("table", { "aria-label": name }, h("thead", null, h("tr", null, head)), h("tbody", null, body)),
    ),
    rows.length > limit &&
      h(
        "footer.row",
        null,
        `${count(limit)} of ${count(rows.length)}`,
        button("Show more", () => rowLimits.set(name, limit + ROWS), { class: "small" }),
      ),
  ];
}

/** @param {Event} event */
const typed = (event) => /** @type {HTMLInputElement} */ (event.target).value;

/**
 * @param {string} value
 * @param {(value: string) => void} set
 * @param {Props} [props]
 */
export const input = (value, set, props) =>
  h("input", {
    value,
    oninput: changing((event) => set(typed(event))),
    autocomplete: "off",
    spellcheck: "false",
    ...props,
  });

/**
 * @param {string} value
 * @param {(value: string) => void} set
 * @param {(string | [value: string, label: string])[]} choices
 */
export const select = (value, set, choices) =>
  h(
    "select",
    { value, onchange: changing((event) => set(typed(event))) },
    choices.map((choice) => {
      const [value, label] = typeof choice === "string" ? [choice, choice] : choice;
      return h("option", { key: value, value }, label);
    }),
  );

/**
 * A control with its label. A page has each label once.
 * @param {string} label
 * @param {import("./dom.js").View} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  const id = `field-${label.toLowerCase().replaceAll(" ", "-")}`;
  Object.assign(control.props, { id, "aria-describedby": hint ? `${id}-hint` : null });
  const note = hint && h("p.note", { id: `${id}-hint` }, hint);
  return h("div.field", null, h("label", { for: id }, label), control, note);
}

/**
 * @param {() => unknown} submit
 * @param {Children} content
 */
export function form(submit, ...content) {
  const onsubmit = changing((event) => {
    event.preventDefault();
    submit();
  });
  return h("form", { onsubmit }, content);
}
