// Building elements. Strings only ever become text nodes, so no name is taken for markup.

/** @typedef {Node | string} Content */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {Content[]} children
 */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.map((child) => (typeof child === "string" ? printable(child) : child)));
  return node;
}

/** @param {string} id */
function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {string} className @param {string} text @param {() => void} action */
function button(className, text, action) {
  const node = element("button", className, text);
  node.onclick = action;
  return node;
}

/** Lets a line break between the words of an identifier or a path. @param {string} name */
function breakable(name) {
  const words = document.createDocumentFragment();
  for (const word of printable(name).split(/(?<=[_,/])|(?=<)/)) words.append(word, element("wbr", ""));
  return words;
}

/** A name that is not too long, and a button that shows the whole of it if there is more. @param {string} name @param {string} [whole] */
function expandable(name, whole = name) {
  const shown = abridge(name);
  const label = element("span", "name", breakable(shown));
  if (shown === whole) return [label];
  const toggle = button("expander", "", () => {
    const opens = toggle.ariaExpanded === "false";
    toggle.ariaExpanded = String(opens);
    label.replaceChildren(breakable(opens ? whole : shown));
  });
  [toggle.ariaExpanded, toggle.ariaLabel, toggle.title, label.title] = ["false", "Whole name", "Show the whole name", printable(whole)];
  return [toggle, label];
}

/**
 * Moves the focus among some elements if the key is one of two arrows, Home or End, and returns where it went.
 * @param {KeyboardEvent} event @param {HTMLElement[]} items @param {string} back @param {string} forward
 */
function moveFocus(event, items, back, forward) {
  const here = items.findIndex((item) => item.contains(document.activeElement));
  const next = new Map([[back, here - 1], [forward, here + 1], ["Home", 0], ["End", items.length - 1]]).get(event.key);
  if (next === undefined || event.altKey || event.metaKey) return undefined;
  event.preventDefault();
  items[next]?.focus();
  return items[next];
}

/** @param {number} colour An index into `SPAN_COLOURS`. */
function swatch(colour) {
  const node = element("i", "swatch");
  node.style.background = `var(--span-${SPAN_COLOURS[colour]})`;
  return node;
}

/** Shows a name and a note beside the pointer. @param {MouseEvent} event @param {string} name @param {string} note */
function showTooltip(event, name, note) {
  const tooltip = byId("tooltip");
  tooltip.hidden = false;
  tooltip.replaceChildren(element("b", "", abridge(name)), element("div", "faint", note));
  tooltip.style.left = "0";
  tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
  tooltip.style.top = `${event.clientY + 16}px`;
}

/** The pixels by which a wheel has turned, sideways and down. @param {WheelEvent} event */
const wheelPixels = (event) => [event.deltaX, event.deltaY].map((delta) => delta * (event.deltaMode === event.DOM_DELTA_PIXEL ? 1 : 30));

/** @param {number} value @param {number} low @param {number} high */
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

/**
 * Calls `move` with each event of the drag that `down` begins, and then `finish`.
 * @param {PointerEvent} down
 * @param {(event: PointerEvent) => void} move Not called for the small movement of a click.
 * @param {(moved: boolean) => void} [finish]
 */
function drag(down, move, finish) {
  const target = /** @type {HTMLElement} */ (down.currentTarget);
  const listening = new AbortController();
  let moved = false;
  target.setPointerCapture(down.pointerId);
  target.addEventListener("pointermove", (event) => {
    moved ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 3;
    if (moved) move(event);
  }, listening);
  for (const ending of ["pointerup", "pointercancel"]) {
    target.addEventListener(ending, () => {
      listening.abort();
      finish?.(moved || ending === "pointercancel");
    }, listening);
  }
}
