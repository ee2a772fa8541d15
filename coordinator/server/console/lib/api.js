// Requests to the coordinator, and the same requests as cURL commands. The token goes into one header only.

import { escaped } from "./format.js";

/** @typedef {{method: string, path: string, body?: object, isOpen?: boolean}} Call An open one needs no token. */
/** @typedef {{status: number, body: any, error?: string}} Reply Its status is 0 if no reply came. */

const API = new URL("../../coord/v1", import.meta.url).href;
const TOKEN = "rsc.token";
// A node gives up on a request after 4.5 s.
const TIMEOUT_MS = 15_000;

export const token = {
  get: () => localStorage.getItem(TOKEN),
  /** @param {string} value */
  set: (value) => localStorage.setItem(TOKEN, value),
  clear: () => localStorage.removeItem(TOKEN),
};

/**
 * A template tag for paths: each value becomes one segment.
 * @param {TemplateStringsArray} parts
 * @param {(string | number)[]} values
 */
export const route = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** @param {{streamPrefix: string, consumerGroup: string}} group */
export const groupPath = (group) => route`/streams/${group.streamPrefix}/groups/${group.consumerGroup}`;

/**
 * A query with its `?`, or nothing. Empty values are left out.
 * @param {Record<string, string | number | null | undefined>} values
 */
export function query(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    value == null || value === "" ? [] : [[name, String(value)]],
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/**
 * Never throws: a failure is a reply with an `error`.
 * @param {Call} call
 * @returns {Promise<Reply>}
 */
export async function send({ method, path, body, isOpen }) {
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (!isOpen) headers.set("Authorization", `Bearer ${token.get()}`);
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const response = await fetch(API + path, { method, headers, body: body && json(body), signal });
    const { status, ok } = response;
    // A proxy in front may answer with a page.
    const parsed = await response.json().catch(() => null);
    if (ok && parsed) return { status, body: parsed };
    return { status, body: parsed, error: parsed?.message ?? `the reply was HTTP ${status}, without JSON` };
  } catch {
    return { status: 0, body: null, error: `the coordinator at ${location.host} does not answer` };
  }
}

/**
 * JSON in printable ASCII, so that a command holds nothing that a terminal would act on or hide.
 * @param {object} body
 */
const json = (body) => JSON.stringify(body).replace(/[^ -~]/g, escaped);

/** @param {string} text */
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * The command for a POSIX shell that sends what `send` does.
 * @param {Call} call
 */
export function curl({ method, path, body, isOpen }) {
  return [
    `curl ${method === "GET" ? "" : `-X ${method} `}${quoted(API + path)}`,
    ...(isOpen ? [] : ['-H "Authorization: Bearer $RSC_TOKEN"']),
    ...(body ? ["-H 'Content-Type: application/json'", `-d ${quoted(json(body))}`] : []),
  ].join(" \\\n  ");
}
