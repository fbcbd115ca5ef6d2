// What the reader searches for.

/** A key, and either a value in quotes or `*` for any value. */
const FILTER = /([\w.]+)=(?:\*|"((?:[^"\\]|\\.)*)")(?: +|$)/gsy;

/**
 * Filters such as `name="hipMalloc" error.type=*` must all hold. Other text in quotes is a whole text, and without
 * them it is any part of one, in either case.
 */
class Query {
  /** @param {string} text */
  constructor(text) {
    const terms = [...text.matchAll(FILTER)];
    const areFilters = terms.map(([term]) => term).join("") === text;
    /** @type {Map<string, string | undefined>} */
    this.filters = new Map(areFilters ? terms.map(([, key, value]) => [key, value?.replace(/\\(.)/gs, "$1")]) : []);
    // Frames have no attributes, so there the filters stand for their name.
    this.whole = areFilters ? this.filters.get("name") : /^"(.+)"$/s.exec(text)?.[1];
    this.part = text.toLowerCase();
  }

  /** The text of the filters that have a value. @param {Record<string, string | undefined>} filters */
  static of(filters) {
    return Object.entries(filters).flatMap(([key, value]) => (value ? [`${key}="${value.replace(/["\\]/g, "\\$&")}"`] : [])).join(" ");
  }

  matches = (/** @type {string} */ text) => (this.whole === undefined ? text.toLowerCase().includes(this.part) : text === this.whole);
}
