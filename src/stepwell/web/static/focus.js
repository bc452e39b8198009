// Keeps the keyboard's place when what has the focus is replaced, hidden or removed, and keeps a key
// from pressing a control that it was not meant for.
//
// The focus passes to the button that took the old one's place, which ignores the first press. It
// never passes to a button of another row or card, only to that row or card itself.

import { REACTION } from "./pointer.js";
import { say } from "./toast.js";

const CONTROLS = "a[href], button, input, select, textarea, summary";
const BLOCKS = "tr, .card, .bar, .heading, [data-live], main";
const OVERLAYS = "dialog, [popover]";

let place; // Of the focus. While a dialog or a sheet has it, of what it must go back to.
let handed; // The control that was given the focus, until the user has shown that they know.

const isUsable = (element) => element.checkVisibility({ visibilityProperty: true }) && !element.disabled;
const controlsIn = (element) => [...element.querySelectorAll(CONTROLS)].filter(isUsable);
const labelOf = (control) => `${control.nodeName} ${control.ariaLabel ?? control.textContent.trim()}`;
const ownControls = (block) => controlsIn(block).filter((control) => control.closest(BLOCKS) === block);
const buttonsIn = (block) => ownControls(block).filter((control) => control.matches("button"));

function placeOf(element) {
  const path = [];
  for (let node = element; node !== document.body; node = node.parentElement) {
    path.push({ node, parent: node.parentElement, siblings: [...node.parentElement.children] });
  }
  const block = element.closest(BLOCKS) ?? document.querySelector("main");
  return { element, path, block, buttons: element.matches("button") && buttonsIn(block).map(labelOf) };
}

function successorAt({ element, path, block, buttons }) {
  if (isUsable(block)) {
    const again = ownControls(block).filter((control) => labelOf(control) === labelOf(element));
    const novel = buttons && buttonsIn(block).find((button) => !buttons.includes(labelOf(button)));
    return (again.length === 1 && again[0]) || novel || block;
  }
  const { node, parent, siblings } = path.findLast((step) => !isUsable(step.node));
  const [index, present] = [siblings.indexOf(node), [...parent.children].filter(isUsable)];
  const neighbour = siblings.slice(index + 1).find(isUsable) ?? present[index] ?? present.at(-1);
  return neighbour && !neighbour.matches(CONTROLS) ? neighbour : parent;
}

function focusOn(element) {
  if (!element.matches(`${CONTROLS}, [tabindex]`)) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

function keepPlace() {
  if (!place) return;
  const isKept = isUsable(place.element);
  if (isKept) place = placeOf(place.element);
  if (document.activeElement !== document.body && isUsable(document.activeElement)) return;
  const next = isKept ? place.element : successorAt(place);
  focusOn(next);
  if (!isKept && next.matches("button, input")) handed = { control: next, at: performance.now(), isWarned: false };
}

new MutationObserver(keepPlace).observe(document.body, {
  subtree: true,
  childList: true,
  attributeFilter: ["class", "disabled", "hidden", "open"],
});
addEventListener("toggle", keepPlace, true);

addEventListener("focusin", ({ target }) => {
  if (target !== handed?.control) handed = null;
  if (target !== document.body && !target.closest(OVERLAYS)) place = placeOf(target);
});

// If the focus is still nowhere once any change has been seen to, the user has put it down.
addEventListener("focusout", ({ target }) =>
  setTimeout(() => {
    if (document.activeElement === document.body && target === place?.element && isUsable(target)) place = null;
  }),
);

// A run of quick presses counts as one, so that drumming on Enter does not get through either.
function isMeant({ detail }) {
  if (detail > 0 || document.activeElement !== handed?.control) return true;
  if (handed.isWarned && performance.now() - handed.at > REACTION) {
    handed = null;
    return true;
  }
  Object.assign(handed, { at: performance.now(), isWarned: true });
  say("The page changed under the focus, so that key did nothing", "warn");
  return false;
}

addEventListener("click", (event) => isMeant(event) || event.preventDefault(), true);

// Not every browser stops at a box that scrolls.
function addTabStops() {
  for (const box of document.querySelectorAll("main :not(svg *, input, select, textarea, [tabindex='0'])")) {
    const overflows = box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth;
    if (overflows && /auto|scroll/.test(getComputedStyle(box).overflow)) box.tabIndex = 0;
  }
}

// A sheet covers the page, so Tab goes round inside it.
function stayInSheet(event) {
  const sheet = !document.querySelector(":modal") && document.querySelector(".sheet:popover-open");
  const stops = sheet ? controlsIn(sheet) : [];
  if (event.shiftKey) stops.reverse();
  if (!stops.length || (sheet.contains(event.target) && event.target !== stops.at(-1))) return;
  event.preventDefault();
  stops[0].focus();
}

addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.repeat && !event.target.matches("textarea")) event.preventDefault();
  if (event.key !== "Tab") return;
  addTabStops();
  stayInSheet(event);
});

// An action that leads to another page leaves the focus on that page's heading, unless it says where.
export function focusNextPage(selector = "h1") {
  if (navigator.cookieEnabled) sessionStorage.setItem("stepwell-focus", selector);
}

// A filter leads to the same page, where the focus stays as it was.
addEventListener("submit", ({ target }) => {
  if (!target.matches(".filters")) return;
  const { name } = document.activeElement;
  focusNextPage(name ? `.filters [name="${name}"]` : ".filters button");
});
addEventListener("click", ({ target }) => target.matches(".filters a") && focusNextPage(".filters button"));

function focusOnArrival() {
  const selector = navigator.cookieEnabled && sessionStorage.getItem("stepwell-focus"); // Blocked with cookies.
  if (selector) sessionStorage.removeItem("stepwell-focus");
  const element = document.querySelector(".filters [aria-invalid]") ?? (selector && document.querySelector(selector));
  if (!element || document.querySelector("#sign-in")) return;
  element.closest("details")?.setAttribute("open", "");
  focusOn(element);
  element.scrollIntoView({ block: "nearest" });
  if (element.type === "text") element.selectionStart = element.value.length;
}

focusOnArrival();
