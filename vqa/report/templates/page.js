"use strict";
const EXAMPLES_AT_FIRST = 20;
const EXAMPLES_PER_CLICK = 100;
const EXAMPLES_IN_PRINT = 200;
const FILTER_NAMES = ["a", "b", "outcome", "type", "text"];
const ALL_TYPES = 0; // the index of the type that every example belongs to
const Z_95 = 1.96;
const SVG_TAGS = ["svg", "path", "polyline", "circle", "line", "text", "title"];
const SVG_NAMESPACE = findSvgNamespace();

// Asks the HTML parser for the namespace, so that the offline page contains no URL at all.
function findSvgNamespace() {
  const container = document.createElement("div");
  container.innerHTML = "<svg></svg>";
  return container.firstChild.namespaceURI;
}

// Creates an HTML or SVG element. A string child becomes a text node, so it is never run as markup.
function element(tag, attributes, ...children) {
  const created = SVG_TAGS.includes(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) created.setAttribute(name, value);
  created.append(...children.flat());
  return created;
}

// Creates a table whose first column holds labels. `chosenRow` is the index of a row to highlight.
function table(header, rows, chosenRow = -1) {
  const cellClass = column => (column === 0 ? "label" : "figure");
  const headerCells = header.map((name, column) => element("th", {class: cellClass(column)}, name));
  const bodyRows = rows.map((row, index) => {
    const cells = row.map((cell, column) => element("td", {class: cellClass(column), "data-name": header[column]}, cell));
    return element("tr", index === chosenRow ? {class: "chosen"} : {}, cells);
  });
  return element("table", {class: "sheet"}, element("thead", {}, element("tr", {}, headerCells)), element("tbody", {}, bodyRows));
}

function formatCount(count) {
  return count.toLocaleString("en");
}

// Returns run A's mean score minus run B's on a question type, and half the width of its 95%
// interval. A type with a single video has no interval, so its margin is null.
function differenceOnType(type, a, b) {
  const covariance = type.covariance;
  const variance = Math.max(0, covariance[a][a] + covariance[b][b] - 2 * covariance[a][b]);
  const margin = type.videos > 1 ? Z_95 * Math.sqrt(variance) : null;
  return {type, difference: type.means[a] - type.means[b], margin};
}

// Draws A's lead over B as a dot and its interval as a line. `limit` is the value at either edge.
function leadChart(lead, margin, limit) {
  const x = value => 100 + 95 * value / limit;
  const colour = lead < 0 ? "var(--b)" : "var(--a)";
  return element("svg", {viewBox: "0 0 200 16", role: "img", "aria-label": "The difference and its interval"},
    element("line", {x1: x(0), x2: x(0), y1: 0, y2: 16, stroke: "#888"}),
    element("line", {x1: x(lead - margin), x2: x(lead + margin), y1: 8, y2: 8, stroke: colour, "stroke-width": 2}),
    element("circle", {cx: x(lead), cy: 8, r: 4, fill: colour}));
}

// Says on which type two runs differ most, and whether that could be chance. The differences are
// sorted, largest first. The text is empty if the runs do not differ.
function describeLargestDifference(differences) {
  const largest = differences[0];
  if (!largest || largest.difference === 0) return "";
  const opening = `They differ most on "${largest.type.name}"`;
  const significant = differences.find(row => row.margin !== null && Math.abs(row.difference) > row.margin);
  if (significant === largest) return `${opening}.`;
  if (!significant) return `${opening}, but that may be chance.`;
  return `${opening}, but that may be chance. The largest significant difference is on "${significant.type.name}".`;
}

