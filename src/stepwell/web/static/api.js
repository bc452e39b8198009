// Calls the API, and says what came of it.

import { isSignedOut } from "./live.js";
import { noteAction } from "./pointer.js";
import { counted, say } from "./toast.js";

export const PATIENCE = 40_000;

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Resolves to the answer. `body` is JSON text, since parsing it would round large numbers.
export async function call(method, url, body, patience) {
  const headers = { "Content-Type": "application/json" };
  const signal = patience && AbortSignal.timeout(patience);
  const response = await fetch(url, { method, headers, body, signal, redirect: "manual" });
  if (isSignedOut(response) && document.getElementById("pulse")) {
    throw new Refusal("nothing was done: you are no longer signed in", 401);
  }
  const answer = response.status === 204 ? {} : await response.json();
  if (!response.ok) throw new Refusal(answer.error ?? `the status was ${response.status}`, response.status);
  return answer;
}

export function sayFailure(error) {
  say(error instanceof Refusal ? error.message : "No answer came, so it may have been done: look before you try again", "bad");
}

// `done` may hold {jobs}. `refused` says why a job may have been left as it is.
export function sayOutcome({ changed, skipped, outcome }, { done, refused }) {
  noteAction();
  const jobs = counted(changed ?? 0, "job");
  if (outcome && outcome !== "applied") say(`Too late: it was ${outcome.replace("_", " ")}`, "warn");
  else if (changed === 0) say(`Nothing was done${refused ? `: ${refused}` : ""}`, "warn");
  else if (skipped) say(`${done.replace("{jobs}", jobs)}, and left ${skipped.toLocaleString("en")} alone: ${refused}`, "warn");
  else if (done) say(done.replace("{jobs}", jobs));
}
