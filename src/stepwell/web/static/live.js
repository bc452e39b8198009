// Keeps each element marked data-live up to date, by fetching the page again, and says how fresh
// the page is. A page whose subject has been deleted is cleared, and so is a row, even while the page waits.

import { blankDeleted } from "./blanking.js";
import { morph } from "./morph.js";
import { noteRedraw, wouldDisturb } from "./pointer.js";
import { labelCells } from "./tables.js";

const PAUSE = 2000;
const HIDDEN_PAUSE = 60_000; // A hidden tab still shows its title, which must go with its subject.
const FRESH = 6000; // For so long after it was asked for, a page counts as live.
const PATIENCE = 30_000;

const [pulse, notice] = ["pulse", "notice"].map((id) => document.getElementById(id));
const regions = [...document.querySelectorAll("[data-live]")];
const isLive = regions.length > 0;

let [begun, settled] = [0, 0];
let answeredAt = performance.timeOrigin + performance.getEntriesByType("navigation")[0].requestStart;
let [drawnAt, triedAt] = [answeredAt, answeredAt];
let trouble = null;
let isGone = false;

const TROUBLES = {
  offline: "The server cannot be reached",
  "signed out": "You are no longer signed in",
  gone: "This no longer exists",
  failing: "The server reports an error",
  stale: "The server has not answered",
};

// A redirect is not followed: it leads to a host application's sign-in page.
export const isSignedOut = (response) => response.type === "opaqueredirect" || response.status === 401;

export async function fetchPage(url) {
  const response = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE) });
  if (response.status === 401 && !hasSomethingToLose()) location.reload();
  if (isSignedOut(response) || response.status === 403) throw new Error("signed out");
  if (!response.ok && response.status !== 404) throw new Error("failing");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // A proxy's own 404 says nothing about the page's subject.
  if (!page.getElementById("pulse")) throw new Error(response.ok ? "signed out" : "failing");
  if (!response.ok) throw new Error("gone");
  labelCells(page);
  return page;
}

function hasSomethingToLose() {
  const fields = [...document.querySelectorAll("textarea, input")];
  return document.querySelector(":popover-open") || fields.some((field) => field.value !== field.defaultValue);
}

// With `force`, it shows what the user's own action did, wherever the pointer is.
export async function refresh({ force = false } = {}) {
  const [own, askedAt] = [++begun, Date.now()];
  triedAt = askedAt;
  let page, failure;
  try {
    page = await fetchPage(location.href);
  } catch (error) {
    failure = error.message in TROUBLES ? error.message : error instanceof TypeError ? "offline" : "stale";
  }
  if (own < settled) return force && refresh({ force });
  const fresh = regions.map((region) => page?.getElementById(region.id));
  settled = own;
  if (failure === "gone") clearPage();
  if (isGone) return page && location.reload(); // Something new has taken its name.
  trouble = failure ?? (fresh.every(Boolean) ? null : "failing");
  if (!trouble) {
    answeredAt = askedAt;
    if (redraw(fresh, force)) drawnAt = askedAt;
    document.dispatchEvent(new Event("refreshed"));
  }
  showPulse();
}

// Nothing waits for a selection, a sheet or a dialog: what was erased must not stay readable.
function clearPage() {
  if (isGone) return;
  isGone = true;
  const dialog = document.getElementById("confirm");
  dialog.close("");
  for (const part of dialog.querySelectorAll("p, .choices, .danger")) part.replaceChildren();
  document.querySelector("main").replaceChildren(document.getElementById("gone").content);
  regions.length = 0;
  document.title = "Gone · stepwell";
  showPulse();
}

// Returns whether it redrew every region.
function redraw(fresh, force) {
  if (!force && wouldDisturb(regions, fresh)) return false;
  noteRedraw(regions, fresh);
  // The fields of an open sheet must stay with the values that its form says were shown.
  const waits = (region) => region.querySelector(":popover-open") || (!force && inUse(region));
  const held = regions.filter(waits);
  regions.forEach((region, index) => held.includes(region) || morph(region, fresh[index]));
  return held.length === 0;
}

// Nothing moves under someone who is choosing or copying.
function inUse(region) {
  const selection = getSelection();
  return (
    region.matches("[data-held]") ||
    region.querySelector("input:checked") ||
    (!selection.isCollapsed && region.contains(selection.anchorNode))
  );
}

function showPulse() {
  const wrong = isGone ? "gone" : trouble ?? (Date.now() - answeredAt > FRESH ? "stale" : null);
  const [tone, text] = wrong ? ["failed", wrong] : drawnAt < answeredAt ? ["cancelled", "paused"] : ["completed", "live"];
  Object.assign(pulse, { className: `state ${tone}`, textContent: text });
  notice.hidden = !wrong || isGone;
  const time = new Date(drawnAt).toLocaleTimeString();
  const words = wrong ? `${TROUBLES[wrong]}. This page is as it was at ${time}.` : "";
  if (notice.firstChild.textContent !== words) notice.firstChild.textContent = words;
}

async function tick() {
  if (!document.hidden || Date.now() - triedAt > HIDDEN_PAUSE) {
    if (isLive) await refresh();
    else triedAt = Date.now();
    if (!isLive || drawnAt < answeredAt) await blankDeleted();
  }
  setTimeout(tick, PAUSE);
}

function wake() {
  if (document.hidden) return;
  showPulse();
  refresh();
}

if (isLive) {
  notice.querySelector("button").addEventListener("click", () => location.reload());
  document.addEventListener("visibilitychange", wake);
  showPulse();
  setInterval(showPulse, 500);
} else if (pulse) pulse.textContent = "not refreshed";
setTimeout(tick, PAUSE);
