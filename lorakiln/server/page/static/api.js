// Talks to the server, and words each failure so that it says what happened and what to do.

import { $ } from "./dom.js";

const UNREACHABLE = "Can't reach the server. Check that it is running, and try again.";
const BROKEN = "The connection to the server broke off before its reply was complete.";
const FOREIGN = "The reply isn't lorakiln's. If a proxy wants you to sign in, reload the page.";
const NO_KEY = "This server needs an API key. Enter the one that its operator gave you.";
const WRONG_KEY = "The server rejected this API key as wrong. Check it, and enter it again.";
const PREFACES = { 429: "The server is busy", 503: "The server is unavailable for now" };

export class ApiError extends Error {
  constructor(message, code, status) {
    super(message);
    this.code = code;
    this.status = status;
  }

  /** Says that the same request would be refused again, as one that is too long is. */
  get isAboutQuestion() {
    return [400, 413].includes(this.status);
  }

  get isAboutKey() {
    return this.code === "invalid_api_key";
  }
}

export async function get(path, query = {}) {
  const response = await send(`${path}?${new URLSearchParams(query)}`, "application/json");
  return response.json().catch(broken);
}

export async function post(path, body) {
  await send(path, "application/json", body);
}

/** Yields a chat completion's chunks. Aborting hangs up, at which the server stops its work. */
export async function* complete(mode, messages, signal) {
  const streaming = { stream: true, stream_options: { include_usage: true } };
  const body = { model: `lorakiln/${mode}`, messages, citations_in_text: false, ...streaming };
  const response = await send("v1/chat/completions", "text/event-stream", body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read().catch(broken)).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line.trim() === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error.message, chunk.error.code);
      yield chunk;
    }
  }
  broken();
}

async function send(path, type, body, signal) {
  const key = $("key").value.trim();
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, and the server compares them with its key's UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(key));
  if (key) headers.Authorization = `Bearer ${bytes}`;
  const request = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal };
  const response = await fetch(path, request).catch(() => {
    throw new ApiError(UNREACHABLE);
  });
  if (!response.ok) throw await refusal(response, key);
  if (!response.headers.get("Content-Type")?.startsWith(type)) throw new ApiError(FOREIGN);
  return response;
}

async function refusal(response, key) {
  const { status, statusText } = response;
  const error = (await response.json().catch(() => null))?.error;
  if (error?.code === "invalid_api_key") return new ApiError(key ? WRONG_KEY : NO_KEY, error.code);
  if (error?.message) {
    const preface = PREFACES[status] ? `${PREFACES[status]} (${status}): ` : "";
    return new ApiError(preface + error.message, error.code, status);
  }
  const said = `A proxy in front of the server answered ${`${status} ${statusText}`.trim()}.`;
  if (status === 413) return new ApiError("the question is too long for a proxy", null, status);
  if (status === 429) return new ApiError(`${said} It is busy; try again shortly.`);
  if (status >= 500) return new ApiError(`${said} The server may be down or starting; try again.`);
  return new ApiError(`${said} Reload the page, or tell the server's operator.`);
}

function broken() {
  throw new ApiError(BROKEN);
}
