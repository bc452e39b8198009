// Drops the white space around what was typed or pasted into a one-line field. A name may have such
// spaces, so a value that a link filled in stays exact until it is edited.

function trim(event) {
  const form = event.target;
  for (const field of form.querySelectorAll("input")) {
    if (field.type === "text" && field.value !== field.defaultValue) field.value = field.value.trim();
  }
  if (form.reportValidity()) return;
  event.preventDefault(); // A required field had nothing else.
  event.stopImmediatePropagation();
}

addEventListener("submit", trim, true);
