// A verdict is tied to its tile when the key is pressed, and a tile takes one only once its clip has been seen.
const GLANCE_MS = 400;
const part = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");

let group = opening.group;
let page = { start: 0, tally: [] };
let tiles = [];
let cursor = 0;
let guided = null;
let turning = false;
let saves = Promise.resolve(true);
const undoable = [];

async function ask(path, body) {
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const reply = await fetch(`${path}?token=${opening.token}&listing=${opening.listing}`, options).catch(() => {
    throw new Error("The server does not answer. If it has stopped, start it again as before and carry on here.");
  });
  if (!reply.ok) throw Object.assign(new Error(await reply.text()), { unreadable: reply.status === 422 });
  return reply;
}

function say(message) {
  part("fault").textContent = message;
}

async function play(video, path) {
  const blob = await (await ask(path)).blob();
  if (!video.isConnected) return;
  video.onclick = () => (video.paused ? video.play() : video.pause());
  await new Promise((resolve, reject) => {
    video.onloadeddata = resolve;
    video.onerror = () => reject(Object.assign(new Error("the browser cannot decode it"), { unreadable: true }));
    video.src = URL.createObjectURL(blob);
  });
}

function fill(holder, children) {
  for (const video of holder.querySelectorAll("video")) {
    URL.revokeObjectURL(video.src);
    video.removeAttribute("src");
    video.load();
  }
  holder.replaceChildren(...children);
}

class Tile {
  constructor(clip) {
    Object.assign(this, clip);
    this.element = part("tile").content.firstElementChild.cloneNode(true);
    this.find("h2").textContent = opening.blind ? `Does this show “${clip.label}”?` : clip.label;
    this.find("figcaption").textContent = this.find("figcaption").title = clip.about;
    this.find(".retry").onclick = () => this.load();
    for (const button of this.element.querySelectorAll("button[value]")) {
      onPress(button, () => {
        point(tiles.indexOf(this));
        judge([this], button.value, opening.blind);
      });
    }
    this.watcher = new IntersectionObserver((entries) => this.watch(entries.at(-1).intersectionRatio >= 0.5), {
      threshold: 0.5,
      rootMargin: `-${document.querySelector("header").offsetHeight}px 0px 0px`,
    });
    this.watcher.observe(this.element);
    this.draw();
  }

  find(selector) {
    return this.element.querySelector(selector);
  }

  async load() {
    this.find(".trouble").hidden = true;
    try {
      await play(this.find("video"), `/clip/${this.number}`);
      this.state = "playing";
    } catch (error) {
      this.state = error.unreadable ? "unreadable" : "absent";
      this.find(".trouble span").textContent = `This clip cannot be shown: ${error.message}`;
      this.find(".trouble").hidden = false;
    }
    this.seen = false;
    this.watch(this.onScreen);
  }

  watch(onScreen) {
    this.onScreen = onScreen;
    clearTimeout(this.timer);
    if (onScreen && this.state) this.timer = setTimeout(() => this.draw((this.seen = true)), GLANCE_MS);
    this.draw();
  }

  takes(verdict) {
    if (!this.onScreen) return false;
    if (verdict === "none") return true;
    const isBroken = this.state === "unreadable" && verdict === "reject" && !opening.blind;
    return Boolean(this.seen) && (this.state === "playing" || isBroken);
  }

  draw() {
    const words = opening.blind ? { accept: "You said yes", reject: "You said no" } : { accept: "Accepted", reject: "Rejected" };
    this.element.dataset.verdict = this.verdict;
    this.find(".verdict").textContent = words[this.verdict] ?? "";
    for (const button of this.element.querySelectorAll("button[value]")) button.disabled = !this.takes(button.value);
  }
}

function drawTally() {
  const left = ({ total, accept, reject }) => count(total - accept - reject);
  const own = page.tally[group];
  const judged = opening.blind ? "" : `${count(own.accept)} accepted, ${count(own.reject)} rejected, `;
  part("tally").textContent = `${judged}${left(own)} left`;
  page.tally.forEach((tally, n) => (part("group").options[n].text = `${opening.groups[n]} (${left(tally)} left)`));
}

function drawEnd() {
  const { total, accept, reject } = page.tally[group];
  const left = total - accept - reject;
  part("end").hidden = tiles.length > 0;
  if (left) part("end").textContent = `That was the last clip. ${count(left)} still lack an answer, and F goes to the first.`;
  else if (opening.blind) part("end").textContent = "You have finished the study. Thank you. You can close this page.";
  else part("end").textContent = `All ${count(total)} clips are judged. The next snakemake run trains without the rejected ones.`;
}

async function guide(number) {
  if (number === null || number === guided) return;
  guided = number;
  for (const id of ["class", "definition", "rules", "real"]) fill(part(id), []);
  const { name, profile, real } = await (await ask(`/class/${number}`)).json();
  if (guided !== number) return;
  part("class").textContent = `${name}: ${real ? "real clips" : "no real clip is here"}`;
  part("definition").textContent = profile?.definition ?? "";
  const rules = { "Must show": profile?.must_see, "Must not show": profile?.must_not_see };
  part("rules").textContent = Object.entries(rules)
    .filter(([, list]) => list?.length)
    .map(([title, list]) => `${title}: ${list.join("; ")}`)
    .join("\n");
  const videos = Array.from({ length: real }, () => part("tile").content.querySelector("video").cloneNode());
  fill(part("real"), videos);
  await Promise.all(videos.map((video, n) => play(video, `/real/${number}/${n}`)));
}

