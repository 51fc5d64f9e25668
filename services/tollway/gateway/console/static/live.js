// Keeps a page that asks for it up to date, without disturbing what the reader is doing.
"use strict";

const TIMEOUT_MS = 15000;
const stale = document.getElementById("stale");
const live = () => document.getElementById("live");

// Replaces only what differs, so that focus, selections and typed text stay.
function update(shown, fresh) {
  if (shown.nodeName === "DETAILS" && fresh.nodeName === "DETAILS") fresh.open = shown.open;
  if (shown.isEqualNode(fresh)) return;
  const isAlike = shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (!isAlike || shown.childNodes.length !== fresh.childNodes.length) {
    shown.replaceWith(fresh);
    return;
  }
  const children = [...fresh.childNodes];
  [...shown.childNodes].forEach((child, place) => update(child, children[place]));
}

async function refresh() {
  const reply = await fetch(location.href, {
    headers: { "Tollway-Refresh": "1" },
    redirect: "error",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const focused = document.activeElement;
  update(live(), page.getElementById("live"));
  if (!focused.isConnected) {
    const twins = [...live().querySelectorAll(focused.localName)];
    twins.find((twin) => twin.isEqualNode(focused))?.focus({ preventScroll: true });
  }
}

async function follow() {
  while (live().dataset.refresh) {
    await new Promise((resume) => setTimeout(resume, live().dataset.refresh * 1000));
    if (document.hidden) continue;
    stale.hidden = await refresh().then(() => true, () => false);
  }
}

follow();
