// The table of records. Its columns can be resized with the pointer or the arrow keys, and stay so.

import { glimpse } from "../lib/code.js";
import { h } from "../lib/dom.js";
import { bytes, moment, timeOf, UNKNOWN } from "../lib/format.js";
import { changing, setParams } from "../lib/page.js";
import { badge } from "../lib/parts.js";
import { standing } from "./record.js";

/** @import {Child} from "../lib/dom.js" */

const [NARROWEST, WIDEST, KEY_STEP] = [48, 1600, 16];
const GLIMPSED_FIELDS = 8;

/** @param {StoredRecord} record */
export const idOf = (record) => `${record.shardIndex}:${record.recordId}`;

/**
 * In a narrow window the record opens above the table, so the focus takes the view there.
 * @param {StoredRecord} record
 */
function openRecord(record) {
  setParams({ open: idOf(record) });
  queueMicrotask(() => document.querySelector("aside")?.focus());
}

/** @param {StoredRecord} record */
function summary({ fields }) {
  if (fields.length === 1 && fields[0].name === "payload") return glimpse(fields[0].value);
  const named = (/** @type {StoredField} */ it) => [
    h("span.json-name", null, glimpse(it.name), "="),
    glimpse(it.value),
    " ",
  ];
  return fields.slice(0, GLIMPSED_FIELDS).map(named);
}

/**
 * @param {StoredRecord[]} records
 * @param {string} open
 * @param {GroupDetail} [group]
 */
export function recordTable(records, open, group) {
  /** @type {[title: string, width: number, cell: (record: StoredRecord) => Child][]} */
  const all = [
    ["Record id", 160, (it) => h("button.opener", { "aria-expanded": idOf(it) === open }, it.recordId)],
    ["Status", 88, (it) => group && standing(it, group).badge],
    ["Shard", 68, (it) => it.shardIndex],
    ["Stored", 168, (it) => moment(timeOf(it.recordId))],
    ["Size", 80, (it) => (it.damage ? UNKNOWN : bytes(it.size))],
    ["Key", 104, (it) => it.key !== null && h("code", null, glimpse(it.key))],
    ["Value", 80, (it) => (it.damage ? badge("bad", "Damaged") : h("code", null, summary(it)))],
  ];
  // An open record takes half of the page, and tells its own time and size.
  const hidden = [!group && "Status", open && "Stored", open && "Size"];
  const columns = all.filter(([title]) => !hidden.includes(title));
  const widths = columns.map(([title, width]) => Number(localStorage.getItem(`rsc.width.${title}`)) || width);
  const head = columns.map(([title], place) =>
    h("th", { key: title, scope: "col", vars: { width: `${widths[place]}px` } }, title, grip(title, widths[place])),
  );
  const row = (/** @type {StoredRecord} */ record) => {
    // A drag that selects text is no click.
    const onclick = (/** @type {MouseEvent} */ event) =>
      (event.detail === 0 || getSelection()?.type !== "Range") && openRecord(record);
    const cells = columns.map(([title, , cell]) => h("td", { key: title }, cell(record)));
    return h("tr", { key: idOf(record), class: idOf(record) === open && "open", onclick }, cells);
  };
  const vars = { width: `${widths.reduce((sum, width) => sum + width)}px` };
  return h(
    "div.scroll",
    null,
    h(
      "table.records",
      { "aria-label": "Records", vars },
      h("thead", null, h("tr", null, head)),
      h("tbody", null, records.map(row)),
    ),
  );
}

/**
 * @param {string} title
 * @param {number} width
 */
function grip(title, width) {
  const resize = (/** @type {number} */ to) =>
    localStorage.setItem(`rsc.width.${title}`, String(Math.round(Math.min(WIDEST, Math.max(NARROWEST, to)))));
  const self = (/** @type {Event} */ event) => /** @type {Element} */ (event.currentTarget);
  // The last column also takes the room that is left, so it can be wider than `width`.
  const box = (/** @type {Event} */ event) => (self(event).closest("th") ?? self(event)).getBoundingClientRect();
  return h("span.grip", {
    role: "separator",
    tabindex: 0,
    "aria-label": `Width of ${title}`,
    "aria-orientation": "vertical",
    "aria-valuenow": width,
    "aria-valuemin": NARROWEST,
    "aria-valuemax": WIDEST,
    onpointerdown: (/** @type {PointerEvent} */ event) => self(event).setPointerCapture(event.pointerId),
    onpointermove: changing((/** @type {PointerEvent} */ event) => {
      if (self(event).hasPointerCapture(event.pointerId)) resize(event.clientX - box(event).left);
    }),
    ondblclick: changing(() => localStorage.removeItem(`rsc.width.${title}`)),
    onkeydown: changing((/** @type {KeyboardEvent} */ event) => {
      const step = { ArrowLeft: -KEY_STEP, ArrowRight: KEY_STEP }[event.key];
      if (!step) return;
      event.preventDefault();
      resize(box(event).width + step);
    }),
  });
}