// Returns a test of whether an example has the chosen outcome for runs A and B, and the number of
// such examples of this type in the whole test set.
function outcomeFilter(outcome, type, a, b) {
  const rightInA = type.bothRight[a][a];
  const onlyA = rightInA - type.bothRight[a][b];
  const onlyB = type.bothRight[b][b] - type.bothRight[a][b];
  const filters = {
    differ: {matches: ({right}) => right[a] !== right[b], total: onlyA + onlyB},
    a: {matches: ({right}) => right[a] && !right[b], total: onlyA},
    b: {matches: ({right}) => right[b] && !right[a], total: onlyB},
    wrong: {matches: ({right}) => !right[a], total: type.count - rightInA},
    right: {matches: ({right}) => right[a], total: rightInA},
    all: {matches: () => true, total: type.count},
  };
  return filters[outcome];
}

// Creates the line with one run's prediction, marked right or wrong. `side` is "a" or "b".
function predictionLine(example, run, side) {
  const isRight = example.right[run];
  const text = `${isRight ? "\u2713" : "\u2717"} ${example.predictions[run] ?? "(no answer)"}`;
  return element("p", {}, element("b", {class: side}, side.toUpperCase()), " ", element("span", {class: isRight ? "right" : "wrong"}, text));
}

// Draws learning curves on shared axes. Each curve has a label, a colour and [step, value] points.
function curvesChart(title, curves) {
  const points = curves.flatMap(curve => curve.points);
  const lastStep = Math.max(1, ...points.map(([step]) => step));
  const values = points.map(([, value]) => value);
  const lowest = Math.min(...values);
  const highest = Math.max(...values);
  const toPixels = ([step, value]) => [52 + 280 * step / lastStep, 130 - 120 * (value - lowest) / (highest - lowest || 1)];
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
    element("svg", {viewBox: "0 0 340 152", role: "img", "aria-label": `${title} by step`},
      element("path", {d: "M52 6V134H336", fill: "none", stroke: "#888"}),
      lines,
      axisLabel(47, 14, "end", highest.toPrecision(3)),
      axisLabel(47, 133, "end", lowest.toPrecision(3)),
      axisLabel(52, 148, "start", "0"),
      axisLabel(336, 148, "end", `step ${formatCount(lastStep)}`)));
}

// Creates the table of a run's most common mistakes. `side` is "a" or "b".
function confusionsTable(confusions, side) {
  const rows = confusions.map(([answer, predicted, times]) => [`${answer} \u2192 ${predicted}`, String(times)]);
  const heading = element("h4", {}, "Most common mistakes of ", element("span", {class: side}, side.toUpperCase()));
  return element("div", {}, heading, table(["right answer \u2192 prediction", "times"], rows));
}

// The form that compares two runs, A and B, on one test set. Its data comes from page.py.
class Comparison {
  constructor(form) {
    this.form = form;
    this.fields = form.elements;
    this.data = JSON.parse(form.querySelector("script").textContent);
    const hasOneRun = this.data.runs.length === 1;
    this.filters = {a: 0, b: hasOneRun ? 0 : 1, outcome: hasOneRun ? "all" : "differ", type: ALL_TYPES, text: ""};
    this.fillMenus();
    this.addListeners();
    this.restoreFilters();
  }

  // The indices of the two chosen runs.
  get a() { return Number(this.fields.a.value); }
  get b() { return Number(this.fields.b.value); }

  get chosenType() { return this.data.types[this.fields.type.value]; }

  fillMenus() {
    for (const menu of [this.fields.a, this.fields.b]) {
      menu.append(...this.data.runs.map((run, index) => new Option(run.label, index)));
    }
    this.fields.type.append(...this.data.types.map((type, index) => new Option(type.name || "All types", index)));
  }

  addListeners() {
    this.form.addEventListener("submit", event => event.preventDefault());
    // Typing replaces the current history entry, so that Back does not undo one letter at a time.
    this.form.addEventListener("input", event => {
      if (event.target.name === "text") this.setFilters({}, "replaceState");
    });
    this.form.addEventListener("change", event => {
      if (event.target.name !== "text") this.setFilters({});
    });
    this.fields.clear.onclick = () => this.setFilters({outcome: "all", type: ALL_TYPES, text: ""});
    this.fields.blind.onclick = () => this.setFilters({b: this.data.runs[this.a].blindRun, outcome: "a"});
    this.fields.more.onclick = () => this.showExamples(this.exampleLimit + EXAMPLES_PER_CLICK);
    addEventListener("popstate", () => this.restoreFilters());
    addEventListener("pageshow", () => this.restoreFilters());
    addEventListener("beforeprint", () => this.showExamples(Math.max(this.exampleLimit, EXAMPLES_IN_PRINT)));
  }

