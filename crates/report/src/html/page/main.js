// Puts the page together. `app` is there for the console, the tests and the benchmark.

const app = start();
app.catch((why) => byId("findings").replaceChildren(element("li", "hang", `This page can't be shown: ${why}`)));

async function start() {
  const theme = new Theme();
  const spans = await unpack(byId("data").textContent ?? "");
  byId("data").remove();
  showHeading(spans.header);
  const view = new View(new Layout(spans), byId("scroller"));
  const [timeline, overview, search] = [new Timeline(view, theme), new Overview(view, theme), new Search(view)];

  let pending = 0;
  const draw = () => {
    pending = 0;
    timeline.draw();
    overview.draw();
  };
  view.onchange = theme.onchange = view.scroller.onscroll = () => void (pending ||= requestAnimationFrame(draw));
  view.onselect = () => {
    showDetails(view);
    search.count();
  };
  new ResizeObserver(() => (view.fitScroller(), draw())).observe(view.scroller);

  attachPointer(view);
  attachControls(view, search, theme);
  showPanels(view, search);
  showDetails(view);
  view.scroller.focus();
  draw();
  return { view, timeline, overview };
}
