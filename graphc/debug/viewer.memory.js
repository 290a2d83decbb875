// The memory plan, at the sizes that the reader sets.

const SIZE_FUNCTIONS = {
  div: (a, b) => (b ? Math.floor(a / b) : 0),
  max: Math.max,
  min: Math.min,
  join: (...sizes) => sizes.find((size) => size !== 1) ?? 1,
  repeats: (whole, part) => (part === 1 ? whole : 1),
  one: (size) => size,
};
const REGIONS = { arena: "in the arena", kept: "kept between runs", late: "sized during the run" };
const COLUMNS = ["Buffer", "Type", "Bytes", "Region", "Slot", "Written by"];
const order = { column: COLUMNS.indexOf("Bytes"), sign: -1 };

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const evaluate = (terms) => sum(terms.map(([factor, ...atoms]) => atoms.reduce((a, k) => a * data.memory.atoms[k].value, factor)));

function showBuffers() {
  const { atoms, buffers, regions } = data.memory;
  for (const atom of atoms) if (atom.call) atom.value = SIZE_FUNCTIONS[atom.call](...atom.args.map(evaluate));
  const sizes = Object.entries(regions).map(([region, slots]) => [region, sum(slots.map(evaluate))]);
  const parts = sizes.filter(([, size]) => size).map(([region, size]) => `${amount(size, "B")} ${REGIONS[region]}`);
  const total = `${amount(sum(buffers.map((buffer) => evaluate(buffer.bytes))), "B")} in all ${buffers.length} temporaries`;
  byId("memory-totals").replaceChildren(heading(`Peak ${amount(sum(sizes.map(([, size]) => size)), "B")}`, [...parts, total].join(" · ")));

  const rows = buffers.map(({ name, dtype, shape, bytes, region, slot, writer }) => {
    const type = `${dtype}[${shape.map(evaluate)}]`;
    return { writer, cells: [name, type, evaluate(bytes), region, slot, writer === null ? "" : describeStep(writer)] };
  });
  const compare = new Intl.Collator("en", { numeric: true }).compare;
  rows.sort((a, b) => order.sign * compare(a.cells[order.column], b.cells[order.column]));
  const titles = COLUMNS.map((title, column) => {
    const onclick = () => (Object.assign(order, { column, sign: order.column === column ? -order.sign : 1 }), showBuffers());
    return element("th", { onclick }, [title + (column === order.column ? (order.sign > 0 ? " ▲" : " ▼") : "")]);
  });
  byId("buffers").replaceChildren(element("tr", {}, titles), ...rows.map(({ writer, cells: [name, type, bytes, region, slot, step] }) => {
    const shown = [name, type, amount(bytes, "B"), region, String(slot), step && link(`#fused/${writer}`, "", step)];
    return element("tr", {}, shown.map((cell) => element("td", {}, [cell])));
  }));
}

function showMemory() {
  if (byId("buffers").hasChildNodes()) return;
  byId("sizes").append(...data.memory.atoms.filter((atom) => atom.name).map((atom) => {
    const oninput = (event) => ((atom.value = Math.max(parseInt(event.target.value) || 0, 0)), showBuffers());
    return element("label", {}, [`${atom.name} = `, element("input", { type: "number", min: 0, value: atom.value, oninput })]);
  }));
  showBuffers();
}
