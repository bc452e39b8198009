// Changing the jobs that are ticked, or all that match the filter.

import { PATIENCE, call, sayFailure, sayOutcome } from "./api.js";
import { chosenStates, confirmed } from "./confirm.js";
import { refresh } from "./live.js";
import { counted, say } from "./toast.js";

const [found, chosen, matching, filters] =
  ["found", "chosen", "matching", "filters"].map((id) => document.getElementById(id));
const boxes = () => [...found.querySelectorAll("[data-shown]")];
const ticked = (from = boxes()) => from.filter((box) => box.checked).map((box) => box.dataset.shown);
const leftOut = (count) =>
  count ? `This leaves out ${counted(count, "job")} that no run awaits any more. To resume a failed run, open it from its job's row.` : "";
let isBusy = false;

function byState(jobs) {
  const groups = Map.groupBy(jobs, (job) => JSON.parse(job).state);
  return [...groups].map(([state, group]) => `${group.length} ${state}`).join(", ");
}

function show() {
  const jobs = ticked();
  const all = document.getElementById("all");
  if (all) all.checked = jobs.length > 0 && jobs.length === boxes().length;
  chosen.hidden = jobs.length === 0;
  chosen.querySelector("output").textContent = `${jobs.length} selected: ${byState(jobs)}`;

  // The buttons act on the filter that the list was drawn with, so they wait while another is typed.
  const isEdited = [...filters.querySelectorAll("input, select")].some((field) => field.value !== applied.get(field));
  matching.classList.toggle("edited", isEdited);
}

async function changeTicked({ change, url, verb, caution, ...words }) {
  const jobs = ticked(boxes().filter((box) => change !== "retry" || !("leftBehind" in box.dataset)));
  const others = leftOut(ticked().length - jobs.length);
  if (jobs.length === 0) return say(`There is no job to ${change}. ${others}`, "warn");
  const these = counted(jobs.length, "job");
  const question = `${verb} ${these}: ${byState(jobs)}? ${caution} ${others}`.trim();
  const asks = ticked().length > 1 || change !== "retry" || JSON.parse(jobs[0]).state === "completed";
  if (asks && !(await confirmed(question, `${verb} ${these}`))) return;
  const { changed } = await call("POST", url, `{"shown":[${jobs}]}`, PATIENCE);
  for (const box of boxes()) box.checked = false;
  sayOutcome({ changed, skipped: jobs.length - changed }, words);
}

async function changeMatching({ change, verb, caution, done, refused }) {
  const { url, filter, words, spared } = matching.dataset;
  const { id, counts, dependants, left_out } = await call("POST", url, `{"change":"${change}",${filter.slice(1)}`);
  if (Object.keys(counts).length === 0) return say(`There is no job to ${change}. ${leftOut(left_out)}`, "warn");
  const cautions = [change !== "retry" || counts.completed ? caution : "", leftOut(left_out)];
  if (dependants) cautions.push(`That also cancels up to ${counted(dependants, "waiting job")} in workflows, ticked or not.`);
  const question = `${verb} the jobs that match ${words}? ${cautions.filter(Boolean).join(" ")}`.trim();
  const state = await chosenStates(question, verb, counts, change === "retry" ? [spared] : []);
  if (!state) return;
  const answer = await call("POST", `${url}/${id}/apply`, JSON.stringify({ state }));
  sayOutcome(answer, { done, refused: `a job is skipped if it has changed since it was counted, and ${refused}` });
}

function onPress(bar, act) {
  bar.addEventListener("click", async (event) => {
    const button = event.target.closest("button");
    if (!button || isBusy || event.defaultPrevented) return;
    [isBusy, document.body.ariaBusy] = [true, "true"];
    await act({ ...button.dataset }).catch(sayFailure);
    [isBusy, document.body.ariaBusy] = [false, null];
    refresh({ force: true });
  });
}

// Going back, a browser would fill the form with the filter that was typed next.
filters.reset();
const applied = new Map([...filters.querySelectorAll("input, select")].map((field) => [field, field.value]));
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) filters.reset();
  if (chosen) show();
});

if (chosen) {
  onPress(chosen, changeTicked);
  onPress(matching, changeMatching);
  filters.addEventListener("input", show);
  found.addEventListener("change", ({ target }) => {
    if (target.id === "all") for (const box of boxes()) box.checked = target.checked;
    show();
  });
  for (const type of ["refreshed", "blanked"]) document.addEventListener(type, show);
}
