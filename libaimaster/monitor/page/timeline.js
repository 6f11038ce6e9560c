// Attempts, incidents and steps, over one axis of time.

const PHASES = { starting: "idle", running: "calm", training: "good", stalled: "bad", recovering: "slow" };
const CHART = { left: 62, right: 10, markers: 11, band: 26, lane: 14, plot: 130, lanes: 6 };
const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

let timeAt = () => undefined;

function spansOf(job) {
  return job.spans
    .map(([phase, from], i) => ({ phase, from, to: job.spans[i + 1]?.[1] ?? job.end_ms }))
    .filter((span) => span.phase !== "ended");
}

// The times for which instances restarted alone, those of the latest first.
function outagesOf(job) {
  const outages = new Map();
  for (const { event, scope, instance, time_ms: time } of job.events) {
    const spans = outages.get(instance) ?? [];
    if (event === "restart" && scope === "instance") {
      if (spans.at(-1)?.to === job.end_ms) spans.at(-1).to = time;
      outages.delete(instance);
      outages.set(instance, [...spans, { phase: "recovering", from: time, to: job.end_ms }]);
    } else if (event === "recovered") {
      for (const last of instance ? spans.slice(-1) : [...outages.values()].flat()) last.to = Math.min(last.to, time);
    }
  }
  return [...outages].reverse().slice(0, CHART.lanes);
}

function drawBand(spans, x, y, height) {
  const end = spans.at(-1)?.to;
  // Lost time is drawn last and never too thin to see.
  const order = (span) => Number(span.phase !== "training" && span.phase !== "running");
  return spans.filter((span) => span.to > span.from || span.to === end).sort((a, b) => order(a) - order(b)).map((span) =>
    svg("rect", { class: `span ${PHASES[span.phase]}`, x: x(span.from), y, height,
                  width: Math.max(2, x(span.to) - x(span.from)) }));
}

function drawAttempts(job, x) {
  const restarts = job.events.filter(({ event, scope }) => event === "interrupted" || (event === "restart" && scope === "job"));
  const forgotten = job.job_restarts - restarts.filter(({ event }) => event === "restart").length;
  const starts = restarts.map((restart, i) => [forgotten + i + 1, restart.time_ms]);
  if (!starts.length || starts[0][0] === 1) starts.unshift([0, job.started_ms]);
  return starts.map(([attempt, from], i) => {
    const room = x(starts[i + 1]?.[1] ?? job.end_ms) - x(from);
    return room > 85 && svg("text", { x: x(from) + (attempt ? 14 : 0), y: CHART.markers + 5 }, `attempt ${attempt}`);
  });
}

function drawMarkers(job, x, bottom) {
  return job.incidents.map(({ incident, time_ms: time }) => [
    svg("line", { class: "stem", x1: x(time), x2: x(time), y1: CHART.markers, y2: bottom }),
    svg("a", { href: `#incident-${incident}`, "data-incident": incident },
        svg("circle", { cx: x(time), cy: CHART.markers, r: 10 }),
        svg("text", { x: x(time), y: CHART.markers + 4, "text-anchor": "middle" }, incident)),
  ]);
}

function drawTimeAxis(job, x, y, width) {
  const least = (job.end_ms - job.started_ms) / 1000 / Math.max(2, (width - CHART.left) / 110);
  const tick = 1000 * (TICKS_S.find((size) => size >= least) ?? 86400 * Math.ceil(least / 86400));
  const zone = new Date(job.started_ms).getTimezoneOffset() * 60000;
  const labels = [];
  for (let time = Math.ceil((job.started_ms - zone) / tick) * tick + zone; time <= job.end_ms; time += tick) {
    const format = tick < 60000 ? secondOf : (time - zone) % 86400000 ? minuteOf : dayOf;
    if (x(time) < width - 26) labels.push(svg("text", { x: x(time), y, "text-anchor": "middle" }, format(time)));
  }
  return labels;
}

// A job that resumes at step 90,000 should not be a flat line at the top.
function stepAxis(points) {
  const steps = points.map((point) => point[2]);
  const [least, most] = [Math.min(...steps), Math.max(...steps)];
  const rough = Math.max(1, (most - (least < most / 2 ? 0 : least)) / 4);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const size = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  const low = least < most / 2 ? 0 : Math.floor(least / size) * size;
  return { low, size, ticks: Math.max(1, Math.ceil((most - low) / size)) };
}

