// The GPUs of the nodes whose instances the table shows, so that its filter and order hold here too.

const GPU_NODES_SHOWN = 8;

function describeGpu([, index, utilization, used, total, temperature]) {
  const facts = [utilization >= 0 && `${utilization}% busy`, used >= 0 && total > 0 && `${bytes(used)} of ${bytes(total)}`,
                 temperature >= 0 && `${temperature} °C`];
  return `GPU ${index}: ${facts.filter(Boolean).join(", ") || "no reading"}`;
}

function summarizeGpus(gpus) {
  const known = (column) => gpus.map((gpu) => gpu[column]).filter((value) => value >= 0);
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const [utilizations, used, totals, temperatures] = [2, 3, 4, 5].map(known);
  return [
    utilizations.length && `${Math.round(sum(utilizations) / utilizations.length)}% busy`,
    used.length && sum(totals) && `${percent(sum(used) / sum(totals))} of memory`,
    temperatures.length && `up to ${temperatures.reduce((a, b) => Math.max(a, b))} °C`,
  ].filter(Boolean).join(", ");
}

function drawGpus(job, instances) {
  $("gpus").parentElement.hidden = job.gpus.length === 0;
  const byNode = new Map(job.gpu_nodes.map((name) => [name, []]));
  for (const gpu of job.gpus) byNode.get(job.gpu_nodes[gpu[0]]).push(gpu);
  const nodes = new Set();
  for (const { node } of instances) {
    if (byNode.has(node) && nodes.size < GPU_NODES_SHOWN) nodes.add(node);
  }
  const part = nodes.size < byNode.size && ` · showing ${nodes.size} of ${plural(byNode.size, "node")}`;
  fill($("gpu-summary"), [plural(job.gpus.length, "GPU"), summarizeGpus(job.gpus)].filter(Boolean).join(": "), part);
  fill($("gpus"), [...nodes].map((node) => html("div", {},
    html("b", {}, node),
    html("div", { class: "bars" }, byNode.get(node).map((gpu) =>
      html("span", { role: "img", "aria-label": describeGpu(gpu) }, html("i", { style: `height:${Math.max(gpu[2], 0)}%` })))),
    html("p", { class: "faint" }, summarizeGpus(byNode.get(node))))));
}
