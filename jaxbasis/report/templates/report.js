// Renders the charts of plot/chart.py with plotly.js. Names reach the page only through textContent or escapeText.
const PIXELS_PER_POINT = 1.4, FONT_FAMILY = "system-ui, sans-serif", AXIS_COLOR = "#515b6b";
const MARKERS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "triangle-left", "triangle-right",
  "cross", "x", "star"];
const MARKER_GLYPHS = "●■▲◆▼◄►✚✕★";
const CONFIG = {displayModeBar: false, typesetMath: false, showTips: false, doubleClick: "reset"};
const tooltip = document.querySelector("[role=tooltip]"), textMeter = new OffscreenCanvas(1, 1).getContext("2d");

// Plotly parses tags, entities and %{templates} in its own text.
const escapeText = text => text.replace(/[&<>%]/g, character => `&#${character.charCodeAt(0)};`);
const formatNumber = value => String(Number(Math.abs(value) >= 1000 ? value.toFixed(0) : value.toPrecision(4)));
const warpValue = ({warp}, value) => warp ? Math.asinh((value - warp[0]) / warp[1]) : value;
const warpValues = (axis, values) => values.map(value => warpValue(axis, value));

function decodeArrays(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return value.map(decodeArrays);
  if (!value.dtype) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, decodeArrays(item)]));
  const text = atob(value.base64), bytes = new Uint8Array(text.length), [rowCount, width] = value.shape;
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const array = new {uint8: Uint8Array, float32: Float32Array, float64: Float64Array}[value.dtype](bytes.buffer);
  if (width === undefined) return array;
  return Array.from({length: rowCount}, (_, row) => array.subarray(row * width, (row + 1) * width));
}

function appendElement(parent, tag, className, textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {className, textContent}));
}

function buildTraces(layer, chart) {
  // A trace's `meta` is the index of its layer, for the tooltip.
  const trace = {hoverinfo: "none", meta: chart.layers.indexOf(layer)}, {color, opacity} = layer;
  const outline = {color: AXIS_COLOR, width: layer.size < 5 ? 0 : 0.7};  // it would hide a small point's color
  const scaled = {color: layer.values, coloraxis: "coloraxis", line: outline};
  switch (layer.type) {
    case "Points": {
      const x = warpValues(chart.x, layer.x.map((x, index) => x + (layer.x_offsets[index] ?? layer.x_offsets)));
      const size = layer.size.map?.(size => size * PIXELS_PER_POINT) ?? layer.size * PIXELS_PER_POINT;
      const marker = {size, opacity, symbol: MARKERS[layer.marker], ...(layer.values ? scaled : {color})};
      return [{...trace, mode: "markers", x, y: layer.y, marker}];
    }
    case "Line": {
      const x = warpValues(chart.x, layer.x), edge = {x, mode: "lines", line: {width: 0}, hoverinfo: "skip"};
      const line = {color, width: layer.width * PIXELS_PER_POINT, dash: layer.is_dashed ? "5px,3px" : "solid"};
      const curve = {...trace, mode: "lines", x, y: layer.y, line, opacity, hoverinfo: layer.label ? "none" : "skip"};
      if (!layer.band) return [curve];
      return [{...edge, y: layer.band[0]}, {...edge, y: layer.band[1], fill: "tonexty", fillcolor: `${color}33`}, curve];
    }
    case "Bars":
      return [{...trace, type: "bar", orientation: "h", x: layer.x, marker: scaled}];
    case "Heatmap":
      return [{...trace, type: "heatmap", z: layer.values, coloraxis: "coloraxis"}];
    default:
      return [];
  }
}

function buildAnnotations({x, y, texts, angles, size}) {
  const font = {size: Math.max(size * PIXELS_PER_POINT, 10.5)};
  textMeter.font = `${font.size}px ${FONT_FAMILY}`;
  return texts.map((text, index) => {
    const cos = Math.cos(angles[index]), sin = Math.sin(angles[index]);
    const distance = 10 + textMeter.measureText(text).width / 2;  // to the center of the text
    return {x: x[index], y: y[index], text: escapeText(text), font, showarrow: false, xanchor: "center",
      yanchor: "middle", xshift: distance * cos, yshift: distance * sin, textangle: -Math.atan(sin / cos) * 180 / Math.PI};
  });
}

