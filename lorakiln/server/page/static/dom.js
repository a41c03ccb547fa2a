// Builds elements. Strings become text nodes, so nothing that a user or a document says is markup.

export const $ = (id) => document.getElementById(id);

export function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className, dir: "auto" });
  element.append(...children.filter(Boolean));
  return element;
}

export function button(label, onclick, className = "") {
  return Object.assign(make("button", className, label), { type: "button", onclick });
}

/** Returns a small line of the facts that are given. */
export function note(...facts) {
  const parts = facts.filter(Boolean).flatMap((fact) => [" · ", fact]);
  return make("p", "note", ...parts.slice(1));
}

/** Returns an error's message, with a button to try again. */
export function failure(error, retry) {
  return make("div", "", make("p", "error", error.message), button("Try again", retry));
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
