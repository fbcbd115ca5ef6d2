// A collective's rank, its other ranks, and which of them came last.

/** The collective that a span is, or whose kernel or group it is. @param {Spans} spans @param {number} span */
function collectiveOf(spans, span) {
  const { parent } = spans.columns;
  const isCollective = (/** @type {number} */ other) => other >= 0 && spans.type(other) === "collective";
  const near = spans.isGpuWork(span) ? [parent[span], parent[parent[span]], ...spans.linked(span)] : [span];
  const candidates = near.filter(isCollective).flatMap((other) => [other, ...spans.children(other).filter(isCollective)]);
  return candidates.find((other) => spans.attribute(other, "rocm.collective.id") !== undefined) ?? candidates.at(0);
}

/**
 * Where every rank waits for every other, their kernels end together, so the shortest is that of the rank that came last.
 * @param {Spans} spans @param {number} span @param {(span: number, text: string) => HTMLElement} linkTo
 */
function rankFacts(spans, span, linkTo) {
  const facts = new Facts();
  const collective = collectiveOf(spans, span);
  const attributes = spans.attributes(collective ?? span);
  const [id, operation, size] = ["collective.id", "collective.operation", "communicator.size"].map((key) => attributes.get(`rocm.${key}`));
  if (!attributes.has("rocm.communicator.rank")) return facts.node;
  facts.add("Rank", `${attributes.get("rocm.communicator.rank")}${size ? ` of ${size}` : ""}`, note(operation ? `in ${operation}` : ""));

  const members = id === undefined ? [] : spans.filter(spans.hasText((text) => text === id, "rocm.collective.id"));
  const ranks = members.filter((other) => spans.type(other) === "collective").map((other) => ({
    span: other,
    title: `rank ${spans.attribute(other, "rocm.communicator.rank")}`,
    seconds: Number(spans.attribute(other, "rocm.collective.gpu_time") ?? Infinity),
  }));
  ranks.sort((a, b) => a.seconds - b.seconds || 0);
  const timed = ranks.filter(({ seconds }) => isFinite(seconds));
  const [last, own] = [timed[0], timed.find((rank) => rank.span === collective)];
  const lateness = timed.length > 1 ? timed[timed.length - 1].seconds - last.seconds : undefined;
  const say = (/** @type {string} */ text) => facts.add("Came last", element("span", "faint", text));
  if (!spans.header.synchronising.includes(String(operation))) {
    if (ranks.length > 1) say(`Unknown, since ranks need not wait for each other in ${operation}.`);
  } else if (lateness === undefined) {
    if (collective !== undefined && size !== 1) say("Unknown, since this page has the times of fewer than two ranks.");
  } else if (lateness === 0) {
    say("None. All kernels took equally long.");
  } else {
    const among = timed.length < Number(size) ? `, of the ${timed.length} ranks whose times are in this page` : "";
    facts.add("Came last", linkTo(last.span, last.title), note(`${own === last ? "(this one) " : ""}${formatSeconds(lateness)} after the first${among}`));
    if (own && own !== last) facts.add("Waited for it", formatSeconds(own.seconds - last.seconds));
  }
  facts.list("Ranks, shortest kernel first", ranks, (it) => [linkTo(it.span, it.title), note(isFinite(it.seconds) ? formatSeconds(it.seconds) : "not timed")]);
  return facts.node;
}
