"use strict";

const refreshEvery = 1000, giveUpAfter = 4000, typingPause = 250; // milliseconds
const keysAtFirst = 8, holdersAtFirst = 2, queueAtFirst = 6, longestWaits = 5;

// ---- Text and elements. Data reaches the page only as text nodes, never as markup.

const $ = id => document.getElementById(id);

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// visible spells out characters that would hide, or reorder their neighbours.
const visible = text => text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, c => `\\u{${c.codePointAt(0).toString(16)}}`);
const count = n => n.toLocaleString("en-US");
const several = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
const ago = (time, now) => duration(Math.max(0, new Date(now) - new Date(time)) * 1e6);

function duration(ns) {
  const units = [[86400e9, "d"], [3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
  const [size, unit] = units.find(([size]) => ns >= size) ?? [];
  return size ? `${Number((ns / size).toPrecision(3))} ${unit}` : "0";
}

function clock(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

// patch gives parent these children, but keeps the nodes that it has where it can. So a
// refresh takes away no focus, selection or scroll position. Rows are matched by data-id.
function patch(parent, ...children) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = [...el("div", "", ...children).childNodes].map(wanted => {
    const node = spare.get(identity(wanted))?.shift();
    return node ? update(node, wanted) : wanted;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, i) => {
    if (parent.childNodes[i] !== node) move(parent, node, parent.childNodes[i] ?? null);
  });
}

const identity = node => `${node.nodeName} ${node.className} ${node.dataset?.id}`;

function update(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const {name, value} of wanted.attributes) {
    // The content security policy forbids a style attribute, but not the property.
    if (name === "style") node.style.cssText = value;
    else if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patch(node, ...wanted.childNodes);
  return node;
}

// A browser forgets the focus and scroll position of what is moved.
function move(parent, node, before) {
  const focused = document.activeElement, key = node.querySelector?.(".key"), top = key?.scrollTop;
  parent.insertBefore(node, before);
  if (top) key.scrollTop = top;
  if (node.contains(focused)) focused.focus({preventScroll: true});
}

// say is patch for an element that is hidden while it has nothing to say.
function say(id, ...children) {
  patch($(id), ...children);
  $(id).hidden = !$(id).hasChildNodes();
}

// ---- Parts that several sections have

function trace(id) {
  if (!id) return null;
  const node = el("span", "trace", id);
  node.tabIndex = 0;
  return el("code", "dim", "trace ", node);
}

const process = (name, self) => el("span", self ? "process self" : "process", el("bdi", "", visible(name)), self && el("small", "", " this process"));
const fact = (text, className) => text && el("span", className, text);
const facts = (...all) => el("div", "facts", ...all);
const requestName = request => request.name && el("bdi", "", visible(request.name));

function keyCell(key, ...notes) {
  const link = el("a", "", el("code", "", visible(key)));
  link.href = findLink(visible(key));
  return el("td", "", key ? el("div", "key", link) : el("div", "dim", "key omitted"), ...notes);
}

function figure(label, ...content) {
  const cell = el("td", "n", ...content);
  cell.dataset.label = label;
  return cell;
}

function row(id, ...cells) {
  const node = el("tr", "", ...cells);
  node.dataset.id = id;
  return node;
}

// ---- Health

function drawHealth({backend, taken}) {
  const [word, className] = !backend.available ? ["down", "bad"] : backend.silent_ns ? ["not answering", "warn"] : ["up", "good"];
  patch($("health"), word);
  $("health").className = className;
  patch($("since"), className === "warn" ? `for ${duration(backend.silent_ns)}` : `since ${clock(backend.since)}, for ${ago(backend.since, taken)}`);
  say("last-error", backend.last_error && `Last error, at ${clock(backend.last_error_at)}: ${visible(backend.last_error)}`);
}

// ---- Keys

function localHolder(h, instance) {
  return el("div", "who",
    facts(process(instance, true), el("b", "", duration(h.age_ns)), requestName(h), fact(h.batch && `batch of ${count(h.batch)}`),
      fact(h.shared && "shared"), fact(h.degraded && "degraded", "bad"), fact(h.lost && "lease lost", "bad")),
    trace(h.trace_id),
    // A token is past 2^53, so it comes as a string and stays one.
    h.token !== "0" && el("code", "dim", "token ", h.token));
}

function place(p, note) {
  return el("div", "who",
    facts(process(p.instance, p.self), fact(note, "dim"), fact(p.shared && "shared"),
      fact(p.held && `holds ${several(p.held, "permit")}`), fact(p.wanted && `wants ${count(p.wanted)}`, "dim")),
    trace(p.trace_id));
}

function holderCell(k, instance) {
  const places = k.queue?.places ?? [], waiting = places.filter(p => !p.granted);
  // The store's answer may be a second older than what this process knows of itself.
  const ours = !k.semaphore && k.holders.some(h => !h.shared && !h.lost && !h.degraded);
  const others = places.filter(p => p.granted && !ours && !(p.self && k.held));
  const first = (list, n) => k.exact ? list : list.slice(0, n);
  const local = first(k.holders, holdersAtFirst), remote = first(others, holdersAtFirst), queued = first(waiting, queueAtFirst);
  const more = (n, what) => n > 0 && el("div", "dim", `and ${count(n)} more ${what}`);
  const why = k.queue?.error ? `the store did not say: ${visible(k.queue.error)}` : k.queue?.pending && "asking the store…";
  // A process reports a permit late, and without the limit there is no telling whether it has entered.
  const unsure = k.semaphore && !k.limit;
  const nobody = k.remote ? "another process" : !k.queue || why ? "none in this process" : unsure ? "none reported yet" : "nobody";

  return el("td", "",
    ...local.map(h => localHolder(h, instance)), more(k.held - local.length, "in this process"),
    ...remote.map(p => place(p, !k.semaphore && "holds it")), more(others.length - remote.length, "elsewhere"),
    !local.length && !remote.length && el("div", k.remote ? "" : "dim", nobody),
    why && el("div", "dim", `Other processes: ${why}`),
    ...(k.exact ? queued.map((p, i) => place(p, unsure ? "waits, or has just entered" : `waits, number ${i + 1}`))
      : [queued.length > 0 && facts(fact("then", "dim"), ...queued.map(p => process(p.instance, p.self)))]),
    more(waiting.length - queued.length + (k.queue?.unlisted ?? 0), "in the queue"));
}

function keyRow(k, instance) {
  const permits = k.limit ? `${count(k.held)} of ${count(k.limit)} permits held here` : "semaphore";
  return row(`${k.semaphore} ${k.key}`, keyCell(k.key, k.semaphore && el("div", "dim", permits)), holderCell(k, instance),
    figure("Waiting here", el(k.waiters ? "b" : "span", "", count(k.waiters)), k.longest_wait_ns && el("small", "", `for ${duration(k.longest_wait_ns)}`)),
    figure("Grants", count(k.grants)), figure("Contended", count(k.contended)), figure("Mean hold", k.mean_hold_ns ? duration(k.mean_hold_ns) : "–"));
}

function searchNote({search, keys}) {
  if (!search) return !keys.length && "No key is held or awaited in this process. Type one to ask the store who holds it.";
  if (keys.some(k => k.exact)) return "";
  if (search.error) return `The store did not say who holds this key: ${visible(search.error)}`;
  if (search.pending) return "Asking the store…";
  return `No process holds or waits for exactly this key.${keys.length ? " These keys of this process contain it:" : ""}`;
}

function drawKeys(survey) {
  const {keys, unlisted} = survey, listed = allKeys ? keys : keys.slice(0, keysAtFirst), total = keys.length + unlisted;
  patch($("keys-title"), survey.search ? "Keys found" : "Hottest keys");
  say("search", searchNote(survey));
  patch($("keys"), ...listed.map(k => keyRow(k, survey.instance)));
  $("keys").parentNode.hidden = !keys.length;
  $("listed").hidden = total <= keysAtFirst;
  patch($("listed-count"), `Showing ${count(listed.length)} of ${count(total)} keys.`, allKeys && unlisted > 0 && " Type to find the others.");
  patch($("more"), allKeys ? "Show fewer" : `Show ${unlisted ? "the hottest" : "all"} ${count(keys.length)}`);
}

// ---- Waits

const waited = wait => wait.local_ns + wait.lease_ns;

function bar(wait, scale) {
  const part = (tier, ns) => {
    const node = el("i", wait.error ? "failed" : tier);
    node.style.height = `${100 * ns / scale}%`;
    return node;
  };
  const node = el("div", "", part(wait.batch ? "batch" : "local", wait.local_ns), part("lease", wait.lease_ns));
  node.title = [visible(wait.key), duration(waited(wait)), wait.error, wait.trace_id].filter(Boolean).join("\n");
  return node;
}

function waitRow(w, now) {
  return row(`${w.key} ${w.local_ns} ${w.lease_ns}`, keyCell(w.key),
    el("td", "", el("div", "who", facts(requestName(w), fact(w.batch && "for a batch", "dim"), fact(w.error, "bad")), trace(w.trace_id))),
    figure("Total", duration(waited(w))), figure("Queue", duration(w.local_ns)), figure("Lease", duration(w.lease_ns)),
    figure("Ended", `${ago(w.ended, now)} ago`));
}

function drawWaits({waits, waiters, taken}) {
  say("waiting-now", waiters ? `${several(waiters, "caller is", "callers are")} waiting now. A wait is drawn here once it ends.`
    : !waits.length && "Nobody has waited yet.");
  $("past-waits").hidden = !waits.length;
  if (!waits.length) return;
  const longest = [...waits].sort((a, b) => waited(b) - waited(a)), scale = Math.max(1, waited(longest[0]));
  patch($("chart"), ...waits.map(wait => bar(wait, scale)));
  patch($("scale"), duration(scale));
  patch($("oldest"), `${several(waits.length, "wait")} from the last ${ago(waits[0].ended, taken)}; under load, the longest are kept`);
  patch($("newest"), `newest, ${ago(waits.at(-1).ended, taken)} ago`);
  patch($("waits"), ...longest.slice(0, longestWaits).map(w => waitRow(w, taken)));
}

// ---- Records

const recordStates = {
  absent: ["dim", "There is no record: the key was never used, has expired, or was freed. A retry would run afresh."],
  running: ["warn", "An attempt is at work, and its lease is live. A retry would not run."],
  done: ["good", "The result is stored. A retry gets it again."],
  unknown: ["bad", "The attempt ended without a result, so the work may or may not have been done. Retries are refused until somebody settles it."],
};

function drawRecord({record: r, taken}) {
  if (!r.state) return patch($("record"), r.error ? fact(`The store did not say: ${visible(r.error)}`, "bad") : fact("Asking the store…", "dim"));
  const [className, meaning] = recordStates[r.state];
  patch($("record"), el("div", "who",
    facts(el("b", className, r.state), fact(meaning)),
    facts(fact(r.started && `Began ${ago(r.started, taken)} ago, at ${clock(r.started)}.`),
      fact(r.expires_in_ns && `Kept for another ${duration(r.expires_in_ns)}.`), fact(`As of ${clock(r.asked)}.`, "dim")),
    trace(r.trace_id), r.key && el("code", "dim", "key in spans and logs ", r.key)));
}

// ---- Asking the process

let paused = false, allKeys = false;
let shown, shownAt; // the survey on the page, and when it came
let mustDraw = true; // the next survey was asked for, so it is drawn even while paused

async function load(params, signal) {
  // The address keeps its path and query, but not user:password@, which fetch refuses.
  const url = new URL(location.origin + location.pathname + location.search);
  url.searchParams.set("format", "json");
  const query = new URLSearchParams({find: "", idempotency_key: "", once_key: "", caller: "", ...params});
  const response = await fetch(url, {headers: {"Tierlock-Query": query}, signal: AbortSignal.any([signal, AbortSignal.timeout(giveUpAfter)])});
  if (!response.ok) throw new Error(response.status === 400 ? await response.text() : `HTTP ${response.status}`);
  return response.json();
}

const reason = error => error.name === "TimeoutError" ? `no answer in ${giveUpAfter / 1000} s` : visible(error.message.trim());

// poller returns a function that runs step now, in place of any run before, and again each
// second until it returns false.
function poller(step) {
  let controller;
  return async () => {
    controller?.abort();
    const {signal} = controller = new AbortController();
    while (!signal.aborted && await step(signal)) await new Promise(resolve => setTimeout(resolve, refreshEvery));
  };
}

// Redrawing would take away the trace ID that somebody is about to copy.
const still = () => paused || getSelection().toString() !== "" && !document.activeElement.matches("input");

function draw(survey) {
  shown = survey;
  shownAt = Date.now();
  mustDraw = Boolean(survey.search?.pending);
  document.title = `${visible(survey.instance)} · tierlock ${visible(survey.namespace)}`;
  patch($("namespace"), visible(survey.namespace));
  patch($("instance"), process(survey.instance, true));
  patch($("held"), count(survey.held));
  patch($("waiters"), count(survey.waiters));
  patch($("calls"), count(survey.backend.calls));
  patch($("failures"), count(survey.backend.failures));
  drawHealth(survey);
  drawKeys(survey);
  drawWaits(survey);
  document.querySelector("main").hidden = false;
}

const shownAge = () => `${clock(shown.taken)}, ${duration(Math.ceil((Date.now() - shownAt + 1) / 1000) * 1e9)} ago`;

function drawStatus() {
  patch($("pause"), still() ? "Resume" : "Pause");
  if (!shown) return;
  patch($("taken"), still() ? `Paused at ${shownAge()}` : `Updated ${clock(shown.taken)}`);
  $("taken").className = still() ? "warn" : "dim";
}

// The page asks even while it holds still, to warn of a process or a store that has died.
const refresh = poller(async signal => {
  if (shown && document.hidden) return true;
  let trouble;
  try {
    const survey = await load({find: $("find").value}, signal), {available, since} = survey.backend;
    if (mustDraw || !still()) draw(survey);
    say("outage", !available && `The back end has been down since ${clock(since)}.`);
  } catch (error) {
    if (signal.aborted) return false;
    trouble = `Cannot refresh (${reason(error)}).${shown ? ` What you see is stale: it is from ${shownAge()}.` : ""} Trying again.`;
  }
  say("trouble", trouble);
  document.body.classList.toggle("stale", Boolean(trouble));
  drawStatus();
  return true;
});

// A record may be large, so it is read again only until the store has given a final answer.
let recordQuery;
const lookUp = poller(async signal => {
  if (!recordQuery) return false;
  try {
    const survey = await load(recordQuery, signal);
    drawRecord(survey);
    return !survey.record.state || survey.record.state === "running";
  } catch (error) {
    if (!signal.aborted) patch($("record"), fact(`Cannot look it up (${reason(error)}).`, "bad"));
    return false;
  }
});

// ---- Controls

// What is looked for is in the address, so that Back works and a link can be passed on.
const findLink = text => `#${new URLSearchParams({find: text})}`;
const findInAddress = () => new URLSearchParams(location.hash.slice(1)).get("find") ?? "";

let typing; // the timer that runs while the field is ahead of the address

function find() {
  if (!typing && $("find").value !== findInAddress()) $("find").value = findInAddress();
  mustDraw = true;
  allKeys = false;
  refresh();
}

$("find").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    typing = null;
    location.replace(findLink($("find").value));
  }, typingPause);
});
addEventListener("hashchange", () => {
  find();
  $("find").scrollIntoView({block: "nearest"});
});

// An answer must never stand beside a key that it is not about.
function askFor(query) {
  recordQuery = query;
  patch($("record"), query && fact("Asking the store…", "dim"));
  lookUp();
}
$("lookup").addEventListener("input", () => {
  $("caller").hidden = $("kind").value === "once_key";
  askFor(null);
});
$("lookup").addEventListener("submit", event => {
  event.preventDefault();
  askFor({[$("kind").value]: $("record-key").value, caller: $("caller").value});
});

// A trace ID is selected while it has the focus, ready to be copied.
addEventListener("focusin", ({target}) => target.matches?.(".trace") && getSelection().selectAllChildren(target));
addEventListener("focusout", ({target}) => target.matches?.(".trace") && getSelection().removeAllRanges());
document.addEventListener("selectionchange", drawStatus);
document.addEventListener("visibilitychange", refresh);

$("pause").addEventListener("mousedown", event => event.preventDefault()); // which would end the selection first
$("pause").addEventListener("click", () => {
  paused = !still();
  getSelection().removeAllRanges();
  drawStatus();
});
$("more").addEventListener("click", () => {
  allKeys = !allKeys;
  drawKeys(shown);
});
find();
