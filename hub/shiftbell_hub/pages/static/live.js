// Keeps <main> up to date. It polls, because a browser allows a host only six open streams.

const PATIENCE_MS = 20_000;
const main = document.querySelector("main");
let timer;
let newest = 0;

const keyOf = (node) => node.nodeName + (node.id || node.dataset?.key || "");
const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 24;

function scrollToEnd(box) {
  box.scrollTop = box.scrollHeight;
}

// Changes only what differs, so that focus, typing, selections and open dialogs survive.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  const follows = old.hasAttribute("data-follow");
  if (follows && !isAtEnd(old)) return; // someone has scrolled back to read
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
  if (follows) scrollToEnd(old);
}

function morphChildren(old, fresh) {
  const isContent = (node) => node.nodeType === Node.ELEMENT_NODE || node.nodeValue.trim();
  const spare = Map.groupBy([...old.childNodes].filter(isContent), keyOf);
  const pairs = [...fresh.childNodes].map((node) => [
    isContent(node) ? spare.get(keyOf(node))?.shift() : undefined,
    node,
  ]);
  const kept = new Set(pairs.map(([match]) => match));
  for (const node of [...old.childNodes]) if (!kept.has(node)) node.remove();
  let place = old.firstChild;
  for (const [match, node] of pairs) {
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match ?? node, place);
    if (match) morph(match, node);
  }
}

async function load() {
  const response = await fetch(location.href, {
    headers: { "Shiftbell-Refresh": "1" },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 401) location.reload(); // which leads to the login
  if (response.status >= 500 || response.status === 429) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!fresh) throw new Error("That was not the hub's answer.");
  return fresh;
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++newest;
  const fresh = await load().catch(() => null);
  if (turn !== newest) return;
  document.getElementById("stale").hidden = fresh !== null;
  if (fresh) {
    const before = main.querySelector("[data-follow]");
    const isHeld = before && !isAtEnd(before);
    // The last refresh of a run that has ended must wait until its lines can be shown.
    if (isHeld) fresh.dataset.refresh ??= 2;
    morph(main, fresh);
    const after = main.querySelector("[data-follow]");
    if (after && !before) scrollToEnd(after);
    main.dispatchEvent(new Event("refreshed"));
  }
  plan();
}

function plan() {
  clearTimeout(timer);
  if (main.dataset.refresh && !document.hidden) {
    timer = setTimeout(refresh, main.dataset.refresh * 1000);
  }
}

document.addEventListener("visibilitychange", () => {
  if (main.dataset.refresh && !document.hidden) refresh();
});
main.addEventListener("moved", refresh);
main.querySelectorAll("[data-follow]").forEach(scrollToEnd);
plan();
