// Elements and formats. Text becomes text nodes and is never parsed: most of it is the job's.

const $ = (id) => document.getElementById(id);

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function html(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Replaces only the children that differ, so that a selection or the focus survives an update.
function fill(parent, ...children) {
  const wanted = [...html("div", {}, ...children).childNodes];
  const present = [...parent.childNodes];
  wanted.forEach((node, i) => {
    if (!present[i]) parent.append(node);
    else if (!present[i].isEqualNode(node)) present[i].replaceWith(node);
  });
  present.slice(wanted.length).forEach((node) => node.remove());
}

const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);
const dot = (tone, text) => html("span", { class: `dot ${tone}` }, text);

// `describe` gets the pointer's place in the element, and returns a text or nothing.
function explainOnHover(element, describe) {
  const tip = $("tip");
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  element.addEventListener("pointermove", (event) => {
    const box = element.getBoundingClientRect();
    tip.textContent = describe(event.clientX - box.left, event.clientY - box.top, event) ?? "";
    tip.hidden = !tip.textContent;
    const right = document.documentElement.clientWidth - tip.offsetWidth - 8;
    tip.style.left = `${Math.max(8, Math.min(event.clientX + 12, right))}px`;
    tip.style.top = `${event.clientY - tip.offsetHeight - 10}px`;
  });
}

const COUNTS = new Intl.NumberFormat("en");
const count = (number) => COUNTS.format(number);
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(share > 0.9 && share < 1 ? 1 : 0)}%`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const words = (name) => name.replaceAll("_", " ");

function duration(ms) {
  if (ms < 999.5) return `${ms < 10 ? Number(ms.toPrecision(2)) : Math.round(ms)} ms`;
  if (ms < 9950) return `${Number((ms / 1000).toFixed(1))} s`;
  const seconds = Math.round(ms / 1000);
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const at = units.findIndex(([size]) => seconds >= size);
  const [size, name] = units[at];
  const rest = units[at + 1] ? Math.floor((seconds % size) / units[at + 1][0]) : 0;
  return `${Math.floor(seconds / size)} ${name}${rest ? ` ${rest} ${units[at + 1][1]}` : ""}`;
}

function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  const value = size / 1024 ** power;
  return `${value.toFixed(value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const [secondOf, minuteOf, dayOf] = [{ ...TIME, second: "2-digit" }, TIME, DAY].map(
  (parts) => new Intl.DateTimeFormat("en", parts).format,
);
const moment = (ms) => `${dayOf(ms)}, ${secondOf(ms)}`;
