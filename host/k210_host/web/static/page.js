// Shows the boards and the pantry, and keeps both fresh.
import { askCount, askName, askToTeach } from "./dialog.js";
import { $, act, button, call, fill, make, photo } from "./parts.js";
import { age, ago, language, nameOf, say, switchLanguage } from "./words.js";

const LIVE_MS = 200;
const PANTRY_MS = 1000;
const FIRST_EVENTS = 10;
const MOST_EVENTS = 500;
const FOODS_WITHOUT_SEARCH = 12;
const OLD_S = 7 * 86400;

let pantry = { stock: [], events: [], unknown: [], foods: [], lessons: [], notes: [] };
let boardNumber = 0;
let eventsWanted = FIRST_EVENTS;

const foodOf = (label) => pantry.foods.find((food) => food.label === label) ?? { label };
const percent = (share) => `${Math.round(100 * share)}%`;
const small = (...parts) => make("small", {}, ...parts);
const words = (first, ...rest) => make("div", { className: "words" }, make("b", { title: first }, first), ...rest);

function showConnection(text, isLive) {
  if ($("connection").textContent !== text) $("connection").textContent = text;
  $("connection").classList.toggle("live", isLive);
  $("camera").classList.toggle("away", !isLive);
}

function box(item) {
  const [left, top, width, height] = item.box.map((share) => `${100 * share}%`);
  const element = make("div", { className: "box" }, make("span", {}, nameOf(item), item.label && ` ${percent(item.score)}`));
  element.classList.toggle("unknown", !item.label);
  element.classList.toggle("high", item.box[1] < 0.12);
  element.classList.toggle("right", item.box[0] > 0.55);
  Object.assign(element.style, { left, top, width, height });
  return element;
}

function guess(item) {
  const bar = make("span", { className: "bar" });
  bar.style.setProperty("--share", percent(item.score));
  const cells = [make("span", { className: "name" }, nameOf(item)), bar, make("span", {}, percent(item.score))];
  return make("li", { className: item.accepted ? "accepted" : "" }, ...cells);
}

function showBoards({ boards }) {
  const board = boards[boardNumber] ?? boards[0];
  const tabs = boards.length > 1 ? boards.map(({ name }, at) => ({ name, at, chosen: at === boardNumber })) : [];
  fill($("boards"), tabs, ({ name, at, chosen }) => Object.assign(button(name, () => (boardNumber = at), "quiet"), { ariaPressed: chosen }));
  showConnection(board.connected ? say("live", board.virtual ? say("virtualBoard") : board.name) : say("noBoard"), board.connected);
  $("caption").textContent = !board.connected ? say("noBoard") : board.mode === "pause" ? say("paused") : "";
  $("camera").style.aspectRatio = board.aspect;
  const source = `api/camera/${boardNumber}?picture=${board.picture}`;
  if (board.picture && $("picture").complete && $("picture").getAttribute("src") !== source) $("picture").src = source;
  $("picture").hidden = !board.picture;
  $("boxes").replaceChildren(...board.items.map(box));
  $("top").replaceChildren(...(board.top.length ? board.top.map(guess) : [say("nothingThere")]));
  for (const choice of $("modes").children) choice.ariaPressed = choice.dataset.mode === board.mode;
  fill($("warnings"), [...new Set([board.warning, ...pantry.notes])].filter(Boolean), (text) => make("p", { className: "notice" }, text));
}

function lessonRow(lesson) {
  const answer = (text, reply, className) => button(say(text), () => act(`lessons/${lesson.id}`, { answer: reply }), className);
  const details = [
    ...lesson.harms.map((harm) => say(harm.photos > 1 ? "harm" : "vagueHarm", nameOf(harm), harm.before, harm.after, harm.photos)),
    lesson.dropped.length && say("dropped", lesson.dropped.map(nameOf)),
  ];
  const warns = ["asking", "taught", "unsent"].includes(lesson.state) && lesson.look_alikes.length;
  const lines = [
    say(lesson.state, lesson.label ? nameOf(lesson) : say("notFood")),
    ...(lesson.state === "asking" ? details : [lesson.error]),
    warns && say("lookAlikes", nameOf(lesson), lesson.look_alikes.map(nameOf)),
  ];
  const isBusy = ["photographing", "learning", "updating"].includes(lesson.state);
  const progress = isBusy && make("progress", lesson.state === "photographing" ? { value: lesson.progress } : {});
  const choices = {
    asking: [answer("doNotTeach", "close"), answer("teachAnyway", "teach")],
    unsent: [answer("update", "update"), answer("close", "close", "quiet")],
    taught: [answer("undoLesson", "undo"), answer("close", "close", "quiet")],
  }[lesson.state] ?? [!isBusy && answer("close", "close", "quiet")];
  const text = make("div", {}, ...lines.filter(Boolean).map((line) => make("p", {}, line)), progress);
  return make("div", { className: `lesson ${lesson.state}` }, text, ...choices);
}

