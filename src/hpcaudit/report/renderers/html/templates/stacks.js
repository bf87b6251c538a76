const FRAME_HEIGHT = 20;

function buildTree(frames) {
  const root = { name: "all", total: 0, self: 0, kind: "other", children: [] };
  const open = [root];
  for (const [depth, name, total, self, inlined, kind] of frames) {
    const node = { name, total, self, inlined, kind, parent: open[depth], children: [] };
    node.parent.children.push(node);
    open[depth + 1] = node;
    if (depth === 0) root.total += total;
  }
  return root;
}

// In a narrow box, the function's own name says more than its namespace.
function fittingName(name, pixels) {
  const room = pixels / 6.5;
  while (name.length > room && /^\w+::/.test(name)) name = name.replace(/^\w+::/, "");
  return room > 3 ? name : "";
}

function setUpFlameGraph(root) {
  const [graph, search, found] = ["flame", "flame-search", "flame-found"].map((id) => document.getElementById(id));
  const matches = (node) => search.value && node.name.toLowerCase().includes(search.value.toLowerCase());
  const matchedTime = (node) => (matches(node) ? node.total : node.children.reduce((sum, child) => sum + matchedTime(child), 0));
  let focus = root;

  function draw() {
    const [boxes, pixels] = [[], graph.clientWidth];
    let rows = 0;
    const addBox = (node, depth, left, width) => {
      const title = `${node.name}\n${duration(node.total)}, ${percent(node.total / root.total)}`;
      const className = `${node.kind} ${node.inlined ? "inlined" : ""} ${matches(node) ? "found" : ""}`;
      const box = element("button", { title, className }, fittingName(node.name, width * pixels));
      Object.assign(box.style, { top: `${depth * FRAME_HEIGHT}px`, left: `${100 * left}%`, width: `${100 * width}%` });
      box.onclick = () => {
        focus = node;
        draw();
      };
      boxes.push(box);
      rows = Math.max(rows, depth + 1);
    };
    const addSubtree = (node, depth, left) => {
      if (node.total < focus.total / 600) return;
      addBox(node, depth, left, node.total / focus.total);
      for (const child of node.children) {
        addSubtree(child, depth + 1, left);
        left += child.total / focus.total;
      }
    };
    const callers = [];
    for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
    callers.forEach((node, depth) => addBox(node, depth, 0, 1));
    addSubtree(focus, callers.length, 0);
    graph.replaceChildren(...boxes);
    graph.style.height = `${rows * FRAME_HEIGHT}px`;
    found.textContent = search.value && `${percent(matchedTime(root) / root.total)} of the time`;
  }
  search.oninput = draw;
  draw();
}

function treeEntry(node, whole, depth = 0) {
  const share = element("span", { className: "bar" }, percent(node.total / whole));
  share.style.setProperty("--part", node.total / whole);
  const name = element("span", { className: node.inlined ? "name inlined" : "name" }, node.name);
  name.style.marginLeft = `${depth * 10}px`;
  const label = [share, element("span", {}, duration(node.total)), element("span", {}, node.self ? duration(node.self) : ""), name];
  if (!node.children.length) return element("div", {}, ...label);
  const entry = element("details", { open: node.total > 0.2 * whole }, element("summary", {}, ...label));
  entry.ontoggle = () => {
    if (!entry.open || entry.children.length > 1) return;
    const entries = (nodes) => nodes.map((child) => treeEntry(child, whole, depth + 1));
    entry.append(...foldedEntries(node.children, Math.min(0.01 * whole, 0.05 * node.total), depth + 1, entries));
  };
  entry.ontoggle();
  return entry;
}

function foldedEntries(nodes, least, depth, entries) {
  const small = nodes.filter((node) => node.total < least);
  if (small.length < 2) return entries(nodes);
  const more = element("button", { className: "more" }, `${small.length} smaller calls`);
  more.style.marginLeft = `${depth * 10}px`;
  const row = element("div", {}, more);
  more.onclick = () => row.replaceWith(...entries(small));
  return [...entries(nodes.slice(0, -small.length)), row];
}

if (data.stacks.length) {
  const root = buildTree(data.stacks);
  setUpFlameGraph(root);
  const entries = (nodes) => nodes.map((node) => treeEntry(node, root.total));
  document.getElementById("calltree").append(...foldedEntries(root.children, 0.01 * root.total, 0, entries));
}