function buildShape({axis, value, color}) {
  const other = axis === "x" ? "y" : "x";
  return {type: "line", [`${axis}0`]: value, [`${axis}1`]: value, [`${other}ref`]: "paper", [`${other}0`]: 0,
    [`${other}1`]: 1, line: {color, width: 1.2, dash: "5px,3px"}, layer: "below"};
}

function buildTicks(axis) {
  return axis.ticks && {tickmode: "array", tickvals: axis.ticks.map(([value]) => warpValue(axis, value)),
    ticktext: axis.ticks.map(([, label]) => escapeText(label))};
}

function buildLayout(chart, isSmall) {
  const selectLayers = type => chart.layers.filter(layer => layer.type === type), {scale} = chart;
  const [xaxis, yaxis] = [chart.x, chart.y].map(axis => ({
    type: "linear", visible: !chart.is_diagram, range: axis.limits?.slice(), automargin: true, nticks: isSmall ? 5 : 8,
    title: {text: isSmall ? "" : escapeText(axis.title), standoff: 8, font: {size: 13}}, exponentformat: "e",
    showgrid: false, zeroline: false, showline: true, linecolor: AXIS_COLOR, ticks: "outside", ticklen: 3,
    tickangle: -axis.tick_angle, ticklabeloverflow: "allow", tickfont: {size: isSmall ? 10 : scale ? 11 : 12},
    ...buildTicks(axis),
  }));
  if (selectLayers("Heatmap").length) yaxis.autorange = "reversed";
  if (chart.is_diagram) yaxis.scaleanchor = "x";
  const coloraxis = scale && {
    cmin: scale.low, cmax: scale.high,
    colorscale: scale.colors.map((color, index) => [index / (scale.colors.length - 1), color]),
    colorbar: {title: {text: scale.title, side: "right", font: {size: 11}}, tickfont: {size: 10.5}, thickness: 10,
      len: chart.is_diagram ? 0.5 : 1, outlinewidth: 0, xpad: 4, ...buildTicks(scale)},
  };
  return {xaxis, yaxis, coloraxis, shapes: selectLayers("Rule").map(buildShape),
    annotations: selectLayers("Labels").flatMap(buildAnnotations), showlegend: false, hovermode: "closest",
    margin: {l: 28, r: 12, t: 6, b: 22}, plot_bgcolor: chart.background ?? "#fff",
    font: {family: FONT_FAMILY, color: "#1d2430"}};
}

function formatTooltip(chart, {data, pointNumber: index}) {
  const layer = chart.layers[data.meta];
  const formatValue = (axis, value) => {
    const label = axis === chart.x && axis.ticks?.find(([tick]) => tick === value)?.[1];
    return `${axis.title}: ${label || formatNumber(value)}`;
  };
  if (layer.type === "Heatmap") {
    const [row, column] = index;
    return [layer.rows[row], layer.columns[column], formatValue(chart.scale, layer.values[row][column])];
  }
  if (layer.type === "Bars") return [layer.names[index], formatValue(chart.x, layer.x[index])];
  const coordinates = chart.is_diagram ? [] : ["x", "y"].map(axis => formatValue(chart[axis], layer[axis][index]));
  return [layer.names?.[index], layer.label, ...coordinates,
    layer.values && formatValue(chart.scale, layer.values[index]),
    layer.band && `band: ${layer.band.map(bound => formatNumber(bound[index])).join(" to ")}`];
}

