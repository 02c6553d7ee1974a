// Learning curves on shared axes.

const AXIS_NUMBER = new Intl.NumberFormat("en", {maximumSignificantDigits: 3});
const EXTREME_AXIS_NUMBER = new Intl.NumberFormat("en", {maximumSignificantDigits: 3, notation: "scientific"});
const MAX_AXIS_CHARACTERS = 7; // as many as fit to the left of the axis

function formatAxisNumber(value) {
  const text = AXIS_NUMBER.format(value);
  return text.length <= MAX_AXIS_CHARACTERS ? text : EXTREME_AXIS_NUMBER.format(value);
}

// Draws one chart. Each curve has a label, a colour and [step, value] points.
function curvesChart(title, curves) {
  const points = curves.flatMap(curve => curve.points);
  const lastStep = Math.max(1, ...points.map(([step]) => step));
  const values = points.map(([, value]) => value);
  const lowest = Math.min(...values);
  const highest = Math.max(...values);
  const toPixels = ([step, value]) => [62 + 270 * step / lastStep, 130 - 118 * (value - lowest) / (highest - lowest || 1)];
  const lines = curves.flatMap(({label, colour, points}) => {
    const pixels = points.map(toPixels);
    const [endX, endY] = pixels.at(-1);
    return [
      element("polyline", {points: pixels.join(" "), fill: "none", stroke: colour, "stroke-width": 1.6}, element("title", {}, label)),
      element("circle", {cx: endX, cy: endY, r: 2.5, fill: colour}),
    ];
  });
  const axisLabel = (x, y, anchor, text) => element("text", {x, y, "text-anchor": anchor}, text);
  return element("div", {}, element("h4", {}, title),
    element("svg", {viewBox: "0 0 340 154", role: "img", "aria-label": `${title} by step`},
      element("path", {d: "M62 6V134H336", fill: "none", stroke: "#888"}),
      lines,
      axisLabel(57, 16, "end", formatAxisNumber(highest)),
      axisLabel(57, 133, "end", formatAxisNumber(lowest)),
      axisLabel(62, 148, "start", "0"),
      axisLabel(336, 148, "end", `step ${formatCount(lastStep)}`)));
}

// Shows a chart for each kind of curve that A or B has, with the other runs in grey beneath them.
function showCurves(form, view) {
  const hasCurves = run => Object.keys(run.curves).length > 0;
  const chosen = view.sides.filter(({run}) => hasCurves(run));
  if (chosen.length === 0) {
    fill(form, ".curves");
    return;
  }
  const others = view.data.runs.filter(run => hasCurves(run) && !chosen.some(one => one.run === run));
  const drawingOrder = [
    ...others.map(run => ({run, colour: "#8886"})),
    ...chosen.map(({run, side}) => ({run, colour: `var(--${side})`})).reverse(),
  ];
  const titles = new Set(chosen.flatMap(({run}) => Object.keys(run.curves)));
  const charts = [...titles].map(title => {
    const drawn = drawingOrder.filter(({run}) => title in run.curves);
    return curvesChart(title, drawn.map(({run, colour}) => ({label: run.label, colour, points: run.curves[title]})));
  });
  const legend = chosen.map(runName);
  if (others.length > 0) legend.push("other runs in grey");
  fill(form, ".curves",
    element("h3", {}, "Learning curves"),
    element("p", {class: "note"}, separated(legend, " \u00b7 ")),
    element("div", {class: "row"}, charts));
}
