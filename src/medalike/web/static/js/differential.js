// What the similar cases turned out to be.

import { thumbnail } from "./cards.js";
import { el, notice } from "./dom.js";
import { changed } from "./route.js";
import { counted, percent } from "./wording.js";

const MOST_UNFOLDED = 6;
const WORTH_UNFOLDING = 0.01;

export function differential(answer) {
  const rows = answer.differential.map((each) => row(each, answer.not_ruled_out.includes(each.label)));
  if (!rows.length) return null;
  const likely = answer.differential.filter((each) => each.probability >= WORTH_UNFOLDING).length;
  const unfolded = Math.min(Math.max(likely, answer.not_ruled_out.length, 1), MOST_UNFOLDED);
  const [first, rest] = [rows.slice(0, unfolded), rows.slice(unfolded)];
  const diagnoses = counted(answer.diagnoses_in_archive, "diagnosis", "diagnoses");
  return [
    el("h2", {}, "Differential"),
    el("p.faint", {}, `It chooses only among the ${diagnoses} in this archive.`),
    el("ol", {}, first),
    rest.length && el("details", {}, el("summary", {}, `${rest.length} less likely`), el("ol", {}, rest)),
    el(
      "p.faint",
      {},
      `Cannot be ruled out: ${answer.not_ruled_out.join("; ") || "none"}. `,
      "For nine in ten patients like the archive's, that list holds the true diagnosis.",
    ),
  ];
}

export function unfamiliar() {
  return notice(
    "warning",
    "This image is unlike anything in the archive.",
    "No differential is offered. The cases below are only the least different, and may have nothing to do with it.",
  );
}

function row({ label, probability, patients, closest }, isOpen) {
  const bar = el("span");
  bar.style.width = `${100 * probability}%`;
  const cases = closest.map((hit, place) =>
    el("a", { href: changed({ open: hit.id }), "aria-label": `Compare with ${label}, case ${place + 1}` }, thumbnail(hit)),
  );
  return el(
    isOpen ? "li.open" : "li",
    {},
    el("div.heading", {}, el("span.title", {}, label), el("strong", {}, percent(probability))),
    el("div.bar", {}, bar),
    el("a.faint", { href: changed({ label, open: null }), title: "Show only these" }, counted(patients, "patient")),
    el("div.closest", {}, cases),
  );
}
