// The state of the page is its address: #fused/BOX/TAB, #program/BOX, #stages/NUMBER/TAB or #memory.

const scrolled = new Map(); // How far the text was, at each address that has been left.
let address;

const scroller = () => document.querySelector("main:not([hidden]) :is(.code, #memory-table)");

function route() {
  leavePicture();
  scrolled.set(address, scroller()?.scrollTop ?? 0);
  address = location.hash;
  const [wanted, key, second] = address.slice(1).split("/");
  const view = ["program", "stages", "memory"].includes(wanted) ? wanted : "fused";
  const tab = parseInt(second) || 0;
  for (const item of document.querySelectorAll("header a")) {
    if (item.classList.toggle("current", item.dataset.view === view)) item.href = address || "#fused";
  }
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== `${view in data.graphs ? "graph" : view}-view`;
  if (view === "stages") showStage(parseInt(key) in data.stages ? parseInt(key) : 0, tab);
  else if (view === "memory") showMemory();
  else showGraph(view, key, tab);
  scroller()?.scrollTo(0, scrolled.get(address) ?? 0);
}

byId("totals").textContent = `${data.ops.length} ops in ${data.kernelCount} kernels`;
window.onhashchange = route;
route();
