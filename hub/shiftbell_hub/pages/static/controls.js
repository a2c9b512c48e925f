// Keys, forms, and pointing at the timeline.

const main = document.querySelector("main");
const cursor = document.createElementNS("http://www.w3.org/2000/svg", "rect");
const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
let pointed; // the lane and the cell that the cursor is on

const laneOf = (event) => event.target.closest?.("[data-schedule]");

function axis() {
  const { since, step, cells } = document.getElementById("lanes").dataset;
  return { since: Number(since), step: Number(step), cells: Number(cells) };
}

function point(lane, wanted) {
  const { cells } = axis();
  const cell = Math.min(cells - 1, Math.max(0, wanted));
  pointed = { lane, cell };
  cursor.setAttribute("class", "cursor");
  cursor.setAttribute("x", `${(100 * cell) / cells}%`);
  cursor.setAttribute("width", `${100 / cells}%`);
  cursor.setAttribute("height", "100%");
  if (cursor.parentNode !== lane) lane.append(cursor);
}

function pointWith(event, lane) {
  const box = lane.getBoundingClientRect();
  point(lane, Math.floor(((event.clientX - box.left) / box.width) * axis().cells));
}

function askWhy() {
  const { since, step } = axis();
  const address = new URL(location);
  address.searchParams.set("why", pointed.lane.dataset.schedule);
  address.searchParams.set("near", since + pointed.cell * step);
  address.searchParams.delete("at");
  history.replaceState(null, "", address);
  main.dispatchEvent(new Event("moved"));
}

main.addEventListener("pointermove", (event) => {
  const lane = laneOf(event);
  if (lane) pointWith(event, lane);
});

main.addEventListener("click", (event) => {
  const lane = laneOf(event);
  if (!lane) return;
  pointWith(event, lane);
  askWhy();
});

main.addEventListener("focusin", (event) => {
  const lane = laneOf(event);
  if (lane) point(lane, pointed?.cell ?? Infinity);
});

main.addEventListener("refreshed", () => {
  if (pointed?.lane.isConnected) point(pointed.lane, pointed.cell);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const lane = laneOf(event);
  const search = main.querySelector("[type=search]");
  if (lane && event.key in STEPS) {
    point(lane, pointed.cell + STEPS[event.key] * (event.shiftKey ? 10 : 1));
  } else if (lane && (event.key === "Enter" || event.key === " ")) {
    point(lane, pointed.cell);
    askWhy();
  } else if (search && event.key === "/" && !event.target.matches("input, select")) {
    search.focus();
  } else {
    return;
  }
  event.preventDefault();
});

// A second click on Run now must not start a second run.
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (document.body.ariaBusy) event.preventDefault();
  document.body.ariaBusy = "true";
});
addEventListener("pageshow", () => (document.body.ariaBusy = null));

// Empty fields would only clutter the address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});