function unknownRow({ events, when }) {
  const pile = make("div", { className: "pile" }, ...events.slice(0, 3).map(photo));
  return make("li", {}, pile, words(say("alike", events.length), small(when)), button(say("nameIt"), () => askName(pantry, events), "primary"));
}

function stockCard(food) {
  const parts = [photo(food), make("b", { title: nameOf(food) }, nameOf(food)), make("span", { className: "count" }, food.count), small(food.note)];
  const card = make("button", { className: "card", onclick: () => askCount(pantry, food) }, ...parts);
  return make("li", { className: food.count <= 0 ? "gone" : food.isOld ? "old" : "" }, card);
}

function eventRow(event) {
  const tag = make("span", { className: `tag ${event.kind}` }, say(event.kind, event.count));
  const reverse = event.undone ? "restore" : "undo";
  return make(
    "li",
    { className: event.undone ? "undone" : "" },
    photo(event),
    words(nameOf(event), small(tag, event.when), event.was && small(say("was", nameOf(foodOf(event.was))))),
    event.kind !== "set" && !(event.undone && event.label) && button(say(event.label ? "change" : "nameIt"), () => askName(pantry, [event]), "quiet"),
    event.kind !== "set" && (!event.undone || event.label) && button(say(reverse), () => act(reverse, { keys: [event.key] }), "quiet"),
  );
}

function showPantry(fresh) {
  pantry = fresh;
  const dated = ({ time, ...event }) => ({ ...foodOf(event.label), ...event, when: ago(pantry.now - time) });
  fill($("lessons"), pantry.lessons, lessonRow);
  $("teach").onclick = () => (pantry.cannot_teach ? act("teach", { label: "-" }) : askToTeach(pantry, boardNumber));

  fill($("unknown"), pantry.unknown.map((group) => ({ events: group.map(dated), when: dated(group[0]).when })), unknownRow);
  $("unknown-section").hidden = !pantry.unknown.length;
  $("unknown-total").textContent = pantry.unknown.flat().length;

  const present = pantry.stock.filter((food) => food.count > 0);
  const sought = $("search").value.trim().toLowerCase();
  const cards = pantry.stock
    .filter((food) => `${food.label} ${food.zh}`.toLowerCase().includes(sought))
    .sort((a, b) => (b.count > 0) - (a.count > 0) || nameOf(a).localeCompare(nameOf(b), language))
    .map(({ since, ...food }) => ({
      ...food,
      isOld: since !== null && pantry.now - since > OLD_S,
      note: food.count <= 0 ? say("noneLeft") : since === null ? "\u00a0" : say("oldest", age(pantry.now - since)),
    }));
  fill($("stock"), cards, stockCard);
  $("stock-total").textContent = present.length ? say("total", present.reduce((sum, food) => sum + food.count, 0), present.length) : "";
  $("search").hidden = pantry.stock.length <= FOODS_WITHOUT_SEARCH && !sought;
  $("no-stock").hidden = pantry.stock.length > 0;

  fill($("events"), pantry.events.map(dated), eventRow);
  $("no-events").hidden = pantry.events.length > 0;
  $("earlier").hidden = pantry.events.length < eventsWanted || eventsWanted >= MOST_EVENTS;
}

function showLanguage() {
  document.documentElement.lang = language === "zh" ? "zh-CN" : "en";
  for (const element of document.querySelectorAll("[data-text]")) element.textContent = say(element.dataset.text);
  for (const element of document.querySelectorAll("[data-hint]")) element.placeholder = element.ariaLabel = say(element.dataset.hint);
}

// A hidden page asks for nothing, so the board stops sending its picture.
function keepFresh(path, show, everyMs) {
  let timer;
  let newest = 0;
  async function refresh() {
    clearTimeout(timer);
    const mine = ++newest;
    try {
      const answer = document.hidden ? null : await call(path());
      if (answer && mine === newest) show(answer);
    } catch (error) {
      showConnection(error.message, false);
    }
    if (mine === newest) timer = setTimeout(refresh, everyMs);
  }
  document.addEventListener("changed", refresh);
  document.addEventListener("visibilitychange", refresh);
  refresh();
}

$("language").onclick = () => {
  switchLanguage();
  showLanguage();
  showPantry(pantry);
};
$("earlier").onclick = () => {
  eventsWanted = Math.min(3 * eventsWanted, MOST_EVENTS);
  document.dispatchEvent(new Event("changed"));
};
$("search").oninput = () => showPantry(pantry);
$("add").onclick = () => askCount(pantry);
for (const choice of $("modes").children) choice.onclick = () => act("mode", { mode: choice.dataset.mode, board: boardNumber });

// The secret is in a cookie by now, and need not stay on the screen.
history.replaceState(null, "", location.pathname);
showLanguage();
keepFresh(() => `live?board=${boardNumber}`, showBoards, LIVE_MS);
keepFresh(() => `pantry?events=${eventsWanted}`, showPantry, PANTRY_MS);
