// The list of jobs: going on with a search that ran out of time.

import { fetchPage } from "./live.js";

const found = document.getElementById("found");
let latest = 0;

async function searchOn() {
  let older = found?.querySelector("[data-searching]");
  if (!older || "held" in found.dataset) return;
  const own = ++latest;
  found.dataset.held = ""; // Or each refresh would begin the search again.
  const rows = found.querySelector("tbody");
  while (older && rows.children.length < Number(found.dataset.limit)) {
    const label = older.textContent;
    older.textContent = "Searching older jobs…";
    const page = await fetchPage(older.href).catch(() => null);
    if (own !== latest || !("held" in found.dataset)) return; // A change has redrawn the list.
    if (!page) return void (older.textContent = label);
    const more = page.querySelectorAll("#found tbody tr");
    rows.append(...[...more].filter((row) => !document.getElementById(row.id)));
    const next = page.getElementById("older");
    older.replaceWith(next ?? (rows.children.length ? "That is all." : "No job matches."));
    older = next;
  }
}

document.addEventListener("refreshed", searchOn);
searchOn();
