// Numbers, times and users' text, as people read them. What is unknown shows as a dash, never as zero.

export const UNKNOWN = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export const count = (value) => (value == null ? UNKNOWN : whole.format(value));

/** @param {number | null | undefined} value */
export const compact = (value) => (value == null ? UNKNOWN : short.format(value));

/** @param {number | null | undefined} value */
export function rate(value) {
  if (value == null) return UNKNOWN;
  return `${value < 10 ? Number(value.toFixed(1)) : count(value)}/s`;
}

/**
 * @param {number} value
 * @param {string} noun
 */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number | null | undefined} value */
export function bytes(value) {
  if (value == null) return UNKNOWN;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return UNKNOWN;
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${count(seconds / 86_400)} days`;
}

/** @param {number} ms */
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

/**
 * The date and time in the browser's zone.
 * @param {number | string} time
 */
export function moment(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? UNKNOWN : date.toLocaleString("sv-SE");
}

/**
 * When Redis stored the record with this id, in milliseconds.
 * @param {string} id
 */
export const timeOf = (id) => Number(id.split("-")[0]);

/**
 * One of the API's words, such as `ROLLED_BACK`, in ordinary spelling.
 * @param {string} name
 */
export const word = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");

/** @param {string} character */
export const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

/**
 * Spells out the characters that would hide, or reorder the text around them. Tabs and line feeds stay.
 * @param {string} text
 */
export const visible = (text) => text.replace(/(?![\t\n])[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu, escaped);

/**
 * The sum, or null if any part is unknown.
 * @param {(number | null | undefined)[]} values
 */
export const total = (values) =>
  values.some((value) => value == null) ? null : values.map(Number).reduce((sum, value) => sum + value, 0);
