// The frame of a task: its form, and beside it what it would do, its command and its reply.

import { ask, outcome, run } from "../lib/action.js";
import { command } from "../lib/code.js";
import { h } from "../lib/dom.js";
import { param } from "../lib/page.js";
import { card, field, form, input, select } from "../lib/parts.js";
import { session } from "../lib/session.js";

/** @import {Attempt, Question} from "../lib/action.js" */
/** @import {Child, Props} from "../lib/dom.js" */

/** What was typed and what came of it belong to one task on one stream. */
let state = { place: "", values: new Map(), attempt: /** @type {Attempt} */ ({}) };

function current() {
  const place = `${param("task")} ${param("stream")}`;
  if (state.place !== place) state = { place, values: new Map(), attempt: {} };
  return state;
}

/**
 * A value of the form, and the way to change it.
 * @param {string} name
 * @param {string} [initial]
 * @returns {[value: string, set: (value: string) => void]}
 */
export function entry(name, initial = "") {
  const { values } = current();
  if (!values.has(name)) values.set(name, initial);
  return [values.get(name), (value) => values.set(name, value)];
}

/** For a task that has lost its stream, as a delete does. */
export const lastOutcome = () => outcome(current().attempt, () => "Done");

/**
 * @param {number} min
 * @returns {Props}
 */
export const shardCount = (min) => ({ type: "number", min, max: 4096, required: true });

/**
 * The field that chooses a stream's format.
 * @param {string} format
 * @param {(value: string) => void} set
 */
export const formatField = (format, set) =>
  field(
    "Format",
    select(format, set, [
      ["plain", "Plain"],
      ["packed", "Packed"],
    ]),
    "Packed compresses each batch, and needs an SDK after 0.1.0. Any Redis client can read plain.",
  );

/**
 * The field that chooses a group's order.
 * @param {string} order
 * @param {(value: string) => void} set
 */
export const orderField = (order, set) =>
  field(
    "Order",
    select(order, set, [
      ["shard", "By shard"],
      ["key", "By key"],
    ]),
    "By key, members share shards and a failing key holds up only itself. That needs an SDK after 0.1.0.",
  );

/** Who asks and why, for the audit log: the part of a body, and its field. */
export function audit() {
  const [reason, setReason] = entry("reason");
  return {
    body: { requestedBy: session().data?.username, reason: reason || undefined },
    field: field("Reason", input(reason, setReason), "Optional. It goes into the audit log."),
  };
}

/**
 * With `dryRun`, the call is first sent as one, and its reply makes the question's detail.
 * @typedef {Pick<Question, "title" | "detail" | "retype"> & {dryRun?: (body: any) => Child}} Danger
 */

/**
 * @typedef {object} Task
 * @property {string} verb
 * @property {Child} fields
 * @property {Child} [preview]
 * @property {import("../lib/api.js").Call | null} call Null while there is nothing to send.
 * @property {Danger | false} [danger] What to ask before it is sent.
 * @property {(body: any) => Child} done
 */

/** @param {Task} task */
export function task({ verb, fields, preview, call, danger, done }) {
  const { attempt } = current();
  const submit = async () => {
    if (!call || attempt.isBusy) return;
    if (!danger) return run(attempt, call);
    let { detail } = danger;
    if (danger.dryRun) {
      await run(attempt, { ...call, body: { ...call.body, dryRun: true } }, "dry");
      if (!attempt.reply || attempt.reply.error) return;
      detail = danger.dryRun(attempt.reply.body);
      attempt.reply = undefined;
    }
    ask({ ...danger, detail, verb, call, attempt });
  };
  const go = h(`button.button.${danger ? "danger" : "primary"}`, { "aria-disabled": !call }, verb, danger && "…");
  return h(
    "div.task",
    null,
    h("div.card.padded", null, form(submit, fields, h("div", null, go))),
    h(
      "div.stack",
      null,
      preview && card("Preview", null, preview),
      call ? command(call) : !attempt.reply && h("p.note", null, "The command shows here once there is one to send."),
      outcome(attempt, done),
    ),
  );
}
