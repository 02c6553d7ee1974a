// Shows the view that the address names. Every control only changes the address.

const TABS = ["scores", "compare", "examples"];
const EXAMPLES_PER_CLICK = 100;
const sections = [...document.querySelectorAll("section")];
const dataBySection = new Map();
let currentView = null;

// Returns a section's data, which is parsed when first needed. An unlabelled test set has none.
function dataOf(section) {
  if (!dataBySection.has(section)) {
    const script = section.querySelector("script");
    dataBySection.set(section, script && JSON.parse(script.textContent));
  }
  return dataBySection.get(section);
}

// Marks one link of a menu as leading to what is on show.
function markCurrent(links, currentPosition) {
  links.forEach((link, position) => link.setAttribute("aria-current", position === currentPosition));
}

function showRuns(form, view) {
  const labels = view.data.runs.map(run => [run.label, run.label]);
  fillMenu(form.elements.a, labels, view.choices.a);
  fillMenu(form.elements.b, labels, view.choices.b);
  form.elements.blind.hidden = view.data.runs[view.a].blindRun === null;
  fill(form, ".chosen-runs", separated(view.sides.map(runName), " \u00b7 "));
}

function showTab(section, view) {
  const tab = view.choices.tab;
  const links = section.querySelectorAll("[data-tab]");
  for (const link of links) link.href = view.link({tab: link.dataset.tab});
  markCurrent(links, TABS.indexOf(tab));
  for (const part of section.querySelectorAll("[data-tabs]")) part.hidden = !part.dataset.tabs.split(" ").includes(tab);

  const form = section.querySelector("form");
  showRuns(form, view);
  if (tab === "compare") {
    showTypes(form, view);
    showCurves(form, view);
    showConfusions(form, view);
  } else if (tab === "examples") {
    showFilters(form, view);
    showExamples(form, view);
  }
}

function showAddress() {
  const address = new Address();
  const set = address.choice("set", sections.map((_, position) => String(position + 1)));
  const section = sections[set - 1];
  for (const other of sections) other.hidden = other !== section;
  markCurrent(document.querySelectorAll(".test-sets a"), set - 1);
  const data = dataOf(section);
  currentView = data && new View(data, address, set, address.choice("tab", TABS));
  if (currentView) showTab(section, currentView);

  const unknown = address.unknown.join(", ");
  fill(document, ".notice", unknown ? ["The address asks for ", isolated(unknown), ", which this page does not have. The default is shown instead."] : []);
}

// Changes some choices. The list of examples returns to its first length, unless that is what changes.
function choose(changes, historyMethod = "pushState") {
  history[historyMethod](null, "", currentView.link({shown: EXAMPLES_AT_FIRST, ...changes}));
  showAddress();
}

function addListeners(form) {
  const fields = form.elements;
  form.addEventListener("submit", event => event.preventDefault());
  for (const menu of [fields.b, fields.outcome, fields.type, fields.sort]) menu.onchange = () => choose({[menu.name]: menu.value});
  fields.a.onchange = () => {
    const {a, b} = currentView.choices;
    // Choosing B's run as A swaps the two.
    choose(fields.a.value === b ? {a: b, b: a} : {a: fields.a.value});
  };
  // Only the first letter adds to the history, so that Back does not undo one letter at a time.
  fields.search.oninput = () => choose({search: fields.search.value}, currentView.choices.search ? "replaceState" : "pushState");
  fields.clear.onclick = () => choose({outcome: "all", type: ALL_TYPES, search: ""});
  fields.more.onclick = () => choose({shown: currentView.choices.shown + EXAMPLES_PER_CLICK}, "replaceState");
  fields.blind.onclick = () => {
    const runs = currentView.data.runs;
    choose({b: runs[runs[currentView.a].blindRun].label, outcome: "a"});
  };
}

for (const form of document.forms) addListeners(form);
addEventListener("hashchange", showAddress);
// A type's link leads to another tab, which should be read from its top.
addEventListener("click", event => {
  if (event.target.closest(".types a")) scrollTo(0, 0);
});
showAddress();
