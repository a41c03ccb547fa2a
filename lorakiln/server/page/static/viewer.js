// Opens a document over the page, at the sentences that were cited.

import { get } from "./api.js";
import { $, button, failure, make, note } from "./dom.js";
import { render } from "./text.js";

const LEAD_IN = 10; // passages before the cited one
const CHANGED = "The document has changed since this answer, and the cited passage isn't here now.";
const REMOVED = "This document is no longer in the store.";
let latest;

/** Shows a document. `source` is the passage of it that an answer drew on, if there is one. */
export function openDocument(id, source, citations = []) {
  $("viewed").textContent = id;
  $("viewer").showModal();
  show(id, Math.max(0, (source?.position ?? 0) - LEAD_IN), source, citations, true);
}

async function show(id, start, source, citations, expectsSource = false) {
  const request = (latest = get("v1/store/passages", { id, start }));
  $("passages").replaceChildren(note("Loading…"));
  const [{ value: page, reason: error }] = await Promise.allSettled([request]);
  if (request !== latest) return;
  if (error) {
    const retry = () => show(id, start, source, citations, expectsSource);
    const isRemoved = error.code === "document_not_found";
    $("passages").replaceChildren(isRemoved ? make("p", "error", REMOVED) : failure(error, retry));
    return;
  }
  // By its text, since a later snapshot may have moved it.
  const same = page.data.filter((passage) => passage.text === source?.text);
  const cited = same.find((passage) => passage.position === source.position) ?? same[0];
  const sections = page.data.map((each) => sectionOf(each, each === cited ? citations : []));
  const turner = (label, to) => button(label, () => show(id, to, source, citations));
  const earlier = Math.max(0, start - Math.max(page.data.length, LEAD_IN));
  const shown = [
    expectsSource && source && !cited && make("p", "error", CHANGED),
    start > 0 && turner("Earlier passages", earlier),
    ...sections,
    page.next && turner("Later passages", page.next),
  ];
  $("passages").replaceChildren(...shown.filter(Boolean));
  $("passages").focus();
  const target = $("passages").querySelector("mark") ?? sections[page.data.indexOf(cited)];
  target?.scrollIntoView({ block: "center" });
}

function sectionOf({ passage, title, text, baked }, citations) {
  const facts = note(title, `passage ${passage}`, !baked && "not baked");
  return make("section", "", facts, ...render(text, citations));
}

$("close").onclick = () => $("viewer").close();
