// Changes to the cluster: their command, their confirmation and their reply.
//
// What is confirmed is fixed when the dialog opens, so a live update cannot change what is then sent.

import { send } from "./api.js";
import { block, command, pretty } from "./code.js";
import { h } from "./dom.js";
import { redraw, refresh, toSignIn } from "./page.js";
import { badge, button, failure, field, form, input, notice } from "./parts.js";

/** @import {Call, Reply} from "./api.js" */
/** @import {Child} from "./dom.js" */
/** @typedef {{isBusy?: boolean, isDry?: boolean, reply?: Reply}} Attempt */
/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} [detail] What will happen.
 * @property {string} verb
 * @property {Call} call
 * @property {string} [retype] A name to type first, for what cannot be undone.
 * @property {boolean} [isHarmless]
 * @property {(body: any) => string} [done] What a success means.
 * @property {Attempt} [attempt] Where the reply goes, if the page shows it and the dialog need not.
 */

/** @type {{key: number, title: string, content: () => Child} | null} */
let modal = null;
/** The browser tells of a closing a frame late. Each dialog has its own element, so that cannot end the next one. */
let opened = 0;

/**
 * Sends a change once, however often it is asked for while under way.
 * @param {Attempt} attempt
 * @param {Call} call
 * @param {"dry"} [dry] The call changes nothing, and the caller shows its success.
 */
export async function run(attempt, call, dry) {
  if (attempt.isBusy) return;
  Object.assign(attempt, { isBusy: true, isDry: Boolean(dry), reply: undefined });
  redraw();
  Object.assign(attempt, { reply: await send(call), isBusy: false });
  if (attempt.reply?.status === 401) toSignIn("ended");
  refresh();
  redraw();
}

/**
 * @param {Attempt} attempt
 * @param {(body: any) => Child} [done]
 */
export function outcome({ isBusy, isDry, reply }, done) {
  const show = (/** @type {Reply} */ { status, body, error }) => {
    const isUnknown = !isDry && (status < 400 || status >= 500);
    const title = isUnknown ? "The change may or may not have been made" : "Nothing was changed";
    const head = ["Reply", badge(error ? "bad" : "good", `HTTP ${status}`)];
    return [
      error ? failure(title, error) : done && notice("good", done(body)),
      body && block(head, "Reply", pretty(JSON.stringify(body))),
    ];
  };
  return h(
    "div.stack",
    { "aria-live": "polite" },
    isBusy && h("div.loading", null, "Sending…"),
    reply && (reply.error || !isDry) && show(reply),
  );
}

/**
 * @param {string} title
 * @param {() => Child} content
 */
export function open(title, content) {
  modal = { key: ++opened, title, content };
  redraw();
}

export const close = () => document.querySelector("dialog")?.close();

export function dialog() {
  const shown = modal;
  const onclose = () => {
    if (modal === shown) modal = null;
    // What opened the dialog may have gone with its cause.
    if (!document.activeElement?.closest("main")) document.querySelector("main")?.focus({ preventScroll: true });
    redraw();
  };
  const title = shown && h("h2", { id: "dialog-title" }, shown.title);
  return shown && h("dialog", { key: shown.key, "aria-labelledby": "dialog-title", onclose }, title, shown.content());
}

/** @param {Question} question */
export function ask({ title, detail, verb, call, retype, isHarmless, done, attempt: elsewhere }) {
  /** @type {Attempt} */
  const attempt = {};
  let typed = "";
  const isDone = () => Boolean(attempt.reply && !attempt.reply.error);
  const confirm = () => {
    if (isDone()) return close();
    if (elsewhere) close();
    void run(elsewhere ?? attempt, call);
  };
  const retyped = () => input(typed, (value) => (typed = value), { autofocus: true });
  open(title, () => {
    const kind = !isDone() && (isHarmless ? "primary" : "danger");
    const isLocked = retype !== undefined && typed !== retype;
    return form(
      confirm,
      h("div", null, detail),
      retype && field(`Type ${retype} to confirm`, retyped()),
      command(call),
      outcome(attempt, done),
      h(
        "div.row.end",
        null,
        // What was sent cannot be cancelled. The button that sent it has the focus, so it stays.
        !isDone() && button(attempt.isBusy || attempt.reply ? "Close" : "Cancel", close, { autofocus: !retype }),
        h("button.button", { class: kind, disabled: isLocked }, isDone() ? "Close" : verb),
      ),
    );
  });
}
