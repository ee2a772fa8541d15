// The life of a page: it is drawn from its URL and from replies, and again whenever either changes.
//
// A view asks for what it needs while it is drawn. What no view asked for is no longer fetched.

import { query, send, token } from "./api.js";
import { patch } from "./dom.js";

/** @typedef {Record<string, string | number | null | undefined>} Params */
/**
 * The latest good reply, and the latest failure if none has come since.
 * @template T
 * @typedef {{data?: T, error?: string, status?: number, at?: number}} Loaded
 */
/** @typedef {Loaded<any> & {every: number, timer?: number, turn: number, version?: unknown}} Source */

const POLL_MS = 2000;

/** @type {Map<string, Source>} */
const sources = new Map();
/** @type {Set<string>} */
const asked = new Set();
/** @type {() => import("./dom.js").Child} */
let view = () => null;
let isDue = false;

/** @param {() => import("./dom.js").Child} page */
export function start(page) {
  view = page;
  addEventListener("popstate", redraw);
  addEventListener("click", followLink);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  draw();
}

export function redraw() {
  if (!isDue) queueMicrotask(draw);
  isDue = true;
}

function draw() {
  isDue = false;
  asked.clear();
  patch(document.body, [view()]);
  for (const [path, source] of sources) {
    if (asked.has(path)) continue;
    clearTimeout(source.timer);
    sources.delete(path);
  }
}

/**
 * The reply to a GET, fetched again and again while the page can be seen.
 * @param {string} path
 * @param {number} [every] Milliseconds from a reply to the next request, or 0 for just one.
 * @returns {Loaded<any>}
 */
export function load(path, every = POLL_MS) {
  asked.add(path);
  const source = sources.get(path) ?? { every, turn: 0 };
  if (!sources.has(path)) {
    sources.set(path, source);
    void fetchInto(source, path);
  }
  return source;
}

/**
 * The reply to a GET that costs Redis work. It is fetched again only after a failure, or when `version` changes.
 * @param {string} path
 * @param {unknown} [version]
 * @returns {Loaded<any>}
 */
export function loadOnce(path, version) {
  const known = sources.get(path);
  if (known && known.version !== version) void fetchInto(known, path);
  return Object.assign(load(path, 0), { version });
}

/**
 * @param {Source} source
 * @param {string} path
 */
async function fetchInto(source, path) {
  clearTimeout(source.timer);
  const turn = ++source.turn;
  const { status, body, error } = await send({ method: "GET", path });
  if (sources.get(path) !== source || source.turn !== turn) return;
  if (status === 401) return toSignIn("ended");
  Object.assign(source, { status, error }, error ? {} : { data: body, at: Date.now() });
  // Only what is polled is marked as stale, and a 403 or 404 means that there is nothing left to show.
  if (error && (!source.every || status === 403 || status === 404)) source.data = undefined;
  // Also what is rarely polled is soon tried again, as the whole page is marked stale until then.
  const wait = error && (status === 0 || status >= 500) ? POLL_MS : source.every;
  if (wait) source.timer = setTimeout(() => document.hidden || fetchInto(source, path), wait);
  redraw();
}

/** Fetches now what is polled, or has failed. */
export function refresh() {
  for (const [path, source] of sources) if (source.every || source.error) void fetchInto(source, path);
}

/** The oldest reply that is still shown although the request for a newer one failed. */
export function stalest() {
  const stale = [...sources].filter(([path, it]) => asked.has(path) && it.every && it.error && it.data);
  return stale.map(([, source]) => source).sort((a, b) => Number(a.at) - Number(b.at))[0];
}

/**
 * Forgets the token, and leaves for the sign-in page, which leads back here.
 * @param {"ended"} [session]
 */
export function toSignIn(session) {
  token.clear();
  const next = location.pathname.split("/").at(-1) + location.search;
  location.replace(`sign-in.html${query({ next, session })}`);
}

/** @param {string} name */
export const param = (name) => new URLSearchParams(location.search).get(name) ?? "";

/**
 * A link to a page of the console.
 * @param {"index" | "messages" | "admin"} page
 * @param {Params} [params]
 */
export const link = (page, params = {}) => `${page}.html${query(params)}`;

/**
 * Changes some parameters of the URL. Only a `step` can be undone with the browser's Back.
 * @param {Params} changes
 * @param {"step"} [step]
 */
export function setParams(changes, step) {
  const params = { ...Object.fromEntries(new URLSearchParams(location.search)), ...changes };
  history[step ? "pushState" : "replaceState"](null, "", location.pathname + query(params));
  redraw();
}

/**
 * A link within the page needs no new document.
 * @param {MouseEvent} event
 */
function followLink(event) {
  const anchor = event.target instanceof Element ? event.target.closest("a") : null;
  if (!anchor || anchor.pathname !== location.pathname || anchor.hash) return;
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState(null, "", anchor.href);
  draw();
  scrollTo(0, 0);
  if (!anchor.isConnected) document.querySelector("main")?.focus({ preventScroll: true });
}

/**
 * An event handler that changes the page's state.
 * @template {Event} E
 * @param {(event: E) => unknown} change
 * @returns {(event: E) => void}
 */
export const changing = (change) => (event) => {
  change(event);
  redraw();
};
