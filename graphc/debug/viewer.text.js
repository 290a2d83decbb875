"use strict";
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

function amount(number, unit) {
  const power = Math.min(Math.floor(Math.log10(Math.max(number, 1)) / 3), 4);
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}${unit}`;
}

// Stages

function showStage(number, tab) {
  const [stage, previous] = [data.stages[number], data.stages[number - 1]];
  const text = data.stages.findLast((each, n) => n <= number && each.text !== null).text;
  const count = (diff, kind) => diff.filter((line) => line[0] === kind).length;
  tab = stage.diff ? tab : 0;
  byId("stage-list").replaceChildren(...data.stages.map(({ name, diff, seconds }, n) => {
    const style = n === number ? "current" : diff?.every(([kind]) => kind === "skipped") ? "same" : "";
    return link(`#stages/${n}`, style, name, element("small", {}, [seconds === null ? "" : `${(seconds * 1e3).toFixed(1)} ms`]));
  }));
  const changes = stage.diff ? `, +${count(stage.diff, "added")} −${count(stage.diff, "removed")} since ${previous.name}` : "";
  const choices = tabs(`#stages/${number}`, stage.diff ? ["Diff", "Text"] : ["Text"], tab);
  byId("stage-heading").replaceChildren(heading(stage.name, `${linesOf(text).length} lines${changes}`), choices);
  if (stage.diff && tab === 0) showLines(byId("stage-text"), stage.diff.map(([kind, text]) => ({ kind, text })));
  else showText(byId("stage-text"), text);
}