function point(index) {
  cursor = index;
  tiles.forEach((tile, n) => tile.element.classList.toggle("current", n === index));
  const tile = tiles[index];
  part("place").textContent = tile ? `${count(page.start + index + 1)} of ${count(page.tally[group].total)}` : "The end";
  if (!tile) return;
  tile.element.scrollIntoView({ block: "nearest" });
  guide(tile.class).catch(() => guided === tile.class && (guided = null));
  if (!opening.blind) ask(`/place/${group}/${tile.number}`, {}).catch(() => {});
}

// Nothing on screen changes until the new page has arrived, and no key counts meanwhile.
async function turn(toGroup, choose) {
  turning = true;
  try {
    const saved = await saves;
    saves = Promise.resolve(true);
    if (!saved) return;
    const position = await choose();
    page = await (await ask(`/list/${toGroup}/${position}`)).json();
    group = toGroup;
    for (const tile of tiles) tile.watcher.disconnect();
    drawTally();
    say("");
    tiles = page.clips.map((clip) => new Tile(clip));
    fill(part("tiles"), tiles.map((tile) => tile.element));
    for (const tile of tiles) tile.load();
    drawEnd();
    point(position - page.start);
  } catch (error) {
    say(error.message);
  } finally {
    part("group").selectedIndex = group;
    turning = false;
  }
}

function go(index) {
  if (tiles[index]) point(index);
  else if (page.start + index >= 0) turn(group, () => Math.min(page.start + index, page.tally[group].total));
}

function goToUnjudged(toGroup) {
  turn(toGroup, async () => (await (await ask(`/list/${toGroup}/0`)).json()).unjudged ?? 0);
}

// Saves run in order. One that fails also stops the turn of the page that waits for it.
function judge(chosen, verdict, advance) {
  if (!chosen[0]) return;
  if (!chosen.every((tile) => tile.takes(verdict))) return say("Not saved, since that clip has not played on screen yet.");
  const index = tiles.indexOf(chosen[0]);
  const place = { group, position: page.start + index };
  const save = (saves = saves.then(async (earlier) => {
    try {
      const before = Object.fromEntries(chosen.map((tile) => [tile.number, tile.verdict]));
      const after = Object.fromEntries(chosen.map((tile) => [tile.number, verdict]));
      page.tally = await (await ask("/verdicts", after)).json();
      if (chosen.some((tile) => tile.verdict !== verdict)) undoable.push({ ...place, before });
      for (const tile of chosen) tile.draw((tile.verdict = verdict));
      drawTally();
      if (earlier) say("");
      return earlier;
    } catch (error) {
      say(`Not saved. ${error.message}`);
      if (earlier) point(index);
      return false;
    }
  }));
  save.then(() => saves === save && !turning && (saves = Promise.resolve(true)));
  if (advance) go(tiles.indexOf(chosen.at(-1)) + 1);
}

async function undo() {
  turning = true;
  await saves;
  turning = false;
  const last = undoable.at(-1);
  if (!last) return say("There is nothing to undo since this page was opened.");
  turn(last.group, async () => {
    await ask("/verdicts", last.before);
    undoable.pop();
    return last.position;
  });
}

const actions = {
  y: () => judge([tiles[cursor]], "accept", true),
  n: () => judge([tiles[cursor]], "reject", true),
  c: () => judge([tiles[cursor]], "none", false),
  a: async () => {
    if (opening.blind) return;
    const seen = tiles.filter((tile) => tile.takes("accept"));
    if (!(await saves)) return; // A clip that was rejected a moment ago is not among the rest.
    const rest = seen.filter((tile) => tile.verdict === "none" && tiles.includes(tile));
    judge(rest, "accept", false);
    const next = tiles.findIndex((tile) => tile.verdict === "none" && !rest.includes(tile));
    if (!turning) go(next < 0 ? tiles.length : next);
  },
  u: undo,
  f: () => goToUnjudged(group),
  arrowleft: () => go(Math.min(cursor, tiles.length) - 1),
  arrowright: () => go(cursor + 1),
  pageup: () => go(-1),
  pagedown: () => go(tiles.length),
};

// The second click of a double click is dropped, and a clicked button gives up the focus so that Space does not press it.
function onPress(button, action) {
  button.onclick = (event) => {
    if (event.detail) button.blur();
    if (event.detail < 2 && !turning) action();
  };
}

addEventListener("keydown", (event) => {
  const action = actions[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target === part("group")) return;
  event.preventDefault();
  if (!event.repeat && !turning) action();
});
for (const button of document.querySelectorAll("button[data-key]")) onPress(button, actions[button.dataset.key]);
part("group").append(...opening.groups.map((name) => new Option(name)));
part("group").onchange = ({ target }) => {
  target.blur();
  if (!turning) goToUnjudged(target.selectedIndex);
};
turn(group, () => opening.position);
