// All that the page says, as [English, Chinese]. A function takes what is to be filled in.
const s = (count) => (count === 1 ? "" : "s");

const WORDS = {
  pantry: ["Pantry", "食材库存"],
  otherLanguage: ["中文", "English"],
  modeIn: ["Stock in", "入库"],
  modeOut: ["Take out", "出库"],
  modePause: ["Pause", "暂停"],
  live: [(name) => `${name} is connected`, (name) => `${name}已连接`],
  virtualBoard: ["Virtual board", "虚拟开发板"],
  noBoard: ["Waiting for the board", "正在等待开发板"],
  noHost: ["The PC does not answer", "电脑没有响应"],
  noSecret: ["Open the link that host watch printed", "请打开 host watch 显示的链接"],
  paused: ["Counting is paused", "计数已暂停"],
  topFive: ["Best matches", "最可能的结果"],
  nothingThere: ["Nothing in view", "画面中没有物品"],
  unknown: ["Unknown", "未知物品"],

  needsName: ["Needs a name", "待命名"],
  whatIsThis: ["What is this?", "这是什么？"],
  alike: [(n) => (n === 1 ? "1 item" : `${n} alike`), (n) => (n === 1 ? "1 件" : `${n} 件相似`)],
  nameIt: ["Name it", "命名"],
  inStock: ["In stock", "现有库存"],
  total: [(n, foods) => `${n} item${s(n)}, ${foods} food${s(foods)}`, (n, foods) => `${foods} 种，共 ${n} 件`],
  oldest: [(age) => `oldest ${age}`, (age) => `最久 ${age}`],
  noneLeft: ["none left", "已用完"],
  noStock: ["Nothing yet. Show an item to the camera.", "还没有库存。请把物品放到摄像头前。"],
  search: ["Search", "搜索"],
  addByHand: ["Add by hand", "手动添加"],

  latest: ["Latest", "最近记录"],
  noEvents: ["What goes in and out is listed here.", "入库和出库记录会显示在这里。"],
  earlier: ["Show earlier", "显示更早的记录"],
  in: ["In", "入库"],
  out: ["Out", "出库"],
  set: [(n) => `Set to ${n}`, (n) => `设为 ${n}`],
  was: [(name) => `was ${name}`, (name) => `原为${name}`],
  undo: ["Undo", "撤销"],
  restore: ["Restore", "恢复"],
  change: ["Change", "更正"],

  justNow: ["just now", "刚刚"],
  ago: [(age) => `${age} ago`, (age) => `${age}前`],
  underMinute: ["< 1 min", "< 1 分钟"],
  minutes: [(n) => `${n} min`, (n) => `${n} 分钟`],
  hours: [(n) => `${n} h`, (n) => `${n} 小时`],
  days: [(n) => `${n} day${s(n)}`, (n) => `${n} 天`],

  name: ["Name", "名称"],
  chineseName: ["Chinese name (optional)", "中文名称（上面已填中文则可留空）"],
  nameHelp: ["It is booked under this name, and the board learns it.", "将按此名称记账，开发板也会学会它。"],
  bookHelp: ["It is booked under this name.", "将按此名称记账。"],
  leaveOut: [" Tap a picture to leave it out.", "点按图片可将其排除。"],
  notFood: ["Not a food", "不是食材"],
  cancel: ["Cancel", "取消"],
  save: ["Save", "保存"],
  saveNew: ["Save as a new food", "保存为新食材"],
  howMany: [(name) => `How many: ${name}`, (name) => `${name}的数量`],
  count: ["Count", "数量"],
  fewer: ["One fewer", "减一"],
  more: ["One more", "加一"],

  teachNew: ["Teach a new food", "教它认识新食材"],
  teachHelp: [
    "Press the button, then put one in front of the camera, by itself. Turn it and move it about. Counting pauses meanwhile.",
    "按下按钮后，只放一件在摄像头前，并转动、移动它。拍照期间暂停计数。",
  ],
  start: ["Take the photos", "开始拍照"],
  photographing: [(name) => `Photographing ${name}. Turn it and move it about.`, (name) => `正在拍摄${name}，请转动并移动它。`],
  learning: [(name) => `Learning ${name}…`, (name) => `正在学习${name}…`],
  updating: [() => "Updating the board…", () => "正在更新开发板…"],
  taught: [(name) => `The board has learnt: ${name}`, (name) => `开发板已学会：${name}`],
  undone: [(name) => `The lesson was taken back: ${name}`, (name) => `已撤销学习：${name}`],
  failed: [(name) => `The board could not be taught: ${name}`, (name) => `学习失败：${name}`],
  unsent: ["The model on the board is not the latest that you taught.", "开发板上的模型不是你最近教的那个。"],
  update: ["Update the board", "更新开发板"],
  asking: [(name) => `Learning ${name} has a cost`, (name) => `学习${name}会影响其他食材`],
  harm: [
    (name, before, after, photos) => `${name}: ${after} of its ${photos} photos would be recognised, down from ${before}.`,
    (name, before, after, photos) => `${name}：${photos} 张照片中能认出的将从 ${before} 张降到 ${after} 张。`,
  ],
  vagueHarm: [(name) => `The board would recognise ${name} less often.`, (name) => `开发板认出${name}的次数会变少。`],
  dropped: [
    (names) => `The board would forget ${names.join(", ")}, until you name ${names.length > 1 ? "them" : "it"} again.`,
    (names) => `开发板会忘记${names.join("、")}，直到你重新命名。`,
  ],
  lookAlikes: [
    (name, names) => `These may be taken for ${name}, unless you teach them too: ${names.join(", ")}.`,
    (name, names) => `${names.join("、")}可能会被认成${name}，除非也教给开发板。`,
  ],
  teachAnyway: ["Teach it anyway", "仍然学习"],
  doNotTeach: ["Don't teach", "不学习"],
  undoLesson: ["Undo the lesson", "撤销学习"],
  close: ["Close", "关闭"],
  refused: [(why) => why, (why) => `操作未完成：${why}`],
};

export let language = localStorage.language ?? (navigator.language.startsWith("zh") ? "zh" : "en");

export function switchLanguage() {
  language = localStorage.language = language === "zh" ? "en" : "zh";
}

export function say(key, ...values) {
  const words = WORDS[key][language === "zh" ? 1 : 0];
  return typeof words === "function" ? words(...values) : words;
}

export const nameOf = (food) => (language === "zh" && food.zh) || (food.label ?? say("unknown"));

export function age(seconds) {
  if (seconds < 60) return say("underMinute");
  if (seconds < 3600) return say("minutes", Math.floor(seconds / 60));
  return seconds < 86400 ? say("hours", Math.floor(seconds / 3600)) : say("days", Math.floor(seconds / 86400));
}

export const ago = (seconds) => (seconds < 60 ? say("justNow") : say("ago", age(seconds)));
