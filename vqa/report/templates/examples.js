// Filtering, searching, sorting and counting the sample of examples.

// `matches` tests the answers of A and B. `total` counts the matches in the whole test set.
// Free-form answers are never called right or wrong, so they have their own wording.
const OUTCOMES = {
  all: {
    text: "All examples",
    matches: () => true,
    total: counts => counts.all,
  },
  wrong: {
    text: "A wrong",
    freeFormText: "A scores low",
    matches: a => !a.right,
    total: counts => counts.all - counts.aRight,
  },
  right: {
    text: "A right",
    freeFormText: "A scores high",
    matches: a => a.right,
    total: counts => counts.aRight,
  },
  differ: {
    text: "A and B disagree",
    needsTwoRuns: true,
    matches: (a, b) => a.code !== b.code,
    total: counts => counts.disagreements,
  },
  a: {
    text: "A right, B wrong",
    freeFormText: "A scores high, B low",
    needsTwoRuns: true,
    matches: (a, b) => a.right && !b.right,
    total: counts => counts.aRight - counts.bothRight,
  },
  b: {
    text: "B right, A wrong",
    freeFormText: "B scores high, A low",
    needsTwoRuns: true,
    matches: (a, b) => b.right && !a.right,
    total: counts => counts.bRight - counts.bothRight,
  },
};

// An answer without a confidence comes last.
const surestFirst = (first, second) => (second.confidence ?? -1) - (first.confidence ?? -1);
const ORDERS = {
  errors: {
    text: "Surest errors first",
    freeFormText: "Surest low scores first",
    compare: (first, second) => first.right - second.right || surestFirst(first, second),
  },
  surest: {text: "Surest first", compare: surestFirst},
  unsure: {text: "Least sure first", compare: (first, second) => (first.confidence ?? 2) - (second.confidence ?? 2)},
  random: {text: "Random order", compare: () => 0}, // The sample is already shuffled.
};

// Returns the name of an outcome or an order.
function wording(choice, data) {
  return (data.isFreeForm && choice.freeFormText) || choice.text;
}

// Returns the side whose confidence sorts the examples, or null if its run has none.
function sortingSide(view) {
  // Where A is right and B is wrong, the errors are B's.
  const chosen = view.sides[view.choices.outcome === "a" ? 1 : 0];
  return "confidence" in chosen.run.answers ? chosen : null;
}

// Returns how many examples of the whole test set have the chosen type and outcome.
function totalCount({data, a, b, typePosition, choices}) {
  const {count, bothRight, disagreements} = data.types[typePosition];
  return OUTCOMES[choices.outcome].total({
    all: count,
    aRight: bothRight[a][a],
    bRight: bothRight[b][b],
    bothRight: bothRight[a][b],
    disagreements: disagreements[a][b],
  });
}

// Returns the sampled examples of the chosen type and outcome, each with the answers of A and B.
function filteredSample({data, a, b, typePosition, choices}) {
  return data.examples
    .map((example, position) => ({example, position, a: answerOf(data.runs[a], position), b: answerOf(data.runs[b], position)}))
    .filter(item => item.example.typePositions.includes(typePosition) && OUTCOMES[choices.outcome].matches(item.a, item.b));
}

// Returns, in lower case, the text of an example that the search box looks through.
function searchableText({example, a, b}) {
  const {id, clip, question, history, options, answers, types} = example;
  return [id, clip, question, history, options, answers, types, a.text, a.reply, b.text, b.reply].flat(2).join("\n").toLowerCase();
}

// Says how many examples there are, and keeps counts of the sample apart from counts of the test set.
function describeCounts(view, {shown, found, sampled}) {
  const total = totalCount(view);
  const isSearch = view.choices.search.trim() !== "";
  if (sampled === total) return `${formatCount(shown)} shown of ${formatCount(found)}.`;
  const remedy = "vqa report --examples writes them all.";
  if (isSearch) {
    return `${formatCount(shown)} shown of ${formatCount(found)} found in this page's sample. ` +
      `The search covered only ${formatCount(sampled)} of the ${formatCount(total)} examples. ${remedy}`;
  }
  return `${formatCount(shown)} shown of ${formatCount(total)}. This page holds a sample of ${formatCount(sampled)} of them. ${remedy}`;
}

// Says whose confidence gives the order, and how far the sample is certain to hold the surest errors.
function describeOrder(view, {isWholeTestSet}) {
  const chosen = sortingSide(view);
  if (!chosen || view.choices.sort === "random") return [];
  const sentences = [" The order follows the confidence of ", runName(chosen), "."];
  if (!isWholeTestSet) {
    const count = view.data.types[view.typePosition].surestErrorsSampled;
    const errors = view.data.isFreeForm ? "low scores" : "errors";
    sentences.push(` The sample holds its ${count} surest ${errors}${view.choices.type === ALL_TYPES ? "" : " of this type"}.`);
  }
  return sentences;
}

// Sets the menus and the search box, and writes their choices out for print.
function showFilters(form, view) {
  const {data, choices} = view;
  const fields = form.elements;
  const named = entries => entries.map(([value, choice]) => [value, wording(choice, data)]);
  const outcomes = Object.entries(OUTCOMES).filter(([, outcome]) => view.a !== view.b || !outcome.needsTwoRuns);
  fillMenu(fields.outcome, named(outcomes), choices.outcome);
  fillMenu(fields.type, data.types.map(type => [type.name, type.name || "All types"]), choices.type);
  fillMenu(fields.sort, named(Object.entries(ORDERS)), choices.sort);
  fields.sort.hidden = !sortingSide(view);
  if (fields.search.value !== choices.search) fields.search.value = choices.search;

  const menus = [fields.outcome, fields.type, fields.sort].filter(menu => !menu.hidden);
  const filters = menus.map(menu => isolated(menu.selectedOptions[0].text));
  if (choices.search) filters.push(['Search: "', isolated(choices.search), '"']);
  fill(form, ".chosen-filters", separated(filters, " \u00b7 "));
}

function showExamples(form, view) {
  const {data, choices} = view;
  const sampled = filteredSample(view);
  const query = choices.search.trim().toLowerCase();
  const found = query ? sampled.filter(item => searchableText(item).includes(query)) : sampled;
  const side = sortingSide(view)?.side;
  if (side) found.sort((first, second) => ORDERS[choices.sort].compare(first[side], second[side]));
  const shown = found.slice(0, choices.shown);

  fill(form, ".examples", shown.map(item => exampleCard(view, item.position)));
  fill(form, "output",
    describeCounts(view, {shown: shown.length, found: found.length, sampled: sampled.length}),
    describeOrder(view, {isWholeTestSet: sampled.length === totalCount(view)}));
  fill(form, ".examples-note", `${data.framesSummary} ${data.metric.rule}`);
  form.elements.more.hidden = shown.length === found.length;
}
