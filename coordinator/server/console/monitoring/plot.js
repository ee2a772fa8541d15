// Lines over time. A scale starts at zero, and a value that is unknown leaves a gap.

import { h } from "../lib/dom.js";
import { clock, compact } from "../lib/format.js";
import { changing } from "../lib/page.js";
import { card } from "../lib/parts.js";

/** @typedef {{name: string, values: Figure[]}} Series */

/** A scale of records goes at least this high, so that a few in flight do not look alarming. */
export const MANY = 100;

/** The time under the pointer, which all plots of a page then show. */
let pointedAt = 0;

/**
 * A round number that no value exceeds, and whose half is round too.
 * @param {Figure[]} values
 */
function ceiling(values) {
  const most = Math.max(2, ...values.map(Number));
  const unit = 10 ** Math.floor(Math.log10(most));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= most) ?? 10);
}

/**
 * A line and the area under it, in a square of 100.
 * @param {Figure[]} values
 * @param {(place: number) => number} x
 * @param {number} top
 */
function trace(values, x, top) {
  let [line, area] = ["", ""];
  values.forEach((value, place) => {
    if (value === null) return;
    const [across, up] = [x(place).toFixed(2), (100 - (value / top) * 100).toFixed(2)];
    const [opens, closes] = [values[place - 1] == null, values[place + 1] == null];
    line += opens ? `M${across} ${up}h0` : `L${across} ${up}`;
    area += `${opens ? `M${across} 100` : ""}L${across} ${up}${closes ? "V100z" : ""}`;
  });
  return [h("path.area", { d: area }), h("path.line", { d: line })];
}

const SQUARE = { viewBox: "0 0 100 100", preserveAspectRatio: "none" };

/**
 * A figure for a table, after a small line of its past.
 * @param {string} figure
 * @param {Figure[]} values
 * @param {number} [least] The lowest top for its scale.
 */
export function trend(figure, values, least = 0) {
  const x = (/** @type {number} */ place) => (place / Math.max(1, values.length - 1)) * 100;
  const line = trace(values, x, ceiling([least, ...values]));
  return [h("svg.spark.series-0", { ...SQUARE, "aria-hidden": true }, line), h("span.latest", null, figure)];
}

/**
 * @param {string} title
 * @param {number[]} times
 * @param {(Series & {now: Figure})[]} series
 * @param {(value: Figure) => string} show
 * @param {string} sampledAt The time of each `now`, which ends its line.
 */
export function plot(title, times, series, show, sampledAt) {
  const end = Date.parse(sampledAt);
  const all = [...times, end];
  const lines = series.map(({ name, values, now }) => ({ name, values: [...values, now] }));
  const span = Math.max(60_000, end - all[0]);
  const x = (/** @type {number} */ place) => 100 - ((end - all[place]) / span) * 100;
  const top = ceiling(lines.flatMap((line) => line.values));
  const distances = all.map((time) => Math.abs(time - (pointedAt || end)));
  const read = distances.lastIndexOf(Math.min(...distances));

  const onpointermove = changing((/** @type {PointerEvent} */ event) => {
    const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
    pointedAt = end - ((box.right - event.clientX) / box.width) * span;
  });
  const onpointerleave = changing(() => (pointedAt = 0));
  const legend = lines.map(({ name, values }, place) =>
    h(`span.legend.series-${place}`, { key: name }, h("i"), `${name} `, h("b", null, show(values[read]))),
  );
  const label = `${title} from ${clock(end - span)} to ${clock(end)}`;
  const ticks = (/** @type {string[]} */ texts) => texts.map((text) => h("span", null, text));
  return card(
    title,
    [pointedAt > 0 && h("span.note", null, clock(all[read])), legend],
    h(
      "div.plot",
      null,
      h("div.values", { "aria-hidden": true }, ticks([top, top / 2, 0].map(compact))),
      h(
        "svg",
        { ...SQUARE, role: "img", "aria-label": label, onpointermove, onpointerleave },
        h("path.grid", { d: "M0 0h100M0 50h100M0 100h100" }),
        lines.map(({ name, values }, place) => h(`g.series-${place}`, { key: name }, trace(values, x, top))),
        pointedAt > 0 && h("path.pointer", { d: `M${x(read)} 0v100` }),
      ),
      h("div.times", { "aria-hidden": true }, ticks([end - span, end - span / 2, end].map(clock))),
    ),
  );
}
