// A reply as it streams. The stream always goes on from the snapshot that is on show, so no text
// is missed or shown twice. Any other event only means that there is a newer snapshot.

import { refresh } from "./live.js";

const CHANGES = ["message", "tool_result", "approval_requested", "approval_decided", "run_ended"];
const [scroller, transcript, draft, drafting, composer] =
  ["scroller", "transcript", "draft", "drafting", "composer"].map((id) => document.getElementById(id));

let source, following, timer;
let atEnd = true;

// As in stepwell/display.py.
const DECEPTIVE = /[\0-\x08\v\f\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const spellOut = (found) =>
  found.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt().toString(16).padStart(4, "0")}`);

function showDraft(text) {
  draft.textContent = text.replace(DECEPTIVE, spellOut);
  drafting.hidden = !text;
}

function follow() {
  // A browser allows a host few connections, so a hidden tab gives its own up.
  const wanted = document.hidden ? undefined : transcript.dataset.events;
  if (wanted === following && source?.readyState !== EventSource.CLOSED) return;
  source?.close();
  showDraft("");
  following = wanted;
  source = wanted && new EventSource(wanted);
  if (!source) return;
  source.addEventListener("text", ({ data }) => showDraft(draft.textContent + JSON.parse(data).text));
  source.addEventListener("reset", () => showDraft(""));
  for (const type of CHANGES) {
    source.addEventListener(type, () => {
      clearTimeout(timer);
      timer = setTimeout(refresh, 20);
    });
  }
}

const keepAtEnd = new ResizeObserver(() => atEnd && scroller.scrollTo(0, scroller.scrollHeight));
keepAtEnd.observe(transcript);
keepAtEnd.observe(drafting);
scroller.addEventListener("scroll", () => {
  atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
});

composer?.elements.text.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.querySelector("button").click();
});

// Steering and interrupting act on runs, so they apply only to those that the transcript shows.
function guard() {
  for (const option of composer?.querySelectorAll("option:not([value=queue])") ?? []) {
    option.dataset.body = transcript.dataset.guard;
  }
}

document.addEventListener("refreshed", guard);
document.addEventListener("refreshed", follow);
document.addEventListener("visibilitychange", follow);
guard();
follow();
