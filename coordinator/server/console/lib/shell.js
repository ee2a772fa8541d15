// What every page has around it once the user is signed in.

import { dialog } from "./action.js";
import { token } from "./api.js";
import { h } from "./dom.js";
import { clock, word } from "./format.js";
import { icon } from "./icons.js";
import { changing, link, load, param, stalest, start, toSignIn } from "./page.js";
import { empty, failure, heading, when } from "./parts.js";
import { reach, session } from "./session.js";

/** @import {Child} from "./dom.js" */

const PAGES = /** @type {const} */ ([
  ["index", "Monitoring", "pulse"],
  ["messages", "Messages", "list"],
  ["admin", "Admin", "sliders"],
]);
const THEMES = ["auto", "light", "dark"];

/** @returns {import("./page.js").Loaded<Health>} */
export const health = () => load("/monitoring/health");

/**
 * @param {typeof PAGES[number][0]} page
 * @param {() => Child} content
 */
export function show(page, content) {
  if (!token.get()) return toSignIn();
  // A sign-out in another tab, or before Back brought this page out of the browser's memory.
  for (const event of ["storage", "pageshow"]) addEventListener(event, () => token.get() || toSignIn());
  addEventListener("keydown", focusSearch);
  start(() => {
    const body = when(session(), "your session", () => (page === "admin" || mayRead() ? content() : noRole()));
    const bar = navigation(page);
    return [
      h("a.skip.button", { href: "#main" }, "Skip to content"),
      bar,
      h("main", { id: "main", tabindex: -1 }, staleness(), body),
      dialog(),
    ];
  });
}

const mayRead = () => reach("READ").length > 0;

const noRole = () => [
  heading("Nothing to show"),
  empty("Your user may read no stream", "Ask an administrator for the role READ."),
];

function staleness() {
  const stale = stalest();
  const title = stale && `Not live: this is how things stood at ${clock(Number(stale.at))}`;
  return stale && h("div.stale", null, failure(title, `${stale.error}. The console keeps trying`));
}

/** @param {string} current */
function navigation(current) {
  const place = { stream: param("stream"), group: param("group") };
  const pages = PAGES.filter(([page]) => page === "admin" || !session().data || mayRead());
  const { data, error } = health();
  const [tone, status] = error ? ["bad", "No answer"] : data ? CONDITIONS[data.status] : ["plain", "Connecting"];
  const theme = document.documentElement.dataset.theme ?? "auto";
  return h(
    "nav.rail",
    { "aria-label": "Console" },
    h(
      "a.brand",
      { href: link("index") },
      h("img", { src: "logo.svg", alt: "" }),
      h("span", null, "Redis Stream Coordinator"),
    ),
    pages.map(([page, name, picture]) => {
      const href = link(page, page === current ? {} : place);
      return h("a", { key: page, href, "aria-current": page === current && "page" }, item(picture, name));
    }),
    h("a.far", { href: "../scalar" }, item("braces", "API reference")),
    h("div.status", { role: "status" }, h(`i.dot.${tone}`), h("span", null, status)),
    h("button", { onclick: changing(() => setTheme(theme)) }, item("theme", `Theme: ${word(theme)}`)),
    h("button", { onclick: () => toSignIn() }, item("leave", `Sign out ${session().data?.username ?? ""}`)),
  );
}

const CONDITIONS = {
  UP: ["good", "Cluster is up"],
  DEGRADED: ["warn", "Cluster degraded"],
  DOWN: ["bad", "No leader"],
};

/**
 * @param {Parameters<typeof icon>[0]} picture
 * @param {string} name
 */
const item = (picture, name) => [icon(picture), h("span", null, name)];

/** @param {string} current */
function setTheme(current) {
  const next = THEMES[(THEMES.indexOf(current) + 1) % THEMES.length];
  localStorage.setItem("rsc.theme", next);
  document.documentElement.dataset.theme = next;
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || document.activeElement?.closest("input, select, dialog")) return;
  if (!(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
}