  // Applies the filters that the browser's history holds, so that Back restores the earlier view.
  restoreFilters() {
    this.setFilters(history.state?.[this.form.id] ?? this.filters, "replaceState");
  }

  // Changes some filters, records them all in the browser's history, and redraws the comparison.
  setFilters(changes, historyMethod = "pushState") {
    for (const [name, value] of Object.entries(changes)) this.fields[name].value = value;
    this.filters = Object.fromEntries(FILTER_NAMES.map(name => [name, this.fields[name].value]));
    history[historyMethod]({...history.state, [this.form.id]: this.filters}, "");
    this.fields.blind.hidden = this.data.runs[this.a].blindRun === null;
    this.showDifferences();
    this.showExamples(EXAMPLES_AT_FIRST);
    this.showCurves();
    this.showConfusions();
  }

  replaceContent(selector, ...children) {
    this.form.querySelector(selector).replaceChildren(...children);
  }

  formatScore(value) {
    return this.data.metric.isPercent ? `${(100 * value).toFixed(1)}%` : value.toFixed(3);
  }

  formatDifference(value) {
    return (value > 0 ? "+" : "") + this.formatScore(value);
  }

  // Creates the button that filters the examples by a question type and scrolls to them.
  typeButton(type) {
    const button = element("button", {type: "button"}, type.name || "all");
    button.onclick = () => {
      const outcome = this.a === this.b ? "all" : "differ";
      this.setFilters({type: this.data.types.indexOf(type), outcome, text: ""});
      this.fields.outcome.scrollIntoView({block: "start"});
    };
    return button;
  }

  // Returns the cells of one question type's row. If A and B are one run, only its score is shown.
  differenceCells({type, difference, margin}, chartLimit) {
    const cells = [this.typeButton(type), formatCount(type.count), this.formatScore(type.means[this.a])];
    if (this.a === this.b) return cells;
    const interval = margin === null ? "n/a" : `${this.formatDifference(difference - margin)} to ${this.formatDifference(difference + margin)}`;
    const lead = this.data.metric.higherIsBetter ? difference : -difference;
    return [...cells, this.formatScore(type.means[this.b]), this.formatDifference(difference), interval, leadChart(lead, margin ?? 0, chartLimit)];
  }

  // Shows A's and B's scores overall and on each question type, with the largest difference first.
  showDifferences() {
    const [overall, ...byType] = this.data.types.map(type => differenceOnType(type, this.a, this.b));
    byType.sort((first, second) => Math.abs(second.difference) - Math.abs(first.difference));
    const rows = [overall, ...byType];
    const chartLimit = Math.max(1e-9, ...rows.map(row => Math.abs(row.difference) + (row.margin ?? 0)));
    const header = ["question type", "examples", "A"];
    if (this.a !== this.b) header.push("B", "A minus B", "95% interval", "B is better | A is better");
    const chosenRow = rows.findIndex(row => row !== overall && row.type === this.chosenType);
    this.replaceContent(".types", table(header, rows.map(row => this.differenceCells(row, chartLimit)), chosenRow));

    const sentences = [
      describeLargestDifference(byType),
      `The table shows ${this.data.metric.heading}. Click a question type to see its examples.`,
      "Intervals use a normal approximation, and treat videos as independent.",
      this.data.metric.rule,
    ];
    this.replaceContent(".lead", sentences.filter(Boolean).join(" "));
  }

