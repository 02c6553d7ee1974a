"use strict";
const AT_ONCE = 20;
const FILTERS = ["a", "b", "outcome", "type", "text"];
const SVG = document.createElement("div");
SVG.innerHTML = "<svg></svg>";

// Users' text only ever becomes text nodes.
function node(tag, attributes, ...children) {
  const drawn = ["svg", "path", "polyline", "circle", "line", "text", "title"].includes(tag);
  const made = drawn ? document.createElementNS(SVG.firstChild.namespaceURI, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat().filter(child => child !== null && child !== false));
  return made;
}

function table(header, rows) {
  const kind = column => (column ? "figure" : "label");
  return node("table", {class: "sheet"},
    node("thead", {}, node("tr", {}, header.map((name, i) => node("th", {class: kind(i)}, name)))),
    node("tbody", {}, rows.map(row => node("tr", row.chosen ? {class: "chosen"} : {},
      row.map((cell, i) => node("td", {class: kind(i), "data-name": header[i]}, cell))))));
}

class Comparison {
  constructor(form) {
    this.form = form;
    this.field = form.elements;
    Object.assign(this, JSON.parse(form.querySelector("script").textContent));
    const runs = () => this.runs.map((run, index) => new Option(run.label, index));
    this.field.a.append(...runs());
    this.field.b.append(...runs());
    this.field.type.append(...this.types.map((type, index) => new Option(type.name || "every type", index)));
    const alone = this.runs.length < 2;
    this.start = {a: 0, b: alone ? 0 : 1, outcome: alone ? "all" : "differ", type: 0, text: ""};
    form.addEventListener("submit", event => event.preventDefault());
    form.addEventListener("input", event => event.target.name === "text" && this.change({}, "replaceState"));
    form.addEventListener("change", event => event.target.name !== "text" && this.change({}));
    this.field.clear.onclick = () => this.change({outcome: "all", type: 0, text: ""});
    this.field.twin.onclick = () => this.change({b: this.runs[this.a].blind, outcome: "a"});
    this.field.more.onclick = () => this.list(this.limit + 5 * AT_ONCE);
    // The state lives in the history, so that Back restores the filters and the list alike.
    for (const event of ["popstate", "pageshow"]) addEventListener(event, () => this.restore());
    addEventListener("beforeprint", () => this.list(Math.max(this.limit, 10 * AT_ONCE)));
    this.restore();
  }

  get a() { return Number(this.field.a.value); }
  get b() { return Number(this.field.b.value); }

  restore() {
    const state = history.state?.[this.form.id] ?? this.kept ?? this.start;
    for (const name of FILTERS) this.field[name].value = state[name];
    this.change({}, "replaceState");
  }

  change(values, how = "pushState") {
    for (const [name, value] of Object.entries(values)) this.field[name].value = value;
    this.kept = Object.fromEntries(FILTERS.map(name => [name, this.field[name].value]));
    history[how]({...history.state, [this.form.id]: this.kept}, "");
    this.field.twin.hidden = this.runs[this.a].blind === null;
    this.differences();
    this.list(AT_ONCE);
    this.curves();
    this.confusions();
  }

  fill(selector, ...children) { this.form.querySelector(selector).replaceChildren(...children); }

  figure(value, signed) {
    const text = this.dialogues ? value.toFixed(3) : `${(100 * value).toFixed(1)}%`;
    return signed && value > 0 ? `+${text}` : text;
  }

  differences() {
    const {a, b} = this;
    const rows = this.types.map((type, index) => {
      const c = type.covariance, difference = type.means[a] - type.means[b];
      const half = type.videos > 1 ? 1.96 * Math.sqrt(Math.max(0, c[a][a] + c[b][b] - 2 * c[a][b])) : null;
      return {type, index, difference, half};
    });
    const [all, ...rest] = rows;
    rest.sort((one, other) => Math.abs(other.difference) - Math.abs(one.difference));
    const reach = Math.max(1e-9, ...rows.map(row => Math.abs(row.difference) + row.half));
    const x = value => 100 + 95 * value / reach;
    const cells = ({type, index, difference, half}) => {
      const name = node("button", {type: "button"}, type.name || "all");
      name.onclick = () => {
        this.change({type: index, outcome: a === b ? "all" : "differ", text: ""});
        this.field.outcome.scrollIntoView({block: "start"});
      };
      const colour = `var(--${difference < 0 ? "b" : "a"})`;
      const bar = node("svg", {viewBox: "0 0 200 16", role: "img", "aria-label": "The difference and its interval"},
        node("line", {x1: 100, x2: 100, y1: 0, y2: 16, stroke: "#888"}),
        node("line", {x1: x(difference - half), x2: x(difference + half), y1: 8, y2: 8, stroke: colour, "stroke-width": 2}),
        node("circle", {cx: x(difference), cy: 8, r: 4, fill: colour}));
      const ends = half === null ? "n/a" : [-half, half].map(end => this.figure(difference + end, true)).join(" to ");
      const own = [name, type.count.toLocaleString("en"), this.figure(type.means[a])];
      const row = a === b ? own : [...own, this.figure(type.means[b]), this.figure(difference, true), ends, bar];
      return Object.assign(row, {chosen: index > 0 && index === Number(this.field.type.value)});
    };
    const header = ["type", "count", "A", ...(a === b ? [] : ["B", "A minus B", "95% interval", "B ahead | A ahead"])];
    this.fill(".types", table(header, [all, ...rest].map(cells)));
    const clear = rest.find(row => row.half !== null && Math.abs(row.difference) > row.half);
    const doubt = clear === rest[0] ? "" : `, which may be chance${clear ? `; beyond chance, on "${clear.type.name}"` : ""}`;
    const most = a !== b && rest.length && rest[0].difference ? `They differ most on "${rest[0].type.name}"${doubt}. ` : "";
    const rule = this.dialogues
      ? " Scores here are CIDEr with the built-in tokenizer. An answer is right if it matches a reference or, where exact matches are rare, has a CIDEr of 1 or more."
      : "";
    this.fill(".lead", `${most}Click a type for its examples. Intervals are normal ones, with videos as the units.${rule}`);
  }

