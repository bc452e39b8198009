// Brings a part of the page up to date in place, so that focus, scrolling, typed text and open
// details stay.

// A control is kept only if it still does the same to the same thing, in the same state. Otherwise
// it is replaced, so that neither the focus nor a tick passes on to another action.
const PURPOSE = ["id", "href", "action", "data-method", "data-body", "data-shown", "data-change", "popovertarget"];
const LOCAL = ["open", "tabindex"]; // Set in the browser, so the server's page knows nothing of them.

export function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const names = node.matches("a[id]") ? ["id"] : PURPOSE;
  return JSON.stringify([node.nodeName, ...names.map((name) => node.getAttribute(name))]);
}

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (LOCAL.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(keyOf(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const left of spare.values()) left.forEach((node) => node.remove());
  let place = old.firstChild;
  for (const child of children) {
    // Moving an element would take the focus from it, so the text between elements moves instead.
    const stays = child.parentNode === old && child.nodeType === Node.ELEMENT_NODE;
    while (stays && place.nodeType !== Node.ELEMENT_NODE) {
      place = place.nextSibling;
      place.previousSibling.remove();
    }
    if (child === place) place = place.nextSibling;
    else old.insertBefore(child, place);
  }
}
