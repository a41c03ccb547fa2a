// Shows stored text without its file's line wraps. Paragraphs, lists, tables and code keep theirs.

import { make } from "./dom.js";

const FENCE = /^\s*(`{3,}|~{3,})[^`]*$/;
const VERBATIM = /^\s*(\||\$ |>>> )|\s\|\s.*\s\|\s|\S\t/;
const INDENTED = /^( {4}|\t)/;
const BULLET = /^\s*([-*+•]|[a-z]\)) /;
const NUMBER = /^\s*(\d+)[.)] /;
const ALONE = /^\s*(#{1,6} |>|!!! |[-=*_]{3,}\s*$)/;
const FIELD = /^[^\s:][^:.]{0,40}: /;
const ENDED = /( {2}|[\\{}])\r?$/;
const UNSPACED = /[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}/;
const NARROWEST_WRAP = 40;
// Takes the place of each character that isn't shown, so that offsets still hold.
const GONE = "\0";

/** Returns the elements that show a text, with the `marks` in it marked. */
export function render(text, marks = []) {
  return elements(text, [0, text.length], marks.map((mark) => spanOf(text, mark)));
}

/** Returns the elements that show only the cited part of a text. */
export function excerpt(text, citation) {
  return elements(text, spanOf(text, citation), []);
}

/** The server's offsets count code points, and a string's count UTF-16 units. */
function spanOf(text, { start, end }) {
  return [start, end].map((offset) => [...text].slice(0, offset).join("").length);
}

function elements(text, [from, to], marks) {
  return blocksOf(text).flatMap(({ kind, start, shown }) => {
    const piece = (a, b) => shown.slice(a - start, b - start).replaceAll(GONE, "");
    const first = Math.max(from, start + shown.match(/^[\r\n]*/)[0].length);
    const last = Math.min(to, start + shown.trimEnd().length);
    if (kind === "fence" || first >= last) return [];
    const inside = marks.flat().filter((offset) => first < offset && offset < last);
    const cuts = [...new Set([first, ...inside, last])].sort((a, b) => a - b);
    const pieces = cuts.slice(1).map((end, n) => {
      const isMarked = marks.some(([a, b]) => a <= cuts[n] && end <= b);
      const parts = kind === "prose" ? withCode(piece(cuts[n], end)) : [piece(cuts[n], end)];
      return isMarked ? make("mark", "", ...parts) : parts;
    });
    return make(kind === "prose" ? "div" : "pre", kind, ...pieces.flat());
  });
}

/** Shows inline code without its backticks, so that a command is copied as it must be typed. */
function withCode(text) {
  const parts = text.split(/(?<!`)`([^`\n]+)`(?!`)/);
  return parts.map((part, n) => (n % 2 ? make("code", "", part) : part));
}

/** Groups the lines by kind. Each block's `shown` is as long as the text that it stands for. */
function blocksOf(text) {
  const blocks = [];
  const numbers = text.split("\n").flatMap((line) => line.match(NUMBER)?.[1] ?? []).map(Number);
  let [start, before] = [0, ""];
  for (const [line, kind] of linesOf(text)) {
    const block = blocks.at(-1);
    const mayWrap = kind === "prose" && !isItem(before, line, numbers);
    if (block?.kind !== kind) {
      blocks.push({ kind, start, shown: line });
    } else if (mayWrap && isWrap(before, line, start === before.length + 1)) {
      const [left, right] = [block.shown.trimEnd(), line.trimStart()];
      const space = UNSPACED.test(left.at(-1) + right[0]) ? GONE : " ";
      block.shown = left.padEnd(block.shown.length, GONE) + space;
      block.shown += right.padStart(line.length, GONE);
    } else {
      block.shown += `\n${line}`;
    }
    [start, before] = [start + line.length + 1, line];
  }
  return blocks;
}

function* linesOf(text) {
  let [fence, kind, before] = ["", "prose", ""];
  for (const line of text.split("\n")) {
    const marker = line.match(FENCE)?.[1];
    if (marker?.startsWith(fence)) {
      [fence, kind] = [fence ? "" : marker, "fence"];
    } else if (fence || VERBATIM.test(line)) {
      kind = "verbatim";
    } else if (line.trim()) {
      const isListed = BULLET.test(line) || NUMBER.test(line);
      const mayBeCode = kind === "verbatim" || (/(^|:)$/.test(before.trim()) && !isListed);
      kind = mayBeCode && INDENTED.test(line) ? "verbatim" : "prose";
    }
    yield [line, kind];
    before = line;
  }
}

/** A number that begins a line may end a wrapped sentence, unless it counts along with others. */
function isItem(before, line, numbers) {
  const number = Number(line.match(NUMBER)?.[1]);
  if (Number.isNaN(number)) return BULLET.test(line);
  return /[.!?:]\s*$/.test(before) || numbers.filter((n) => Math.abs(n - number) <= 1).length > 1;
}

/** A text's first line may be short because the text begins in the middle of a file's line. */
function isWrap(before, line, isFirst) {
  if (!before.trim() || !line.trim() || ENDED.test(before)) return false;
  const both = [before, line];
  if (both.some((each) => ALONE.test(each)) || both.every((each) => FIELD.test(each))) return false;
  if (before.length >= NARROWEST_WRAP) return true;
  const goesOn = /^[\s\p{Ll}]/u.test(line) || UNSPACED.test(before.at(-1) + line[0]);
  return (goesOn || isFirst) && !before.trimEnd().endsWith(":");
}
