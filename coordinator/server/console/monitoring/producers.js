// A stream's named producers. Listing them reads Redis, so that is done only while there are some, and less often.

import { ask } from "../lib/action.js";
import { route } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { load } from "../lib/page.js";
import { badge, button, card, empty, table, when } from "../lib/parts.js";
import { may } from "../lib/session.js";

const POLL_MS = 10_000;

/** @param {StreamOverview} stream */
export function namedProducers({ streamPrefix, namedProducers }) {
  if (!namedProducers) return null;
  /** @type {import("../lib/page.js").Loaded<{producers: ProducerStatus[]}>} */
  const list = load(route`/streams/${streamPrefix}/producers`, POLL_MS);
  return card(
    "Named producers",
    null,
    when(list, "the named producers", ({ producers }) =>
      producers.length ? producerTable(streamPrefix, producers) : empty("No named producers", "They have just gone."),
    ),
  );
}

/**
 * A producer's numbers can have more digits than JavaScript keeps.
 * @param {ProducerStatus} producer
 */
const through = ({ storedThrough }) => (Number.isSafeInteger(storedThrough) ? "" : "about ") + count(storedThrough);

/**
 * @param {string} stream
 * @param {ProducerStatus[]} producers
 */
function producerTable(stream, producers) {
  return table("Named producers", producers, (it) => it.producerName, [
    ["Name", (it) => it.producerName, "wide"],
    ["State", (it) => (it.closed ? badge("plain", "Closed") : badge("info", "Open"))],
    ["Stored through", through, "number"],
    ["Runs", (it) => count(it.runs), "number"],
    ["Last heard of", (it) => `${duration(it.idleMs)} ago`, "number"],
    may("WRITE", stream) && [
      "Actions",
      (it) => button("Forget…", () => forget(stream, it.producerName), { class: "small" }),
      "actions",
    ],
  ]);
}

/**
 * @param {string} stream
 * @param {string} name
 */
const forget = (stream, name) =>
  ask({
    title: "Forget this producer?",
    detail: [
      "The records of ",
      h("code", null, name),
      " stay. If it runs, it stops. Its next run stores its whole input again.",
    ],
    verb: "Forget producer",
    call: { method: "DELETE", path: route`/streams/${stream}/producers/${name}` },
    retype: name,
    done: () => "Forgotten",
  });
