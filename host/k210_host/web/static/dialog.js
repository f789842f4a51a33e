// The one dialog, which asks for a food's name, a count, or both.
import { $, button, call, photo } from "./parts.js";
import { nameOf, say } from "./words.js";

const SUGGESTIONS = 8;

let foods = [];
let onSave;

const folded = (text) => text.normalize("NFC").toLowerCase().replace(/[\s_-]+/g, "");
const namesOf = (food) => [food.label, food.zh].filter(Boolean).map(folded);
const typed = () => ({ label: $("name").value.trim(), zh: $("zh-row").hidden ? "" : $("zh").value.trim() });

// A shared start is enough, so that "bananna" still offers banana.
const resembles = (name, text) => name.includes(text) || name.slice(0, 3) === text.slice(0, 3);

function suggest() {
  const text = folded($("name").value);
  const isNew = !$("name-row").hidden && text && !foods.some((food) => namesOf(food).includes(text));
  const offered = $("name-row").hidden || (text && !isNew) ? [] : foods.filter((food) => namesOf(food).some((name) => resembles(name, text)));
  const choose = (food) => {
    $("name").value = nameOf(food);
    suggest();
  };
  $("suggestions").replaceChildren(...offered.slice(0, SUGGESTIONS).map((food) => button(nameOf(food), () => choose(food))));
  $("zh-row").hidden = !isNew || /\p{Script=Han}/u.test(text);
  $("save").textContent = say($("save").dataset.verb || (isNew ? "saveNew" : "save"));
}

async function send(path, body) {
  $("save").disabled = $("not-food").disabled = true;
  try {
    await call(path, body);
    $("dialog").close();
  } catch (error) {
    Object.assign($("dialog-error"), { textContent: error.message, hidden: false });
  }
  $("save").disabled = $("not-food").disabled = false;
}

function open(known, { title, help = "", pictures = [], asksName = true, count, verb = "", notFood, save }) {
  foods = known;
  onSave = save;
  $("form").reset();
  $("dialog-title").textContent = title;
  $("dialog-help").textContent = help;
  $("dialog-pictures").replaceChildren(...pictures);
  $("name-row").hidden = !($("name").required = asksName);
  $("count-row").hidden = !($("count").required = count !== undefined);
  $("count").value = count ?? "";
  $("save").dataset.verb = verb;
  Object.assign($("not-food"), { hidden: !notFood, onclick: notFood });
  $("dialog-error").hidden = true;
  suggest();
  $("dialog").showModal();
  $(asksName ? "name" : "save").focus();
}

export function askName(pantry, events) {
  const chosen = new Set(events.map((event) => event.key));
  const pictures = events.map((event) => {
    const choice = button(photo(event), () => {
      if (!chosen.has(event.key)) chosen.add(event.key);
      else if (chosen.size > 1) chosen.delete(event.key);
      choice.ariaPressed = chosen.has(event.key);
    });
    return Object.assign(choice, { ariaPressed: true, ariaLabel: nameOf(event) });
  });
  open(pantry.foods, {
    title: say("whatIsThis"),
    help: say(pantry.cannot_teach || !events.some((event) => event.picture) ? "bookHelp" : "nameHelp") + (events.length > 1 ? say("leaveOut") : ""),
    pictures,
    notFood: () => send("not-food", { keys: [...chosen] }),
    save: () => send("name", { keys: [...chosen], ...typed() }),
  });
}

export function askCount(pantry, food) {
  open(pantry.foods, {
    title: food ? say("howMany", nameOf(food)) : say("addByHand"),
    asksName: !food,
    count: food ? Math.max(food.count, 0) : 1,
    save: () => {
      const count = $("count").valueAsNumber;
      return food ? send("count", { label: food.label, count }) : send("count", { ...typed(), count, add: true });
    },
  });
}

export function askToTeach(pantry, board) {
  open(pantry.foods, { title: say("teachNew"), help: say("teachHelp"), verb: "start", save: () => send("teach", { board, ...typed() }) });
}

$("name").oninput = suggest;
$("fewer").onclick = () => $("count").stepDown();
$("more").onclick = () => $("count").stepUp();
$("cancel").onclick = () => $("dialog").close();
$("form").onsubmit = (event) => {
  event.preventDefault();
  onSave();
};
