// Replies as they stream. The stream always goes on from the snapshot that is on show, so no text
// is missed or shown twice. While refreshes are paused, each message since then has its own bubble.

import { leave } from "./deletion.js";
import { refresh } from "./live.js";

const CHANGES = ["message", "tool_result", "approval_requested", "approval_decided", "run_ended"];
const [scroller, transcript, drafting, composer] =
  ["scroller", "transcript", "drafting", "composer"].map((id) => document.getElementById(id));

let source, following, timer;
let draft; // The bubble of the reply that is streaming.
let atEnd = true;

// As in stepwell/display.py.
const DECEPTIVE = /[\0-\x08\v\f\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const spellOut = (found) =>
  found.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt().toString(16).padStart(4, "0")}`);

function addBubble(role) {
  const message = Object.assign(document.createElement("div"), { className: `message ${role}` });
  return drafting.appendChild(message).appendChild(document.createElement("p"));
}

// Text is only ever added, which leaves a selection in the bubble alone.
const write = (bubble, text) => bubble.append(text.replace(DECEPTIVE, spellOut));

function endDraft() {
  draft?.removeAttribute("id");
  draft = undefined;
}

const ON_EVENT = {
  text: ({ text }) => write((draft ??= Object.assign(addBubble("assistant"), { id: "draft" })), text),
  reset() {
    draft?.parentNode.remove();
    endDraft();
  },
  message({ text }) {
    endDraft();
    if (text) write(addBubble("user"), text);
  },
  run_ended: endDraft,
  end() {
    source.close(); // A conversation's stream ends only with the conversation.
    leave();
  },
};

function follow() {
  // A browser allows a host few connections, so a hidden tab gives its own up.
  const wanted = document.hidden || !transcript.isConnected ? undefined : transcript.dataset.events;
  if (wanted === following && source?.readyState !== EventSource.CLOSED) return;
  source?.close();
  endDraft();
  drafting.replaceChildren();
  following = wanted;
  source = wanted && new EventSource(wanted);
  if (!source) return;
  for (const [type, handle] of Object.entries(ON_EVENT)) {
    source.addEventListener(type, ({ data }) => handle(JSON.parse(data)));
  }
  for (const type of CHANGES) {
    source.addEventListener(type, () => {
      clearTimeout(timer);
      timer = setTimeout(refresh, 20);
    });
  }
}

// A newer snapshot would replace the bubbles, and with them the selection.
document.addEventListener("selectionchange", () => {
  const { isCollapsed, anchorNode } = getSelection();
  transcript.toggleAttribute("data-held", !isCollapsed && drafting.contains(anchorNode));
});

const keepAtEnd = new ResizeObserver(() => atEnd && scroller.scrollTo(0, scroller.scrollHeight));
for (const part of scroller.children) keepAtEnd.observe(part);
scroller.addEventListener("scroll", () => {
  atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
});

composer?.elements.text.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.querySelector("button").click();
});

// This runs ahead of actions.js, which asks the question.
composer?.addEventListener("submit", () => {
  const { withdraws, withdrawsAll } = transcript.dataset;
  const question = composer.elements.if_busy.value === "interrupt" ? withdrawsAll : withdraws;
  Object.assign(composer.dataset, { confirm: question, verb: "Send and withdraw" });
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
