// The keys, and the buttons of the header.

const ZOOM_STEP = 1.6;

/** @typedef {[keys: string[], button: string, action: () => unknown]} Action */

/** @param {Stage} stage @param {Search} search @param {Theme} theme */
function attachControls(stage, search, theme) {
  const { view, flame } = stage;
  const { stacks } = flame;
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  const pan = (/** @type {number} */ direction) => stage.front.pan((direction * stage.front.interval) / 8);
  const step = (/** @type {number} */ direction) =>
    view.selected === undefined ? pan(direction) : view.reveal(view.layout.neighbour(view.selected, direction));
  const move = (/** @type {(node: number) => number} */ next) => flame.reveal(flame.selected === undefined ? 0 : next(flame.selected));

  /** @type {Action[]} */
  const everywhere = [
    [["w", "+", "="], "zoom-in", () => stage.front.zoom(ZOOM_STEP)],
    [["s", "-"], "zoom-out", () => stage.front.zoom(1 / ZOOM_STEP)],
    [["0"], "zoom-all", () => stage.front.show(0, stage.front.duration)],
    [["a"], "", () => pan(-1)],
    [["d"], "", () => pan(1)],
    [["/"], "", () => search.input.select()],
    [["n"], "next", () => search.step(1)],
    [["N"], "previous", () => search.step(-1)],
    [["Escape"], "", () => (search.find(""), stage.front.select(undefined))],
    [["t"], "show-timeline", () => stage.show(view)],
    [["g"], "show-flame", () => stage.show(flame)],
    [["?"], "show-help", () => help.showModal()],
    [[], "theme", () => theme.toggle()],
  ];
  /** @type {Action[]} */
  const inTimeline = [
    [["ArrowLeft"], "", () => step(-1)],
    [["ArrowRight"], "", () => step(1)],
    [["f"], "", () => view.selected !== undefined && view.frame(...view.extentOf(view.selected))],
    [["Enter"], "", () => view.counterparts.length && view.reveal(view.counterparts[0])],
  ];
  /** @type {Action[]} */
  const inFlame = [
    [["ArrowLeft"], "", () => move((node) => stacks.neighbour(node, -1))],
    [["ArrowRight"], "", () => move((node) => stacks.neighbour(node, 1))],
    [["ArrowUp"], "", () => move((node) => Math.max(0, stacks.parent[node]))],
    [["ArrowDown"], "", () => move((node) => stacks.callee(node))],
    [["f"], "", () => flame.selected !== undefined && flame.frame(...flame.extentOf(flame.selected), 0)],
    [["Enter"], "", () => flame.selected !== undefined && goToSpans(stacks, flame.selected, search)],
  ];
  for (const [, id, action] of everywhere) if (id) byId(id).addEventListener("click", action);

  document.onkeydown = (event) => {
    const isForTarget = event.target === search.input || event.target instanceof HTMLSelectElement || (event.key === "Enter" && event.target instanceof Element && event.target.closest("button, tr"));
    if (event.ctrlKey || event.metaKey || event.altKey || help.open || isForTarget) return;
    const action = [...everywhere, ...(stage.front === view ? inTimeline : inFlame)].find(([keys]) => keys.includes(event.key));
    if (!action) return;
    event.preventDefault();
    byId("tooltip").hidden = true;
    action[2]();
  };
}
