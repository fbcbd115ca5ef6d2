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
 * @template T
 * @param {T[]} rows @param {Column<T>[]} allColumns @param {(row: T) => void} [choose] What a click on a row does.
 */
function table(rows, allColumns, choose) {
  const columns = allColumns.filter((column) => rows.some((row) => (column.value(row) ?? "") !== ""));
  const classes = columns.map((column) => (rows.some((row) => typeof column.value(row) === "number") ? "number" : ""));
  const body = element("tbody", "");
  let shown = BATCH;

  const line = (/** @type {T} */ row) => {
    const node = element("tr", "", ...columns.map(({ value, show }, index) => {
      const own = value(row) ?? undefined;
      return element("td", classes[index], ...[own === undefined ? "–" : (show ?? String)(own, row)].flat());
    }));
    if (choose) {
      node.tabIndex = 0;
      node.onclick = () => choose(row);
      node.onkeydown = (event) => void (event.key === "Enter" && choose(row));
    }
    return node;
  };
  const fill = () => {
    body.replaceChildren(...rows.slice(0, shown).map(line));
    const more = () => ((shown += 5 * BATCH), fill());
    if (rows.length > shown) body.append(element("tr", "", element("td", "", button("link", `${formatCount(rows.length - shown)} more`, more))));
  };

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
  return element("table", "", element("thead", "", element("tr", "", ...titles)), body);
}

/** A share as a figure and a bar. @param {number} share @param {boolean} [estimated] */
function shareBar(share, estimated) {
  const filled = element("i", "");
  filled.style.width = `${100 * share}%`;
  return [mark(estimated, formatPercent(share)), element("span", "bar", filled)];
}
