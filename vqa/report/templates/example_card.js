// The card of one example: its question, the chosen runs' answers, and its frames with their evidence.

// Returns a run's answer to the example at a position in the sample. What the run lacks is null.
function answerOf(run, position) {
  const columns = ["text", "reply", "confidence", "evidence", "code", "right", "score"];
  return Object.fromEntries(columns.map(name => [name, run.answers[name]?.[position] ?? null]));
}

function formatSpan([start, end]) {
  return `${start.toFixed(1)} to ${end.toFixed(1)} s`;
}

// Creates the lines of one run's answer. A free-form answer gets its score, and is not marked.
function answerLines(data, chosen, answer) {
  const text = answer.text === null ? "(no answer)" : isolated(answer.text);
  const details = [];
  let marked = text;
  if (data.isFreeForm) {
    details.push(`${data.metric.heading} ${answer.score.toFixed(2)}`);
  } else {
    marked = element("span", {class: answer.right ? "right" : "wrong"}, answer.right ? "\u2713 " : "\u2717 ", text);
  }
  if (answer.confidence !== null) details.push(`confidence ${(100 * answer.confidence).toFixed(1)}%`);
  if (answer.evidence !== null) details.push(`evidence ${formatSpan(answer.evidence)}`);

  const lines = [element("p", {}, runName(chosen), ": ", marked)];
  if (answer.reply !== null) lines.push(element("p", {class: "detail reply"}, "Reply: ", isolated(answer.reply || "(empty)")));
  if (details.length > 0) lines.push(element("p", {class: "detail"}, details.join(" \u00b7 ")));
  return element("div", {class: "answer"}, lines);
}

// Returns the style that places a span on a strip, whose width stands for `interval`.
function spanStyle(span, [start, end]) {
  const [left, right] = span.map(seconds => 100 * Math.min(1, Math.max(0, (seconds - start) / (end - start || 1))));
  return `left: ${left}%; width: ${right - left}%`;
}

// Creates the strip of a clip's frames. Each lane's spans are outlined on it, and drawn beneath it.
function framesFigure(data, clip, lanes) {
  if (!Object.hasOwn(data.frames, clip)) return [];
  const {seconds, interval} = data.frameTimes[clip];
  const marks = (lane, kind) => lane.spans.map(span =>
    element("span", {class: `${kind} ${lane.colour}`, style: spanStyle(span, interval), title: `${lane.name}: ${formatSpan(span)}`}));
  const image = element("img", {src: `data:image/jpeg;base64,${data.frames[clip]}`, alt: `Frames of ${clip}`});
  return element("figure", {},
    element("div", {class: "strip"}, image, lanes.map(lane => marks(lane, "outline"))),
    element("div", {class: "times"}, seconds.map(time => element("span", {}, `${time.toFixed(1)} s`))),
    lanes.map(lane => [element("b", {class: `lane-name ${lane.colour}`}, lane.name), element("div", {class: "lane"}, marks(lane, "bar"))]));
}

// Creates the lines of an example that are the same for every run.
function questionLines(data, example) {
  const lines = example.history.map(([question, answer]) =>
    element("p", {class: "history"}, "Q: ", isolated(question), element("br", {}), "A: ", isolated(answer ?? "")));
  lines.push(element("p", {}, element("b", {}, isolated(example.question))));
  if (example.options.length > 0) lines.push(element("p", {}, "Options: ", separated(example.options.map(isolated), " | ")));
  const answerLabel = data.isDialogue ? "Reference: " : "Answer: ";
  for (const answer of example.answers) lines.push(element("p", {}, answerLabel, isolated(answer)));
  if (example.goldEvidence) lines.push(element("p", {class: "detail"}, `gold evidence ${example.goldEvidence.map(formatSpan).join(", ")}`));
  return lines;
}

function exampleCard(view, position) {
  const data = view.data;
  const example = data.examples[position];
  const lines = questionLines(data, example);
  const lanes = example.goldEvidence ? [{name: "gold", colour: "gold", spans: example.goldEvidence}] : [];
  for (const chosen of view.sides) {
    const answer = answerOf(chosen.run, position);
    lines.push(answerLines(data, chosen, answer));
    if (answer.evidence) lanes.push({name: chosen.side.toUpperCase(), colour: chosen.side, spans: [answer.evidence]});
  }
  const names = [isolated(example.id), ["video ", isolated(example.clip)], ...example.types.map(isolated)];
  lines.push(element("p", {class: "note"}, separated(names, " \u00b7 ")));
  return element("div", {class: "example"}, element("div", {}, lines), framesFigure(data, example.clip, lanes));
}
