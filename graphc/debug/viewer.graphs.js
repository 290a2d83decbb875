// The two graphs. Each is a tree of pictures, one for each folded scope, and a picture keeps its zoom and its place.

const canvas = byId("graph");
let picture;

function loadPicture(name, key) {
  const own = data.graphs[name].pictures[key];
  own.element ??= element("div", { innerHTML: own.svg }).firstChild;
  return Object.assign(own, { name, key, size: own.element.viewBox.baseVal });
}

const drawnBox = (key) => picture.element.querySelector(`[data-box="${key}"]`);
const selectedBox = () => picture.element.querySelector("g.selected");

/** Around a point of the canvas: by default the selected box if that is in sight, or else the middle. */
function zoom(scale, point) {
  const [outer, selected] = [canvas.getBoundingClientRect(), selectedBox()?.getBoundingClientRect()];
  const middle = (box) => ({ x: box.left + box.width / 2, y: box.top + box.height / 2 });
  const isInSight = (at) => at.x > outer.left && at.x < outer.right && at.y > outer.top && at.y < outer.bottom;
  point ??= selected && isInSight(middle(selected)) ? middle(selected) : middle(outer);
  const before = picture.element.getBoundingClientRect();
  picture.scale = Math.min(Math.max(scale, Math.min(fitting(), 0.1)), 3);
  for (const side of ["width", "height"]) picture.element.setAttribute(side, picture.size[side] * picture.scale);
  const after = picture.element.getBoundingClientRect();
  const ratio = after.width / before.width;
  canvas.scrollBy(after.left + (point.x - before.left) * ratio - point.x, after.top + (point.y - before.top) * ratio - point.y);
  if (selected && isInSight(middle(selected))) reveal(selectedBox());
}

const fitting = () => Math.min((canvas.offsetWidth - 4) / picture.size.width, (canvas.offsetHeight - 4) / picture.size.height, 1);

function reveal(box) {
  const [inner, outer] = [box.querySelector("text").getBoundingClientRect(), canvas.getBoundingClientRect()];
  const visible = inner.top >= outer.top && inner.bottom <= outer.bottom && inner.left >= outer.left && inner.right <= outer.right;
  if (!visible) box.querySelector("text").scrollIntoView({ block: "center", inline: "center" });
}

function leavePicture() {
  if (picture && canvas.offsetParent) picture.place = [canvas.scrollLeft, canvas.scrollTop];
}

function showGraph(name, key, tab) {
  const { pictures } = data.graphs[name];
  const box = boxesOf[name].get(key);
  picture = loadPicture(name, box?.picture ?? (Object.hasOwn(pictures, key) ? key : "s0"));
  if (canvas.firstChild !== picture.element) canvas.replaceChildren(picture.element);
  const wasSelected = selectedBox();
  for (const old of picture.element.querySelectorAll(".selected")) old.classList.remove("selected");
  if (picture.place) canvas.scrollTo(...picture.place);
  else {
    zoom(Math.max(fitting(), Math.min(canvas.offsetWidth / picture.size.width, 0.9), 0.6));
    canvas.scrollTo(0, 0);
    const first = picture.element.querySelector("g");
    if (first) reveal(first);
  }
  if (box) {
    for (const part of picture.element.querySelectorAll(`[data-box="${key}"], [data-from="${key}"], [data-to="${key}"]`)) part.classList.add("selected");
    if (wasSelected !== drawnBox(key)) reveal(drawnBox(key));
  }
  const path = [];
  for (let at = picture.key; at; at = pictures[at].parent) {
    const above = pictures[pictures[at].parent]?.scope ?? "";
    path.unshift(link(`#${name}/${at}`, "", pictures[at].scope.slice(above && above.length + 1) || "Whole graph"), " / ");
  }
  byId("path").replaceChildren(...path.slice(0, -1));
  byId("details").replaceChildren(...(!box ? [element("p", {}, [HINTS[name]])] : name === "fused" ? stepDetails(box, tab) : opDetails(box)));
  search();
}

// Search

/** A word as a pattern. In a shape, -1 is any size that is not a number, and a line's number must match whole. */
function patternOf(word) {
  const literal = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const free = String.raw`(?:-1|[^[\],(]*(?:\([^[\]]*\)[^[\],(]*|[a-z][^[\],(]*))`;
  return new RegExp(literal.replace(/(?<=[[,])-1(?=,|\\\]|$)/g, free) + (/:\d+$/.test(word) ? "(?!\\d)" : ""));
}

const squeezed = (text) => text.toLowerCase().replace(/\[[^\]]*\]?/g, (shape) => shape.replace(/\s/g, ""));

function textOf(name, box) {
  const words = ([position]) => {
    const op = data.ops[position];
    return [op.name, op.type, op.scope, ...op.names, placeOf(data.lines[op.line]), data.lines[op.line].text].join(" ");
  };
  const isOp = name === "fused" || !box.key.includes(".");
  return (box.text ??= squeezed([box.title, box.note, ...(isOp ? opsOf(name, box.key).map(words) : [])].join(" ")));
}

function search() {
  const words = squeezed(byId("search").value).split(/\s+/).filter(Boolean);
  const { boxes, pictures } = data.graphs[picture.name];
  const having = (patterns) => (words.length ? boxes.filter((box) => patterns.every((pattern) => pattern.test(textOf(picture.name, box)))) : []);
  const asPhrase = having([patternOf(words.join(" "))]);
  const matches = asPhrase.length ? asPhrase : having(words.map(patternOf));
  const marked = new Set(matches.map((box) => box.key));
  for (const box of matches) for (let at = box.picture; at; at = pictures[at].parent) marked.add(at);
  for (const drawn of picture.element.querySelectorAll("[data-box]")) drawn.classList.toggle("match", marked.has(drawn.dataset.box));
  const current = matches.findIndex((box) => box.key === selectedBox()?.dataset.box);
  byId("found").textContent = !words.length ? "" : current < 0 ? `${matches.length} found` : `${current + 1} of ${matches.length}`;
  return { matches, current };
}

function stepThroughMatches(step) {
  const { matches, current } = search();
  if (matches.length) select(matches.at(current < 0 ? Math.min(step, 0) : (current + step) % matches.length).key);
}

function select(key) {
  location.hash = `${picture.name}/${key}/${location.hash.split("/")[2] ?? 0}`;
}

let dragged = 0;
canvas.onpointerdown = () => (dragged = 0);
canvas.onpointermove = (event) => {
  if (event.buttons !== 1 || event.pointerType !== "mouse") return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  canvas.scrollBy(-event.movementX, -event.movementY);
};
canvas.onclick = (event) => {
  const box = event.target.closest("[data-box]");
  if (box && dragged < 5) select(box.dataset.box);
};
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(picture.scale * 1.002 ** -event.deltaY, { x: event.clientX, y: event.clientY });
}, { passive: false });
byId("zoom-in").onclick = () => zoom(picture.scale * 1.3);
byId("zoom-out").onclick = () => zoom(picture.scale / 1.3);
byId("zoom-fit").onclick = () => zoom(fitting());
byId("previous").onclick = () => stepThroughMatches(-1);
byId("next").onclick = () => stepThroughMatches(1);
byId("search").oninput = search;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") stepThroughMatches(event.shiftKey ? -1 : 1);
};
