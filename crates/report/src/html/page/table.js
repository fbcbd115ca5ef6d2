// A table that sorts by any column, and shows its rows a batch at a time.

const BATCH = 200;

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => string | number | null | undefined} value What it sorts by. A column without any is left out.
 * @property {(value: any, row: T) => Content | Content[]} [show]
 */

/**
 * The rows are one stop for the Tab key, and the arrows move among them.
 * @template T
 * @param {T[]} rows @param {Column<T>[]} allColumns
 * @param {(row: T) => unknown} [choose] What a click on a row does, or the space bar.
 * @param {(row: T) => unknown} [open] What a double click does, or Enter.
 */
function table(rows, allColumns, choose, open = choose) {
  const columns = allColumns.filter((column) => rows.some((row) => (column.value(row) ?? "") !== ""));
  const classes = columns.map((column) => (rows.some((row) => typeof column.value(row) === "number") ? "number" : ""));
  const body = element("tbody", choose ? "choosable" : "");
  /** @type {HTMLElement | undefined} */
  let current;
  let shown = BATCH;

  const line = (/** @type {T} */ row) => {
    const node = element("tr", "", ...columns.map(({ value, show }, index) => {
      const own = value(row) ?? undefined;
      return element("td", classes[index], ...[own === undefined ? "–" : show ? show(own, row) : expandable(String(own))].flat());
    }));
    const isOnRow = (/** @type {Event} */ event) => event.target instanceof Element && !event.target.closest("button");
    node.onclick = (event) => void (isOnRow(event) && choose?.(row));
    node.ondblclick = (event) => void (isOnRow(event) && open?.(row));
    node.onkeydown = (event) => {
      const action = event.key === "Enter" ? open : event.key === " " ? choose : undefined;
      if (!action || !isOnRow(event)) return;
      event.preventDefault();
      action(row);
    };
    setTabStop(node, false);
    return node;
  };
  /** @param {HTMLElement | undefined} row */
  const makeCurrent = (row) => {
    if (!row) return;
    if (current) setTabStop(current, false);
    setTabStop((current = row), true);
  };
  const fill = () => {
    body.replaceChildren(...rows.slice(0, shown).map(line));
    makeCurrent(body.rows[0]);
    more.textContent = `${formatCount(rows.length - shown)} more`;
    foot.hidden = rows.length <= shown;
  };
  const more = button("link", "", () => {
    shown += 5 * BATCH;
    fill();
    body.rows[shown - 5 * BATCH].focus();
  });
  const foot = element("tfoot", "", element("tr", "", element("td", "", more)));
  body.addEventListener("focusin", () => makeCurrent([...body.rows].find((row) => row.contains(document.activeElement))));
  body.onkeydown = (event) => void moveFocus(event, [...body.rows], "ArrowUp", "ArrowDown");

  const titles = columns.map(({ title, value }, index) => {
    const heading = element("th", classes[index], button("", title, () => {
      const ascends = heading.ariaSort ? heading.ariaSort === "descending" : !classes[index];
      titles.forEach((other) => (other.ariaSort = null));
      heading.ariaSort = ascends ? "ascending" : "descending";
      const key = (/** @type {T} */ row) => value(row) ?? (classes[index] ? -1 : "");
      rows = [...rows].sort((a, b) => (key(a) < key(b) ? -1 : Number(key(a) > key(b))) * (ascends ? 1 : -1));
      fill();
    }));
    return heading;
  });
  fill();
  return element("table", "", element("thead", "", element("tr", "", ...titles)), body, foot);
}

/** Lets the Tab key stop at a row and its buttons, or pass them by. @param {HTMLElement} row @param {boolean} stops */
function setTabStop(row, stops) {
  for (const node of [row, ...row.querySelectorAll("button")]) node.tabIndex = stops ? 0 : -1;
}

/** A share as a figure and a bar. @param {number} share @param {boolean} [estimated] */
function shareBar(share, estimated) {
  const filled = element("i", "");
  filled.style.width = `${100 * share}%`;
  return [mark(estimated, formatPercent(share)), element("span", "bar", filled)];
}
