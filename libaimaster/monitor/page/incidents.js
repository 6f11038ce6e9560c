// Each incident with its log lines and stacks, and the list of events.

const ACTIONS = {
  restart_job: ["warn", "job restarted"],
  restart_instance: ["warn", "instance restarted"],
  fail_job: ["bad", "job failed"],
  none: ["plain", "not restarted"],
};
const SEVERITIES = { info: "idle", warning: "slow", error: "bad" };
const EVENTS_LISTED = 200;
const GROUPS_SHOWN = 100;
const LIBRARY_FRAME = /-packages\/|\/lib\/python|\.so(\.[\d.]+)?$|:$/;
const EVIDENCE_WAIT_MS = 30000; // a log's lines arrive after their incident

function drawLog(text) {
  return [html("h3", {}, "Last lines of output"), html("pre", { class: "log", tabindex: 0 }, text.trimEnd())];
}

// A group is a line that says who, and then the stack that they share.
function drawGroup(text, incident, open) {
  const [head, ...frames] = text.split("\n");
  const guilty = incident.culprits.some((name) => head.startsWith(`${name} `) || head.startsWith(`${name}:`)) &&
    (incident.culprit_ranks.length !== 1 || !head.includes("(rank ") || new RegExp(`\\(rank ${incident.culprit_ranks[0]}\\b`).test(head));
  return html("details", { class: guilty ? "group bad" : "group", open },
              html("summary", {}, guilty && [pill("bad", "Culprit"), " "], head),
              html("pre", { tabindex: 0 }, frames.map((frame) =>
                html("span", { class: LIBRARY_FRAME.test(frame) && "library" }, frame.slice(2).replace(/\S*-packages\//, "…/"), "\n"))));
}

// stacks.txt has parts titled "== so ==", and blank lines between the groups of a part.
function drawStacks(text, incident) {
  const [before, ...pieces] = text.split(/^== (.*) ==$/m);
  const parts = [];
  for (let i = 0; i < pieces.length; i += 2) {
    const [title, body] = [pieces[i], pieces[i + 1].trim()];
    const main = title === "Main threads";
    const groups = /^ /m.test(body) ? body.split("\n\n") : [];
    parts.push(html("details", { class: "part", open: main || title === "Notes" },
      html("summary", {}, title),
      html("div", { class: "groups" }, groups.slice(0, GROUPS_SHOWN).map((group, at) => drawGroup(group, incident, main && at < 2))),
      groups.length > GROUPS_SHOWN && html("p", { class: "foot" }, "The rest is in the run directory."),
      !groups.length && html("pre", { class: "log" }, body)));
  }
  return [html("h3", {}, "Stacks, grouped"), before.trim() && html("pre", { class: "log" }, before), parts];
}

const EVIDENCE = { "log.txt": drawLog, "stacks.txt": drawStacks };

async function loadEvidence(job, incident, holder, live) {
  const path = `incidents/${incident.incident}/${holder.dataset.name}`;
  let text = job.evidence[path];
  if (text === undefined && live) {
    if (holder.dataset.asked && (holder.dataset.asked === "now" || job.now_ms - incident.time_ms > EVIDENCE_WAIT_MS)) return;
    holder.dataset.asked = "now";
    text = await fetch(path).then((reply) => (reply.ok ? reply.text() : "")).catch(() => "");
    holder.dataset.asked = "before";
  }
  if (text?.trim() && !holder.hasChildNodes()) {
    holder.hidden = false;
    fill(holder, EVIDENCE[holder.dataset.name](text, incident));
    // The error is at a log's end.
    if (holder.dataset.name === "log.txt") holder.lastChild.scrollTop = holder.lastChild.scrollHeight;
  }
}

function factsOf(job, incident) {
  const recovery = job.events.find(({ event, number, instance }) =>
    event === "recovered" && number > incident.number && (!instance || (incident.scope !== "job" && instance === incident.culprits[0])));
  const known = incident.number > job.events[0]?.number && recovery;
  return [
    ["Culprit", culpritsOf(incident) || "The evidence names none"],
    ["Where", incident.location && html("code", {}, incident.location)],
    ["Details", incident.details.split("\n").map((text) => text.trim()).filter((text) => text !== incident.location).join("\n")],
    ["Cause", [words(incident.category) || "unknown", " ", html("span", { class: "faint" }, `(verdict: ${incident.verdict}${incident.fingerprint && `; fingerprint: ${incident.fingerprint}`})`)]],
    ["Action", incident.outcome],
    ["Time", `detected ${incident.detection_ms ? `in ${duration(incident.detection_ms)}` : "at once"}${known ? `, recovered ${duration(Math.max(0, recovery.time_ms - incident.time_ms))} later` : ""}`],
    ["Try", incident.advice],
  ].filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
}

function newIncident(incident) {
  const [tone, action] = ACTIONS[incident.action] ?? ["plain", incident.action];
  return html("details", { class: "incident", id: `incident-${incident.incident}` },
    html("summary", {}, html("span", { class: "number bad" }, incident.incident),
         html("div", {}, html("b", {}, kindOf(incident)), pill(tone, action),
              html("time", { class: "faint" }, moment(incident.time_ms)), html("p", {}, incident.summary))),
    html("div", {}, html("dl", { class: "facts" }),
         Object.keys(EVIDENCE).map((name) => html("div", { "data-name": name, hidden: "" }))));
}

// Elements are kept from one update to the next, and so is what the reader has touched.
function drawIncidents(job, live) {
  for (const incident of job.incidents) {
    let element = $(`incident-${incident.incident}`);
    if (!element) {
      element = newIncident(incident);
      element.open = incident === job.incidents.at(-1);
      element.addEventListener("pointerdown", () => element.classList.add("read"));
      $("incidents").querySelector(".incident[open]:not(.read, :focus-within, :target)")?.removeAttribute("open");
      $("incidents").prepend(element);
    }
    if (element.open) {
      fill(element.querySelector(".facts"), factsOf(job, incident));
      for (const holder of element.querySelectorAll("[data-name]:empty")) loadEvidence(job, incident, holder, live);
    }
  }
  [...$("incidents").children].slice(job.incidents.length).forEach((element) => element.remove());
  const { length } = job.incidents;
  $("incidents").parentElement.hidden = length === 0;
  fill($("incident-count"), length < job.incident_count && `The last ${length} of ${count(job.incident_count)}`);
}

function drawEvents(job) {
  const events = [...job.events, ...job.incidents, ...job.messages].sort((a, b) => b.number - a.number);
  fill($("events"), events.slice(0, EVENTS_LISTED).map((event) =>
    html("li", {}, html("time", {}, moment(event.time_ms)),
         html("span", { class: `dot minor ${SEVERITIES[event.severity]}` }, event.event), html("span", {}, event.text))));
}
