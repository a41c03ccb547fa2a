// Keeps the turns. Modes are asked one after another, so that each one's seconds are its own.

import { Card } from "./card.js";
import { $, make } from "./dom.js";

const REMEMBERED_TURNS = 20;

export class Conversation {
  #cards = [];
  #waiting = [];
  #running = false;
  #stopper = new AbortController();
  #onChange;
  #onLocked;

  /** `onChange` is called when work begins or ends, and `onLocked` when the key is refused. */
  constructor(onChange, onLocked) {
    this.#onChange = onChange;
    this.#onLocked = onLocked;
  }

  get isBusy() {
    return this.#running;
  }

  get isEmpty() {
    return !this.#cards.length;
  }

  /** Begins a turn, and stops what is left of the last one. */
  ask(question, modes) {
    this.stop();
    const cards = modes.map((mode) => new Card(mode, question, (card) => this.#enqueue([card])));
    const row = make("div", "cards", ...cards.map((card) => card.element));
    $("turns").append(make("section", "turn", make("p", "asked", question), row));
    this.#cards.push(...cards);
    this.#enqueue(cards);
    row.parentElement.scrollIntoView();
  }

  stop() {
    this.#stopper.abort();
    this.#stopper = new AbortController();
  }

  clear() {
    this.stop();
    this.#cards = [];
    $("turns").replaceChildren();
    this.#onChange();
  }

  async #enqueue(cards) {
    for (const card of cards) {
      card.wait();
      this.#waiting.push([card, this.#stopper.signal]);
    }
    if (this.#running) return;
    this.#running = true;
    this.#onChange();
    while (this.#waiting.length) await this.#run(...this.#waiting.shift());
    this.#running = false;
    this.#onChange();
  }

  async #run(card, signal) {
    const before = this.#cards.slice(0, this.#cards.indexOf(card));
    const own = before.filter((each) => each.mode === card.mode && each.answer?.trim());
    const error = await card.ask(own.slice(-REMEMBERED_TURNS), signal);
    if (error?.isAboutKey) this.#takeBack(card, error);
  }

  /** Every mode would meet the same refusal, so a turn that has no answer yet is withdrawn. */
  #takeBack(card, error) {
    this.stop();
    const turn = card.element.closest(".turn");
    const cards = this.#cards.filter((each) => turn.contains(each.element));
    if (cards.every((each) => each.answer === null)) {
      turn.remove();
      this.#cards = this.#cards.filter((each) => !cards.includes(each));
      $("question").value ||= card.question;
    }
    this.#onLocked(error);
  }
}
