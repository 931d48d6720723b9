"use strict";
const HOVER_RADIUS_PIXELS = 12; // Maximum distance from a point or line that shows its tooltip.
const tooltipElement = document.getElementById("tooltip");

function computeSegmentDistance(x, y, x0, y0, x1, y1) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const projection = ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1);
  const fraction = Math.max(0, Math.min(1, projection));
  return Math.hypot(x - x0 - fraction * dx, y - y0 - fraction * dy);
}

// A tooltip is a label, then x and y of each point of its line. Points outside the axes are -1.
function findNearestLabel(tooltips, x, y, maxDistance) {
  let label = null;
  for (const tooltip of tooltips) {
    for (let k = 1; k < tooltip.length; k += 2) {
      if (tooltip[k] < 0) continue;
      const next = tooltip[k + 2] >= 0 ? k + 2 : k;
      const [x0, y0, x1, y1] = [tooltip[k], tooltip[k + 1], tooltip[next], tooltip[next + 1]];
      const distance = computeSegmentDistance(x, y, x0, y0, x1, y1);
      if (distance <= maxDistance) [label, maxDistance] = [tooltip[0], distance];
    }
  }
  return label;
}

for (const chart of document.querySelectorAll(".chart")) {
  const { unitName, resolution, tooltips } = JSON.parse(chart.dataset.tooltips);
  chart.addEventListener("pointermove", (event) => {
    const box = chart.getBoundingClientRect();
    const scale = resolution / box.width;
    const [x, y] = [(event.clientX - box.left) * scale, (event.clientY - box.top) * scale];
    const label = findNearestLabel(tooltips, x, y, HOVER_RADIUS_PIXELS * scale);
    tooltipElement.hidden = label === null;
    tooltipElement.textContent = `${unitName} ${label}`;
    const maxLeft = innerWidth - tooltipElement.offsetWidth - 20;
    tooltipElement.style.left = `${Math.min(event.clientX + 12, maxLeft)}px`;
    tooltipElement.style.top = `${event.clientY - 30}px`;
  });
  chart.addEventListener("pointerleave", () => (tooltipElement.hidden = true));
}

function decompressBase64(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).text();
}

async function startInteractiveFigures(library) {
  const script = document.createElement("script");
  script.textContent = await decompressBase64(library);
  document.head.append(script);
  for (const container of document.querySelectorAll(".interactive")) {
    const { data, layout } = JSON.parse(await decompressBase64(container.dataset.figure));
    const plot = container.appendChild(document.createElement("div"));
    await Plotly.newPlot(plot, data, layout, { displayModeBar: false, responsive: true });
    container.firstElementChild.hidden = false;
  }
}

const plotly = document.getElementById("plotly");
if (plotly) startInteractiveFigures(plotly.dataset.library);
