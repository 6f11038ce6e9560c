// What the coordinator sent, with its rows named and the culprits and stragglers marked.

const KINDS = { failure: "Failure", hang: "Hang", exit_hang: "Exit hang", node_lost: "Node lost" };
const PAUSE_MS = 15000; // with no progress at all
const LULL_MS = 60000; // with some, elsewhere or of another kind

const kindOf = (incident) => KINDS[incident.kind] ?? incident.kind;

// The incidents that the job, or their instance, has not got over.
function openIncidents(job) {
  const recovered = new Map();
  for (const event of job.events) {
    if (event.event === "recovered") recovered.set(event.instance ?? "", event.number);
  }
  // An instance's hang that was left alone may end by itself, and no event tells of that.
  const hasWoken = ({ kind, scope, action, culprits, time_ms: time }) =>
    kind === "hang" && scope === "instance" && action === "none" &&
    job.instances.some(({ name, state, quietMs }) => name === culprits[0] &&
      (state === "Succeeded" || (state === "Running" && job.now_ms - quietMs > time)));
  const isOpen = (incident) => {
    if (hasWoken(incident)) return false;
    const own = incident.scope === "job" ? 0 : recovered.get(incident.culprits[0]);
    return incident.number > Math.max(recovered.get("") ?? 0, own ?? 0);
  };
  const oldest = job.events[0]?.number ?? 0;
  return job.incidents.filter(
    (incident) => isOpen(incident) && (incident.number > oldest || job.status === "Failed"),
  );
}

function markCulprits(job) {
  const byName = new Map(job.incidents.length ? job.instances.map((i) => [i.name, i]) : []);
  const open = new Set(job.open);
  for (const incident of job.incidents) {
    const mark = open.has(incident) ? "culprit" : "earlier";
    for (const instance of incident.culprits.map((name) => byName.get(name)).filter(Boolean)) {
      const named = instance.cells.filter((cell) => incident.culprit_ranks.includes(cell.rank));
      for (const cell of named.length ? named : instance.cells) {
        cell.mark = mark;
        cell.incident = incident;
      }
    }
  }
}

// Longer than a few steps or heartbeats explain.
function isLong(job, silenceMs, leastMs) {
  const usual = Math.min(job.hang_interval_ms / 2, Math.max(leastMs, 5 * job.step_ms));
  return job.phase === "training" && silenceMs > Math.max(3000, usual);
}

// In an Async job the others go on, and so hide one that has stopped.
function markSilent(job) {
  const watched = job.mode === "Async" && !job.ending && !isLong(job, job.now_ms - job.progress_ms, PAUSE_MS);
  job.silent = watched ? job.instances.filter((i) => i.shouldStep && isLong(job, i.quietMs, LULL_MS)) : [];
  job.silent.sort((a, b) => b.quietMs - a.quietMs);
  for (const cell of job.silent.flatMap((instance) => instance.cells)) {
    if (cell.mark !== "culprit") cell.mark = "silent";
  }
}

const URGENCY = { culprit: 3, silent: 2, straggler: 2, earlier: 1 };

function digest(data) {
  const job = { ...data, ended: ["Succeeded", "Failed", "Stopped"].includes(data.status) };
  job.instances = data.instances.map(
    ([name, node, state, attempt, exitCode, sampledMs, cpuMs, memory, shouldStep, quietMs], order) =>
      ({ name, node, state, attempt, exitCode, sampledMs, cpuMs, memory, shouldStep, quietMs, order,
         cells: [], step: -1, urgency: 0 }),
  );
  job.ranks = data.ranks.map(([rank, index, state, step, slowdown, cost]) => {
    const instance = job.instances[index];
    // Until a rank attaches again, its row is that of its last attempt.
    const awaited = state !== "Running" && job.phase === "recovering" && !job.ending && instance.state === "Running";
    const cell = { rank, instance, state: awaited ? "Starting" : state, step, slowdown, cost };
    instance.cells.push(cell);
    instance.step = Math.max(instance.step, step);
    return cell;
  });
  job.ranks.sort((a, b) => a.rank - b.rank);
  // An instance in which no rank has attached stands for itself.
  const bare = job.instances.filter((instance) => !instance.cells.length);
  bare.forEach((instance) => instance.cells.push({ instance, state: instance.state }));
  job.cells = job.ranks.concat(bare.map((instance) => instance.cells[0]));
  job.cells.forEach((cell, index) => (cell.index = index));
  job.step = job.ranks.reduce((most, cell) => Math.max(most, cell.step), 0);
  job.open = job.status === "Succeeded" ? [] : openIncidents(job);
  markCulprits(job);
  job.stragglers = job.ranks.filter((cell) => cell.slowdown && cell.mark !== "culprit");
  job.stragglers.sort((a, b) => b.cost - a.cost).forEach((cell) => (cell.mark = "straggler"));
  job.step_ms = (job.points.at(-1)?.[3] ?? 0) / 1000;
  markSilent(job);
  job.marked = job.cells.filter((cell) => cell.mark);
  job.marked.sort((a, b) => URGENCY[b.mark] - URGENCY[a.mark] || b.cost - a.cost || b.incident?.number - a.incident?.number || 0);
  for (const { instance, mark } of job.marked) {
    instance.urgency = Math.max(instance.urgency, URGENCY[mark]);
  }
  job.end_ms = job.phase === "ended" ? job.spans.at(-1)[1] : job.now_ms;
  return job;
}

function nameOf({ rank, instance }) {
  const where = instance.node ? ` on ${instance.node}` : "";
  return rank === undefined ? instance.name + where : `rank ${rank} (${instance.name}${where})`;
}

function culpritsOf(incident) {
  const { culprits, culprit_ranks: ranks, culprit_nodes: nodes } = incident;
  if (!culprits.length) return "";
  const many = culprits.length >= 100 ? "many instances" : plural(culprits.length, "instance");
  const who = culprits.length > 2 ? many : culprits.join(" and ");
  const rank = ranks.length === 1 ? ` (rank ${ranks[0]})` : "";
  return who + rank + (nodes.length === 1 && nodes[0] ? ` on ${nodes[0]}` : "");
}
