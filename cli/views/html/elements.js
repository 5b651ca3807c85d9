// Builds elements. Text only ever becomes text nodes, so a name cannot turn into markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const remark = (...text) => html("p", { class: "faint" }, text);
const section = (id, title, ...content) => html("section", { id }, html("h2", {}, title), content);
const listed = (...facts) => facts.filter(Boolean).join(", ");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const most = (values) => values.reduce((top, value) => Math.max(top, value), 0);
const number = (value) => (value == null ? "-" : (Math.round(value) || 0).toLocaleString("en"));
const withBasis = ({ name, basis }) => (basis === "measured" ? name : `${name} (${basis})`);

function duration(ns, digits = 4) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["\u00b5s", 1e3]].find(
    ([, size]) => Math.abs(ns) >= size,
  ) ?? ["ns", 1];
  return `${Number((ns / size).toPrecision(digits))} ${unit}`;
}

// Columns align right, except the first and those whose header starts with "<".
function table(headers, rows) {
  const side = (i) => ({ class: i === 0 || headers[i].startsWith("<") ? "left" : "" });
  const head = headers.map((header, i) => html("th", side(i), header.replace(/^</, "")));
  const body = rows.map((row) => html("tr", {}, row.map((cell, i) => html("td", side(i), cell))));
  const grid = html("table", {}, html("thead", {}, html("tr", {}, head)), html("tbody", {}, body));
  return html("div", { class: "scrolls" }, grid);
}
