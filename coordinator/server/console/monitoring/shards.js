// The map of shards: a lane for each owner or Redis primary, and in it a cell for each shard, shaded by a figure.
//
// The whole map is one stop for the Tab key, and the arrow keys move within it.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { changing, link, param, setParams } from "../lib/page.js";
import { card, empty, facts, theirs } from "../lib/parts.js";
import { MANY } from "./plot.js";

/** @import {Child} from "../lib/dom.js" */

/** With more shards than this, a cell has no room for its number. */
const NUMBERED = 128;
const SHADES = 4;

/**
 * @template {Shard} S
 * @typedef {object} ShardMap
 * @property {S[]} shards
 * @property {string[]} lanes Also those that have no shard.
 * @property {(shard: S) => string | null} laneOf
 * @property {string} noLane The name for the shards that have none.
 * @property {string} measure
 * @property {(shard: S) => Figure} figure
 * @property {(shard: S) => "stuck" | "moving" | undefined} [mark]
 * @property {(shard: S) => [string, Child][]} [more] Further facts about the chosen shard.
 * @property {Child} [tools]
 */

/**
 * @template {Shard} S
 * @param {ShardMap<S>} map
 */
export function shardMap({ shards, lanes, laneOf, noLane, measure, figure, mark, more, tools }) {
  if (shards.length === 0) return card("Shards", null, empty("No shards", "The stream has been drained."));
  const chosen = shards.find((shard) => String(shard.shardIndex) === param("shard"));
  const most = Math.max(MANY, ...shards.map((shard) => figure(shard) ?? 0));
  const isNumbered = shards.length <= NUMBERED;
  const marksOf = (/** @type {S} */ shard) =>
    [mark?.(shard), shard.removed && "removed", figure(shard) === null && "unknown"].filter(Boolean);

  /** @type {Map<string | null, S[]>} */
  const byLane = new Map(lanes.map((name) => [name, []]));
  for (const shard of shards) {
    if (!byLane.has(laneOf(shard))) byLane.set(laneOf(shard), []);
    byLane.get(laneOf(shard))?.push(shard);
  }

  const cell = (/** @type {S} */ shard) => {
    const [value, marks] = [figure(shard), marksOf(shard)];
    const about = [`Shard ${shard.shardIndex}`, `${measure.toLowerCase()} ${format.count(value)}`, ...marks];
    const props = {
      key: shard.shardIndex,
      class: [`shade-${Math.ceil(((value ?? 0) / most) * SHADES)}`, ...marks].join(" "),
      title: about.join(", "),
      "aria-label": about.join(", "),
      "aria-pressed": shard === chosen,
      "data-shard": shard.shardIndex,
      tabindex: shard === (chosen ?? shards[0]) ? 0 : -1,
    };
    return h("button.cell", props, isNumbered && shard.shardIndex);
  };
  const lane = (/** @type {[string | null, S[]]} */ [name, held]) => {
    const sum = `${measure.toLowerCase()} ${format.count(format.total(held.map(figure)))}`;
    const note = h("span.note", null, `${format.plural(held.length, "shard")} · ${sum}`);
    return h(
      "div.lane",
      { key: name ?? "", role: "group", "aria-label": name ?? noLane },
      h("div.name", null, name === null ? h("em", null, noLane) : theirs(name), note),
      h("div.cells", null, held.map(cell)),
    );
  };
  const shades = Array.from({ length: SHADES + 1 }, (_, shade) => h(`i.cell.shade-${shade}`));
  const marks = [...new Set(shards.flatMap(marksOf))].map(String).sort();
  return card(
    "Shards",
    tools,
    h("div.map", { class: !isNumbered && "dense", onclick, onkeydown }, [...byLane].map(lane)),
    h(
      "footer.row.key",
      null,
      h("span", null, `${measure} 0`, shades, format.compact(most)),
      marks.map((name) => h("span", { key: name }, h(`i.cell.shade-0.${name}`), format.word(name.toUpperCase()))),
      !chosen && h("span.end", null, "Choose a shard for its details"),
    ),
    chosen && details(chosen, more?.(chosen) ?? []),
  );
}

const onclick = changing(({ target }) => {
  const shard = /** @type {HTMLElement} */ (target).dataset.shard;
  if (shard) setParams({ shard });
});

/** @param {KeyboardEvent} event */
function onkeydown(event) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const cells = [.../** @type {Element} */ (event.currentTarget).querySelectorAll("button")];
  const at = cells.indexOf(/** @type {HTMLButtonElement} */ (event.target));
  const next = {
    ArrowLeft: () => cells[at - 1],
    ArrowRight: () => cells[at + 1],
    ArrowUp: () => nextRow(cells[at], cells.slice(0, at).reverse()),
    ArrowDown: () => nextRow(cells[at], cells.slice(at + 1)),
    Home: () => cells[0],
    End: () => cells.at(-1),
  }[event.key];
  if (!next) return;
  event.preventDefault();
  const cell = next();
  cell?.focus();
  cell?.click();
}

/**
 * The cell in the first other row that is nearest to `from`.
 * @param {HTMLElement} from
 * @param {HTMLElement[]} cells
 */
function nextRow(from, cells) {
  const top = cells.find((cell) => cell.offsetTop !== from.offsetTop)?.offsetTop;
  const away = (/** @type {HTMLElement} */ cell) => Math.abs(cell.offsetLeft - from.offsetLeft);
  return cells.filter((cell) => cell.offsetTop === top).sort((a, b) => away(a) - away(b))[0];
}

/**
 * @param {Shard} shard
 * @param {[string, Child][]} more
 */
function details(shard, more) {
  const href = link("messages", { stream: param("stream"), group: param("group"), shard: shard.shardIndex });
  const title = `Shard ${shard.shardIndex}`;
  return h(
    "div.details",
    { role: "group", "aria-label": "Chosen shard" },
    h("div.row", null, h("h3", null, title), h("a.button.small.end", { href }, "Browse its messages")),
    facts([
      ...more,
      ["Redis key", h("code", null, shard.streamKey)],
      ["Primary and slot", `${shard.primary ?? format.UNKNOWN} · ${shard.redisSlot}`],
      ["Records", `${format.count(shard.length)} · ${format.bytes(shard.memoryBytes)}`],
      ["Produced", format.rate(shard.producedPerSecond)],
    ]),
  );
}

/** @param {{primaries: {address: string}[]}} detail */
export const byPrimary = ({ primaries }) => ({
  lanes: primaries.map((primary) => primary.address),
  laneOf: (/** @type {Shard} */ shard) => shard.primary,
  noLane: "Primary unknown",
});
