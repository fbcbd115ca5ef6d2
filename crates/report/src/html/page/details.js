// The selected span: what it is, what it leads to, and its attributes.

const MAX_RELATIVES = 8;

/** @param {View} view @param {Search} search */
function showSpanDetails(view, search) {
  const { spans, layout, selected: span } = view;
  if (span === undefined) {
    byId("details").replaceChildren(
      element("h2", "", "No span is selected"),
      element("p", "faint", "Click one to see its attributes, and to go from a launch to its kernel or back."),
      element("p", "faint", "The wheel zooms, and a drag moves. Press ? for the keys."),
    );
    return;
  }
  const attributes = spans.attributes(span);
  const [lane, start, parent] = [layout.laneOf(span), spans.columns.start[span], spans.columns.parent[span]];
  const relatives = element("dl", "");
  /** @param {string} title @param {number[]} others @param {(other: number) => [string, string]} [describe] */
  const relate = (title, others, describe = (other) => [spans.name(other), formatDuration(spans.duration(other))]) => {
    const lines = capped(others, MAX_RELATIVES, (other) => {
      const [name, note] = describe(other);
      const go = () => (view.reveal(other), view.scroller.focus());
      return element("div", "", button("link", name.slice(0, 300), go), element("span", "faint", ` ${note}`));
    });
    if (lines.length) relatives.append(element("dt", "", title), element("dd", "", ...lines));
  };
  /** @param {string} title @param {string} name @param {string} [note] */
  const leadToFrames = (title, name, note = "") => {
    const link = button("link", name, () => search.findFrames(`"${name}"`));
    link.title = "Find in the flame graph";
    if (name) relatives.append(element("dt", "", title), element("dd", "", link, element("span", "faint", ` ${note}`)));
  };
  const caller = String(attributes.get("code.function.name") ?? "");
  const location = formatLocation(attributes.get("code.file.path"), attributes.get("code.line.number"));
  leadToFrames("Code", location || caller, location && caller);
  leadToFrames("Operator", String(attributes.get("rocm.operator") ?? ""));
  relate(spans.isGpuWork(span) ? "Launched by" : "Launched", view.counterparts);
  relate("Within", parent < 0 || view.counterparts.includes(parent) ? [] : [parent]);
  relate("Linked with", spans.linked(span).filter((other) => !view.counterparts.includes(other)));
  const ranks = ranksOf(spans, attributes.get("rocm.collective.id"));
  relate("Ranks, shortest kernel first", [...ranks.keys()], (other) => ranks.get(other) ?? ["", ""]);

  const about = `${spans.type(span)} on ${lane.title} · ${formatDuration(spans.duration(span))} · starts at ${formatMoment(start, 1e3, start)}`;
  const pairs = [...attributes].flatMap(([key, value]) => [element("dt", "", key), element("dd", "", formatAttribute(key, value))]);
  byId("details").replaceChildren(
    element("h2", "", swatch(spans.colours[span]), spans.name(span)),
    element("p", "faint", about),
    relatives,
    element("dl", "", ...pairs),
  );
  byId("details").scrollTop = 0;
}

/**
 * A line for each of the first items, and one for the rest.
 * @template T
 * @param {T[]} items @param {number} max @param {(item: T) => HTMLElement} line
 */
function capped(items, max, line) {
  const rest = items.length > max ? [element("div", "faint", `and ${formatCount(items.length - max)} more`)] : [];
  return [...items.slice(0, max).map((item) => line(item)), ...rest];
}

/**
 * The spans of one collective on all ranks, each with its rank and its kernel's time.
 * @param {Spans} spans @param {string | number | undefined} id
 * @returns {Map<number, [string, string]>}
 */
function ranksOf(spans, id) {
  const members = id === undefined ? [] : spans.filter(spans.hasText((text) => text === id, "rocm.collective.id"));
  const ranks = members.filter((span) => spans.type(span) === "collective").map((span) => {
    const attributes = spans.attributes(span);
    return { span, rank: attributes.get("rocm.communicator.rank"), seconds: Number(attributes.get("rocm.collective.gpu_time") ?? Infinity) };
  });
  ranks.sort((a, b) => a.seconds - b.seconds);
  return new Map(ranks.map(({ span, rank, seconds }) => [span, [`rank ${rank}`, isFinite(seconds) ? formatSeconds(seconds) : "not timed"]]));
}