  example(one) {
    const answer = (run, side) => node("p", {}, node("b", {class: side}, side.toUpperCase()), " ",
      node("span", {class: one.right[run] ? "right" : "wrong"}, `${one.right[run] ? "\u2713" : "\u2717"} ${one.said[run] ?? "(no answer)"}`));
    const strip = Object.hasOwn(this.strips, one.clip) && this.strips[one.clip];
    return node("div", {class: "example"},
      node("div", {},
        one.history.map(([asked, said]) => node("p", {class: "history"}, `Q: ${asked}`, node("br", {}), `A: ${said ?? ""}`)),
        node("p", {}, node("b", {}, one.question)),
        one.options.length > 0 && node("p", {}, `Options: ${one.options.join(" | ")}`),
        one.answers.map(text => node("p", {}, `${this.dialogues ? "Reference" : "Answer"}: ${text}`)),
        answer(this.a, "a"), this.a !== this.b && answer(this.b, "b"),
        node("p", {class: "note"}, [one.id, `video ${one.clip}`, ...one.types].join(" \u00b7 "))),
      strip ? node("img", {src: `data:image/jpeg;base64,${strip}`, alt: `Frames of ${one.clip}`}) : node("p", {class: "note"}, "No frames"));
  }

  list(limit) {
    const {a, b} = this, type = this.types[this.field.type.value], both = type.both;
    const [fits, total] = {
      differ: [right => right[a] !== right[b], both[a][a] + both[b][b] - 2 * both[a][b]],
      a: [right => right[a] > right[b], both[a][a] - both[a][b]],
      b: [right => right[b] > right[a], both[b][b] - both[a][b]],
      wrong: [right => !right[a], type.count - both[a][a]],
      right: [right => right[a], both[a][a]],
      all: [() => true, type.count],
    }[this.field.outcome.value];
    const text = this.field.text.value.trim().toLowerCase();
    const words = one => [one.id, one.clip, one.question, one.history, one.options, one.answers, one.said[a], one.said[b]].join(" ").toLowerCase();
    const held = this.examples.filter(one => fits(one.right) && (!type.name || one.types.includes(type.name)));
    const found = text ? held.filter(one => words(one).includes(text)) : held;
    this.limit = limit;
    this.fill(".examples", ...found.slice(0, limit).map(one => this.example(one)));
    this.field.more.hidden = found.length <= limit;
    const count = number => number.toLocaleString("en");
    const sample = held.length < total ? ` This page holds a sample of ${count(held.length)}; each run's examples file has them all.` : "";
    this.fill("output", `${count(Math.min(limit, found.length))} shown of ${count(text ? found.length : total)}.${sample}`);
  }

  curves() {
    const rank = index => (index === this.a ? 2 : index === this.b ? 1 : 0);
    const order = this.runs.map((_, index) => index).sort((one, other) => rank(one) - rank(other));
    const titles = new Set(this.runs.flatMap(run => Object.keys(run.curves)));
    this.fill(".curves", ...[...titles].map(title => {
      const points = this.runs.flatMap(run => run.curves[title] ?? []);
      const last = Math.max(1, ...points.map(point => point[0]));
      const [low, high] = [Math.min, Math.max].map(end => end(...points.map(point => point[1])));
      const place = ([step, value]) => [52 + 280 * step / last, 130 - 120 * (value - low) / (high - low || 1)];
      const lines = order.filter(index => this.runs[index].curves[title]).flatMap(index => {
        const placed = this.runs[index].curves[title].map(place), [cx, cy] = placed.at(-1);
        const colour = ["#8886", "var(--b)", "var(--a)"][rank(index)];
        return [
          node("polyline", {points: placed.join(" "), fill: "none", stroke: colour, "stroke-width": 1.6}, node("title", {}, this.runs[index].label)),
          node("circle", {cx, cy, r: 2.5, fill: colour}),
        ];
      });
      const mark = (x, y, anchor, text) => node("text", {x, y, "text-anchor": anchor}, text);
      return node("div", {}, node("h4", {}, title),
        node("svg", {viewBox: "0 0 340 152", role: "img", "aria-label": `${title} by step`},
          node("path", {d: "M52 6V134H336", fill: "none", stroke: "#888"}), lines,
          mark(47, 14, "end", high.toPrecision(3)), mark(47, 133, "end", low.toPrecision(3)),
          mark(52, 148, "start", "0"), mark(336, 148, "end", `step ${last.toLocaleString("en")}`)));
    }));
  }

  confusions() {
    const sides = Object.entries(this.a === this.b ? {a: this.a} : {a: this.a, b: this.b});
    this.fill(".confusions", ...sides.filter(([, run]) => this.runs[run].confusions.length).map(([side, run]) =>
      node("div", {}, node("h4", {}, "Commonest confusions of ", node("span", {class: side}, side.toUpperCase())),
        table(["answer \u2192 predicted", "times"], this.runs[run].confusions.map(([answer, said, n]) => [`${answer} \u2192 ${said}`, String(n)])))));
  }
}

for (const form of document.querySelectorAll(".compare")) new Comparison(form);
