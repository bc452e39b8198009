// The sheets that add and change a cap.

import { refuse, send } from "./refusals.js";

// A comma is refused, since "1,500" is one and a half to some readers.
const LIMITS = {
  dollars: [/^(\d+\.?\d*|\.\d+)$/, "Write dollars as a number with no commas, such as 50 or 0.25"],
  tokens: [/^\d+$/, "Write tokens as a whole number with no commas, such as 200000"],
};

addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches(".cap")) return;
  event.preventDefault();
  const { limit, unit, ...rest } = Object.fromEntries(new FormData(form));
  const [amount, [shape, advice]] = [limit.trim(), LIMITS[unit]];
  if (!shape.test(amount)) return refuse(form.elements.limit, advice);
  const others = JSON.stringify({ ...JSON.parse(form.dataset.body), ...rest }).slice(1, -1);
  send(form.elements.limit, `{${others},"${unit}":${unit === "tokens" ? BigInt(amount) : `"${amount}"`}}`);
});

// A sheet opens with what is stored, and not with what was typed and abandoned.
addEventListener("beforetoggle", ({ target }) => target.querySelector("form.cap")?.reset(), true);
