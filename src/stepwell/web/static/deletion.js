// Clears a page as soon as its conversation is deleted, even if the page is not being refreshed.
// An element's data-exists is a cheap URL that gives 404 from then on.

import { refresh } from "./live.js";

const PAUSE = 2000;
const subject = document.querySelector("[data-exists]");

export async function leave() {
  await refresh({ force: true });
  if (subject.isConnected) location.reload(); // Another conversation has taken its id.
}

async function check() {
  // A page that refreshes itself finds out that way, while its tab is in view.
  if (document.hidden || !document.querySelector("[data-live]")) {
    const answer = await fetch(subject.dataset.exists, { redirect: "manual" }).catch(() => null);
    if (answer?.status === 404 && answer.headers.get("content-type") === "application/json") return leave();
  }
  if (subject.isConnected) setTimeout(check, PAUSE);
}

setTimeout(check, PAUSE);
