// Describes a page as plain objects, and brings the document in line with them.
//
// A string only ever becomes a text node or an attribute's value. What has not changed is not touched, so an
// update leaves focus, selection and scroll where they are.

/** @typedef {Record<string, unknown> & {key?: string | number, vars?: Record<string, string | number>}} Props */
/** @typedef {{tag: string, props: Props, children: Child[]}} View */
/** @typedef {View | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, {key: string, props: Props}>} */
const drawn = new WeakMap();

/**
 * An element. `tag` may carry classes, as in `p.note`. `key` tells siblings apart, and `vars` are CSS variables.
 * @param {string} tag
 * @param {Props | null} [props]
 * @param {Children} children
 * @returns {View}
 */
export function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag: name, props: { ...props, class: names || null }, children };
}

/**
 * Makes `children` the content of `parent`.
 * @param {Element} parent
 * @param {Children} children
 */
export function patch(parent, children) {
  const wanted = flatten(children, "", new Map());
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key;
    if (key !== undefined && wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = kept.get(key) ?? create(parent, child);
    // Moving a node would take its focus and selection, so its siblings move around it.
    if (node === next || (kept.has(key) && isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof child === "string") write(/** @type {Text} */ (node), child);
    else update(/** @type {HTMLElement} */ (node), child);
    drawn.set(node, { key, props: typeof child === "string" ? {} : child.props });
  }
}

/**
 * A child without a key is known by its place, which an absent sibling does not change.
 * @param {Children} children
 * @param {string} path
 * @param {Map<string, View | string>} flat
 */
function flatten(children, path, flat) {
  children.forEach((child, place) => {
    if (Array.isArray(child)) flatten(child, `${path}${place}.`, flat);
    else if (child && typeof child === "object") {
      const { key } = child.props;
      flat.set(`${path}${key === undefined ? place : `=${key}`} ${child.tag}`, child);
    } else if (child || child === 0) flat.set(`${path}${place}`, String(child));
  });
  return flat;
}

/**
 * @param {Element} parent
 * @param {View | string} child
 */
function create(parent, child) {
  if (typeof child === "string") return document.createTextNode("");
  return document.createElementNS(child.tag === "svg" ? SVG : parent.namespaceURI, child.tag);
}

/** @param {Node} node */
function isInUse(node) {
  return node.contains(document.activeElement) || node.contains(getSelection()?.anchorNode ?? null);
}

/**
 * Replaces only the characters that differ, so a selection of the others stays.
 * @param {Text} node
 * @param {string} text
 */
function write(node, text) {
  const old = node.data;
  if (old === text) return;
  const most = Math.min(old.length, text.length);
  let [head, tail] = [0, 0];
  while (head < most && old[head] === text[head]) head++;
  while (head + tail < most && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

/**
 * @param {HTMLElement} element
 * @param {View} view
 */
function update(element, { props, children }) {
  const old = drawn.get(element)?.props ?? {};
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (value === old[name] || name === "key" || name === "vars") continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  for (const [name, value] of Object.entries(props.vars ?? {})) {
    if (value !== old.vars?.[name]) element.style.setProperty(`--${name}`, String(value));
  }
  patch(element, children);
  // What a control shows is its property, and a select can take a value only once it has its options.
  for (const name of ["value", "checked"]) {
    if (name in props && Reflect.get(element, name) !== props[name]) Reflect.set(element, name, props[name]);
  }
  if (element instanceof HTMLDialogElement && !drawn.has(element)) queueMicrotask(() => element.showModal());
}
