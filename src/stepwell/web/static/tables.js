// On a narrow screen a table's rows stack, so each cell carries its column's heading: see tables.css.

export function labelCells(page) {
  for (const table of page.querySelectorAll("table:has(> thead)")) {
    const headings = [...table.tHead.rows[0].cells].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent.trim()));
    for (const row of table.querySelectorAll(":scope > :is(tbody, tfoot) > tr")) {
      let column = 0;
      for (const cell of row.cells) {
        if (cell.colSpan === 1 && cell.textContent.trim()) cell.dataset.label ??= headings[column] ?? "";
        column += cell.colSpan;
      }
    }
  }
}

labelCells(document);
