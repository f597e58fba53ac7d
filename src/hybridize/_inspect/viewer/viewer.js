"use strict";
// Names come from users and model files, so they only ever reach the page as textContent.
const data = JSON.parse(document.getElementById("data").textContent);
const MOST_REVEALED = 40;
const MOST_LISTED = 200;
const folds = new Map(); // by a group's path, so that both sides fold together
let selected = new Set();
let query = "";

function add(parent, tag, className = "", text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.className = className;
  element.textContent = text;
  return element;
}

function onActivate(element, action) {
  element.tabIndex = 0;
  element.onclick = action;
  element.onkeydown = (event) => event.key === "Enter" && action();
}

function duration(seconds) {
  return seconds < 1e-3 ? `${(seconds * 1e6).toFixed(1)} µs` : `${(seconds * 1e3).toFixed(2)} ms`;
}

// Give each group its path and its boxes, and each box the groups around it.
function index(view, children, around) {
  return children.flatMap((child) => {
    if (typeof child === "number") {
      view.boxes[child].around = around;
      return [view.boxes[child]];
    }
    child.path = JSON.stringify([...around.map((group) => group.label), child.label]);
    child.boxes = index(view, child.children, [...around, child]);
    return child.boxes;
  });
}

function matches(box) {
  if (!query) return false;
  const places = box.sources.map((at) => `${data.sources[at].module} ${data.sources[at].location}`);
  return [box.label, box.facts, ...places].join(" ").toLowerCase().includes(query);
}

const isSelected = (box) => box.sources.some((at) => selected.has(at));
const secondsOf = (boxes) => boxes.reduce((sum, box) => sum + (box.seconds ?? 0), 0);

class Pane {
  constructor(id, views) {
    this.element = document.getElementById(id);
    this.flow = this.element.querySelector(".flow");
    this.view = views[0];
    this.tabs = views.map((view) => {
      index(view, view.tree, []);
      const tab = add(this.element.querySelector(".tabs"), "button", "", view.name);
      tab.onclick = () => {
        this.view = view;
        this.render();
      };
      return [tab, view];
    });
  }

  render() {
    for (const [tab, view] of this.tabs) tab.classList.toggle("current", view === this.view);
    this.flow.replaceChildren();
    this.rows = new Map();
    this.times = new Map();
    this.drawChildren(this.flow, this.view.tree);
    const slowest = Math.max(...this.times.values());
    for (const [row, seconds] of this.times) {
      row.classList.add("timed");
      row.style.background = `hsl(24 100% ${97 - (35 * seconds) / slowest}%)`;
    }
    this.drawArrows();
  }

  drawChildren(parent, children) {
    for (const child of children) {
      if (typeof child === "number") this.drawBox(parent, this.view.boxes[child]);
      else this.drawGroup(parent, child);
    }
  }

  drawBox(parent, box) {
    const module = box.sources.length ? data.sources[box.sources[0]].module : "";
    const isPass = this.view !== data.steps[0] && box.kind === "operation";
    const note = (isPass && box.primitives) || module || box.type;
    const row = this.drawRow(parent, box.kind, box.label, note, [box]);
    onActivate(row, () => select(box.sources, box));
  }

  drawGroup(parent, group) {
    const isOpen = folds.get(group.path) ?? group.open;
    const toggle = () => {
      folds.set(group.path, !isOpen);
      render();
    };
    if (isOpen) {
      const frame = add(parent, "div", `group ${group.kind}`);
      onActivate(add(frame, "div", "heading", `▾ ${group.label}`), toggle);
      this.drawChildren(frame, group.children);
      return;
    }
    const kernels = group.boxes.filter((box) => box.kind === "kernel").length;
    const count = kernels || group.boxes.length;
    const note = `${count} ${kernels ? "kernel" : "operation"}${count === 1 ? "" : "s"}`;
    const kind = group.kind === "region" ? "control" : kernels ? "kernel" : "";
    const row = this.drawRow(parent, `folded ${kind}`, `▸ ${group.label}`, note, group.boxes);
    onActivate(row, toggle);
  }

  drawRow(parent, kind, label, note, boxes) {
    const row = add(parent, "div", `row ${kind}`);
    add(row, "b", "", label);
    add(row, "span", "note", note);
    row.title = `${label}\n${note}`;
    row.classList.toggle("changed", boxes.some((box) => box.changed));
    row.classList.toggle("related", boxes.some(isSelected));
    row.classList.toggle("match", boxes.some(matches));
    const seconds = secondsOf(boxes);
    if (seconds) {
      add(row, "span", "figure", duration(seconds));
      this.times.set(row, seconds);
    }
    for (const box of boxes) this.rows.set(box, row);
    return row;
  }

