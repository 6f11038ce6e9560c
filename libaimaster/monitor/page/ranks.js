// A cell for each rank, on a canvas: 100,000 elements would stall the browser.

const STATE_TONES = { Running: "calm", Succeeded: "calm", Failed: "bad", Stopped: "idle", Waiting: "idle", Starting: "idle" };
const MARKS = {
  culprit: { tone: "bad", label: "Culprit" },
  straggler: { tone: "slow", label: "Straggler" },
  silent: { tone: "slow", label: "Silent" },
  earlier: { tone: "bad", label: "Earlier" },
};
const GRID = { height: 250, tallest: 700, reach: 9, largest: 112, margin: 10, rings: 50, listed: 5 };

let cellAt = () => undefined;

// Rows of a multiple of eight keep each node's ranks together.
function layOut(cells, width) {
  if (cells * 64 > width * GRID.height) {
    // Small cells need whole pixels, and a gap for as long as the page can bear the height.
    const size = Math.max(cells * 16 < width * GRID.tallest ? 4 : 2, Math.floor(Math.sqrt((width * GRID.height) / cells)));
    const columns = Math.max(1, Math.floor(width / size / 8)) * 8;
    return { columns, size, rows: Math.ceil(cells / columns) };
  }
  const fitting = Math.sqrt((width * GRID.height) / Math.max(cells, 1));
  const loose = Math.ceil(width / Math.min(GRID.largest, cells > 8 ? fitting : width));
  const columns = loose > 4 ? Math.ceil(loose / 8) * 8 : 4;
  return { columns, size: width / columns, rows: Math.ceil(cells / columns) };
}

function paintCells(pen, job, place, size, colours) {
  const gap = size > 70 ? 6 : size > 14 ? 3 : size > 3.5 ? 1 : 0;
  const snap = (value) => Math.round(value * devicePixelRatio) / devicePixelRatio;
  const family = getComputedStyle(document.body).fontFamily;
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  job.cells.forEach((cell, index) => {
    const [x, y] = place(index);
    const box = [snap(x), snap(y), snap(x + size) - snap(x) - gap, snap(y + size) - snap(y) - gap];
    const tone = cell.mark && cell.mark !== "earlier" ? MARKS[cell.mark].tone : STATE_TONES[cell.state];
    pen.fillStyle = colours[tone];
    if (size <= 14) return pen.fillRect(...box);
    pen.beginPath();
    pen.roundRect(...box, size > 30 ? 6 : 3);
    pen.fill();
    pen.fillStyle = tone === "slow" ? "#1a1f29" : tone === "calm" || tone === "idle" ? colours.ink : colours.card;
    const labels = size > 70 ? [cell.rank === undefined ? cell.instance.name : `rank ${cell.rank}`, cell.step && cell.state !== "Starting" ? `step ${count(cell.step)}` : cell.state.toLowerCase()]
      : size > 24 ? [cell.rank ?? "–"] : [];
    labels.forEach((label, i) => {
      pen.font = `${i ? 400 : 600} ${size > 36 && !i ? 13 : 11}px ${family}`;
      pen.fillText(label, box[0] + box[2] / 2, box[1] + box[3] / 2 + 1 + 18 * (i - (labels.length - 1) / 2), size - 8);
    });
  });
  return gap;
}

// A ring finds one cell among thousands, and does not rely on colour.
function paintRings(pen, job, place, size, gap, colours) {
  for (const cell of job.marked.slice(0, GRID.rings).reverse()) {
    const [x, y] = place(cell.index);
    const side = size - gap;
    pen.beginPath();
    if (size > 14) pen.roundRect(x, y, side, side, size > 30 ? 6 : 3);
    else pen.arc(x + side / 2, y + side / 2, Math.max(GRID.reach, size), 0, 2 * Math.PI);
    pen.setLineDash(cell.mark === "earlier" ? [4, 3] : []);
    pen.lineWidth = 2;
    pen.strokeStyle = colours[MARKS[cell.mark].tone === "slow" ? "warn" : "bad"];
    pen.stroke();
    if (size > 14 || cell.mark === "earlier") continue;
    pen.beginPath();
    pen.arc(x + side / 2, y + side / 2, GRID.reach / 2, 0, 2 * Math.PI);
    pen.fillStyle = colours[MARKS[cell.mark].tone];
    pen.fill();
  }
}

function paintGrid(job) {
  const canvas = $("grid");
  if (!canvas.clientWidth) return;
  const margin = job.cells.length > 400 ? GRID.margin : 1;
  const { columns, size, rows } = layOut(job.cells.length, canvas.clientWidth - 2 * margin);
  const height = Math.ceil(rows * size + 2 * margin);
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const place = (index) => [margin + (index % columns) * size, margin + Math.floor(index / columns) * size];
  cellAt = (x, y) => {
    // Nobody can point at two pixels, so all of a ring stands for its cell.
    const ringed = size < GRID.reach && job.marked.slice(0, GRID.rings).find(({ index }) =>
      Math.hypot(place(index)[0] + size / 2 - x, place(index)[1] + size / 2 - y) <= GRID.reach);
    if (ringed) return ringed;
    const column = Math.floor((x - margin) / size);
    return column >= 0 && column < columns ? job.cells[Math.floor((y - margin) / size) * columns + column] : undefined;
  };
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(["calm", "bad", "idle", "slow", "warn", "ink", "card"].map(
    (name) => [name, style.getPropertyValue(`--${name}`)]));
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  paintRings(pen, job, place, size, paintCells(pen, job, place, size, colours), colours);
}

function whyMarked(cell) {
  if (cell.mark === "silent") return `no progress for ${duration(cell.instance.quietMs)}`;
  return cell.mark === "straggler"
    ? `${cell.slowdown.toFixed(1)} times as slow, costs ${percent(cell.cost)}`
    : `incident ${cell.incident.incident}, ${kindOf(cell.incident).toLowerCase()}`;
}

function describeCell(cell) {
  if (!cell) return undefined;
  const step = cell.step === undefined ? "; no rank has attached" : ` at step ${count(cell.step)}`;
  return `${capital(nameOf(cell))}\n${cell.state}${step}${cell.mark ? `\n${MARKS[cell.mark].label}: ${whyMarked(cell)}` : ""}`;
}

function drawRanks(job) {
  paintGrid(job);
  const states = new Map();
  for (const { state } of job.cells) states.set(state, (states.get(state) ?? 0) + 1);
  fill($("rank-states"), [...states].sort().map(([state, number]) => dot(STATE_TONES[state], `${count(number)} ${state.toLowerCase()}`)));
  const tones = { culprit: "bad", silent: "warn", straggler: "warn", earlier: "plain" };
  const unlisted = job.marked.length - GRID.listed;
  fill($("marked"),
       job.marked.slice(0, GRID.listed).map((cell) =>
         html("li", {}, pill(tones[cell.mark], MARKS[cell.mark].label), html("div", {}, nameOf(cell), " ", html("span", { class: "faint" }, whyMarked(cell))))),
       unlisted > 0 && html("li", { class: "faint" }, `and ${count(unlisted)} more`));
}
