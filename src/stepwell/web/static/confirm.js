// The dialog that asks before an action. Each of its buttons names what it does.

import { counted } from "./toast.js";

const dialog = document.getElementById("confirm");
const [keep, go] = dialog.querySelectorAll("button");
const choices = dialog.querySelector(".choices");

export function confirmed(question, verb, rows = []) {
  dialog.querySelector("p").textContent = question;
  choices.replaceChildren(...rows);
  Object.assign(go, { textContent: verb, disabled: false });
  dialog.returnValue = "";
  dialog.showModal();
  keep.focus();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// Shows a count for each state, and resolves to the states that are left ticked, or to null.
export async function chosenStates(question, verb, counts, unticked) {
  const boxes = Object.keys(counts).map((value) =>
    Object.assign(document.createElement("input"), { type: "checkbox", value, checked: !unticked.includes(value) }),
  );
  const rows = boxes.map((box) => {
    const row = document.createElement("label");
    row.append(box, `${counts[box.value].toLocaleString("en")} ${box.value}`);
    return row;
  });
  const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);
  const answer = confirmed(question, verb, rows);
  choices.onchange = () => {
    const total = ticked().reduce((sum, state) => sum + counts[state], 0);
    Object.assign(go, { textContent: `${verb} ${counted(total, "job")}`, disabled: total === 0 });
  };
  choices.onchange();
  return (await answer) ? ticked() : null;
}
