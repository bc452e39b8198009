// Sends a form to the API as JSON. The form may say:
//   data-method   POST unless given           data-confirm  a question to ask first
//   data-body     JSON to send besides fields data-verb     the label of the button that confirms
//   data-done     what to say afterwards      data-refused  why nothing may have changed
//   data-then     where to go afterwards, with {field} from the answer; empty to reload
// A field marked data-json is sent as the JSON that it holds. A form marked data-edits sends only
// the fields that were changed. One marked data-once sends a key, so that the server ignores a
// repeat. One marked data-plain is left to the browser, or to its page's own script.

import { PATIENCE, call, sayFailure, sayOutcome } from "./api.js";
import { confirmed } from "./confirm.js";
import { focusNextPage } from "./focus.js";
import { refresh } from "./live.js";
import { noteAction } from "./pointer.js";
import { say } from "./toast.js";
import "./typing.js";

const busy = new Set();
const keys = new Map(); // Of the requests whose success has not been heard of.

// The members of the body, each as JSON text, so that no number is rounded on its way.
function membersOf(form) {
  const members = [form.dataset.body?.slice(1, -1)];
  for (const field of form.elements) {
    if (!field.name || ("edits" in form.dataset && field.value === field.defaultValue)) continue;
    const value = "json" in field.dataset ? field.value.trim() || "null" : JSON.stringify(field.value || null);
    JSON.parse(value);
    members.push(`"${field.name}":${value}`, field.selectedOptions?.[0].dataset.body?.slice(1, -1));
  }
  return members.filter(Boolean);
}

// A message is the same one again while its text is, whatever it is to do about a busy run.
function keyFor(form) {
  const written = JSON.stringify([...new FormData(form)].filter(([name]) => name !== "if_busy"));
  if (!keys.has(written)) keys.set(written, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  return keys.get(written);
}

// Clears what was sent, and keeps what has been typed since.
function clear(form, sent) {
  const typed = form.elements.text?.value;
  form.reset();
  if (typed) form.elements.text.value = typed.startsWith(sent) ? typed.slice(sent.length) : typed;
}

// Resolves to true if the browser is leaving the page.
async function submit(form) {
  const options = { ...form.dataset };
  const sent = form.elements.text?.value;
  let members;
  try {
    members = membersOf(form);
  } catch (error) {
    return say(`That is not JSON: ${error.message}`, "bad");
  }
  if ("once" in options) members.push(`"key":"${keyFor(form)}"`);
  if (options.confirm && !(await confirmed(options.confirm, options.verb))) return;
  try {
    const answer = await call(options.method ?? "POST", form.getAttribute("action"), `{${members}}`, PATIENCE);
    if ("once" in options) keys.clear();
    if ("then" in options && answer.changed !== 0) {
      const field = (_, name) => encodeURIComponent(answer[name]);
      focusNextPage();
      if (options.then) location.assign(options.then.replace(/{(\w+)}/, field));
      else location.reload();
      return true;
    }
    clear(form, sent);
    sayOutcome(answer, options);
  } catch (error) {
    sayFailure(error);
    if (error.status !== 409) return;
    noteAction();
  }
  form.closest("[popover]")?.hidePopover();
  refresh({ force: true });
}

function release(form) {
  busy.delete(form);
  form.ariaBusy = null;
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if ("plain" in form.dataset || form.method === "dialog") return;
  event.preventDefault();
  if (busy.has(form)) return;
  busy.add(form);
  form.ariaBusy = "true";
  if (!(await submit(form))) release(form);
});

addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const form of busy) {
    form.reset();
    release(form);
  }
});

// A sheet opens with what is stored, and not with what was typed and abandoned.
addEventListener("beforetoggle", ({ target }) => target.querySelector("[data-edits]")?.reset(), true);

// A link may carry the token in its fragment. It is taken out of the address before it is used.
function signInByLink() {
  if (!location.hash.startsWith("#token=")) return;
  const token = location.hash.slice("#token=".length);
  history.replaceState(null, "", location.pathname + location.search);
  const form = document.getElementById("sign-in");
  if (!form) return;
  call("POST", form.getAttribute("action"), JSON.stringify({ token }), PATIENCE).then(() => location.reload(), sayFailure);
}

addEventListener("hashchange", signInByLink);
signInByLink();
