// What the panel beside a graph says of the selected box.

const HINTS = {
  fused: "Click a kernel to see its ops and its code, or a grey scope to open it. Matrix products are orange, reductions " +
    "violet, elementwise loops blue, and routines such as sorts and attention teal. Dashed edges lead back.",
  program: "Click an op to see its line and its kernels, or a grey scope to open it.",
};
const DUTIES = {
  "": "Computed by",
  view: "Not stored, but read through by",
  grad: "Its derivative is computed by",
  pack: "An operand is laid out by",
  parts: "Its parts are combined by",
  input: "It enters as",
};

const boxesOf = Object.fromEntries(Object.entries(data.graphs).map(([name, { boxes }]) => [name, new Map(boxes.map((box) => [box.key, box]))]));
const placeOf = ({ file, line }) => `${file.split("/").pop()}:${line}`;
const labelOf = ([position, duty]) => (duty && duty !== data.ops[position].name ? `${duty}(${data.ops[position].name})` : data.ops[position].name);

/** The positions and duties of a box's ops. Views count only where copying them is all that it does. */
function opsOf(name, key) {
  if (name === "program") return [[parseInt(key), ""]];
  const all = data.steps[key]?.ops ?? [];
  const working = all.filter(([, duty]) => duty !== "view" && duty !== "input");
  return working.length ? working : all.map(([position]) => [position, ""]);
}

function describeStep(key) {
  const labels = [...new Set(opsOf("fused", key).map(labelOf))];
  return [boxesOf.fused.get(key).title, ...labels.slice(0, 5), ...(labels.length > 5 ? ["…"] : []), data.steps[key].scope ?? ""].join(" ").trim();
}

function origins(ops) {
  const groups = Map.groupBy(ops, ([position]) => `${data.ops[position].line} ${data.ops[position].scope}`);
  return element("div", { className: "origins" }, [...groups.values()].flatMap((group) => {
    const { line: number, scope } = data.ops[group[0][0]];
    const line = data.lines[number];
    const place = element("div", { className: "place", title: line.file }, [`${placeOf(line)}  ${scope}`]);
    const chips = group.map((op) => link(`#program/${op[0]}`, "chip", `${labelOf(op)} ${data.ops[op[0]].type}`));
    return [place, element("pre", {}, [line.text]), ...chips];
  }));
}

const listed = (label, links) => (links.length ? [element("p", {}, [`${label} `, ...links])] : []);

/** These lead out of a scope's picture too. */
function neighbours(name, box) {
  const chips = (boxes) => boxes.slice(0, 12).map((other) => link(`#${name}/${other.key}`, "chip", other.title));
  const users = data.graphs[name].boxes.filter((other) => other.from.includes(box.key));
  return [...listed("Reads", chips(box.from.map((key) => boxesOf[name].get(key)))), ...listed("Read by", chips(users))];
}

/** A function, and after it all that it calls. */
function codeOf(name, language) {
  const names = new Set([name]);
  for (const each of names) for (const callee of data.functions[each].calls) names.add(callee);
  return [...names].map((each) => data.functions[each][language].trimEnd()).join("\n\n");
}

function stepDetails(box, tab) {
  const step = data.steps[box.key] ?? {};
  const facts = [step.flops && amount(step.flops, "FLOP"), step.bytes && amount(step.bytes, "B"), step.function && `function ${step.function}`];
  const languages = ["Plan", ...(step.function ? ["Loop IR", "LLVM", "Assembly"] : [])];
  tab = tab in languages ? tab : 0;
  const code = () => showText(element("div", { className: "code" }), tab ? codeOf(step.function, languages[tab]) : step.plan);
  return [
    heading(step.function ? `Kernel ${step.name}` : box.title, facts.filter(Boolean).join(" · ") || box.note),
    origins(opsOf("fused", box.key)),
    ...neighbours("fused", box),
    ...(step.plan ? [tabs(`#fused/${box.key}`, languages, tab), code()] : []),
  ];
}

function whereItRuns(position) {
  const { fate } = data.ops[position];
  if (fate) {
    const [reason, instead] = fate;
    if (instead === null) return [element("p", {}, [reason])];
    return [...listed(reason, [link(`#program/${instead}`, "chip", data.ops[instead].name)]), ...whereItRuns(instead)];
  }
  const found = Object.entries(data.steps).flatMap(([key, step]) => step.ops.filter(([own]) => own === position).map(([, duty]) => ({ key, duty })));
  const hasWork = found.some(({ duty }) => duty !== "view");
  const byDuty = Map.groupBy(found.filter(({ duty }) => !hasWork || duty !== "view"), ({ duty }) => DUTIES[duty] ?? DUTIES[""]);
  return [...byDuty].flatMap(([label, steps]) => listed(label, steps.map(({ key }) => link(`#fused/${key}`, "chip", boxesOf.fused.get(key).title))));
}

function opDetails(box) {
  const position = parseInt(box.key);
  const isOp = String(position) === box.key;
  const title = [box.title, ...(isOp ? data.ops[position].names.filter((name) => !box.title.startsWith("%")) : [])].join(" ");
  const runs = element("div", { id: "runs" }, isOp ? whereItRuns(position) : []);
  return [heading(title, box.note), origins([[position, ""]]), runs, ...neighbours("program", box)];
}
