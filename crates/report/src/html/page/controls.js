// The keys, the buttons of the header, and the divider above the panels.

const ZOOM_STEP = 1.6;

/** @typedef {[keys: string[], button: string, action: () => unknown]} Action */

/** @param {Stage} stage @param {Search} search @param {Theme} theme */
function attachControls(stage, search, theme) {
  const { view, flame } = stage;
  const { stacks } = flame;
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  const pan = (/** @type {number} */ direction) => stage.front.pan((direction * stage.front.interval) / 8);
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
    [["l"], "longest", () => search.showLongest()],
    [["i"], "", () => byId("details").focus()],
    [["Escape"], "", () => (search.find(""), stage.front.select(undefined))],
    [["t"], "show-timeline", () => stage.show(view)],
    [["g"], "show-flame", () => stage.show(flame)],
    [["?"], "show-help", () => help.showModal()],
    [[], "theme", () => theme.toggle()],
  ];
  /** @type {Action[]} */
  const inTimeline = [
    [["ArrowLeft"], "", () => view.stepSideways(-1)],
    [["ArrowRight"], "", () => view.stepSideways(1)],
    [["ArrowUp"], "", () => view.stepDown(-1)],
    [["ArrowDown"], "", () => view.stepDown(1)],
    [["m"], "", () => view.selectStretch(view.selectedExtent ?? [view.from, view.to])],
    [["c"], "", () => view.toggleFolding()],
    [["f"], "", () => view.selectedExtent && view.frame(...view.selectedExtent)],
    [["Enter"], "", () => view.cross()],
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
    const isIn = (/** @type {string} */ selector) => event.target instanceof Element && event.target.closest(selector);
    const isForTarget = isIn("input, select") || (event.key === "Enter" && isIn("button, tr")) || (event.key.startsWith("Arrow") && isIn("#panels"));
    if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || help.open || isForTarget) return;
    const action = [...everywhere, ...(stage.front === view ? inTimeline : inFlame)].find(([keys]) => keys.includes(event.key));
    if (!action) return;
    event.preventDefault();
    byId("tooltip").hidden = true;
    action[2]();
  };
}

function attachDivider() {
  const [divider, panels] = [byId("divider"), byId("panels")];
  const resize = (/** @type {number} */ height) => panels.style.setProperty("--height", `${clamp(height, 0, innerHeight - 300)}px`);
  divider.onpointerdown = (down) => {
    const height = panels.offsetHeight;
    drag(down, (event) => resize(height + down.clientY - event.clientY));
  };
  divider.onkeydown = (event) => {
    if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
    event.preventDefault();
    resize(panels.offsetHeight + (event.key === "ArrowUp" ? 40 : -40));
  };
}
