// Keeps a click from hitting a control that it was not meant for.
//
// A refresh waits while the pointer is aimed at something that the refresh would disturb. A control
// can still come under a resting pointer: after the user's own action, or as a transcript grows.
// Such a control ignores the first click, unless the pointer has left it in between.

import { keyOf } from "./morph.js";
import { say } from "./toast.js";

const CONTROLS = "a[href], button, input, .deleted"; // A blanked row stands for the controls that it had.
const AIMING = 1500;
export const REACTION = 700;

let point, aimed, slid;
let hasActed = false;
let [movedAt, steeredAt, shiftedAt] = [-Infinity, -Infinity, -Infinity];

const since = (moment) => performance.now() - moment;

function controlOf(element) {
  const control = element?.closest(CONTROLS);
  return control?.closest("[data-live]") && !control.closest("[popover]") ? control : null;
}

const underPointer = () => (point ? controlOf(document.elementFromPoint(...point)) : null);

function noticeSlide() {
  const control = underPointer();
  if (control !== aimed) aimed = slid = control;
}

function moveTo({ clientX, clientY }) {
  noticeSlide();
  point = [clientX, clientY];
  const control = underPointer();
  if (control !== aimed) [aimed, slid, hasActed] = [control, null, false];
}

const controlsIn = (regions) => regions.flatMap((region) => [...region.querySelectorAll(CONTROLS)]);
const purposeOf = (control) => keyOf(control) + (control.form ? keyOf(control.form) : "");

// Whether the first `count` controls differ. Those that come later push none of them aside.
function differ(regions, fresh, count) {
  const [before, after] = [regions, fresh].map((each) => controlsIn(each).slice(0, count).map(purposeOf));
  return before.join() !== after.join();
}

// Whether a refresh from `regions` to `fresh` must wait, for a pointer that rests on a control or on
// an approval, or is moving over a row.
export function wouldDisturb(regions, fresh) {
  noticeSlide();
  const near =
    (!hasActed && document.querySelector(".approval:hover")) ||
    (since(movedAt) < AIMING && document.querySelector("[data-live] tr:hover"));
  const target = (!hasActed && aimed) || (near && controlsIn([near]).at(-1));
  return Boolean(target) && differ(regions, fresh, controlsIn(regions).indexOf(target) + 1);
}

export function noteRedraw(regions, fresh) {
  if (differ(regions, fresh, Infinity)) shiftedAt = performance.now();
}

// The pointer is where the user's last click left it, and the user wants to see what follows.
export function noteAction() {
  [hasActed, movedAt] = [true, -Infinity];
}

addEventListener("pointerover", (event) => event.pointerType !== "touch" && !point && moveTo(event));
addEventListener("pointermove", (event) => {
  if (event.pointerType === "touch") return;
  movedAt = performance.now();
  moveTo(event);
});
document.documentElement.addEventListener("pointerleave", () => (point = aimed = slid = null));

// What the user scrolls under the pointer is aimed at.
for (const type of ["wheel", "keydown"]) addEventListener(type, () => (steeredAt = performance.now()));
addEventListener("scroll", () => since(steeredAt) < REACTION && (aimed = underPointer()), true);

function isMeant(event) {
  // By a double click's second half, another button may have taken the first one's place.
  if (event.detail > 1 && event.target.closest("button")) return false;
  const control = event.detail > 0 && controlOf(event.target);
  if (!control) return true;
  noticeSlide();
  const isTooSoon = event.pointerType === "touch" && since(shiftedAt) < REACTION;
  if (control !== slid && !isTooSoon) return true;
  [slid, hasActed] = [null, false];
  say("The page changed under the pointer, so that click did nothing", "warn");
  return false;
}

addEventListener("click", (event) => isMeant(event) || event.preventDefault(), true);
