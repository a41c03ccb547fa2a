// Connects the page's controls.

import { Conversation } from "./conversation.js";
import { $ } from "./dom.js";
import { showStore } from "./store.js";

const conversation = new Conversation(showControls, lock);

function ask(question) {
  const modes = [...$("modes").querySelectorAll(":checked")].map((box) => box.value);
  $("problem").textContent = modes.length ? "" : "Choose at least one mode.";
  if (!modes.length) return;
  if ($("question").value === question) $("question").value = "";
  $("question").focus();
  conversation.ask(question, modes);
  lookAtStore();
}

function showControls() {
  const focused = document.activeElement;
  $("stop").hidden = !conversation.isBusy;
  $("restart").hidden = conversation.isEmpty;
  $("welcome").hidden = !conversation.isEmpty;
  if (focused.hidden) $("question").focus();
}

function lock(error) {
  $("lock").hidden = false;
  $("refusal").textContent = error.message;
  $("key").focus();
}

/** Brings the store's description up to date, which also tries the key. */
async function lookAtStore() {
  try {
    await showStore(ask);
  } catch (error) {
    if (error.isAboutKey) lock(error);
    else if (conversation.isEmpty) $("problem").textContent = error.message;
    return;
  }
  if ($("lock").contains(document.activeElement)) $("question").focus();
  $("lock").hidden = true;
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  ask($("question").value);
};
$("lock").onsubmit = (event) => {
  event.preventDefault();
  $("problem").textContent = "";
  lookAtStore();
};
$("stop").onclick = () => conversation.stop();
$("restart").onclick = () => {
  conversation.clear();
  lookAtStore();
};
lookAtStore();
