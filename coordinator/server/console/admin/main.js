// The Admin page: the session, and one task at a time. It offers only the tasks and streams that are the user's.

import { ask } from "../lib/action.js";
import { command } from "../lib/code.js";
import { h } from "../lib/dom.js";
import { link, load, param, setParams, toSignIn } from "../lib/page.js";
import { badge, button, card, empty, facts, field, heading, notice, select, when } from "../lib/parts.js";
import { may, reach, session } from "../lib/session.js";
import { show } from "../lib/shell.js";
import { createGroup, createStream, remove } from "./lifetime.js";
import { rollBack, scale } from "./reshard.js";
import { seek } from "./seek.js";
import { groupSettings, settings } from "./settings.js";
import { lastOutcome } from "./task.js";

/** @import {Child} from "../lib/dom.js" */

/** @type {Map<string, [title: string, view: () => Child]>} */
const TASKS = new Map([
  ["", ["Session", aboutSession]],
  ["create-stream", ["Create stream", createStream]],
  ["create-group", ["Create group", () => onStream(createGroup)]],
  ["settings", ["Settings", () => onStream(settings)]],
  ["group-settings", ["Group settings", () => onStream(groupSettings)]],
  ["scale", ["Scale", () => onStream(scale)]],
  ["roll-back", ["Roll back", () => onStream(rollBack)]],
  ["seek", ["Seek", () => onStream(seek)]],
  ["delete", ["Delete", () => onStream(remove)]],
]);

show("admin", () => {
  const mayWrite = reach("WRITE").length > 0;
  const chosen = mayWrite && TASKS.has(param("task")) ? param("task") : "";
  const tabs = [...TASKS].map(([task, [title]]) => {
    const href = link("admin", { stream: param("stream"), group: param("group"), task });
    return h("a", { href, "aria-current": task === chosen && "page" }, title);
  });
  return [
    heading("Admin"),
    mayWrite && h("nav.tabs", { "aria-label": "Tasks" }, tabs),
    h("div.stack", { key: chosen }, TASKS.get(chosen)?.[1]()),
  ];
});

/** @param {(stream: Stream, chooser: Child) => Child} task */
function onStream(task) {
  return when(load("/streams"), "the streams", (/** @type {{streams: Stream[]}} */ { streams }) => {
    const names = streams.map((it) => it.streamPrefix).filter((name) => may("WRITE", name));
    if (!param("stream") && names.length > 0) setParams({ stream: names[0] });
    // Never another stream in its place: the next click would change that one.
    const stream = streams.find((it) => it.streamPrefix === param("stream") && may("WRITE", it.streamPrefix));
    const chooser = field(
      "Stream",
      select(param("stream"), (stream) => setParams({ stream, group: "" }), names),
    );
    if (stream) return task(stream, chooser);
    const create = h("a.button.primary", { href: link("admin", { task: "create-stream" }) }, "Create a stream");
    const missing = `${param("stream")} does not exist, or is not yours to change.`;
    return [
      lastOutcome(),
      names.length === 0
        ? h("div.card", null, empty("No stream to change", create))
        : h("div.card.padded.stack", null, notice("info", "Choose a stream", missing), chooser),
    ];
  });
}

function aboutSession() {
  const { username = "", roles = [] } = session().data ?? {};
  const where = (/** @type {"READ" | "WRITE"} */ role) => {
    const streams = new Set(reach(role));
    return streams.has("*") ? "Every stream" : [...streams].join(", ") || "No stream";
  };
  const about = facts([
    ["User", username],
    [
      "Roles",
      h(
        "div.row",
        null,
        roles.map((role) => badge("plain", role)),
      ),
    ],
    ["May read", where("READ")],
    ["May change", where("WRITE")],
  ]);
  const token = [
    "The console's commands take a token from ",
    h("code", null, "$RSC_TOKEN"),
    " and never show yours. Set it to the ",
    h("code", null, "accessToken"),
    " that this returns:",
  ];
  const login = { method: "POST", path: "/auth/login", body: { username, password: "PASSWORD" }, isOpen: true };
  return h(
    "div.halves",
    null,
    card(
      "Session",
      button("Sign out", () => toSignIn(), { class: "small" }),
      h("div.padded", null, about),
    ),
    card("From a terminal", null, h("div.padded.stack", null, h("p", null, token), command(login))),
    roles.includes("ADMIN") && tokenKey(username),
  );
}

/** @param {string} username */
function tokenKey(username) {
  const question = {
    title: "Rotate the token key?",
    detail: "Every token ends, yours too. Clients that have a password sign in again, and the others stop.",
    verb: "Rotate",
    call: { method: "POST", path: "/auth/rotate-token-key", body: { requestedBy: username } },
    retype: "rotate",
  };
  return card(
    "Token key",
    button("Rotate…", () => ask(question), { class: "small" }),
    h("p.padded", null, "Rotate the key that signs tokens if a backup or a data directory has leaked."),
  );
}
