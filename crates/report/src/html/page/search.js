// Finds spans by name or by a text attribute, and steps through them in order of time.

class Search {
  input = /** @type {HTMLInputElement} */ (byId("search"));
  /** @type {number[]} */
  #found = [];

  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.input.oninput = () => this.find(this.input.value);
    this.input.onkeydown = (event) => {
      if (event.key === "Enter") this.step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") {
        event.preventDefault();
        view.scroller.focus();
      }
    };
  }

  /** In quotes, `query` is a whole name or a kernel's id. @param {string} query */
  find(query) {
    const { view } = this;
    if (this.input.value !== query) this.input.value = query;
    this.#found = query ? view.spans.filter(this.#testFor(query)) : [];
    const matched = new Uint8Array(view.spans.count);
    for (const span of this.#found) matched[span] = 1;
    view.matched = query ? matched : undefined;
    this.count();
    view.onchange();
  }

  /** Goes to the next or previous match: from the selection, or else from the left edge. @param {number} direction */
  step(direction) {
    const [{ view }, found] = [this, this.#found];
    if (found.length === 0) return;
    const here = view.selected ?? firstAbove(view.spans.columns.start, view.from - 1) - 0.5;
    const next = direction > 0 ? firstAbove(found, here) : firstAbove(found, here - 0.25) - 1;
    view.reveal(found[(next + found.length) % found.length]);
  }

  /** Says how many matches there are, and which is selected. */
  count() {
    const { selected, matched } = this.view;
    const all = formatCount(this.#found.length);
    const place = selected !== undefined && matched?.[selected] ? formatCount(firstAbove(this.#found, selected)) : "";
    byId("matches").textContent = !matched ? "" : place ? `${place} of ${all}` : `${all} ${noun(this.#found.length, "match", "matches")}`;
  }

  /** @param {string} query */
  #testFor(query) {
    const { spans } = this.view;
    const [whole, part] = [/^"(.+)"$/s.exec(query)?.[1], query.toLowerCase()];
    const wanted = (/** @type {string} */ text) => (whole === undefined ? text.toLowerCase().includes(part) : text === whole);
    const [names, inAttributes] = [spans.header.strings.map(wanted), spans.hasText(wanted, whole && "rocm.kernel.id")];
    return (/** @type {number} */ span) => names[spans.columns.name[span]] || inAttributes(span);
  }
}
