// Keeps the turns. Modes are asked one after another, so that each one's seconds are its own.

import { Card } from "./card.js";
import { $, make } from "./dom.js";

const REMEMBERED_TURNS = 20;

export class Conversation {
  #turns = [];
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
    return !this.#turns.length;
  }

  /** Begins a turn. It waits for the earlier ones, whose answers it may refer to. */
  ask(question, modes) {
    const cards = modes.map((mode) => new Card(mode, question, (card) => this.#enqueue([card])));
    const row = make("div", "cards", ...cards.map((card) => card.element));
    const element = make("section", "turn", make("p", "asked", question), row);
    $("turns").append(element);
    this.#turns.push({ question, cards, element });
    this.#enqueue(cards);
    element.scrollIntoView();
  }

  stop() {
    this.#stopper.abort();
    this.#stopper = new AbortController();
  }

  clear() {
    this.stop();
    this.#turns = [];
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
    const turn = this.#turns.find(({ cards }) => cards.includes(card));
    if (!turn) return;
    await card.ask(this.#before(turn, card.mode), signal);
    if (card.error?.isAboutKey) {
      this.stop(); // every mode would meet the same refusal
      if (!isAnswered(turn)) this.#takeBack(turn);
      this.#onLocked(card.error);
    } else if (card.error?.isAboutQuestion) {
      $("question").value ||= turn.question;
      const isRefused = turn.cards.every((each) => each.error?.isAboutQuestion);
      if (isRefused && this.#takeBack(turn)) {
        $("problem").textContent = `Not answered: ${turn.cards[0].error.message}.`;
      }
    }
  }

  /** Returns the earlier questions that any mode answered, with this mode's answers. */
  #before(turn, mode) {
    const earlier = this.#turns.slice(0, this.#turns.indexOf(turn)).filter(isAnswered);
    return earlier.slice(-REMEMBERED_TURNS).map(({ question, cards }) => {
      return { question, answer: cards.find((card) => card.mode === mode)?.answer?.trim() };
    });
  }

  /** Moves a turn's question back into the box, unless the user has begun another one there. */
  #takeBack(turn) {
    if (($("question").value ||= turn.question) !== turn.question) return false;
    turn.element.remove();
    this.#turns = this.#turns.filter((each) => each !== turn);
    return true;
  }
}

function isAnswered({ cards }) {
  return cards.some((card) => card.answer !== null);
}
