// Renders status.json, and polls it. A hidden tab polls less often, to keep its title true.

import { draw, roundCount, roundTime } from "./chart.js";
import { copy, report } from "./report.js";
import { brief, bytes, count, element, plural, span } from "./text.js";

const REFRESH_MS = 3000;
const HIDDEN_REFRESH_MS = 30_000;
const TIMEOUT_MS = 5000;
const ROWS_A_PAGE = 50;
const PROBLEMS_SHOWN = 4;
const DATABASES_SHOWN = 10;
/** Rates are averaged over a minute of samples. A sink loads about that often, so a shorter window would show spikes. */
const RATE_SAMPLES = 12;

/** The CSS classes that color a state, from best to worst. */
const TONES = ["idle", "good", "busy", "warn", "bad"];
const STATE_TONES = {
  dropped: "idle", streaming: "good", starting: "busy", snapshot: "busy", paused: "busy", waiting: "busy",
  down: "warn", blocked: "warn", degraded: "warn", retrying: "warn", suspended: "warn", stalled: "bad", stopped: "bad",
};
/** The problems that no table or process has a report for, each with its heading and its tone. */
const PROBLEM_KINDS = {
  absent: ["has not reported", "bad"], silent: ["is not running", "bad"], retention: ["is short of retention", "bad"], lag: ["is behind", "warn"],
};
const RETENTION_NAMES = { cdc: "CDC", change_tracking: "Change Tracking", kafka: "Kafka" };

const $ = (id) => document.getElementById(id);
const stateOf = (line) => (line.stalled ? "stalled" : line.state);
const severity = (line) => TONES.indexOf(STATE_TONES[stateOf(line)] ?? "warn");
const isProblem = (line) => severity(line) >= TONES.indexOf("warn");
/** A table that is down or blocked suffers from a problem that is not its own. */
const hasOwnProblem = (line) => isProblem(line) && !["down", "blocked"].includes(stateOf(line));
const isOnHold = (line) => ["paused", "waiting"].includes(line.state);
const most = (items, measure) => items.reduce((best, item) => (best && measure(best) >= measure(item) ? best : item), undefined);
const lagOf = (lines) => most(lines, (line) => line.lag_seconds ?? -1)?.lag_seconds;
const retentionOf = (lines) => most(lines.flatMap((line) => line.retention ?? []), (kept) => -kept.seconds_left);
const title = ({ service }) => (service === "source" ? "Source" : service.replace(/^sink( default$)?/, "Sink"));
const owner = ({ share, pid, host }) => share.shards > 1 && `Shard ${share.shard + 1} of ${share.shards}: process ${pid} on ${host}`;

const GROUPS = {
  All: () => true,
  "Need attention": (row) => row.lines.some(isProblem),
  Snapshots: (row) => row.source?.snapshot,
};
/** The columns of the list of tables. `show` renders a cell, and `rank` is the sort key, highest for the worst row. */
const COLUMNS = [
  { name: "Table", kind: "name", show: (row) => row.name },
  { name: "Source", show: (row) => stateCell(row.source), rank: (row) => row.source && severity(row.source) },
  { name: "Sink", show: (row) => stateCell(row.sink), rank: (row) => row.sink && severity(row.sink) },
  { name: "Lag", kind: "number", show: (row) => span(row.lag), rank: (row) => row.lag },
  { name: "Rows", kind: "number wide", show: (row) => count(row.source?.rows), rank: (row) => row.source?.rows },
  { name: "Events", kind: "number wide", show: (row) => count(row.source?.events), rank: (row) => row.source?.events },
  { name: "Retention left", kind: "number wide", show: (row) => timeLeft(row.retention), rank: (row) => row.retention && -row.retention.seconds_left },
  { name: "Position", kind: "position wide", show: (row) => row.source?.position },
];

const view = { group: "All", column: null, reversed: false, page: 0 };
let status = { services: [], problems: [], history: [] };
/** When the figures were fetched, and whether a later fetch has failed. */
let updated = null;
let isStale = false;
let timer;
let rows = [];
let databases = [];

/** Joins all processes' reports into one row for each table. With several sinks, the row shows the worst state. */
function joinTables(services) {
  const lines = services.flatMap((service) => service.tables.map((line) => ({ ...line, service })));
  return [...Map.groupBy(lines, (line) => line.table)].map(([name, lines]) => {
    const worst = (side) => most(lines.filter((line) => line.service.side === side), severity);
    return { name, lines, source: worst("source"), sink: worst("sink"), lag: lagOf(lines), retention: retentionOf(lines) };
  });
}

