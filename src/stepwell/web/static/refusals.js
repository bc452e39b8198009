// Sends a form whose refusal belongs beside its field, in the form's element of class "mistake".

import { PATIENCE, call, sayFailure, sayOutcome } from "./api.js";
import { refresh } from "./live.js";
import { noteAction } from "./pointer.js";

const busy = new WeakSet();

// The words are in a shadow root, where no refresh takes them away or has them read out again.
function write(form, words) {
  const place = form.querySelector(".mistake");
  (place.shadowRoot ?? place.attachShadow({ mode: "open" })).textContent = words;
}

export function refuse(field, words) {
  write(field.form, words[0].toUpperCase() + words.slice(1));
  field.focus();
}

// `body` is JSON text. What the server refuses is said beside `field`.
export async function send(field, body) {
  const { form } = field;
  if (busy.has(form)) return;
  busy.add(form);
  form.ariaBusy = "true";
  try {
    sayOutcome(await call("POST", form.getAttribute("action"), body, PATIENCE), form.dataset);
  } catch (error) {
    if (error.status === 400) return refuse(field, error.message);
    sayFailure(error);
    if (error.status !== 409) return;
    noteAction();
  } finally {
    busy.delete(form);
    form.ariaBusy = null;
  }
  form.closest("[popover]")?.hidePopover();
  refresh({ force: true });
}

for (const type of ["input", "reset"]) {
  addEventListener(type, ({ target }) => {
    const form = target.closest("form");
    if (form?.querySelector(".mistake")?.shadowRoot) write(form, "");
  });
}
