function setUpTimeline({ bands, begin, end, activities, colours, rows, overall, critical, streamActivities, streams }) {
  const canvas = document.getElementById("timeline-canvas");
  const status = document.getElementById("timeline-status");
  const unpack = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const [LEFT, ALL_HEIGHT, GAP, AXIS_HEIGHT, FEWEST_BINS] = [streams.length ? 140 : 84, 72, 10, 20, 8];
  const [STREAM_HEIGHT, ARROW_ROOM, ARROW_SPACING] = [17, 14, 18];
  const bandHeight = Math.max(7, Math.min(34, Math.floor(400 / bands.length)));
  const lanes = [];
  let axisTop = 0;

  function addLane(lane, row, height, gap) {
    lanes.push({ activities, isLabelled: true, step: 1, ...lane, shares: unpack(row), top: axisTop, height: height - gap });
    axisTop += height;
    return lanes.at(-1);
  }

  addLane({ label: "All ranks", step: 8 }, overall, ALL_HEIGHT + GAP, GAP);
  const bandLanes = rows.map((row, band) => {
    const [isMerged, own] = [bands[band].includes("-"), streams.filter((stream) => stream.band === band)];
    const isLabelled = band % Math.ceil(22 / bandHeight) === 0;
    const host = addLane({ label: isMerged ? bands[band] : `Rank ${bands[band]}`, isLabelled }, row, bandHeight, bandHeight > 12 ? 3 : bandHeight > 8 ? 1 : 0);
    if (own.length) axisTop += ARROW_ROOM;
    for (const { rank, label, row, launches } of own) {
      addLane({ label: isMerged ? `${rank}: ${label}` : label, activities: streamActivities, launches, host }, row, STREAM_HEIGHT, 3);
    }
    if (own.length) axisTop += GAP;
    return host;
  });
  const bins = lanes[0].shares.length / activities.length;
  let [first, last, dragStart] = [0, bins, null];

  const plotWidth = () => canvas.clientWidth - LEFT;
  const binAt = (x) => first + ((last - first) * Math.min(Math.max(x - LEFT, 0), plotWidth())) / plotWidth();
  const xOf = (bin) => LEFT + ((bin - first) / (last - first)) * plotWidth();
  const timeOf = (bin) => begin + ((end - begin) * bin) / bins;
  const xAt = (time) => xOf(((time - begin) / (end - begin)) * bins);

  function sharesAt(lane, x) {
    const from = Math.min(Math.floor(binAt(x)), bins - 1);
    const to = Math.max(from + 1, Math.floor(binAt(x + lane.step)));
    return lane.activities.map((_, activity) => {
      let sum = 0;
      for (let bin = from; bin < to; bin++) sum += lane.shares[bin * lane.activities.length + activity];
      return sum / 255 / (to - from);
    });
  }

  function drawLane(pen, lane, fills) {
    for (let x = LEFT; x < canvas.clientWidth; x += lane.step) {
      let [top, drawn] = [lane.top, 0];
      sharesAt(lane, x).forEach((share, activity) => {
        if (!share) return;
        pen.fillStyle = fills[activity];
        // Thin rows mix their colours, since stacked ones would blur into stripes.
        const isMixed = lane.height < 10;
        pen.globalAlpha = isMixed ? share / (drawn += share) : 1;
        pen.fillRect(x, top, lane.step, (isMixed ? 1 : share) * lane.height);
        if (!isMixed) top += share * lane.height;
      });
    }
    pen.globalAlpha = 1;
  }

  function drawCriticalPath(pen, colour) {
    pen.save();
    pen.rect(LEFT, 0, plotWidth(), axisTop);
    pen.clip();
    pen.beginPath();
    // Where the path changes ranks faster than it was sampled, joining its pieces would hide the rows.
    const changes = critical.filter((band, point) => band !== critical[point - 1]).length;
    critical.forEach((band, point) => {
      const y = bandLanes[band].top + bandLanes[band].height / 2;
      pen[changes < critical.length / 5 ? "lineTo" : "moveTo"](xOf((point * bins) / critical.length), y);
      pen.lineTo(xOf(((point + 1) * bins) / critical.length), y);
    });
    Object.assign(pen, { strokeStyle: colour, lineWidth: 2 }).stroke();
    pen.restore();
  }

  function drawArrows(pen, { launches, host, top }, colour) {
    const tailY = host.top + host.height;
    let freeX = LEFT;
    Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: 0.7 });
    for (const [tailX, headX] of launches.map((times) => times.map(xAt))) {
      if (tailX < LEFT || headX < freeX) continue;
      freeX = headX + ARROW_SPACING;
      pen.save();
      pen.translate(headX, top);
      pen.rotate(Math.atan2(top - tailY, headX - tailX));
      pen.stroke(new Path2D(`M0 0H${-Math.hypot(top - tailY, headX - tailX)}`));
      pen.fill(new Path2D("M0 0L-6 2.5V-2.5Z"));
      pen.restore();
    }
  }

  function drawLabels(pen, colour) {
    Object.assign(pen, { fillStyle: colour, font: "12px Inter, system-ui, sans-serif", textAlign: "right", textBaseline: "middle" });
    for (const lane of lanes) if (lane.isLabelled) pen.fillText(lane.label, LEFT - 8, lane.top + lane.height / 2, LEFT - 8);
    const rough = ((timeOf(last) - timeOf(first)) * 110) / plotWidth();
    const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
    pen.textAlign = "left";
    for (let tick = Math.ceil(timeOf(first) / step); tick * step < timeOf(last); tick++) {
      const x = xAt(tick * step);
      pen.fillRect(x, axisTop, 1, 6);
      if (x < canvas.clientWidth - 50) pen.fillText(duration(tick * step, 7), x + 3, axisTop + 12);
    }
  }

  function draw(dragEnd) {
    if (plotWidth() <= 0) return;
    const [scale, styles] = [Math.ceil(devicePixelRatio), getComputedStyle(canvas)];
    Object.assign(canvas, { width: canvas.clientWidth * scale, height: (axisTop + AXIS_HEIGHT) * scale });
    const pen = canvas.getContext("2d");
    const colour = (name) => styles.getPropertyValue(`--${name}`);
    pen.scale(scale, scale);
    for (const lane of lanes) drawLane(pen, lane, lane.activities.map((name) => colour(colours[name])));
    for (const lane of lanes) if (lane.launches) drawArrows(pen, lane, colour("ink"));
    if (critical) drawCriticalPath(pen, colour("ink"));
    drawLabels(pen, colour("faint"));
    if (dragEnd !== undefined) Object.assign(pen, { fillStyle: "#8886" }).fillRect(dragStart, 0, dragEnd - dragStart, axisTop);
  }

  function zoom(from, to) {
    [first, last] = [from, to];
    status.textContent = `${duration(timeOf(first), 5)} to ${duration(timeOf(last), 5)}`;
    draw();
  }

  canvas.onpointerdown = (event) => {
    dragStart = event.offsetX;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
    if (dragStart !== null) return draw(x);
    const lane = lanes.findLast(({ top }) => top <= y) ?? lanes[0];
    const parts = sharesAt(lane, x).flatMap((share, activity) => (share ? `${lane.activities[activity]} ${Math.round(100 * share)}%` : []));
    status.textContent = `${lane.label} at ${duration(timeOf(binAt(x)), 5)}: ${parts.join(", ") || (lane.host ? "idle" : "not running")}`;
  };
  canvas.onpointerup = canvas.onpointercancel = ({ offsetX: x }) => {
    const [from, to] = [binAt(dragStart ?? x), binAt(x)].sort((a, b) => a - b);
    dragStart = null;
    if (to - from >= FEWEST_BINS) zoom(from, to);
    else draw();
  };
  canvas.ondblclick = () => zoom(0, bins);
  addEventListener("resize", () => draw());
  for (const medium of ["print", "(prefers-color-scheme: dark)"]) matchMedia(medium).onchange = () => draw();
  draw();
}

if (data.timeline) setUpTimeline(data.timeline);
