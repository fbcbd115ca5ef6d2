// What the details of a span, a stretch of time and a frame are made of.

/** How many lines of a list show until it is opened. */
const MAX_LINES = 8;

/** A list of titles, each with its content. */
class Facts {
  node = element("dl", "");

  /** Without content, it adds nothing. @param {string} title @param {Content[]} content */
  add(title, ...content) {
    if (content.length) this.node.append(element("dt", "", title), element("dd", "", ...content));
  }

  /**
   * Adds a line for each of the first items, and a button that shows the rest.
   * @template T
   * @param {string} title @param {T[]} items @param {(item: T) => Content[]} describe
   */
  list(title, items, describe, max = MAX_LINES) {
    const line = (/** @type {T} */ item) => element("div", "", ...describe(item));
    const more = button("link more", `and ${formatCount(items.length - max)} more`, () => {
      const rest = element("div", "");
      for (const item of items.slice(max)) rest.append(line(item));
      more.replaceWith(rest);
      (rest.querySelector("button") ?? byId("details")).focus();
    });
    this.add(title, ...items.slice(0, max).map(line), ...(items.length > max ? [more] : []));
  }
}

/** What follows a link or a figure. @param {string} text */
const note = (text) => element("span", "faint", ` ${text}`);

/** @param {Content[]} heading @param {string} about @param {Content[]} parts */
function showDetails(heading, about, ...parts) {
  byId("details").replaceChildren(element("h2", "", ...heading), element("p", "faint", about), ...parts);
  byId("details").scrollTop = 0;
}
