// Line icons on a 16 by 16 grid. They only decorate: the text beside each says the same.

import { h } from "./dom.js";

const PATHS = {
  pulse: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  list: "M2.5 3.5h11M2.5 8h11M2.5 12.5h7",
  sliders: "M2 4.5h6m3.5 0H14M2 11.5h2.5m3.5 0h6M8 2.75h3.5v3.5H8zM4.5 9.75H8v3.5H4.5z",
  braces: "M6 2.5c-3.5 0-.5 5.5-4 5.5 3.5 0 .5 5.5 4 5.5M10 2.5c3.5 0 .5 5.5 4 5.5-3.5 0-.5 5.5-4 5.5",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2v12M8 5h5M8 8h6M8 11h5",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14m-3-3 3 3-3 3",
  alert: "M8 2 1.5 13.5h13zM8 6.5v3m0 2v.01",
  check: "m3 8.5 3.5 3.5L13 4.5",
  info: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 7.5V11m0-6v.01",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
};

/** @param {keyof PATHS} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
