// The comparison of two runs by question type. Its tests and verdicts come from page_comparison.py.

const OPPOSITE_VERDICTS = {better: "worse", worse: "better"};

// Returns the test of A minus B on each type. The data holds each pair in only one order.
function testsOfPair({data, a, b}) {
  const {tests, differsMostOn} = data.pairs[[Math.min(a, b), Math.max(a, b)].join()];
  const rows = tests.map(([difference, interval, p, verdict], position) => {
    const test = {type: data.types[position], difference, interval, p, verdict};
    return a < b ? test : reversedTest(test);
  });
  return {rows, differsMostOn};
}

function reversedTest(test) {
  return {
    ...test,
    difference: -test.difference,
    interval: test.interval && [-test.interval[1], -test.interval[0]],
    verdict: OPPOSITE_VERDICTS[test.verdict] ?? test.verdict,
  };
}

function formatDifference(difference, metric) {
  return `${difference >= 0 ? "+" : ""}${difference.toFixed(metric.decimals)}${metric.unit}`;
}

function formatInterval(interval, metric) {
  return interval ? interval.map(end => end.toFixed(metric.intervalDecimals)).join(" to ") : "n/a";
}

// Draws A's lead over B as a dot and its interval as a line. `limit` is the value at either edge.
function leadChart({difference, interval, verdict}, metric, limit) {
  if (!interval) return [];
  const direction = metric.higherIsBetter ? 1 : -1;
  const x = value => 100 + 95 * direction * value / limit;
  const colour = {better: "var(--a)", worse: "var(--b)"}[verdict] ?? "var(--soft)";
  return element("svg", {viewBox: "0 0 200 16", role: "img", "aria-label": "The difference and its interval"},
    element("line", {x1: x(0), x2: x(0), y1: 0, y2: 16, stroke: "#888"}),
    element("line", {x1: x(interval[0]), x2: x(interval[1]), y1: 8, y2: 8, stroke: colour, "stroke-width": 2}),
    element("circle", {cx: x(difference), cy: 8, r: 4, fill: colour}));
}

// Returns a type's link to its examples, its size, and the score of each chosen run.
function typeCells(view, type) {
  const href = view.link({tab: "examples", type: type.name, shown: EXAMPLES_AT_FIRST});
  const scores = [...new Set([view.a, view.b])].map(run => type.scores[run]);
  return [element("a", {href}, isolated(type.name || "all")), formatCount(type.count), ...scores];
}

// Creates the table of two runs. All types together come first, and then the largest tested difference.
function differencesTable(view, [overall, ...byType]) {
  const metric = view.data.metric;
  const rank = row => (row.interval ? Math.abs(row.difference) : -1);
  const rows = [overall, ...byType.sort((first, second) => rank(second) - rank(first))];
  const limit = Math.max(1e-9, ...rows.flatMap(row => row.interval ?? []).map(Math.abs));
  const header = ["question type", "examples", "A", "B", "A minus B", "95% interval", "p", "A is"];
  const hasIntervals = rows.some(row => row.interval);
  if (hasIntervals) header.push("B is better | A is better");
  return table(header, rows.map(row => {
    const cells = [...typeCells(view, row.type), formatDifference(row.difference, metric), formatInterval(row.interval, metric), row.p, row.verdict];
    return hasIntervals ? [...cells, leadChart(row, metric, limit)] : cells;
  }));
}

// Puts the verdict on all types together into words, and names the type that differs most.
function conclusion(view, overall, differsMostOn) {
  const [a, b] = view.sides.map(runName);
  const sentences = {
    better: [a, " is better than ", b, ", beyond chance."],
    worse: [a, " is worse than ", b, ", beyond chance."],
    "within chance": ["The difference between ", a, " and ", b, " is within chance."],
    "too few videos": ["There are too few videos to test ", a, " against ", b, "."],
    "saw different videos": [a, " and ", b, " saw different videos, and cannot be tested."],
  };
  if (differsMostOn === null) return sentences[overall.verdict];
  return [sentences[overall.verdict], ' They differ most on "', isolated(differsMostOn), '", leaving aside the types on which chance could explain it.'];
}

function showTypes(form, view) {
  const data = view.data;
  const notes = [`The table shows ${data.metric.heading}. Click a question type to see its examples.`];
  if (view.a === view.b) {
    fill(form, ".conclusion");
    fill(form, ".types", table(["question type", "examples", data.metric.heading], data.types.map(type => typeCells(view, type))));
  } else {
    const {rows, differsMostOn} = testsOfPair(view);
    fill(form, ".conclusion", conclusion(view, rows[0], differsMostOn));
    fill(form, ".types", differencesTable(view, rows));
    notes.push("Each row is a paired test by video. Even between equal runs, about one type in twenty would pass it.");
    if (data.hasSeeds) notes.push("This compares two single runs, and so ignores how much seeds differ.");
  }
  fill(form, ".method", [...notes, data.metric.rule].join(" "));
}

// Shows the most common mistakes of each chosen run that has any.
function showConfusions(form, view) {
  const tables = view.sides.filter(({run}) => run.confusions.length > 0).map(chosen => {
    const rows = chosen.run.confusions.map(([answer, predicted, times]) => [isolated(answer), isolated(predicted), formatCount(times)]);
    const heading = element("h3", {}, "Most common mistakes of ", runName(chosen));
    return element("div", {}, heading, table(["right answer", "prediction", "times"], rows, {labelCount: 2, isWide: false}));
  });
  fill(form, ".confusions", tables);
}
