// Puts the page together. `app` is there for the console, the tests and the benchmark.

const app = start();
app.catch((why) => byId("findings").replaceChildren(element("li", "hang", `This page can't be shown: ${why}`)));

async function start() {
  const theme = new Theme();
  const spans = await unpack(byId("data").textContent ?? "");
  byId("data").remove();
  showHeading(spans.header);
  const view = new View(new Layout(spans), byId("scroller"));
  const flame = new Flame(new Stacks(spans), byId("flame-scroller"));
  const [timeline, overview, flameGraph] = [new Timeline(view, theme), new Overview(view, theme), new FlameGraph(flame, theme)];
  const stage = new Stage(view, flame);
  const search = new Search(stage);
  const tabs = makeTabs(stage, search);

  const showSelection = () => {
    if (stage.front === flame) showFrameDetails(flame, search);
    else if (view.selected === undefined) showStretchDetails(view);
    else showSpanDetails(view, view.selected, search);
    // What is in view changes with every frame, which is too much to read out.
    byId("details").ariaLive = stage.front.selected === undefined ? "off" : "polite";
    search.count();
  };
  let [pending, interval] = [0, ""];
  const draw = () => {
    pending = 0;
    for (const part of stage.front === view ? [timeline, overview] : [flameGraph]) part.draw();
    // Without a selection, the details are of what is in view.
    if (interval !== (interval = `${view.from} ${view.to}`) && stage.front === view && !view.selectedExtent) showSelection();
    address.save();
  };
  const redraw = () => void (pending ||= requestAnimationFrame(draw));
  for (const pane of [view, flame]) {
    pane.onchange = pane.scroller.onscroll = redraw;
    pane.onselect = showSelection;
    new ResizeObserver(() => (pane.fitScroller(), draw())).observe(pane.scroller);
  }
  theme.onchange = tabs.onchange = redraw;
  stage.onchange = () => (search.find(), showSelection());

  attachPointer(view);
  attachFlamePointer(flame);
  attachControls(stage, search, theme);
  attachDivider();
  showSlowCount(stage, tabs);
  stage.show(spans.count ? view : flame);
  for (const pane of [view, flame]) pane.fitScroller();
  const address = new Address(pageParameters(stage, search, tabs));
  draw();
  return { view, timeline, overview, flame, flameGraph, address };
}
