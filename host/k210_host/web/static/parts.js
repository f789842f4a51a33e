// Building elements and calling the PC. Text only ever becomes a text node, so a label cannot become markup.
import { nameOf, say } from "./words.js";

const TIMEOUT_MS = 10_000;

export const $ = (id) => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

export const button = (text, onclick, className = "") => make("button", { type: "button", className, onclick }, text);

export function photo(item) {
  if (!item.picture) return make("span", { className: "photo", ariaHidden: true }, item.label ? [...nameOf(item)][0].toUpperCase() : "?");
  return make("img", { className: "photo", src: `api/pictures/${item.picture}`, alt: "", loading: "lazy" });
}

const rows = new WeakMap();

// A row whose data has not changed keeps its element, so that no refresh steals a tap or the focus.
export function fill(list, items, build) {
  const before = rows.get(list) ?? new Map();
  const now = new Map();
  for (const item of items) {
    const key = document.documentElement.lang + JSON.stringify(item);
    now.set(key, before.get(key) ?? build(item));
  }
  rows.set(list, now);
  for (const [key, element] of before) if (!now.has(key)) element.remove();
  [...now.values()].forEach((element, at) => list.children[at] === element || list.insertBefore(element, list.children[at] ?? null));
}

export async function call(path, body) {
  const change = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { ...change, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error(say("noHost"));
  });
  if (response.status === 401) throw new Error(say("noSecret"));
  const answer = await response.json();
  if (!response.ok) throw new Error(say("refused", answer.error));
  if (body) document.dispatchEvent(new Event("changed"));
  return answer;
}

let toastTimer;

export async function act(path, body) {
  try {
    await call(path, body);
  } catch (error) {
    Object.assign($("toast"), { textContent: error.message, hidden: false });
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => ($("toast").hidden = true), 6000);
  }
}