/** One line for each database, with problems first. Each source process reports it, and the worst state is shown. */
function joinDatabases(services) {
  const lines = services.flatMap((service) => (service.databases ?? []).map((line) => ({ ...line, service })));
  const join = (own) => ({ ...most(own, severity), lag_seconds: lagOf(own), tables: own.reduce((sum, it) => sum + it.tables, 0) });
  const rank = (line) => (line.state === "dropped" ? TONES.indexOf("busy") : severity(line));
  return [...Map.groupBy(lines, (line) => line.database).values()].map(join)
    .sort((a, b) => rank(b) - rank(a) || (b.lag_seconds ?? 0) - (a.lag_seconds ?? 0) || a.database.localeCompare(b.database));
}

function rates(history) {
  return history.slice(1).map((sample, at) => {
    const [before, ...window] = history.slice(Math.max(0, at + 1 - RATE_SAMPLES), at + 2);
    const rate = (side) => (1000 * window.reduce((sum, one) => sum + one[side].events, 0)) / (sample.ts_ms - before.ts_ms);
    return { ts_ms: sample.ts_ms, source: rate("source"), sink: rate("sink") };
  });
}

/** Replaces only the children that have changed, so that a refresh does not clear text that the user has selected. */
function fill(parent, children) {
  children.forEach((child, at) => {
    const old = parent.children[at];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

const pill = (tone, text) => element("span", { class: `pill state ${tone}` }, text);

function stateCell(line) {
  if (!line) return element("span", { class: "quiet" }, "–");
  const tone = isStale ? "idle" : TONES[severity(line)];
  const state = element("span", { class: `state ${tone}` }, stateOf(line));
  if (owner(line.service)) state.append(element("span", { class: "quiet", title: owner(line.service) }, `\u00a0#${line.service.share.shard + 1}`));
  if (!line.snapshot) return state;
  const { rows, estimate } = line.snapshot;
  const share = rows / Math.max(estimate, 1);
  return element("span", { title: `${count(rows)} of about ${count(estimate)} rows` },
    state, element("progress", { value: share }), element("span", { class: "quiet" }, `${Math.floor(100 * share)}%`));
}

function timeLeft(retention) {
  if (!retention) return span(null);
  const hint = `Kept by ${RETENTION_NAMES[retention.of]}${retention.assumed ? ", if its retention is the default" : ""}`
    + (retention.max_bytes === undefined ? "" : `, or until a partition holds ${retention.max_bytes} bytes`);
  return element("span", { title: hint, class: retention.seconds_left < status.min_retention_seconds ? "toned bad" : "" },
    (retention.assumed ? "~" : "") + span(retention.seconds_left));
}

function serviceCard(service) {
  const { side, tables, log } = service;
  const figure = (name, value) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  const [tone, state] = isStale ? ["idle", "unknown"]
    : !service.running ? ["bad", `not running, last heard ${span(service.seconds_since_report)} ago`]
    : service.trouble ? ["bad", "held up"] : ["good", "running"];
  const reading = tables.flatMap((line) => line.snapshot ?? []);
  const sum = (items, field) => count(items.reduce((total, item) => total + item[field], 0));
  const notes = [
    owner(service),
    reading.length && `Snapshot at ${sum(reading, "rows")} of about ${sum(reading, "estimate")} rows`,
    service.capture_lag_seconds != null && `Capture ${span(service.capture_lag_seconds)} behind`,
    log && `Log ${bytes(log.used_bytes)} of ${bytes(log.size_bytes)}`,
    !reading.length && `${sum(tables, "events")} events since it started`,
  ];
  return element("div", { class: "card" },
    element("div", { class: "title" },
      element("h2", {}, title(service)),
      element("span", { class: "quiet" }, side === "source" ? "SQL Server → Kafka" : "Kafka → target"),
      element("span", { class: `state ${tone}` }, state)),
    element("dl", {},
      figure(side === "source" ? "Lag to Kafka" : "Lag, end to end", span(lagOf(tables))),
      figure("Healthy tables", `${count(tables.filter((line) => !isProblem(line)).length)} of ${count(tables.length)}`),
      figure("Retention left", timeLeft(retentionOf(tables)))),
    element("p", { class: "note" }, notes.filter(Boolean).join(" · ")));
}

function absentCard(side) {
  return element("div", { class: "card quiet" }, `No ${side} has reported yet.`);
}

/** The tone and the words for the pipeline as a whole. */
function judge() {
  const { services, problems } = status;
  const some = (number, noun, [one, many]) => `${plural(number, noun)} ${number === 1 ? one : many}`;
  const named = (...kinds) => {
    const problem = problems.find((it) => kinds.includes(it.kind));
    return problem && [PROBLEM_KINDS[problem.kind][1], `${title(problem)} ${PROBLEM_KINDS[problem.kind][0]}`];
  };
  const troubled = rows.filter((row) => row.lines.some(hasOwnProblem)).length;
  const unwell = databases.filter(hasOwnProblem).length;
  const onHold = rows.filter((row) => row.lines.some(isOnHold)).length;
  const [down, held] = [services.find((it) => !it.running), services.find((it) => it.trouble)];
  return isStale ? ["bad", "This process does not answer"]
    : down ? [down.once ? "warn" : "bad", `${title(down)} is not running`]
    : held ? ["bad", `${title(held)} is held up`]
    : unwell ? ["warn", `${some(unwell, "database", ["needs", "need"])} attention`]
    : troubled ? ["warn", `${some(troubled, "table", ["needs", "need"])} attention`]
    : named("absent", "retention", "lag") ?? (problems.length ? ["warn", "Running, with a warning"]
    : onHold ? ["busy", `${some(onHold, "table", ["is", "are"])} on hold`]
    : !rows.length ? ["busy", "Starting"]
    : services.some((it) => it.side === "sink") ? ["good", "All in order"] : ["busy", "Publishing, with no sink"]);
}

function showSummary() {
  const { services } = status;
  const [tone, verdict] = judge();
  const since = updated?.toLocaleString([], Date.now() - updated < 12 * 3600_000 ? { timeStyle: "medium" } : {});
  const warning = since ? `Stale since ${since}` : "No answer";
  document.title = [isStale ? warning : verdict, status.pipeline, "Tailrace"].filter(Boolean).join(" · ");
  document.querySelector("main").classList.toggle("stale", isStale);
  $("updated").textContent = since ? `Updated ${since}` : "";
  $("stale").hidden = !isStale || !since;
  fill($("stale"), [element("span", {}, `${warning}. The figures below are from then.`)]);
  $("pipeline").textContent = status.pipeline ?? "";
  $("version").textContent = `Tailrace ${status.version ?? ""}`;
  fill($("verdict"), [pill(tone, verdict)]);
  fill($("services"), ["source", "sink"].flatMap((side) => {
    const cards = services.filter((service) => service.side === side).map(serviceCard);
    return cards.length ? cards : [absentCard(side)];
  }));
}

function showCharts() {
  const lags = status.history.map(({ ts_ms, source, sink }) => ({ ts_ms, source: source.lag_seconds, sink: sink.lag_seconds }));
  draw($("lag"), lags, roundTime, span);
  draw($("rate"), rates(status.history), roundCount, brief);
}

/** The first few of `all`, and the first few more of those that a filter has chosen. A filter never hides a problem. */
function firstOf(all, isChosen) {
  return [...new Set([...all.slice(0, PROBLEMS_SHOWN), ...all.filter(isChosen).slice(0, PROBLEMS_SHOWN)])];
}

function showProblems(isNamed) {
  const card = (tone, heading, where, text) => element("div", { class: `card problem ${tone}` },
    element("div", { class: "title" }, element("h2", {}, heading), element("span", { class: `state ${tone}` }, where)),
    ...report(text));
  const general = status.services.flatMap((service) => [
    ...(service.trouble ? [card("bad", title(service), "holds up its tables", service.trouble)] : []),
    ...service.warnings.map((warning) => card("warn", title(service), "warning", warning)),
    ...service.tables.filter((line) => line.state === "blocked" && line.detail).slice(0, 1)
      .map((line) => card("warn", title(service), "holds up its tables", line.detail)),
  ]);
  for (const problem of status.problems.filter((it) => PROBLEM_KINDS[it.kind])) {
    const [where, tone] = PROBLEM_KINDS[problem.kind];
    general.push(card(tone, title(problem), where, problem.summary));
  }
  // A degraded database has its problem in a table, whose card tells of it.
  const unread = databases.filter((line) => hasOwnProblem(line) && line.state !== "degraded");
  const chosen = new Set(namedDatabases());
  general.push(...firstOf(unread, (line) => chosen.has(line)).map((line) => card(TONES[severity(line)], line.database, line.state, line.detail)));
  const hasCard = (line) => hasOwnProblem(line) || (isOnHold(line) && line.detail);
  const lines = rows.flatMap((row) => row.lines.filter(hasCard)).sort((a, b) => severity(b) - severity(a));
  const own = firstOf(lines, (line) => isNamed(line.table)).map((line) => {
    const where = `${stateOf(line)} in the ${line.service.side}${line.pending_ddl ? ", at a schema change" : ""}`;
    return card(TONES[severity(line)], line.table, where, line.detail);
  });
  const more = lines.length - own.length;
  const rest = more ? [element("p", { class: "quiet" }, `And ${count(more)} more. Filter the tables by name to read their reports.`)] : [];
  fill($("problems"), [...general, ...own, ...rest]);
}

function namedDatabases() {
  const typed = $("database-filter").value.trim().toLowerCase();
  return databases.filter((line) => line.database.toLowerCase().includes(typed));
}

function showDatabases() {
  const named = namedDatabases();
  const cell = (kind, content) => element("td", { class: kind }, content);
  $("databases").hidden = !databases.length;
  $("database-counts").textContent =
    [...Map.groupBy(databases, stateOf)].map(([state, lines]) => `${count(lines.length)} ${state}`).join(" · ");
  fill($("database-rows"), named.slice(0, DATABASES_SHOWN).map((line) => element("tr", { title: line.detail ?? "" },
    cell("name", line.database), cell("", stateCell(line)), cell("number", span(line.lag_seconds)), cell("number", count(line.tables)))));
  $("databases-shown").hidden = named.length <= DATABASES_SHOWN;
  $("databases-shown").textContent = `And ${count(named.length - DATABASES_SHOWN)} more. Filter by name to find one.`;
}

function showTables() {
  showDatabases();
  const typed = $("filter").value.trim().toLowerCase();
  const isNamed = (name) => name.toLowerCase().includes(typed);
  const named = rows.filter((row) => isNamed(row.name));
  showProblems(isNamed);
  for (const button of $("groups").children) {
    button.textContent = `${button.value} ${count(named.filter(GROUPS[button.value]).length)}`;
    button.ariaPressed = button.value === view.group;
  }
  COLUMNS.forEach((column, at) => {
    const descending = Boolean(column.rank) !== view.reversed;
    $("head").children[at].ariaSort = column !== view.column ? null : descending ? "descending" : "ascending";
  });

  const measure = view.column ? view.column.rank : (row) => severity(most(row.lines, severity));
  const rank = (row) => measure?.(row) ?? -Number.MAX_VALUE;
  const listed = named.filter(GROUPS[view.group]).sort((a, b) => rank(b) - rank(a) || a.name.localeCompare(b.name));
  if (view.reversed) listed.reverse();
  const lastPage = Math.max(0, Math.ceil(listed.length / ROWS_A_PAGE) - 1);
  view.page = Math.min(view.page, lastPage);
  const first = view.page * ROWS_A_PAGE;
  const shown = listed.slice(first, first + ROWS_A_PAGE);
  fill($("tables"), shown.map((row) =>
    element("tr", {}, ...COLUMNS.map((column) => element("td", { class: column.kind ?? "" }, column.show(row))))));
  $("shown").textContent = shown.length ? `${count(first + 1)}–${count(first + shown.length)} of ${count(listed.length)}` : "No tables";
  $("pager").hidden = shown.length > 0 && lastPage === 0;
  $("previous").disabled = view.page === 0;
  $("next").disabled = view.page === lastPage;
}

/** `null` unless the reply is our status. A proxy can answer with an error or a page of its own, in JSON too. */
async function fetchStatus() {
  const reply = await fetch("status.json", { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  const news = reply?.ok ? await reply.json().catch(() => null) : null;
  return [news?.services, news?.problems, news?.history].every(Array.isArray) ? news : null;
}

async function refresh() {
  const news = await fetchStatus();
  clearTimeout(timer);
  timer = setTimeout(refresh, document.hidden ? HIDDEN_REFRESH_MS : REFRESH_MS);
  isStale = !news;
  if (news) [status, rows, databases, updated] = [news, joinTables(news.services), joinDatabases(news.services), new Date()];
  showSummary();
  showCharts();
  showTables();
}

/** On the control's event, merges `change()` into the view and redraws the list. Returns the control. */
function bind(control, event, change) {
  control.addEventListener(event, () => {
    Object.assign(view, { page: 0 }, change());
    showTables();
  });
  return control;
}

$("groups").append(...Object.keys(GROUPS).map((group) => bind(element("button", { value: group }), "click", () => ({ group }))));
$("head").append(...COLUMNS.map((column) => {
  const sort = () => ({ column, reversed: view.column === column && !view.reversed });
  return element("th", { class: column.kind ?? "" }, bind(element("button", {}, column.name), "click", sort));
}));
$("head").lastElementChild.firstElementChild.disabled = true;
bind($("filter"), "input", () => ({}));
bind($("database-filter"), "input", () => ({}));
bind($("previous"), "click", () => ({ page: view.page - 1 }));
bind($("next"), "click", () => ({ page: view.page + 1 }));
$("problems").addEventListener("click", (event) => copy(event, $("copied")));
document.addEventListener("visibilitychange", refresh);
addEventListener("resize", showCharts);
refresh();
