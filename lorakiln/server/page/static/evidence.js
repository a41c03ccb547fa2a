// Shows how far an answer can be trusted: its verdict, confidence, citations and sources.

import { button, make, note } from "./dom.js";
import { excerpt, render } from "./text.js";
import { openDocument } from "./viewer.js";

const VERDICTS = {
  abstained: "Abstained",
  disputed: "The sources disagree",
  supported: "Supported by",
  unsupported: "Unsupported",
};
const ROUTES = {
  adapter: "as an adapter",
  text: "as text",
  both: "as an adapter and as text",
  unused: "not used",
};
const REASONS = {
  "unbaked": "it isn't baked yet",
  "fast-changing": "it changes too often to be baked",
  "bake-failed": "its bake failed",
  "failed-probes": "its adapter failed its probes",
  "unloadable": "its adapter couldn't be loaded",
  "withheld": "its adapter has learned more than this key may see",
  "retried": "the adapter's answer was in doubt",
  "read": "no adapter was asked",
  "correction": "it is an operator's correction",
  "stale-correction": "it is a correction, and its document has changed since",
  "disagrees": "it gives another answer",
  "outranked": "another passage fits better",
  "irrelevant": "it is too far from the question",
  "too-long": "it doesn't fit the prompt",
};

export function evidenceOf(reply, answer) {
  // A mode that searches has no sources only if there was nothing to look up, as for a greeting.
  if (!reply.sources.length && reply.mode !== "closed-book") return [];
  const citing = (n) => reply.citations.filter((citation) => citation.source === n);
  const cited = new Set(reply.citations.map((citation) => citation.source));
  const verdict = verdictOf(reply);
  return [
    !reply.abstained && confidenceOf(reply),
    make("p", `verdict ${verdict}`, VERDICTS[verdict]),
    ...[...cited].map((n) => quoteOf(reply.sources[n], citing(n), answer)),
    note(reply.standalone_question && `Understood as: ${reply.standalone_question}`),
    ...reply.hops.map((hop, n) => note(`Step ${n + 1}: ${hop.query} → ${hop.answer}`)),
    ...reply.sources.map((source, n) => sourceOf(source, citing(n))),
  ];
}

function verdictOf({ abstained, disagreement, supported }) {
  if (abstained) return "abstained";
  if (disagreement) return "disputed";
  return supported ? "supported" : "unsupported";
}

function confidenceOf({ confidence }) {
  const meter = Object.assign(make("meter", ""), { value: confidence, low: 0.5, optimum: 1 });
  meter.ariaHidden = "true";
  return make("p", "confidence note", `confidence ${confidence.toFixed(2)} `, meter);
}

/** Names the document, below those of its cited sentences that the answer doesn't show itself. */
function quoteOf(source, citations, answer) {
  const squeezed = (text) => text.replace(/\s/g, "");
  const unseen = citations.filter((each) => !squeezed(answer).includes(squeezed(each.sentence)));
  const quotes = unseen.map((each) => make("blockquote", "", ...excerpt(source.text, each)));
  return make("figure", "", ...quotes, make("figcaption", "", linkTo(source, citations)));
}

function sourceOf(source, citations) {
  const use = [ROUTES[source.route], REASONS[source.reason]].filter(Boolean).join(": ");
  const place = linkTo(source, citations, `passage ${source.passage}`);
  return make("details", "",
    make("summary", "", source.document, " ", make("small", "", use)),
    note(source.title, place, `score ${source.score.toFixed(2)}`),
    ...render(source.text, citations));
}

/** A correction is cited like a document, but there is no more of it to open. */
function linkTo(source, citations, label = source.document) {
  if (source.reason?.endsWith("correction")) return make("small", "", "an operator's correction");
  return button(label, () => openDocument(source.document, source, citations), "link");
}
