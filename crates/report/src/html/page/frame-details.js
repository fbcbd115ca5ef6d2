// The selected frame: its whole name, its cost, its callers, and the ways from it to the timeline.

const MAX_CALLERS = 100;

/** @param {Flame} flame @param {Search} search */
function showFrameDetails({ stacks, selected: node }, search) {
  if (node === undefined) {
    byId("details").replaceChildren(
      element("h2", "", "No frame is selected"),
      element("p", "faint", "A frame is as wide as the GPU time of the work that was launched under it. Kernels are at the bottom."),
      element("p", "faint", "Click one to zoom to it, and to go to its spans. Press ? for the keys."),
    );
    return;
  }
  const [{ spans }, { stage }] = [stacks, search];
  const [{ type, kind, colour, name, location }, longest, matching] = [stacks.frame(node), stacks.longestSpan(node), matchingSpans(stacks, node, search)];
  const facts = element("dl", "");
  const add = (/** @type {string} */ title, /** @type {Content[]} */ ...content) =>
    void (content.length && facts.append(element("dt", "", title), element("dd", "", ...content)));
  const note = (/** @type {string} */ text) => element("span", "faint", ` ${text}`);
  const line = (/** @type {Content[]} */ ...content) => element("div", "", ...content);
  const linkTo = (/** @type {number} */ other) => button("link", stacks.frame(other).label, () => (stage.flame.reveal(other), stage.flame.scroller.focus()));

  add("GPU time", stacks.describeCost(node));
  add("Executions", mark(stacks.estimated, formatCount(spans.columns.nodeCount[node])));
  if (longest !== undefined) add("Longest span", button("link", spans.name(longest), () => stage.showSpan(longest)), note(formatDuration(spans.duration(longest))));
  if (matching) add("Matching spans", button("link", matching.name, matching.show), note(`(${formatCount(matching.count)})`));
  else if (longest === undefined) add("Spans", element("span", "faint", "None is in the timeline."));
  const kernels = spans.header.summary.domains.find(({ domain }) => domain === "kernel")?.entries ?? [];
  const fullNames = kernels.flatMap((it) => (type === "gpu" && it.name === name && it.full_name ? [it.full_name] : []));
  add(fullNames.length > 1 ? "Full name, one of" : "Full name", ...capped(fullNames, MAX_RELATIVES, line));
  const work = type === "gpu" ? [] : stacks.work(node);
  add("Launches", ...capped(work, MAX_RELATIVES, (it) => line(linkTo(it.node), note(mark(stacks.estimated, formatDuration(it.time))))));
  add("Under", ...capped(stacks.callers(node), MAX_CALLERS, (caller) => line(linkTo(caller))));

  byId("details").replaceChildren(
    element("h2", "", swatch(SPAN_COLOURS.indexOf(colour)), name),
    element("p", "faint", [kind, location].filter(Boolean).join(" · ")),
    facts,
  );
  byId("details").scrollTop = 0;
}

/**
 * The spans that have a frame's location or name. A span knows only some of its frames, so for the others they are the
 * spans of the frame's costliest work.
 * @param {Stacks} stacks @param {number} node @param {Search} search
 */
function matchingSpans(stacks, node, search) {
  const { type, name, location } = stacks.frame(node);
  const isCode = type === "cpython" || type === "native";
  const costliest = stacks.work(node).slice(0, 1).map((it) => stacks.frame(it.node).name);
  for (const text of [isCode ? location : name, ...costliest].filter(Boolean)) {
    const count = search.spans.matching(new Query(`"${text}"`)).length;
    if (count) return { name: text, count, show: () => (search.findSpans(`"${text}"`), search.step(1)) };
  }
  return undefined;
}

/** Goes from a frame to its longest span, or else to the spans that match it. @param {Stacks} stacks @param {number} node @param {Search} search */
function goToSpans(stacks, node, search) {
  const longest = stacks.longestSpan(node);
  if (longest === undefined) matchingSpans(stacks, node, search)?.show();
  else search.stage.showSpan(longest);
}
