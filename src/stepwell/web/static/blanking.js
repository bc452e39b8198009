// Blanks the rows whose subjects have been deleted, on a page that is paused or is not refreshed.
// A row's data-of names its subject, as a query for /api/deleted.

const LONGEST_QUERY = 3000; // Proxies refuse long addresses.
const PATIENCE = 30_000;

const subjectOf = (row) => [...new URLSearchParams(row.dataset.of)][0];

// It keeps its size, and that of its columns, so that nothing else moves.
function blank(row) {
  const cells = [...(row.cells ?? [])];
  const widths = cells.map((cell) => cell.getBoundingClientRect().width);
  row.style.height = `${row.getBoundingClientRect().height}px`;
  cells.forEach((cell, index) => {
    cell.replaceChildren();
    cell.dataset.label = "";
    if (!cell.matches(".wide")) cell.style.minWidth = `${widths[index]}px`;
  });
  (row.querySelector("td.wide") ?? cells[0] ?? row).textContent = "Deleted";
  for (const name of ["data-of", "title"]) row.removeAttribute(name);
  row.classList.add("deleted");
}

async function blankAmong(query) {
  const url = `${document.body.dataset.deleted}?${query}`;
  const answer = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(PATIENCE) });
  if (!answer.ok) return;
  const deleted = await answer.json();
  for (const row of document.querySelectorAll("[data-of]")) {
    const [kind, id] = subjectOf(row);
    if (deleted[kind].includes(id)) blank(row);
  }
  document.dispatchEvent(new Event("blanked"));
}

export async function blankDeleted() {
  const queries = [];
  for (const subject of new Set([...document.querySelectorAll("[data-of]")].map((row) => row.dataset.of))) {
    queries.push(queries.at(-1)?.length < LONGEST_QUERY ? `${queries.pop()}&${subject}` : subject);
  }
  for (const query of queries) await blankAmong(query).catch(() => null); // The next round asks again.
}
