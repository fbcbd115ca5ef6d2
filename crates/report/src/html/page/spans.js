// Unpacks the page's data, and queries the spans, which are identified by their indices.

/** @param {string} base64 */
async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const buffer = await new Response(stream).arrayBuffer();

  const length = new DataView(buffer).getFloat64(0, true);
  /** @type {Header} */
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, length)));
  /** @type {Record<string, unknown>} */
  const columns = {};
  let offset = 8 + length;
  for (const [list, Column] of /** @type {const} */ ([[header.floats, Float64Array], [header.integers, Int32Array]])) {
    for (const [name, count] of list) {
      columns[name] = new Column(buffer, offset, count);
      offset += count * Column.BYTES_PER_ELEMENT;
    }
  }
  return new Spans(header, /** @type {Columns} */ (/** @type {unknown} */ (columns)));
}

/** The types of span that a GPU executes. */
const GPU_WORK = ["kernel", "copy", "fill"];

class Spans {
  /** @type {Map<string, number>} */
  #kernelColours = new Map();
  /** The short names that several kernels have. @type {Set<string>} */
  #ambiguous;

  /** @param {Header} header @param {Columns} columns */
  constructor(header, columns) {
    this.header = header;
    this.columns = columns;
    this.count = columns.start.length;
    const kernels = header.summary.domains.find(({ domain }) => domain === "kernel")?.entries ?? [];
    this.kernels = kernels;
    this.variants = kernelVariants(kernels);
    this.#ambiguous = new Set(kernels.filter(({ id }) => this.variants.has(id ?? "")).map(({ name }) => name));
    const names = [...new Set(columns.name)].map((name) => header.strings[name]).filter((name) => !this.#ambiguous.has(name));
    this.names = new Names([...names, ...kernels.map(({ name, id }) => this.kernelLabel(name, id))]);
    this.slow = findSlow(this);
    this.slownessOf = new Map(this.slow.flatMap((it) => (it.span === undefined ? [] : [[it.span, it]])));
    // By rank, so that the costliest kernels differ.
    for (const { name } of kernels) {
      if (!this.#kernelColours.has(name)) this.#kernelColours.set(name, this.#kernelColours.size % KERNEL_COLOURS);
    }
    this.colours = new Uint8Array(this.count).map((_, span) =>
      columns.failed[span] ? SPAN_COLOURS.indexOf("failed") : this.colourOf(this.type(span), this.name(span)));
    for (const span of this.slownessOf.keys()) if (!columns.failed[span]) this.colours[span] = SPAN_COLOURS.indexOf("slow");
  }

  /** An index into `SPAN_COLOURS`. @param {string} type @param {string} name */
  colourOf(type, name) {
    switch (type) {
      case "kernel": return this.#kernelColours.get(name) ?? 0;
      case "copy": case "fill": case "scratch": return SPAN_COLOURS.indexOf("copy");
      case "range": case "step": case "collective": return SPAN_COLOURS.indexOf(type);
      case "activity": case "summary": return SPAN_COLOURS.indexOf("root");
      default: return SPAN_COLOURS.indexOf(/Synchronize|_wait/.test(name) ? "wait" : "call");
    }
  }

  /** @param {number} span */
  name(span) {
    return this.header.strings[this.columns.name[span]];
  }

  /** Its name, and what tells it from other kernels of that name. @param {number} span */
  label(span) {
    const name = this.name(span);
    return this.#ambiguous.has(name) ? this.kernelLabel(name, this.attribute(span, "rocm.kernel.id")) : name;
  }

  /** @param {string} name @param {string | number} [id] */
  kernelLabel(name, id) {
    const variant = this.variants.get(String(id));
    return variant ? `${name} [${variant}]` : name;
  }

  /** @param {number} span */
  type(span) {
    return this.header.strings[this.columns.type[span]];
  }

  /** @param {number} span */
  duration(span) {
    return this.columns.end[span] - this.columns.start[span];
  }

  /** @param {number} span */
  isGpuWork(span) {
    return GPU_WORK.includes(this.type(span));
  }

  /** @param {number} span */
  attributes(span) {
    const { attributes, keys, values } = this.columns;
    const { strings } = this.header;
    /** @type {Map<string, string | number>} */
    const found = new Map();
    for (let i = attributes[span]; i < attributes[span + 1]; i++) {
      found.set(strings[keys[i] >> 1], keys[i] & 1 ? strings[values[i]] : values[i]);
    }
    return found;
  }

  /** @param {number} span @param {string} key */
  attribute(span, key) {
    return this.attributes(span).get(key);
  }

  /** The first of the longest. @param {ArrayLike<number>} some */
  longest(some) {
    return some.length ? Array.from(some).reduce((longest, span) => (this.duration(span) > this.duration(longest) ? span : longest)) : undefined;
  }

  /** @param {(span: number) => unknown} test */
  filter(test) {
    const found = [];
    for (let span = 0; span < this.count; span++) if (test(span)) found.push(span);
    return found;
  }

  /**
   * A test for spans that have a text attribute, under one of `names` if any are given, whose value is `wanted`.
   * @param {(text: string) => boolean} wanted @param {string[]} names
   */
  hasText(wanted, ...names) {
    const { attributes, keys, values } = this.columns;
    const hits = this.header.strings.map(wanted);
    const only = names.map((name) => 2 * this.header.strings.indexOf(name) + 1);
    return (/** @type {number} */ span) => {
      for (let i = attributes[span]; i < attributes[span + 1]; i++) {
        if (keys[i] & 1 && hits[values[i]] && (only.length === 0 || only.includes(keys[i]))) return true;
      }
      return false;
    };
  }

  /** A test for spans that have an attribute, with a value that reads as `wanted` if that is given. @param {string} key @param {string} [wanted] */
  hasAttribute(key, wanted) {
    const { attributes, keys, values } = this.columns;
    const { strings } = this.header;
    const index = strings.indexOf(key);
    return (/** @type {number} */ span) => {
      for (let i = attributes[span]; index >= 0 && i < attributes[span + 1]; i++) {
        if (keys[i] >> 1 === index) return wanted === undefined || wanted === (keys[i] & 1 ? strings[values[i]] : String(values[i]));
      }
      return false;
    };
  }

  /** @param {number} span */
  children(span) {
    return this.filter((other) => this.columns.parent[other] === span);
  }

  /** The spans that a span links to, and those that link to it. @param {number} span */
  linked(span) {
    const { links } = this.columns;
    const found = [];
    for (let i = 0; i < links.length; i++) if (links[i] === span) found.push(links[i ^ 1]);
    return found;
  }

  /** The GPU work that a call launched. A collective launches through a call, or its group does. @param {number} span */
  launched(span) {
    const { parent } = this.columns;
    if (this.type(span) !== "collective") return this.children(span).filter((other) => this.isGpuWork(other));
    const below = this.filter((other) => (parent[other] === span || parent[parent[other]] === span) && this.isGpuWork(other));
    return [...new Set([...below, ...this.linked(span).filter((other) => this.isGpuWork(other))])];
  }

  /** The launch of GPU work, or the work of a launch. @param {number} span */
  counterparts(span) {
    const parent = this.columns.parent[span];
    if (this.isGpuWork(span)) return parent < 0 || this.type(parent) === "activity" ? [] : [parent];
    return this.type(span) === "activity" ? [] : this.launched(span);
  }
}
