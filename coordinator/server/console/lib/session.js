// Who is signed in, and what they may do. This only decides what is shown: the coordinator checks every request.

import { load } from "./page.js";

const SESSION_POLL_MS = 15_000;

/** @returns {import("./page.js").Loaded<Session>} */
export const session = () => load("/monitoring/session", SESSION_POLL_MS);

const HOLDERS = { READ: ["READ", "WRITE", "ADMIN"], WRITE: ["WRITE", "ADMIN"] };

/**
 * Where the user has a role: each is a stream's name, or a prefix and `*`.
 * @param {keyof HOLDERS} role
 */
export function reach(role) {
  return (session().data?.roles ?? []).flatMap((grant) => {
    const [name, ...streams] = grant.split(":");
    return HOLDERS[role].includes(name) ? [streams.join(":") || "*"] : [];
  });
}

/**
 * @param {keyof HOLDERS} role
 * @param {string} stream A name, or `*` for every stream.
 */
export const may = (role, stream) =>
  reach(role).some((it) => (it.endsWith("*") ? stream.startsWith(it.slice(0, -1)) : it === stream));
