// Says what the store holds: its counts, its documents, and questions to try.

import { get } from "./api.js";
import { $, button, count, failure, make, note } from "./dom.js";
import { openDocument } from "./viewer.js";

const UNBAKED = "Nothing is baked yet, so answers come from text, and there are no samples.";
const EMPTY = "This store holds no documents.";
let shownVersion, listing;

/** Shows the counts, and the rest too if the store has changed. `ask` gets a chosen sample. */
export async function showStore(ask) {
  const store = await get("v1/store");
  const counts = [count(store.documents, "document"), count(store.passages, "passage")];
  counts.push(`${store.baked.toLocaleString("en")} baked`, `snapshot ${store.snapshot}`);
  $("counts").textContent = counts.join(" · ");
  document.body.classList.toggle("logged", store.question_log);
  if (store.version === shownVersion) return;
  shownVersion = store.version;
  $("contents").hidden = false;
  $("documents").replaceChildren();
  listDocuments(0);
  if (store.baked) showSamples(ask);
  else $("samples").replaceChildren(note(store.passages ? UNBAKED : EMPTY));
}

async function showSamples(ask) {
  try {
    const { data } = await get("v1/store/samples");
    const buttons = data.map((question) => button(question, () => ask(question)));
    $("samples").replaceChildren(note(data.length && "Try:"), ...buttons);
  } catch (error) {
    $("samples").replaceChildren(note(`No sample questions. ${error.message}`));
    shownVersion = null; // so that the next look at the store tries again
  }
}

async function listDocuments(start, version) {
  const request = (listing = get("v1/store/documents", { start }));
  const [{ value: page, reason: error }] = await Promise.allSettled([request]);
  if (request !== listing) return;
  $("more").hidden = !page?.next;
  $("unlisted").replaceChildren(error ? failure(error, () => listDocuments(start, version)) : "");
  if (error) return;
  // A page's place in the list holds only in its own version of the store.
  if (start && page.version !== version) return listDocuments(0);
  const items = page.data.map(itemOf);
  $("documents")[start ? "append" : "replaceChildren"](...items);
  if (start) items[0]?.querySelector("button").focus();
  $("more").onclick = () => listDocuments(page.next, page.version);
}

function itemOf({ id, title, passages, baked }) {
  const unbaked = baked ? `${baked} of ${passages} baked` : "not baked";
  const facts = [title, baked < passages && unbaked].filter(Boolean).join(" · ");
  return make("li", "", button(id, () => openDocument(id), "link"), " ", make("small", "", facts));
}
