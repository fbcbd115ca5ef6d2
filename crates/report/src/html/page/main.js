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

  let pending = 0;
  const draw = () => {
    pending = 0;
    for (const part of stage.front === view ? [timeline, overview] : [flameGraph]) part.draw();
  };
  const redraw = () => void (pending ||= requestAnimationFrame(draw));
  const showSelection = () => {
    if (stage.front === view) showSpanDetails(view, search);
    else showFrameDetails(flame, search);
    search.count();
  };
  for (const pane of [view, flame]) {
    pane.onchange = pane.scroller.onscroll = redraw;
    pane.onselect = showSelection;
    new ResizeObserver(() => (pane.fitScroller(), draw())).observe(pane.scroller);
  }
  theme.onchange = redraw;
  stage.onchange = () => (search.find(), showSelection());

  attachPointer(view);
  attachFlamePointer(flame);
  attachControls(stage, search, theme);
  showPanels(stage, search);
  stage.show(spans.count ? view : flame);
  draw();
  return { view, timeline, overview, flame, flameGraph };
}