  // An arrow to the next row goes straight down. Any other goes round by the right margin.
  drawArrows() {
    const origin = this.flow.getBoundingClientRect();
    const places = new Map();
    for (const row of new Set(this.rows.values())) {
      const { top, bottom, right } = row.getBoundingClientRect();
      places.set(row, {
        order: places.size,
        top: top - origin.top,
        bottom: bottom - origin.top,
        right: right - origin.left,
      });
    }
    const lines = new Set();
    const tips = new Set();
    for (const [box, row] of this.rows) {
      for (const other of box.after) {
        const from = places.get(this.rows.get(this.view.boxes[other]));
        const to = places.get(row);
        const gap = to.order - from.order;
        if (gap === 1) {
          const x = origin.width / 2 - 16;
          lines.add(`M${x} ${from.bottom}V${to.top - 4}`);
          tips.add(`M${x} ${to.top}l-3.5 -5h7z`);
        } else if (gap > 1) {
          const x = origin.width - 40 + Math.min(34, 6 * Math.log2(gap) + 6);
          const [start, end] = [from.bottom - 8, to.top + 9];
          lines.add(`M${from.right} ${start}H${x - 6}q6 0 6 6V${end - 6}q0 6 -6 6H${to.right + 4}`);
          tips.add(`M${to.right} ${end}l5 -3.5v7z`);
        }
      }
    }
    const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
    const svg = this.flow.appendChild(make("svg"));
    for (const [className, parts] of [["line", lines], ["tip", tips]]) {
      const path = svg.appendChild(make("path"));
      path.setAttribute("class", className);
      path.setAttribute("d", [...parts].join(""));
    }
  }

  reveal(wanted) {
    const found = this.view.boxes.filter(wanted);
    for (const box of found.slice(0, MOST_REVEALED)) {
      for (const group of box.around) folds.set(group.path, true);
    }
    return found;
  }
}

const panes = [new Pane("before", data.steps), new Pane("after", data.plans)];
const render = () => panes.forEach((pane) => pane.render());

// Open the groups around the wanted boxes on both sides, and scroll to the first of each.
function show(wanted) {
  const found = panes.map((pane) => pane.reveal(wanted));
  render();
  panes.forEach((pane, side) => pane.rows.get(found[side][0])?.scrollIntoView({ block: "nearest" }));
  return found;
}

function select(sources, box) {
  selected = new Set(sources);
  const details = document.getElementById("details");
  details.replaceChildren();
  if (box) {
    add(details, "h3", "", box.kind === "kernel" ? `#${box.index} ${box.label}` : box.label);
    const time = box.seconds ? `${duration(box.seconds)} in each call` : "";
    for (const fact of [box.facts, time, box.type && `→ ${box.type}`]) {
      if (fact) add(details, "p", "", fact);
    }
    if (box.primitives) add(details, "p", "faint", `Carried out as ${box.primitives}`);
  }
  for (const entry of data.declined) {
    if (entry.sources.some((at) => selected.has(at))) add(details, "p", "declined", entry.text);
  }
  showLines(details, sources);
  show(isSelected);
  details.parentElement.scrollTop = 0;
}

function showLines(parent, sources) {
  const byLine = new Map();
  for (const source of sources.map((at) => data.sources[at])) {
    const name = source.module ? `${source.name} in ${source.module}` : source.name;
    byLine.set(source.location, [...(byLine.get(source.location) ?? []), name]);
  }
  for (const [location, names] of byLine) {
    add(parent, "p", "place", names.join(", "));
    add(parent, "p", "faint", location);
    const lines = data.excerpts[location] ?? [];
    const code = lines.length && add(parent, "pre");
    for (const [number, text, isHere] of lines) {
      add(code, "div", isHere ? "here" : "", `${String(number).padStart(3)} ${text}`);
    }
  }
}

function list(title, items, draw) {
  if (!items.length) return;
  const overview = add(document.getElementById("overview"), "details");
  overview.open = title !== "Guards";
  add(overview, "summary", "", title);
  for (const item of items.slice(0, MOST_LISTED)) draw(overview, item);
  if (items.length > MOST_LISTED) add(overview, "p", "faint", `and ${items.length - MOST_LISTED} more`);
}

document.getElementById("title").textContent = data.title;
document.getElementById("facts").textContent = data.facts.join("  ·  ");
const total = secondsOf(data.plans[0].boxes);
document.getElementById("legend").textContent = total ? `${duration(total)} in all` : "";
list("Fused", data.fusions, (parent, [ops, count]) => add(parent, "p", "", `${count} × ${ops}`));
list("Declined", data.declined, (parent, entry) =>
  onActivate(add(parent, "p", "declined", entry.text), () => select(entry.sources)),
);
for (const [title, lines] of Object.entries(data.notes)) {
  list(title, lines, (parent, line) => add(parent, "p", "faint", line));
}
document.getElementById("search").oninput = (event) => {
  query = event.target.value.trim().toLowerCase();
  folds.clear();
  const [before, after] = show(matches);
  const count = `${before.length} before, ${after.length} after`;
  document.getElementById("found").textContent = query ? count : "";
};
window.onresize = render;
render();