function drawSteps(job, x, top, width) {
  const bottom = top + CHART.plot;
  const { low, size, ticks } = stepAxis(job.points);
  const y = (step) => bottom - (CHART.plot * (step - low)) / (size * ticks);
  const label = new Intl.NumberFormat("en", { notation: low + size * ticks < 1e6 ? "standard" : "compact", maximumSignificantDigits: 6 });
  const rules = Array.from({ length: ticks + 1 }, (_, i) => low + i * size).map((step) => [
    svg("line", { class: "rule", x1: CHART.left, x2: width - CHART.right, y1: y(step), y2: y(step) }),
    svg("text", { x: CHART.left - 8, y: y(step) + 4, "text-anchor": "end" }, label.format(step)),
  ]);
  const launches = new Map();
  for (const [time, launch, step] of job.points) {
    if (!launches.has(launch)) launches.set(launch, []);
    launches.get(launch).push([x(time).toFixed(1), y(step).toFixed(1)]);
  }
  const curves = [...launches.values()].map((places) => {
    const path = `M${places[0]}L${places.join("L")}`;
    return [svg("path", { class: "area", d: `${path}V${bottom}H${places[0][0]}Z` }),
            svg("path", { class: "curve", d: path })];
  });
  return [...rules, ...curves].flat();
}

function drawTimeline(job) {
  const width = $("timeline").getBoundingClientRect().width;
  const length = Math.max(job.end_ms - job.started_ms, 1);
  const scale = (width - CHART.left - CHART.right) / length;
  const x = (time) => CHART.left + scale * Math.min(Math.max(time - job.started_ms, 0), length);
  timeAt = (place) => job.started_ms + (place - CHART.left) / scale;

  const spans = spansOf(job);
  const outages = outagesOf(job);
  const name = (text, y) => svg("text", { x: CHART.left - 8, y, "text-anchor": "end" }, text.length > 9 ? `…${text.slice(-8)}` : text);
  const lanes = outages.map(([instance, own], i) => {
    const y = CHART.band + 22 + i * CHART.lane;
    return [name(instance, y + 8), svg("line", { class: "rule", x1: x(0), x2: x(job.end_ms), y1: y + 4, y2: y + 4 }), ...drawBand(own, x, y, 8)];
  });
  const top = CHART.band + 36 + lanes.length * CHART.lane;
  const bottom = job.points.length ? top + CHART.plot : top - 18;
  const shades = spans.filter(({ phase }) => job.points.length && (phase === "stalled" || phase === "recovering")).map((span) =>
    svg("rect", { class: `shade ${PHASES[span.phase]}`, x: x(span.from), width: x(span.to) - x(span.from), y: CHART.band, height: bottom - CHART.band }));
  $("timeline").setAttribute("height", bottom + 22);
  fill($("timeline"), shades, name("job", CHART.band + 12), drawBand(spans, x, CHART.band, 16), lanes,
       job.points.length > 0 && drawSteps(job, x, top, width), drawAttempts(job, x),
       drawTimeAxis(job, x, bottom + 18, width), drawMarkers(job, x, bottom));
  fill($("phases"), Object.entries(PHASES).filter(([phase]) => job.spent_ms[phase] > 0).map(([phase, tone]) =>
    dot(tone, `${capital(phase)} ${duration(job.spent_ms[phase])}`)));
}

function describeTime(job, place, target) {
  const number = Number(target.closest("a")?.dataset.incident);
  const incident = job.incidents.find((each) => each.incident === number);
  if (incident) return `${moment(incident.time_ms)}\n${kindOf(incident)}: ${incident.summary}`;
  const time = timeAt(place);
  const span = spansOf(job).find(({ from, to }) => from <= time && time <= to);
  const point = span?.phase === "training" && job.points.findLast(([at]) => at <= time);
  return span && `${moment(time)}\n${capital(span.phase)} for ${duration(span.to - span.from)}` +
    (point ? `\nStep ${count(point[2])}${point[3] ? `, ${duration(point[3] / 1000)} each` : ""}` : "");
}
