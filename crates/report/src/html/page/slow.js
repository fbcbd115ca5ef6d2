// The slow steps and requests: those that the report found, and any other span that says that it was slow.

/**
 * @typedef {object} Slowness
 * @property {string} name
 * @property {number | null} number That of a step.
 * @property {number} process
 * @property {number | undefined} span An inferred step has none, and neither has one that is beyond the page's spans.
 * @property {[number, number]} extent
 * @property {number} seconds
 * @property {number} excess By how many seconds it was slower than its like.
 * @property {string} cause
 * @property {string} detail
 */

/** The largest excess first. @param {Spans} spans @returns {Slowness[]} */
function findSlow(spans) {
  const { header, columns } = spans;
  const extentOf = (/** @type {number} */ span) => /** @type {[number, number]} */ ([columns.start[span], columns.end[span]]);
  /** @type {Slowness[]} */
  const reported = header.summary.slowest.map(({ name, number, process, seconds, excess_seconds, cause, detail, inferred }, index) => {
    const { span, extent } = header.slow_places[index];
    return {
      name: inferred ? `${name} (inferred)` : name, number, process, seconds, excess: excess_seconds, cause, detail: detail ?? "",
      span: span ?? undefined, extent: span === null ? extent : extentOf(span),
    };
  });
  const known = new Set(reported.map(({ span }) => span));
  const others = spans.filter(spans.hasAttribute("rocm.slow.excess")).filter((span) => !known.has(span)).map((span) => {
    const [excess, cause, detail, number] = ["slow.excess", "slow.cause", "slow.detail", "step.number"].map((key) => spans.attribute(span, `rocm.${key}`));
    return {
      name: spans.name(span), number: typeof number === "number" ? number : null, process: header.lanes[columns.lane[span]].process,
      seconds: spans.duration(span) / 1e9, excess: Number(excess) || 0, cause: String(cause ?? ""), detail: String(detail ?? ""),
      span, extent: extentOf(span),
    };
  });
  return [...reported, ...others].sort((a, b) => b.excess - a.excess);
}
