// A short message at the foot of the page.

const toast = document.getElementById("toast");
let timer;

export function say(text, tone = "") {
  Object.assign(toast, { textContent: text[0].toUpperCase() + text.slice(1), className: tone });
  toast.togglePopover(false);
  toast.showPopover();
  clearTimeout(timer);
  timer = setTimeout(() => toast.hidePopover(), tone ? 8000 : 3000);
}

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
