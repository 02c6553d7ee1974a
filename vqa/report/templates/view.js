// A view is all that the reader has chosen. The address holds it, as in
// #set=1&tab=examples&a=runs/dsr&b=runs/blind&outcome=wrong&type=why&search=cup&sort=errors&shown=20

const EXAMPLES_AT_FIRST = 20;
const ALL_TYPES = ""; // the name of the type that every example belongs to

// Reads the choices in the address, and remembers those that this page cannot honour.
class Address {
  constructor() {
    this.parameters = new URLSearchParams(location.hash.slice(1));
    this.unknown = [];
  }

  // Returns the address's value for a name if it is among `allowed`, and otherwise `fallback`.
  choice(name, allowed, fallback = allowed[0]) {
    const value = this.parameters.get(name);
    if (allowed.includes(value)) return value;
    if (value !== null) this.unknown.push(`${name}=${value}`);
    return fallback;
  }
}

// The two runs, the filters and the order that are chosen for one test set, whose `data` comes from page.py.
class View {
  constructor(data, address, set, tab) {
    this.data = data;
    const labels = data.runs.map(run => run.label);
    const a = address.choice("a", labels);
    const b = address.choice("b", labels, labels.find(label => label !== a) ?? a);
    // These are the positions of the two runs in `data.runs`.
    this.a = labels.indexOf(a);
    this.b = labels.indexOf(b);
    // The surest errors are the best start. Without confidences, the runs' disagreements are.
    const opensOnAll = "confidence" in data.runs[this.a].answers || data.types[0].disagreements[this.a][this.b] === 0;
    const shown = Number(address.parameters.get("shown"));
    this.choices = {
      set,
      tab,
      a,
      b,
      outcome: address.choice("outcome", Object.keys(OUTCOMES), opensOnAll ? "all" : "differ"),
      type: address.choice("type", data.types.map(type => type.name)),
      search: address.parameters.get("search") ?? "",
      sort: address.choice("sort", Object.keys(ORDERS)),
      shown: Number.isInteger(shown) && shown > 0 ? shown : EXAMPLES_AT_FIRST,
    };
    // With one run there is no second answer to filter by.
    if (this.a === this.b && OUTCOMES[this.choices.outcome].needsTwoRuns) this.choices.outcome = "all";
  }

  // Run A, and run B if that is another run.
  get sides() {
    const sides = [{side: "a", run: this.data.runs[this.a]}, {side: "b", run: this.data.runs[this.b]}];
    return this.a === this.b ? sides.slice(0, 1) : sides;
  }

  get typePosition() {
    return this.data.types.findIndex(type => type.name === this.choices.type);
  }

  // Returns the address of this view with some choices changed.
  link(changes) {
    const choices = Object.entries({...this.choices, ...changes}).filter(([, value]) => value !== "");
    return `#${new URLSearchParams(choices).toString().replaceAll("%2F", "/")}`;
  }
}
