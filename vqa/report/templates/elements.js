// Making HTML and SVG elements.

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
  created.append(...children.flat(Infinity));
  return created;
}

// Wraps a user's text, so that a right-to-left script cannot reorder what stands around it.
function isolated(text) {
  return element("bdi", {}, text);
}

// Returns the items with a separator between each two.
function separated(items, separator) {
  return items.flatMap((item, index) => (index === 0 ? [item] : [separator, item]));
}

// Replaces the content of the first element in `parent` that matches a selector.
function fill(parent, selector, ...children) {
  parent.querySelector(selector).replaceChildren(...children.flat(Infinity));
}

// Fills a menu from [value, text] pairs, and selects one value.
function fillMenu(menu, choices, chosenValue) {
  menu.replaceChildren(...choices.map(([value, text]) => new Option(text, value)));
  menu.value = chosenValue;
}

// Creates a table whose first `labelCount` columns hold text. The others hold figures.
// A wide table turns into cards on a narrow screen.
function table(header, rows, {labelCount = 1, isWide = true} = {}) {
  const cellClass = column => (column < labelCount ? "label" : "figure");
  const headerCells = header.map((name, column) => element("th", {class: cellClass(column)}, name));
  const bodyRows = rows.map(row => {
    const cells = row.map((cell, column) => element("td", {class: cellClass(column), "data-name": header[column]}, cell));
    return element("tr", {}, cells);
  });
  return element("table", isWide ? {class: "sheet"} : {}, element("thead", {}, element("tr", {}, headerCells)), element("tbody", {}, bodyRows));
}

// Creates the name of a chosen run, in the colour of its side.
function runName({side, run}) {
  return element("span", {class: side}, element("b", {}, side.toUpperCase()), " ", isolated(run.label));
}

function formatCount(count) {
  return count.toLocaleString("en");
}
