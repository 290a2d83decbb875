"use strict";
// The state of the page is its address: #fused/BOX/TAB, #program/BOX, #stages/NUMBER/TAB or #memory.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes, never markup. */
function element(tag, properties, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

const link = (href, className, ...children) => element("a", { href, className }, children);
const heading = (title, note) => element("h2", {}, [title, element("small", {}, [note])]);
const tabs = (base, names, current) =>
  element("nav", { className: "tabs" }, names.map((name, n) => link(`${base}/${n}`, n === current ? "current" : "", name)));
const linesOf = (text) => text.trimEnd().split("\n");

// Text

const LINES_PER_CHUNK = 200;
const LINE_HEIGHT = 18;
const EAGER_CHUNKS = 5;
const TOKENS = /\b((?:[fiuc]|bf)(?:8|16|32|64|128)(?:x\d+)?|bool|float|double|ptr)\b|\b(kernel|function|define|for|if|else|loop|return|update|block)\b|\b([a-z_][\w.]*)(?=\()/g;

function lineElement({ text, kind = "" }) {
  const line = element("div", { className: kind });
  let done = 0;
  for (const match of text.matchAll(TOKENS)) {
    const className = match[1] ? "type" : match[2] ? "keyword" : "call";
    line.append(text.slice(done, match.index), element("span", { className }, [match[0]]));
    done = match.index + match[0].length;
  }
  line.append(text.slice(done));
  return line;
}

/** A long text gets its elements only as it is scrolled to. */
function showLines(container, lines) {
  container.replaceChildren();
  for (let start = 0; start < lines.length; start += LINES_PER_CHUNK) {
    const part = lines.slice(start, start + LINES_PER_CHUNK);
    const chunk = element("div", { style: `height: ${part.length * LINE_HEIGHT}px` });
    const fill = () => chunk.replaceChildren(...part.map(lineElement));
    if (start < EAGER_CHUNKS * LINES_PER_CHUNK) fill();
    else {
      chunk.textContent = part.map((line) => line.text).join("\n"); // So that the browser's search finds it.
      new IntersectionObserver((seen, observer) => {
        if (seen.some((entry) => entry.isIntersecting)) observer.disconnect(), fill();
      }, { root: container, rootMargin: "1000px" }).observe(chunk);
    }
    container.append(chunk);
  }
  container.scrollTo(0, 0);
  return container;
}

const showText = (container, text) => showLines(container, linesOf(text).map((line) => ({ text: line })));

// Diffs

const MAX_EDITS = 300;
const CONTEXT = 3;

/** Myers' shortest edit script from (x0, y0), as "=", "-" and "+". It stops at MAX_EDITS, wherever it got furthest. */
function nextEdits(a, b, x0, y0) {
  let paths = [{ x: x0, y: y0, previous: null, edit: "" }];
  let best;
  for (let edits = 0; edits <= MAX_EDITS; edits++) {
    for (const path of paths) {
      if (!path) continue;
      for (path.same = 0; path.x < a.length && a[path.x] === b[path.y]; path.same++) path.x++, path.y++;
      if (!best || path.x + path.y > best.x + best.y) best = path;
    }
    if (best.x === a.length && best.y === b.length) break;
    paths = [...paths, null].map((upper, diagonal) => {
      const lower = paths[diagonal - 1];
      const removal = lower && lower.x < a.length && { x: lower.x + 1, y: lower.y, previous: lower, edit: "-" };
      const addition = upper && upper.y < b.length && { x: upper.x, y: upper.y + 1, previous: upper, edit: "+" };
      return removal && (!addition || removal.x > addition.x) ? removal : addition;
    });
  }
  let script = "";
  for (let path = best; path; path = path.previous) script = path.edit + "=".repeat(path.same) + script;
  return script;
}

/** Lines that differ only in the numbers of their values count as equal, or one removed op would change them all. */
function diff(before, after) {
  const [old, now] = [linesOf(before), linesOf(after)];
  const [a, b] = [old, now].map((lines) => lines.map((line) => line.replace(/(%|\b[etck])\d+\b/g, "$1").trim()));
  const lines = [];
  for (let x = 0, y = 0; x < a.length || y < b.length; ) {
    for (const edit of nextEdits(a, b, x, y)) {
      if (edit === "-") lines.push({ text: `- ${old[x++]}`, kind: "removed" });
      else if (edit === "+") lines.push({ text: `+ ${now[y++]}`, kind: "added" });
      else x++, lines.push({ text: `  ${now[y++]}` });
    }
  }
  return lines;
}

function folded(lines) {
  const shown = [];
  let skipped = 0;
  lines.forEach((line, n) => {
    if (lines.slice(Math.max(n - CONTEXT, 0), n + CONTEXT + 1).some((near) => near.kind)) return (skipped = 0), shown.push(line);
    if (skipped++) shown.pop();
    shown.push({ text: `  ⋯ ${skipped} unchanged`, kind: "skipped" });
  });
  return shown;
}

function showStage(number, tab) {
  const [stage, previous] = [data.stages[number], data.stages[number - 1]];
  const language = ({ text }) => text.slice(0, 4);
  const comparable = previous && language(previous) === language(stage);
  tab = comparable ? tab : 0;
  byId("stage-list").replaceChildren(...data.stages.map(({ name, text, seconds }, n) => {
    const style = n === number ? "current" : text === data.stages[n - 1]?.text ? "same" : "";
    return link(`#stages/${n}`, style, name, element("small", {}, [seconds === null ? "" : `${(seconds * 1e3).toFixed(1)} ms`]));
  }));
  const changes = comparable ? diff(previous.text, stage.text) : [];
  const count = (kind) => changes.filter((line) => line.kind === kind).length;
  const note = `${linesOf(stage.text).length} lines` + (comparable ? `, +${count("added")} −${count("removed")} since ${previous.name}` : "");
  byId("stage-heading").replaceChildren(heading(stage.name, note), tabs(`#stages/${number}`, comparable ? ["Diff", "Text"] : ["Text"], tab));
  if (comparable && tab === 0) showLines(byId("stage-text"), folded(changes));
  else showText(byId("stage-text"), stage.text);
}

// Graphs

const KERNEL_HINT =
  "Click a kernel to see its ops and its code. Matrix products are orange, reductions violet, " +
  "elementwise loops blue, and routines such as sorts and factorisations teal.";
const canvas = byId("graph");
const graphs = {};
let graph;

function loadGraph(name) {
  const holder = element("div", { innerHTML: data.graphs[name] });
  const svg = holder.firstChild;
  const opsOf = name === "program" ? (box) => [box] : (box) => kernelAt.get(box)?.ops ?? [];
  const words = (op) => `${op.name} ${op.type} ${placeOf(data.lines[op.line])} ${data.lines[op.line].text}`;
  const boxes = [...svg.querySelectorAll("g")];
  const texts = boxes.map((box, n) => [box.textContent, ...opsOf(n).map((op) => words(data.ops[op]))].join(" ").toLowerCase());
  return { name, svg, boxes, texts, size: svg.viewBox.baseVal, scale: 1 };
}

function zoom(scale, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const ratio = Math.min(Math.max(scale, 0.02), 3) / graph.scale;
  const [left, top] = [(canvas.scrollLeft + x) * ratio - x, (canvas.scrollTop + y) * ratio - y];
  graph.scale *= ratio;
  graph.svg.setAttribute("width", graph.size.width * graph.scale);
  graph.svg.setAttribute("height", graph.size.height * graph.scale);
  canvas.scrollTo(left, top);
}

function reveal(box) {
  const [inner, outer] = [box.getBoundingClientRect(), canvas.getBoundingClientRect()];
  const visible = inner.top >= outer.top && inner.bottom <= outer.bottom && inner.left >= outer.left && inner.right <= outer.right;
  if (!visible) box.scrollIntoView({ block: "center", inline: "center" });
}

function showGraph(name, number, tab) {
  if (graph?.name !== name) {
    const isNew = !graphs[name];
    graph = graphs[name] ??= loadGraph(name);
    canvas.replaceChildren(graph.svg);
    if (isNew) zoom(Math.min(Math.max(canvas.clientWidth / graph.size.width, 0.6), 1), 0, 0);
    search();
  }
  for (const old of graph.svg.querySelectorAll(".selected")) old.classList.remove("selected");
  const box = graph.boxes[number];
  if (box) {
    for (const part of [box, ...graph.svg.querySelectorAll(`[data-from="${number}"], [data-to="${number}"]`)]) part.classList.add("selected");
  }
  if (graph.boxes.length) reveal(box ?? graph.boxes[0]);
  const hint = element("p", {}, [name === "fused" ? KERNEL_HINT : "Click an op to see its line and its kernels."]);
  const kernel = name === "fused" && kernelAt.get(number);
  byId("details").replaceChildren(...(kernel ? kernelDetails(kernel, tab) : name === "program" && box ? opDetails(number) : [hint]));
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const matches = graph.boxes.filter((box, n) => box.classList.toggle("match", query !== "" && graph.texts[n].includes(query)));
  byId("found").textContent = query && `${matches.length} found; Enter goes to the next`;
  return matches.map((box) => Number(box.dataset.box));
}

// Details

const kernelAt = new Map(data.kernels.map((kernel) => [kernel.box, kernel]));
const placeOf = ({ file, line }) => `${file.split("/").pop()}:${line}`;

function amount(number, unit) {
  const power = Math.min(Math.floor(Math.log10(number) / 3), 4);
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

function origins(positions) {
  const byLine = Map.groupBy(positions, (position) => data.ops[position].line);
  return element("div", { className: "origins" }, [...byLine].flatMap(([number, group]) => {
    const line = data.lines[number];
    const place = element("div", { className: "place", title: line.file }, [element("span", {}, [placeOf(line)]), line.text]);
    return [place, ...group.map((n) => link(`#program/${n}`, "chip", `${data.ops[n].name} ${data.ops[n].type}`))];
  }));
}

function kernelDetails(kernel, tab) {
  const texts = { Plan: kernel.plan, ...data.functions[kernel.function] };
  const facts = [kernel.flops && amount(kernel.flops, "FLOP"), kernel.bytes && amount(kernel.bytes, "B"), `function ${kernel.function}`];
  return [
    heading(`Kernel ${kernel.name}`, facts.filter(Boolean).join(" · ")),
    origins(kernel.ops),
    tabs(`#fused/${kernel.box}`, Object.keys(texts), tab),
    showText(element("div", { className: "code" }), Object.values(texts)[tab] ?? kernel.plan),
  ];
}

function opDetails(position) {
  const op = data.ops[position];
  const kernels = data.kernels.filter((kernel) => kernel.ops.includes(position));
  const links = kernels.map((kernel) => link(`#fused/${kernel.box}`, "chip", kernel.name));
  const text = kernels.length ? "Computed in " : "No kernel computes it: it is an input or a view, or was folded away.";
  return [heading(op.name, op.type), origins([position]), element("p", {}, [text, ...links])];
}

// Navigation

function route() {
  const [wanted, first, second] = location.hash.slice(1).split("/");
  const view = ["program", "stages", "memory"].includes(wanted) ? wanted : "fused";
  const [number, tab] = [parseInt(first), parseInt(second) || 0];
  for (const item of document.querySelectorAll("header a")) item.classList.toggle("current", item.hash === `#${view}`);
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== `${view in data.graphs ? "graph" : view}-view`;
  if (view === "stages") showStage(number in data.stages ? number : 0, tab);
  else if (view === "memory") showText(byId("memory-text"), data.memory);
  else showGraph(view, number, tab);
}

function select(number) {
  location.hash = `${graph.name}/${number}/${location.hash.split("/")[2] ?? 0}`;
}

let dragged = 0;
canvas.onpointerdown = () => (dragged = 0);
canvas.onpointermove = (event) => {
  if (event.buttons !== 1 || event.pointerType !== "mouse") return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  canvas.scrollBy(-event.movementX, -event.movementY);
};
canvas.onclick = (event) => {
  const box = event.target.closest("g");
  if (box && dragged < 5) select(box.dataset.box);
};
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const corner = canvas.getBoundingClientRect();
  zoom(graph.scale * 1.002 ** -event.deltaY, event.clientX - corner.left, event.clientY - corner.top);
}, { passive: false });
byId("zoom-in").onclick = () => zoom(graph.scale * 1.3);
byId("zoom-out").onclick = () => zoom(graph.scale / 1.3);
byId("zoom-fit").onclick = () => zoom(canvas.clientWidth / graph.size.width);
byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key !== "Enter") return;
  const [matches, current] = [search(), Number(graph.svg.querySelector("g.selected")?.dataset.box ?? -1)];
  if (matches.length) select(matches.find((number) => number > current) ?? matches[0]);
};
byId("totals").textContent = `${data.ops.length} ops in ${data.kernels.length} kernels`;
window.onhashchange = route;
route();
