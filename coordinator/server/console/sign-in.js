// Trades a password for a token, and leads back to where the user was. It leads only to the console's own pages.

import { send, token } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { param, redraw, start } from "./lib/page.js";
import { failure, field, form, input, notice } from "./lib/parts.js";

const credentials = { username: "", password: "" };
let [isBusy, problem] = [false, ""];

function leave() {
  const next = param("next");
  location.replace(/^(index|messages|admin)\.html(\?|$)/.test(next) ? next : "index.html");
}

async function signIn() {
  if (isBusy) return;
  [isBusy, problem] = [true, ""];
  const body = { ...credentials, username: credentials.username.trim() };
  const reply = await send({ method: "POST", path: "/auth/login", body, isOpen: true });
  if (!reply.error) {
    token.set(reply.body.accessToken);
    return leave();
  }
  [isBusy, problem] = [false, reply.status === 401 ? "wrong user name or password" : reply.error];
  redraw();
}

/**
 * @param {keyof credentials} name
 * @param {import("./lib/dom.js").Props} props
 */
const control = (name, props) =>
  input(credentials[name], (value) => (credentials[name] = value), { name, required: true, ...props });

const page = () =>
  h(
    "main.sign-in",
    null,
    h("img", { src: "logo.svg", alt: "" }),
    h("h1", null, "Redis Stream Coordinator"),
    h("p.note", null, `Sign in to ${location.host}`),
    h(
      "div.card.padded",
      null,
      form(
        signIn,
        param("session") === "ended" && !problem && notice("info", "Your session has ended"),
        field("User name", control("username", { autocomplete: "username", autofocus: true })),
        field("Password", control("password", { autocomplete: "current-password", type: "password" })),
        problem && failure("Cannot sign in", problem),
        h("button.button.primary", null, isBusy ? "Signing in…" : "Sign in"),
      ),
    ),
    h("p.note", null, "Trying it out? ", h("code", null, "rscctl dev"), " prints a password."),
  );

addEventListener("storage", () => token.get() && leave());
if (token.get()) leave();
else start(page);
