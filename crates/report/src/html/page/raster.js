// Turns a row of spans into one line of pixels. The work grows with the pixels and not with the spans: all
// that are thinner than a pixel and begin in it are found by bisection, and shade it by how much they cover.

const [OPAQUE, FAINTEST, UNMATCHED] = [255, 130, 45];
/** Spans of at least this many pixels end in a gap, and from the second width on they have a label. */
const [GAPPED, LABELLED] = [4, 26];
/** How many of a pixel's spans are looked at to choose its colour. */
const CANDIDATES = 4;

class Raster {
  /** For each row, the indices of its matches. @type {WeakMap<Row, number[]>} */
  #matches = new WeakMap();
  /** @type {Uint8Array | undefined} */
  #matched;

  /** @param {View} view @param {Theme} theme */
  constructor(view, theme) {
    this.view = view;
    this.theme = theme;
  }

  /** Fills `line`, and returns the spans that have room for a label. @param {Row} row @param {Uint32Array} line */
  paint(row, line) {
    const { from, to, matched, spans } = this.view;
    const { start, end } = spans.columns;
    const scale = line.length / (to - from);
    const matches = this.#matchesOf(row);
    const pixel = (/** @type {number} */ span, /** @type {number} */ alpha) =>
      this.theme.pixels[spans.colours[span]] | ((matched ? (matched[span] ? OPAQUE : UNMATCHED) : alpha) << 24);
    const labelled = [];
    const last = firstAbove(row.starts, to);
    for (let i = firstAbove(row.maxEnd, from - 1e-3); i < last; ) {
      const span = row.spans[i];
      const [left, right] = [(start[span] - from) * scale, (end[span] - from) * scale];
      const x = Math.max(0, Math.floor(left));
      let next = i + 1;
      if (right - left >= 1) {
        const edge = clamp(Math.round(right) - Number(right - left >= GAPPED), 0, line.length);
        const covers = !matched || matched[span] || line[x] >>> 24 !== OPAQUE;
        line.fill(pixel(span, OPAQUE), covers ? x : x + 1, edge);
        if (edge - x >= LABELLED * devicePixelRatio) labelled.push(span);
      } else if (right >= 0) {
        if (row.starts[next] <= from + (x + 1) / scale) {
          next = firstAbove(row.starts, from + (x + 1) / scale, next);
          // The last that begins here may reach far, and is then drawn separately.
          if (spans.duration(row.spans[next - 1]) * scale >= 1) next--;
        }
        const match = matches[firstAbove(matches, i - 1)];
        const shown = match < next ? row.spans[match] : this.#longest(row, i, next);
        const covered = Math.min(1, (row.before[next] - row.before[i]) * scale);
        const colour = pixel(shown, FAINTEST + (OPAQUE - FAINTEST) * covered);
        if (colour >>> 24 >= line[x] >>> 24) line[x] = colour;
      }
      i = next;
    }
    return labelled;
  }

  /** @param {Row} row @param {number} first @param {number} end */
  #longest(row, first, end) {
    const { spans } = this.view;
    let longest = row.spans[first];
    for (let i = first + 1; i < end; i += Math.ceil((end - first) / CANDIDATES)) {
      if (spans.duration(row.spans[i]) > spans.duration(longest)) longest = row.spans[i];
    }
    return longest;
  }

  /** @param {Row} row */
  #matchesOf(row) {
    const { matched } = this.view;
    if (matched !== this.#matched) [this.#matched, this.#matches] = [matched, new WeakMap()];
    let places = this.#matches.get(row);
    if (!places) {
      places = [];
      for (let i = 0; matched && i < row.spans.length; i++) if (matched[row.spans[i]]) places.push(i);
      this.#matches.set(row, places);
    }
    return places;
  }
}
