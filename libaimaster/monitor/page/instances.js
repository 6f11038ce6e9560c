// The table of instances: those with a problem first, and only so many rows at a time.

const FIRST_ROWS = 8;
const ROW_HEIGHT = 28;
const MORE_ROWS = 50;
const CPU_WINDOW_MS = 6000; // the agent reads /proc only every two seconds

const table = { extra: 0, sort: undefined, sign: 1, readings: new Map() };

// The cores in use lately or, until the page has watched for long enough, over the whole attempt.
function measureCpu(job) {
  for (const instance of job.instances) {
    const { name, attempt, sampledMs, cpuMs } = instance;
    let reading = table.readings.get(name);
    if (reading?.attempt !== attempt || job.ended) {
      reading = { attempt, sampledMs, cpuMs };
    } else if (sampledMs - reading.sampledMs >= CPU_WINDOW_MS) {
      reading = { attempt, sampledMs, cpuMs, cores: Math.max(0, cpuMs - reading.cpuMs) / (sampledMs - reading.sampledMs) };
    }
    table.readings.set(name, reading);
    instance.cores = reading.cores ?? (sampledMs ? cpuMs / sampledMs : 0);
  }
}

function metered(text, share) {
  return [text, html("span", { class: "meter" }, html("i", { style: `width:${Math.round(100 * share)}%` }))];
}

function stateOf({ state, exitCode }) {
  const tone = state === "Running" || state === "Succeeded" ? "good" : STATE_TONES[state];
  return dot(tone, state === "Failed" && exitCode > 0 ? `Failed (${exitCode})` : state);
}

const COLUMNS = [
  { title: "Instance", key: "order", show: (i) => i.name },
  { title: "Node", key: "node", class: "node minor", show: (i) => i.node },
  { title: "State", key: "state", show: stateOf },
  { title: "Attempt", key: "attempt", class: "right minor", show: (i) => (i.attempt < 0 ? "–" : i.attempt) },
  { title: "Step", key: "step", class: "right", show: (i) => (i.step < 0 ? "–" : count(i.step)) },
  { title: "CPU", key: "cores", class: "right",
    show: (i, most) => (i.memory ? metered(`${Math.round(100 * i.cores)}%`, i.cores / most.cores) : "–") },
  { title: "Memory", key: "memory", class: "right",
    show: (i, most) => (i.memory ? metered(bytes(i.memory), i.memory / most.memory) : "–") },
];

function matching(job) {
  const wanted = $("filter").value.trim().toLowerCase();
  const rank = /^(?:rank\s*)?(\d+)$/.exec(wanted)?.[1];
  if (!wanted) return [...job.instances];
  if (rank && job.ranks.length) return job.instances.filter((i) => i.cells.some((cell) => cell.rank === Number(rank)));
  const exact = job.instances.filter((i) => i.name === wanted || i.node.toLowerCase() === wanted);
  return exact.length ? exact : job.instances.filter((i) => `${i.name}\n${i.node}\n${i.state}`.toLowerCase().includes(wanted));
}

function sortBy(key) {
  const largestFirst = ["attempt", "cores", "memory"].includes(key);
  table.sign = table.sort === key ? -table.sign : largestFirst ? -1 : 1;
  table.sort = key;
}

function drawInstances(job) {
  const { sort, sign } = table;
  // As many as fit beside the grid.
  const room = table.extra + Math.min(Math.max(FIRST_ROWS, Math.floor($("grid").clientHeight / ROW_HEIGHT)), MORE_ROWS);
  const priority = (i) => 2 * i.urgency + Number(i.state === "Failed");
  const rows = matching(job).sort(sort ? (a, b) => sign * ((a[sort] > b[sort]) - (a[sort] < b[sort])) : (a, b) => priority(b) - priority(a));
  const most = { cores: 1, memory: 1 };
  for (const { cores, memory } of job.instances) {
    most.cores = Math.max(most.cores, cores);
    most.memory = Math.max(most.memory, memory);
  }
  fill($("columns"), COLUMNS.map((column) =>
    html("th", { class: column.class, "aria-sort": column.key === sort && (sign > 0 ? "ascending" : "descending") },
         html("button", { "data-key": column.key }, column.title))));
  const nameClass = { [URGENCY.culprit]: "toned bad", [URGENCY.straggler]: "toned warn" };
  fill($("instances"), rows.slice(0, room).map((instance) =>
    html("tr", {}, COLUMNS.map((column, i) =>
      html("td", { class: i ? column.class : nameClass[instance.urgency] }, column.show(instance, most))))));
  drawGpus(job, rows);
  $("more").hidden = rows.length <= room;
  fill($("shown"), rows.length > room ? `${room} of ${count(rows.length)}.` : rows.length ? "" : "No instances.");
}
