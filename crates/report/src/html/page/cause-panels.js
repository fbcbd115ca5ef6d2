// The tables that say why time was lost: slow steps and requests, inferred steps, and idle time.

const SLOWEST_TAB = "Slowest";

/** A column for the process, which is left out if there is only one. @param {View} view @returns {Column<{ process: number }>} */
const processColumn = ({ layout: { groups } }) =>
  ({ title: "process", value: ({ process }) => (groups.length > 1 ? `${groups[process].title}, ${groups[process].note}` : null) });

/** @param {Stage} stage */
function slowTable(stage) {
  return table(stage.view.spans.slow, [
    { title: "name", value: (it) => it.name },
    { title: "number", value: (it) => it.number },
    processColumn(stage.view),
    { title: "time", value: (it) => it.seconds, show: formatSeconds },
    { title: "excess", value: (it) => it.excess, show: formatSeconds },
    { title: "cause", value: (it) => it.cause },
    { title: "due to", value: (it) => it.detail || null },
  ], (it) => stage.showSlow(it));
}

/** @param {Summary} summary */
function inferredStepTable({ inferred_steps }) {
  return table(inferred_steps, [
    { title: "repeated work", value: (it) => it.name },
    { title: "steps", value: (it) => it.calls, show: formatCount },
    .../** @type {const} */ (["total", "mean", "min", "max"]).map((title) =>
      ({ title, value: (/** @type {Entry} */ it) => it[`${title}_seconds`], show: formatSeconds })),
    { title: "share", value: (it) => it.share, show: (share) => shareBar(share) },
  ]);
}

/** @param {Stage} stage */
function idlePanel(stage) {
  const { idle, gpus } = stage.view.spans.header.summary;
  /** @type {Column<{ gpu: number, process: number }>[]} */
  const place = [{ title: "gpu", value: ({ gpu }) => gpus[gpu].index ?? gpus[gpu].id }, processColumn(stage.view)];
  const shares = idle.flatMap(({ gpu, process, seconds, activities }) => activities.map((it) => ({ ...it, gpu, process, share: it.seconds / seconds || 0 })));
  const titles = new Map(shares.map(({ activity, title }) => [activity, title]));
  const gaps = idle.flatMap(({ gpu, process, gaps }) => gaps.map((it) => ({ ...it, gpu, process }))).sort((a, b) => b.seconds - a.seconds);
  const isPartial = idle.some((it) => it.unknown_seconds > 0);
  return [
    element("p", "faint", isPartial ? "This covers only the part of the run in which all GPU work has spans." : ""),
    table(shares, [
      ...place,
      { title: "while the GPU was idle", value: (it) => it.title },
      { title: "idle", value: (it) => it.seconds, show: formatSeconds },
      { title: "share", value: (it) => it.share, show: (share) => shareBar(share) },
    ]),
    element("p", "", element("b", "", "Longest gaps")),
    table(gaps, [
      ...place,
      { title: "at", value: (it) => it.start_seconds, show: formatSeconds },
      { title: "idle", value: (it) => it.seconds, show: formatSeconds },
      { title: "mostly", value: (it) => titles.get(it.activity) },
      { title: "in", value: (it) => it.call },
      { title: "after", value: (it) => it.after },
      { title: "until", value: (it) => it.before },
    ], (it) => stage.showStretch(it.process, it.start_seconds * 1e9, (it.start_seconds + it.seconds) * 1e9)),
  ];
}
