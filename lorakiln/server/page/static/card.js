// One mode's answer to one question.

import { complete } from "./api.js";
import { button, count, failure, make, note } from "./dom.js";
import { evidenceOf } from "./evidence.js";
import { feedbackOn } from "./feedback.js";
import { render } from "./text.js";

const CUT = "Cut off: the answer reached the server's limit on tokens.";

export class Card {
  /** The text, once it has come whole. */
  answer = null;
  /** Why the last try failed, if it did. */
  error = null;
  #text = make("div", "answer");
  #below = make("div", "");
  #retry;

  constructor(mode, question, retry) {
    this.mode = mode;
    this.question = question;
    this.#retry = () => retry(this);
    this.element = make("article", "", make("h2", "", mode), this.#text, this.#below);
    this.element.dataset.mode = mode;
    this.element.tabIndex = -1;
  }

  wait() {
    // "Try again" is about to go, and would take the keyboard's place with it.
    if (this.element.contains(document.activeElement)) this.element.focus();
    this.element.ariaBusy = "true";
    this.error = null;
    this.#text.replaceChildren();
    this.#show(note("Waiting its turn…"));
  }

  /** Asks, after the `earlier` questions, and shows the answer or the failure. */
  async ask(earlier, signal) {
    try {
      await this.#stream(earlier, signal);
    } catch (error) {
      this.error = signal.aborted ? null : error;
      const again = button("Try again", this.#retry);
      if (signal.aborted) this.#show(make("p", "cut", "Stopped."), again);
      else if (error.isAboutQuestion) this.#show(make("p", "error", error.message));
      else this.#show(failure(error, this.#retry));
    } finally {
      this.element.ariaBusy = "false";
    }
  }

  async #stream(earlier, signal) {
    const messages = earlier.flatMap(({ question, answer }) => [
      { role: "user", content: question },
      ...(answer ? [{ role: "assistant", content: answer }] : []),
    ]);
    messages.push({ role: "user", content: this.question });
    this.#show(note("Answering…"));
    const started = performance.now();
    let [text, isCut, reply] = ["", false, null];
    for await (reply of complete(this.mode, messages, signal)) {
      const [choice] = reply.choices;
      text += choice?.delta.content ?? "";
      isCut ||= choice?.finish_reason === "length";
      this.#text.replaceChildren(...render(text));
    }
    const seconds = `${((performance.now() - started) / 1000).toFixed(1)}\u00a0s`;
    const turns = earlier.length && count(earlier.length, "earlier turn");
    this.answer = text;
    this.#show(
      !text.trim() && note("The answer is empty."),
      isCut && make("p", "cut", CUT),
      ...evidenceOf(reply, text),
      note(turns, count(reply.usage.prompt_tokens, "prompt token"), seconds),
      !reply.small_talk && feedbackOn(reply.id));
  }

  #show(...elements) {
    this.#below.replaceChildren(...elements.filter(Boolean));
  }
}