  // Creates the strip of a clip's frames, or a note if its video was not found.
  framesImage(clip) {
    if (!Object.hasOwn(this.data.frames, clip)) return element("p", {class: "note"}, "No frames");
    return element("img", {src: `data:image/jpeg;base64,${this.data.frames[clip]}`, alt: `Frames of ${clip}`});
  }

  // Creates the card of one example: its history, question, answers, predictions and frames.
  exampleCard(example) {
    const lines = example.history.map(([question, answer]) =>
      element("p", {class: "history"}, `Q: ${question}`, element("br", {}), `A: ${answer ?? ""}`));
    lines.push(element("p", {}, element("b", {}, example.question)));
    if (example.options.length > 0) lines.push(element("p", {}, `Options: ${example.options.join(" | ")}`));
    const answerLabel = this.data.isDialogue ? "Reference" : "Answer";
    for (const answer of example.answers) lines.push(element("p", {}, `${answerLabel}: ${answer}`));
    lines.push(predictionLine(example, this.a, "a"));
    if (this.a !== this.b) lines.push(predictionLine(example, this.b, "b"));
    lines.push(element("p", {class: "note"}, [example.id, `video ${example.clip}`, ...example.types].join(" \u00b7 ")));
    return element("div", {class: "example"}, element("div", {}, lines), this.framesImage(example.clip));
  }

  // Returns, in lower case, the text of an example that the search box looks through.
  searchableText({id, clip, question, history, options, answers, predictions}) {
    return [id, clip, question, history, options, answers, predictions[this.a], predictions[this.b]].join(" ").toLowerCase();
  }

  // Shows up to `limit` of the examples that pass the filters, and says how many there are in all.
  showExamples(limit) {
    this.exampleLimit = limit;
    const type = this.chosenType;
    const outcome = outcomeFilter(this.fields.outcome.value, type, this.a, this.b);
    const query = this.fields.text.value.trim().toLowerCase();
    const sampled = this.data.examples.filter(outcome.matches).filter(example => !type.name || example.types.includes(type.name));
    const matching = query ? sampled.filter(example => this.searchableText(example).includes(query)) : sampled;
    const visible = matching.slice(0, limit);
    this.replaceContent(".examples", ...visible.map(example => this.exampleCard(example)));
    this.fields.more.hidden = matching.length <= limit;

    let summary = `${formatCount(visible.length)} shown of ${formatCount(query ? matching.length : outcome.total)}.`;
    if (sampled.length < outcome.total) {
      summary += ` This page holds a sample of ${formatCount(sampled.length)} of them. Each run's examples file has them all.`;
    }
    this.replaceContent("output", summary);
  }

  curveColour(run) {
    if (run === this.a) return "var(--a)";
    if (run === this.b) return "var(--b)";
    return "#8886";
  }

  // Shows a chart for each kind of learning curve. B and then A are drawn last, on top of the rest.
  showCurves() {
    const runs = this.data.runs;
    const otherRuns = [...runs.keys()].filter(run => run !== this.a && run !== this.b);
    const drawingOrder = [...new Set([...otherRuns, this.b, this.a])];
    const titles = [...new Set(runs.flatMap(run => Object.keys(run.curves)))];
    const charts = titles.map(title => {
      const curves = drawingOrder
        .filter(run => title in runs[run].curves)
        .map(run => ({label: runs[run].label, colour: this.curveColour(run), points: runs[run].curves[title]}));
      return curvesChart(title, curves);
    });
    this.replaceContent(".curves", ...charts);
  }

  // Shows the most common mistakes of A, and of B if that is another run.
  showConfusions() {
    const tables = [];
    for (const side of this.a === this.b ? ["a"] : ["a", "b"]) {
      const confusions = this.data.runs[this.fields[side].value].confusions;
      if (confusions.length > 0) tables.push(confusionsTable(confusions, side));
    }
    this.replaceContent(".confusions", ...tables);
  }
}

for (const form of document.querySelectorAll(".compare")) new Comparison(form);
