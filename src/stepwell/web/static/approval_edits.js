// Approves a call with edited arguments.

import { refuse, send } from "./refusals.js";

// An edit is laid over the model's arguments, so one that was left out would still be used.
function mistakeIn(field) {
  let edited;
  try {
    edited = JSON.parse(field.value);
  } catch (error) {
    return `That is not JSON: ${error.message}`;
  }
  if (Object(edited) !== edited || Array.isArray(edited)) return "The arguments must be a JSON object";
  const removed = Object.keys(JSON.parse(field.defaultValue)).find((key) => !Object.hasOwn(edited, key));
  if (removed !== undefined) return `"${removed}" cannot be removed, only given another value`;
}

function onSubmit(event) {
  const form = event.target;
  const field = form.closest(".approval")?.querySelector(".edit textarea");
  if (!field) return;
  const isEdit = form === field.form;
  // Approve runs the model's arguments, which is not what someone who has changed them means.
  const dropsEdit = form.getAttribute("action") === field.form.getAttribute("action") && field.value !== field.defaultValue;
  if (!isEdit && !dropsEdit) return;
  event.preventDefault();
  event.stopPropagation();
  field.closest("details").open = true;
  const mistake = isEdit ? mistakeIn(field) : "Nothing was approved. Run the call as edited, or undo the edit first";
  if (mistake) refuse(field, mistake);
  else send(field, `{"arguments":${field.value}}`); // As typed, so that no number is rounded.
}

addEventListener("submit", onSubmit, true);