function showTooltip(lines, {clientX, clientY}) {
  Object.assign(tooltip, {textContent: lines.filter(Boolean).join("\n"), hidden: false});
  tooltip.style.left = "0";  // so that the width is measured without wrapping at the window's edge
  tooltip.style.left = `${Math.min(clientX + 14, document.documentElement.clientWidth - tooltip.offsetWidth - 4)}px`;
  tooltip.style.top = `${Math.max(clientY - tooltip.offsetHeight - 10, 0)}px`;
}

function appendLegend(container, chart) {
  const legend = appendElement(container, "div", "legend");
  for (const layer of chart.layers.filter(layer => chart.legend && layer.label)) {
    const entry = appendElement(legend, "span", ""), key = appendElement(entry, "i", "", MARKER_GLYPHS[layer.marker]);
    key.style.color = layer.color;
    if (layer.type === "Line") key.style.borderTop = `${Math.max(layer.width, 2)}px ${layer.is_dashed ? "dashed" : "solid"}`;
    entry.append(layer.label);
  }
}

// Lays out a figure at its final size, and returns a function for each panel that draws it.
function layOutFigure(container, charts) {
  const isGallery = container.classList.contains("gallery"), last = charts.at(-1);
  container.replaceChildren();
  appendLegend(container, last);
  if (isGallery) appendElement(container, "div", "y-title", last.y.title);
  const panels = appendElement(container, "div", "panels");
  if (isGallery) appendElement(container, "div", "x-title", last.x.title);
  return charts.map(chart => {
    const panel = appendElement(panels, "div", "panel");
    appendElement(panel, "div", `panel-title${isGallery && chart.title.length > 16 ? " long" : ""}`, chart.title).title = chart.title;
    const plot = appendElement(panel, "div", "plot");
    return async () => {
      await Plotly.newPlot(plot, chart.layers.flatMap(layer => buildTraces(layer, chart)), buildLayout(chart, isGallery), CONFIG);
      plot.on("plotly_hover", ({points: [point], event}) => showTooltip(formatTooltip(chart, point), event));
      plot.on("plotly_unhover", () => tooltip.hidden = true);
    };
  });
}

function startSearch(root, data) {
  const [input, status, suggestions, container] = ["input", "span", "datalist", ".charts"].map(tag => root.querySelector(tag));
  const symbols = data.genes.map(gene => gene.toLowerCase());

  function buildChart(row) {
    const step = data.steps[row], decimals = Math.min(Math.max(Math.ceil(-Math.log10(step)), 0), 100);
    const values = Array.from(data.codes[row], code =>
      code === data.missing_code ? NaN : Number((data.lows[row] + code * step).toFixed(decimals)));
    const layers = data.chart.layers.map(layer => ({...layer, y: values.splice(0, layer.x.length)}));
    return {...data.chart, layers, title: data.genes[row]};
  }

  function explainAbsence(symbol) {
    const match = data.excluded.find(([, names]) => names.some(name => name.toLowerCase() === symbol));
    return match ? `Left out (${match[0]}).` : "No gene has this name.";
  }

  async function updateResult() {
    const name = input.value.trim(), symbol = name.toLowerCase();
    const row = data.genes.includes(name) ? data.genes.indexOf(name) : symbols.indexOf(symbol);
    const completions = data.genes.filter((_, index) => symbols[index].startsWith(symbol)).slice(0, 20);
    suggestions.replaceChildren(...completions.map(gene => new Option(gene, gene)));
    status.textContent = row < 0 ? explainAbsence(symbol) : data.remarks[data.remark_indices[row]];
    container.querySelectorAll(".plot").forEach(plot => Plotly.purge(plot));
    if (row < 0) container.replaceChildren();
    else await layOutFigure(container, [buildChart(row)])[0]();
  }
  input.addEventListener("input", updateResult);
  return updateResult();
}

const drawers = figures.flatMap(([container, charts]) => layOutFigure(container, decodeArrays(charts)));
for (const [root, data] of searches) await startSearch(root, decodeArrays(data));
for (const drawPanel of drawers) {
  await new Promise(resolve => setTimeout(resolve));  // keeps the page responsive
  await drawPanel();
}
document.body.removeAttribute("aria-busy");
