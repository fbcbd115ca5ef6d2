// Shortens names so that those which differ still look different.

/** How many characters of a kernel's full name, and of its id, tell it from others of the same short name. */
const [MAX_VARIANT, SHORT_ID] = [48, 8];
/** How many characters of a name show in a table or a tooltip. */
const MAX_NAME = 140;

/** @param {string} name */
const abridge = (name) => (name.length > MAX_NAME ? `${name.slice(0, MAX_NAME / 2)}…${name.slice(-MAX_NAME / 2)}` : name);

/** The names that may be seen side by side. */
class Names {
  /** @param {Iterable<string>} names */
  constructor(names) {
    this.sorted = [...new Set(names)].sort();
  }

  /**
   * At most `length` characters of a name, from `at` on. Where its beginning would look like another name's, what they
   * share gives way to what follows.
   * @param {string} name @param {number} length
   * @returns {string}
   */
  cut(name, length, at = 0) {
    if (name.length - at <= length) return name.slice(at);
    const { sorted } = this;
    const beginning = name.slice(0, at + length - 1);
    const [first, last] = [firstAbove(sorted, beginning), firstAbove(sorted, `${beginning}\uffff`) - 1];
    if (first >= last || length < 5) return `${beginning.slice(at)}…`;
    let shared = beginning.length;
    while (shared < name.length && sorted[first][shared] === sorted[last][shared]) shared++;
    const kept = Math.floor(length / 3);
    const room = length - kept - 1;
    // From the start of the word in which they differ, if that leaves the difference in sight.
    const word = /[A-Z]?[a-z]*$|\d+$/.exec(name.slice(shared - Math.floor(room / 2), shared))?.[0] ?? "";
    return `${name.slice(at, at + kept)}…${this.cut(name, room, Math.min(shared - word.length, name.length - room))}`;
  }
}

/**
 * For each kernel that shares its short name, by its id: the words of its full name that not all of them have, and the
 * start of its id where those are not enough.
 * @param {Entry[]} kernels
 */
function kernelVariants(kernels) {
  /** @type {Map<string, Entry[]>} */
  const byName = new Map();
  for (const kernel of kernels) append(byName, kernel.name, kernel);
  /** @type {Map<string, string>} */
  const variants = new Map();
  for (const alike of [...byName.values()].filter((alike) => alike.length > 1)) {
    const words = alike.map((kernel) => new Set(kernel.full_name?.match(/\w+/g)));
    const common = new Set([...words[0]].filter((word) => words.every((own) => own.has(word))));
    const differences = words.map((own) => [...own].filter((word) => !common.has(word)).join(", "));
    const names = new Names(differences);
    /** @type {Map<string, string[]>} */
    const ids = new Map();
    alike.forEach(({ id }, index) => append(ids, names.cut(differences[index], MAX_VARIANT), id ?? ""));
    for (const [text, own] of ids) {
      for (const id of own) variants.set(id, text && own.length === 1 ? text : `${text} ${id.slice(0, SHORT_ID)}`.trim());
    }
  }
  return variants;
}

/** @template K, V @param {Map<K, V[]>} lists @param {K} key @param {V} value */
function append(lists, key, value) {
  if (!lists.get(key)?.push(value)) lists.set(key, [value]);
}
