// The tabs of slow steps and requests, of inferred steps, and of idle time.

/**
 * Puts the slowest first, and the other two last.
 * @param {[string, unknown, () => Content[]][]} panels @param {Stage} stage
 */
function addCausePanels(panels, stage) {
  const { slowest, idle, inferred_steps } = stage.view.spans.header.summary;
  const explained = idle.filter(({ activities }) => activities.some(({ activity }) => activity !== "unknown"));
  panels.unshift(["Slowest", slowest.length, () => slowestPanel(stage)]);
  panels.push(
    ["Idle time", explained.length, () => idlePanel(stage, explained)],
    ["Inferred steps", inferred_steps.length, () => inferredPanel(inferred_steps)],
  );
}

/** @param {Stage} stage @param {number} process @param {{ start_seconds: number, seconds: number }} interval */
function showInterval(stage, process, { start_seconds, seconds }) {
  stage.show(stage.view);
  stage.view.visit(process);
  stage.view.frame(start_seconds * 1e9, (start_seconds + seconds) * 1e9);
}

/** Nothing if there is only one. @param {Summary} summary @param {number} process */
const nameOfProcess = ({ processes }, process) => (processes.length > 1 ? describePlace(processes[process]) : null);

/** @param {Stage} stage */
function slowestPanel(stage) {
  const { summary } = stage.view.spans.header;
  const { slowest, slow_count } = summary;
  const node = table(slowest, [
    { title: "name", value: (it) => (it.inferred ? `${it.name} (inferred)` : it.name) },
    { title: "number", value: (it) => it.number },
    { title: "process", value: (it) => nameOfProcess(summary, it.process) },
    { title: "time", value: (it) => it.seconds, show: formatSeconds },
    { title: "excess", value: (it) => it.excess_seconds, show: formatSeconds },
    { title: "cause", value: (it) => it.cause, show: (text) => element("b", "warn", text) },
    { title: "detail", value: (it) => it.detail },
    { title: "trace", value: (it) => it.trace_id },
  ], (it) => showInterval(stage, it.process, it));
  const rest = slow_count > slowest.length ? ` These are the worst of ${formatCount(slow_count)}.` : "";
  return [element("p", "faint", `The excess is the time over the median of steps or requests of the same name and size.${rest}`), node];
}

/** @param {Stage} stage @param {Idle[]} entries */
function idlePanel(stage, entries) {
  const { summary } = stage.view.spans.header;
  /** @type {Column<{ idle: Idle }>[]} */
  const place = [
    { title: "gpu", value: ({ idle }) => summary.gpus[idle.gpu].index ?? summary.gpus[idle.gpu].id },
    { title: "process", value: ({ idle }) => nameOfProcess(summary, idle.process) },
  ];
  const shares = table(entries.flatMap((idle) => idle.activities.map((it) => ({ idle, ...it }))), [
    ...place,
    { title: "activity", value: (it) => it.title },
    { title: "idle", value: (it) => it.seconds, show: formatSeconds },
    { title: "share", value: (it) => it.seconds / it.idle.seconds, show: (share) => shareBar(share) },
  ]);
  const gaps = table(entries.flatMap((idle) => idle.gaps.map((it) => ({ idle, ...it }))), [
    ...place,
    { title: "gap at", value: (it) => it.start_seconds, show: formatSeconds },
    { title: "idle", value: (it) => it.seconds, show: formatSeconds },
    { title: "mostly", value: (it) => it.idle.activities.find(({ activity }) => activity === it.activity)?.title },
    { title: "in", value: (it) => it.call },
    { title: "after", value: (it) => it.after },
    { title: "until", value: (it) => it.before },
  ], (it) => showInterval(stage, it.idle.process, it));
  const unknown = entries.reduce((longest, it) => Math.max(longest, it.unknown_seconds), 0);
  const note = unknown ? ` Sampling hides that in ${formatSeconds(unknown)} of the run.` : "";
  return [element("p", "faint", `What the launching thread did while its process had no work on the GPU.${note}`), shares, gaps];
}

/** @param {Summary["inferred_steps"]} steps */
function inferredPanel(steps) {
  return [element("p", "faint", "The program declares no steps. These are stretches of its exported spans that repeat."), table(steps, [
    { title: "step", value: (it) => it.name },
    { title: "count", value: (it) => it.calls, show: formatCount },
    { title: "total", value: (it) => it.total_seconds, show: formatSeconds },
    { title: "mean", value: (it) => it.mean_seconds, show: formatSeconds },
    { title: "min", value: (it) => it.min_seconds, show: formatSeconds },
    { title: "max", value: (it) => it.max_seconds, show: formatSeconds },
  ])];
}
