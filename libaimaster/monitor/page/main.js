// Draws the data that came with the page, and then whatever the coordinator sends.

const RETRY_MS = 1000;
const FETCH_TIMEOUT_MS = 30000;

let shown;
let lost = false;

// A page that was saved has nobody to ask.
const isLive = () => shown.live && location.protocol !== "file:";

function draw() {
  const job = shown;
  const connection = lost ? dot("bad", "Disconnected") : isLive() ? dot("good", "Live") : `As of ${moment(job.now_ms)}`;
  document.body.classList.toggle("stale", lost && !job.ended);
  fill($("run-dir"), job.id && `job ${job.id} · `, job.run_dir);
  fill($("connection"), connection);
  fill($("footer"), `aimaster ${job.version} · ${job.mode} job · times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`,
       isLive() && ["metrics", "api/v1/job"].map((path) => html("a", { href: path }, `/${path}`)));
  drawSummary(job, lost);
  drawTimeline(job);
  $("members").hidden = job.instances.length === 0;
  drawRanks(job);
  drawInstances(job);
  drawIncidents(job, isLive() && !lost);
  drawEvents(job);
}

function show(data) {
  // The same address may serve another job by now.
  if (shown && shown.started_ms !== data.started_ms) fill($("incidents"));
  shown = digest(data);
  measureCpu(shown);
  draw();
}

// The coordinator sets the pace. A request is always waiting there, so that the job's end is seen.
async function follow() {
  const ask = () => fetch("page.json", { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) })
    .then((reply) => (reply.ok ? reply.json() : undefined)).catch(() => undefined);
  for (let next = ask(); next; ) {
    const data = await next;
    lost = !data;
    if (data) {
      next = data.live && ask();
      show(data);
    } else {
      draw();
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
      next = ask();
    }
  }
}

function openIncident(hash) {
  const element = /^#incident-\d+$/.test(hash) && $(hash.slice(1));
  if (element) element.open = true;
}

function filterBy(text) {
  $("filter").value = text;
  table.extra = 0;
  drawInstances(shown);
}

show(JSON.parse($("data").textContent));
openIncident(location.hash);
explainOnHover($("timeline"), (x, y, event) => describeTime(shown, x, event.target));
explainOnHover($("grid"), (x, y) => describeCell(cellAt(x, y)));
explainOnHover($("gpus"), (x, y, event) => event.target.closest("[aria-label]")?.getAttribute("aria-label"));
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
document.addEventListener("click", (event) => openIncident(event.target.closest("a")?.getAttribute("href")));
$("incidents").addEventListener("toggle", () => drawIncidents(shown, isLive() && !lost), true);
$("filter").addEventListener("input", () => filterBy($("filter").value));
$("grid").addEventListener("click", (event) => filterBy(cellAt(event.offsetX, event.offsetY)?.instance.name ?? ""));
$("columns").addEventListener("click", (event) => {
  if (event.target.dataset.key) sortBy(event.target.dataset.key);
  drawInstances(shown);
});
$("more").addEventListener("click", () => {
  table.extra += MORE_ROWS;
  drawInstances(shown);
});
if (isLive()) follow();
