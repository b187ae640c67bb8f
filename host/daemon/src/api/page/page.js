// Draws /status, /timeline and /jobs every second. Data from the daemon is always inserted as text, never as
// HTML.
"use strict";

const GROUPS = [
  ["request", /^(decode|check)$/, "#9a9a9a"],
  ["witness", /^(witness|await_witness)$/, "#e69f00"],
  ["transfer", /^(upload|key_upload|stream)$/, "#cc79a7"],
  ["matrices, NTT", /^(matrices|ntt)$/, "#56b4e9"],
  ["MSM over H", /^msm_h$/, "#0072b2"],
  ["verify", /^(verify|pack)$/, "#d55e00"],
  ["other device work", /./, "#009e73"],
];
const LONGEST_WINDOW_US = 120e6;

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const state = (word, title = "") => element("span", { className: word, title }, word);

function size(bytes) {
  const unit = bytes >= 2 ** 30 ? ["GiB", 2 ** 30] : ["MiB", 2 ** 20];
  return `${(bytes / unit[1]).toFixed(1)} ${unit[0]}`;
}

function duration(ms) {
  const [name, unit] = [["d", 864e5], ["h", 36e5], ["min", 6e4]].find(([, unit]) => ms >= 2 * unit) ?? ["s", 1e3];
  return `${(ms / unit).toFixed(1)} ${name}`;
}

function fill(id, headings, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = rows.length ? rows : [["none", ...headings.slice(1).fill("")]];
  byId(id).replaceChildren(row("th", headings), ...body.map((cells) => row("td", cells)));
}

function showHealth(word) {
  Object.assign(byId("health"), { className: word, textContent: word });
}

function showStatus({ version, uptime_ms, healthy, stopping, draining, ready, refused_reload, unprepared_keys, kinds, backend, devices, keys, queues, memory }) {
  showHealth(stopping ? "stopping" : healthy && ready ? "healthy" : "unhealthy");
  byId("summary").textContent = `${version}, up ${duration(uptime_ms)}, on ${backend.name} ${backend.version}`;
  byId("notice").textContent = [
    draining && "Drained: only PoSts are taken, and other jobs wait.",
    refused_reload && `The last reload was refused: ${refused_reload}.`,
    backend.rollback_reason && `Rolled back from ${backend.rollback_reason}.`,
    ...unprepared_keys.map((circuit) => `The ${circuit} key is not prepared.`),
    backend.fallback_reason && `The last good copy serves, since the backend cannot start: ${backend.fallback_reason}`,
    ...kinds.filter((kind) => kind.served && kind.reason && !kind.untried).map((kind) => `${kind.kind}: ${kind.reason}.`),
  ].filter(Boolean).join(" ");
  const readiness = ({ served, ready, untried, reason }) => state(untried ? "untried" : ready ? "ready" : served ? "unready" : "unserved", reason);
  fill("devices", ["Device", "Condition", "Memory held", "Job", "Partitions", "Restarts", "Last fault"], devices.map((device) => [
    `${device.ordinal} ${device.name}` + (device.reserved_for.length ? `, for ${device.reserved_for.join(", ")}` : ""),
    state(device.condition),
    device.memory_bytes ? `${size(device.held_bytes)} of ${size(device.memory_bytes)}` : "",
    device.job_id, device.proofs, device.restarts, device.trouble,
  ]));
  fill("queues", ["Kind", "State", "Held", "Pending", "Running", "Completed", "Failed"],
    queues.map((queue, index) => [queue.kind, readiness(kinds[index]), queue.held, queue.pending, queue.running, queue.completed, queue.failed]));
  fill("keys", ["Circuit", "Place", "Size", "Jobs"], keys.map((key) => [key.circuit, key.place, size(key.bytes), key.users]));
  const used = memory.key_bytes + memory.witness_bytes + memory.request_bytes;
  byId("memory").textContent = `${size(used)} of a budget of ${size(memory.budget_bytes)} is in use.`;
}

function showTimeline({ now_us, jobs }) {
  // While nothing runs, the picture stands still at the last job's end.
  const endOf = (job) => (job.total_ms === null ? now_us : job.accepted_us + 1e3 * job.total_ms);
  const end = Math.max(0, ...jobs.map(endOf));
  const start = Math.max(end - LONGEST_WINDOW_US, Math.min(end - 1e5, ...jobs.map((job) => job.accepted_us)));
  const bar = (className, from, to, title, colour = "") => {
    const made = element("i", { className, title });
    const percent = (us) => `${(100 * us) / (end - start)}%`;
    Object.assign(made.style, { left: percent(Math.max(0, from - start)), width: percent(to - Math.max(from, start)), background: colour });
    return to > start ? [made] : [];
  };
  const phase = ({ phase, start_us, us, device }) =>
    bar(device === null ? "" : "device", start_us, start_us + us, `${phase}: ${(us / 1e3).toFixed(1)} ms`, GROUPS.find(([, names]) => names.test(phase))[2]);
  fill("jobs", ["Job", "Request id", "Kind", "State", "Time", `Phases, over ${duration((end - start) / 1e3)}`], jobs.map((job) => [
    job.id, element("span", { title: job.request_id }, job.request_id), job.kind, state(job.state, job.error ?? ""),
    duration((endOf(job) - job.accepted_us) / 1e3),
    element("div", { className: "track" }, ...bar("life", job.accepted_us, endOf(job), "waiting"), ...job.phases.toSorted((a, b) => b.us - a.us).flatMap(phase)),
  ]));
}

// The latest jobs, and the latest failures however old they are.
function showHistory({ jobs, failed, warning }) {
  const all = [...jobs, ...failed.filter((job) => !jobs.some((other) => other.id === job.id))];
  fill("history", ["Job", "Accepted", "Request id", "Circuit", "State", "Time", warning || "Cause"], all.map((job) => [
    job.id, new Date(job.accepted_unix_ms).toISOString().slice(0, 19).replace("T", " ") + " UTC", job.request_id, job.circuit || job.kind,
    state(job.state), duration(job.total_ms), job.error.slice(0, 500) || (job.waiting_for && `waits for ${job.waiting_for}`),
  ]));
}

async function refresh() {
  try {
    const [status, timeline, history] = await Promise.all(["status", "timeline", "jobs"].map(async (path) => (await fetch(path)).json()));
    showStatus(status);
    showTimeline(timeline);
    showHistory(history);
  } catch {
    showHealth("unreachable");
  }
  setTimeout(refresh, 1000);
}

for (const [name, , colour] of GROUPS) {
  const swatch = element("i");
  swatch.style.background = colour;
  byId("legend").append(swatch, name);
}
refresh();
