// Lets the user rate an answer, and then say why.

import { post } from "./api.js";
import { button, make } from "./dom.js";

const RATINGS = { up: "Helpful", down: "Not helpful" };
const NO_LOG = "This server keeps no question log, so it takes no feedback.";

/** Returns the controls for the completion with this id. */
export function feedbackOn(id) {
  let rated;
  const buttons = Object.entries(RATINGS).map(([rating, label]) =>
    Object.assign(button(label, () => send(rating)), { value: rating, ariaPressed: "false" }));
  const comment = Object.assign(make("input", ""), { placeholder: "Why?", ariaLabel: "Comment" });
  const form = make("form", "row", comment, make("button", "", "Send"));
  const status = Object.assign(make("p", "note"), { role: "status" });

  async function send(rating) {
    const said = comment.value.trim() || undefined;
    try {
      await post("v1/feedback", { id, rating, comment: said });
    } catch (error) {
      const cause = error.code === "no_question_log" ? NO_LOG : error.message;
      status.replaceChildren(make("span", "error", `Your feedback wasn't saved. ${cause}`));
      return;
    }
    rated = rating;
    for (const each of buttons) each.ariaPressed = String(each.value === rating);
    form.hidden = false;
    status.textContent = said ? "Thanks. Your comment is saved." : "Thanks. Your rating is saved.";
  }

  form.hidden = true;
  form.onsubmit = (event) => {
    event.preventDefault();
    send(rated);
  };
  return make("div", "feedback if-logged", make("div", "row", ...buttons), form, status);
}
