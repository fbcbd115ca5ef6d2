// The keys, and the buttons of the header.

const ZOOM_STEP = 1.6;

/** @param {View} view @param {Search} search @param {Theme} theme */
function attachControls(view, search, theme) {
  const { start, end } = view.spans.columns;
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  const pan = (/** @type {number} */ direction) => view.pan((direction * view.interval) / 8);
  const step = (/** @type {number} */ direction) =>
    view.selected === undefined ? pan(direction) : view.reveal(view.layout.neighbour(view.selected, direction));

  /** Each action, with its keys and the id of its button. @type {[string[], string, () => unknown][]} */
  const actions = [
    [["w", "+", "="], "zoom-in", () => view.zoom(ZOOM_STEP)],
    [["s", "-"], "zoom-out", () => view.zoom(1 / ZOOM_STEP)],
    [["0"], "zoom-all", () => view.show(0, view.duration)],
    [["a"], "", () => pan(-1)],
    [["d"], "", () => pan(1)],
    [["ArrowLeft"], "", () => step(-1)],
    [["ArrowRight"], "", () => step(1)],
    [["f"], "", () => view.selected !== undefined && view.frame(start[view.selected], end[view.selected])],
    [["Enter"], "", () => view.counterparts.length && view.reveal(view.counterparts[0])],
    [["/"], "", () => search.input.select()],
    [["n"], "next", () => search.step(1)],
    [["N"], "previous", () => search.step(-1)],
    [["Escape"], "", () => (search.find(""), view.select(undefined))],
    [["?"], "show-help", () => help.showModal()],
    [[], "theme", () => theme.toggle()],
  ];
  for (const [, id, action] of actions) if (id) byId(id).addEventListener("click", action);

  document.onkeydown = (event) => {
    const isForTarget = event.target === search.input || event.target instanceof HTMLSelectElement || (event.key === "Enter" && event.target instanceof Element && event.target.closest("button, tr"));
    if (event.ctrlKey || event.metaKey || event.altKey || help.open || isForTarget) return;
    const action = actions.find(([keys]) => keys.includes(event.key));
    if (!action) return;
    event.preventDefault();
    byId("tooltip").hidden = true;
    action[2]();
  };
}
