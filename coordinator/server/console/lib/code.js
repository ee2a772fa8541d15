// Commands, JSON and a record's bytes, shown as they are.

import { curl } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { redraw } from "./page.js";
import { badge, button, theirs } from "./parts.js";

/** @import {Child} from "./dom.js" */

/** Beyond these a value is cut short on the screen, and can still be saved whole. */
const SHOWN_CHARACTERS = 50_000;
const SHOWN_BYTES = 4096;
const GLIMPSE_CHARACTERS = 400;
const JSON_DEPTH = 32;
const COPIED_MS = 1500;

let copied = "";

/**
 * @param {Child} title
 * @param {string} label
 * @param {Child} content
 * @param {Child} [tools]
 */
export const block = (title, label, content, tools) =>
  h(
    "div.code",
    null,
    h("div.row", null, title, h("div.row.end", null, tools)),
    h("pre", { tabindex: 0, role: "group", "aria-label": label }, content),
  );

/** @param {import("./api.js").Call} call */
export function command(call) {
  const text = curl(call);
  const copy = async (/** @type {MouseEvent} */ event) => {
    const pre = /** @type {Element} */ (event.currentTarget).closest(".code")?.querySelector("pre");
    // `navigator.clipboard` is missing on plain HTTP, which a trusted network may use.
    getSelection()?.selectAllChildren(/** @type {Element} */ (pre));
    if (!document.execCommand("copy")) return;
    getSelection()?.removeAllRanges();
    copied = text;
    await new Promise((done) => setTimeout(done, COPIED_MS));
    copied = "";
    redraw();
  };
  const label = copied === text ? [icon("check"), "Copied"] : [icon("copy"), "Copy"];
  return block("cURL", "cURL command", text, button(label, copy, { class: "small quiet" }));
}

/**
 * Indents and colours JSON. It moves only white space, since parsing would round long numbers.
 * @param {string} text
 * @returns {Child}
 */
export function pretty(text) {
  if (text.length > SHOWN_CHARACTERS) return `${format.visible(text.slice(0, SHOWN_CHARACTERS))}\n… (cut short)`;
  if (!isJson(text)) return format.visible(text);
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[^\s",:[\]{}]+|\S/g) ?? [];
  let depth = 0;
  const line = () => (depth < JSON_DEPTH ? `\n${"  ".repeat(depth)}` : "");
  return tokens.map((token, place) => {
    if (token === "{" || token === "[") {
      depth++;
      return token + line();
    }
    if (token === "}" || token === "]") {
      depth--;
      return line() + token;
    }
    if (token === ",") return token + line();
    if (token === ":") return ": ";
    const kind = tokens[place + 1] === ":" ? "name" : token.startsWith('"') ? "string" : "literal";
    return h(`span.json-${kind}`, null, format.visible(token));
  });
}

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** @param {Content} content */
function bytesOf(content) {
  if (typeof content === "string") return new TextEncoder().encode(content);
  const characters = atob(content.base64);
  return new Uint8Array(characters.length).map((_, at) => characters.charCodeAt(at));
}

/**
 * The bytes as text, or null if they are not UTF-8.
 * @param {Uint8Array} bytes
 */
function textOf(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return null;
  }
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function dump(bytes) {
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, SHOWN_BYTES); at += 16) {
    const line = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...line).replace(/[^ -~]/g, "·");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(line).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n") + (bytes.length > SHOWN_BYTES ? "\n… (cut short)" : "");
}

/** @param {Uint8Array<ArrayBuffer>} bytes */
function save(bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: "value.bin" }).click();
  URL.revokeObjectURL(href);
}

/**
 * A field of a record: as text if it is UTF-8, and otherwise in hexadecimal.
 * @param {StoredField} field
 */
function value(field) {
  const nameBytes = bytesOf(field.name);
  const [name, bytes] = [textOf(nameBytes) ?? hex(nameBytes), bytesOf(field.value)];
  const text = textOf(bytes);
  return block(theirs(name), `Value of ${name}`, text === null ? h("span.dump", null, dump(bytes)) : pretty(text), [
    h("span.note", null, text === null && "binary, ", format.bytes(bytes.length)),
    button("Save", () => save(bytes), { class: "small quiet" }),
  ]);
}

/** @type {WeakMap<object, Child>} */
const described = new WeakMap();

/**
 * All of a record. It can have megabytes, so it is worked out once.
 * @param {{key: Content | null, fields: StoredField[]}} record
 */
export function contents(record) {
  const key = record.key === null ? [] : [{ name: "key", value: record.key }];
  if (!described.has(record)) described.set(record, [...key, ...record.fields].map(value));
  return described.get(record);
}

/**
 * The start of some bytes, for one line.
 * @param {Content} content
 */
export function glimpse(content) {
  if (typeof content === "string") return theirs(content.slice(0, GLIMPSE_CHARACTERS));
  return [badge("plain", "binary"), " ", hex(bytesOf({ base64: content.base64.slice(0, 64) }))];
}
