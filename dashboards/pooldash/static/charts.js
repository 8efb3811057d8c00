// Draws the page's one chart with Plotly, which is started only after the page has been painted.

const figure = document.querySelector(".chart");
const plot = figure.querySelector(".plot");
const data = JSON.parse(figure.querySelector("script").textContent);

const DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"];
const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star"];
const CONFIG = { responsive: true, displayModeBar: false, showTips: false, typesetMath: false, doubleClick: "autosize" };

// Plotly reads tags and links in every label, so each text of a user's goes through this.
const plain = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
const short = (text, most) => plain(text.length > most ? `${text.slice(0, most - 1)}…` : text);
const colour = (name) => getComputedStyle(figure).getPropertyValue(`--${name}`).trim();
const hue = (index) => colour(`line${index % DASHES.length}`);
const faint = (hex) => `rgba(${hex.match(/\w\w/g).map((pair) => parseInt(pair, 16))},0.14)`;
const timeUnit = (seconds) => [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]].find(([least]) => seconds >= least) ?? [1e-9, "ns"];
const hoverWidth = () => Math.max(30, Math.floor(plot.clientWidth / 13));
const axis = (more) => ({ gridcolor: colour("line"), linecolor: colour("line"), zeroline: false, automargin: true, ...more });

function frame(more) {
  return {
    margin: { t: 46, r: 24, b: 30, l: 50 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(figure).fontFamily, size: 12, color: colour("muted") },
    hovermode: "closest",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("muted"), font: { color: colour("text") }, align: "left" },
    showlegend: true,
    legend: { orientation: "h", traceorder: "normal", x: 0, y: 1, yref: "container", yanchor: "top", itemclick: false, itemdoubleclick: false },
    ...more,
  };
}

// Puts changes into the address, and into the links that lead to other views of the same chart.
// An element's data-sets names the parameters that the links inside it choose for themselves.
function remember(changes) {
  const changed = (address, kept = []) => {
    const url = new URL(address);
    for (const [name, value] of Object.entries(changes).filter(([name]) => !kept.includes(name))) {
      value ? url.searchParams.set(name, value) : url.searchParams.delete(name);
    }
    return url;
  };
  history.replaceState(null, "", changed(location.href));
  for (const link of document.querySelectorAll("main a")) {
    if (link.origin !== location.origin || link.pathname !== location.pathname) continue;
    link.href = changed(link.href, link.closest("[data-sets]")?.dataset.sets.split(" "));
  }
}

// At 1, 2 and 5 where there is room, and else at powers of ten. Plotly's own labels would lose their unit.
function logTicks([low, high], label, decadesThatFit) {
  const decades = Array.from({ length: Math.ceil(high) - Math.floor(low) + 1 }, (_, at) => Math.floor(low) + at);
  const digits = high - low > decadesThatFit ? [1] : [1, 2, 5];
  const tickvals = decades
    .filter((decade) => decade % Math.ceil((high - low) / 8) === 0)
    .flatMap((decade) => digits.map((digit) => Number(`${digit}e${decade}`)));
  return { tickvals, ticktext: tickvals.map(label) };
}

function bandwidthChart() {
  const markers = {
    subject: (index) => ({ color: hue(index), symbol: SYMBOLS[index % SYMBOLS.length], size: 7, opacity: 0.75 }),
    control: () => ({ color: colour("muted"), symbol: "x-thin-open", size: 6 }),
    floor: () => ({ color: colour("text"), symbol: "line-ew-open", size: 11 }),
  };
  const zoom = new URLSearchParams(location.search).get("zoom")?.split(",").map(Number) ?? [];
  const wrapped = (text) => text.match(new RegExp(`.{1,${hoverWidth()}}(?: |$)|.{1,${hoverWidth()}}`, "g")).slice(0, 4);
  // Ticks at 1, 2 and 5 where there is room, and else at the powers of ten.
  function logStep(field, decadesThatFit) {
    const logs = data.sets.flatMap((set) => set.points.map((point) => Math.log10(point[field])));
    return Math.max(...logs) - Math.min(...logs) <= decadesThatFit ? "D2" : 1;
  }

  return {
    traces: () =>
      data.sets.map(({ name, role, points }, index) => ({
        name: short(name, 40),
        mode: "markers",
        x: points.map((point) => point.bytes),
        y: points.map((point) => point.rate),
        text: points.map((point) => [`<b>${point.rate} GB/s</b> ${short(name, 40)}`, ...wrapped(point.case).map(plain)].join("<br>")),
        hoverinfo: "text",
        marker: markers[role](index),
        zorder: role === "subject" ? 1 : 0,
      })),
    layout: () =>
      frame({
        uirevision: 1,
        xaxis: axis({ type: "log", tickformat: "~s", dtick: logStep("bytes", plot.clientWidth / 150), title: { text: "bytes moved" }, range: zoom.length === 4 ? zoom.slice(0, 2) : undefined }),
        yaxis: axis({ type: "log", tickformat: "~g", dtick: logStep("rate", 3), title: { text: "GB/s" }, range: zoom.length === 4 ? zoom.slice(2) : undefined }),
      }),
    listen() {
      plot.on("plotly_click", ({ points: [{ curveNumber, pointNumber }] }) => {
        location.href = `${data.series}&id=${data.sets[curveNumber].points[pointNumber].id}`;
      });
      plot.on("plotly_relayout", () => {
        const { xaxis, yaxis } = plot.layout;
        const ranges = [...xaxis.range, ...yaxis.range].map((edge) => edge.toFixed(3)).join();
        remember({ zoom: xaxis.autorange && yaxis.autorange ? null : ranges });
      });
    },
  };
}

function historyChart() {
  const shas = data.commits.map(([sha]) => sha);
  const placeOf = (sha) => (sha ? shas.findIndex((full) => full.startsWith(sha)) : -1);
  const query = new URLSearchParams(location.search);
  const whole = [0, shas.length - 1];
  let view = [placeOf(query.get("start")), placeOf(query.get("end"))];
  if (view[0] < 0 || view[1] <= view[0]) view = whole;
  let selected = placeOf(data.at); // -1 if that commit lies before those that are drawn.
  let picked = data.lines[data.picked];

  const [own] = data.lines;
  const isControl = (index) => data.control && index === data.lines.length - 1;
  const hasPanel = data.control && !data.relative; // torch may be 30 times slower, so it gets its own scale.
  const scaleOf = (line) => (data.relative && line.y.find(Boolean)) || 1;
  const inView = (x) => x >= view[0] && x <= view[1];

  function valueText(value) {
    if (data.unit !== "s") return `${value.toLocaleString("en", { maximumSignificantDigits: 5 })} ${short(data.unit, 20)}`;
    const [size, name] = timeUnit(value);
    return `${(value / size).toPrecision(3)} ${name}`;
  }

  function tickText(value) {
    const number = (shown, notation) => shown.toLocaleString("en", { maximumSignificantDigits: 3, notation });
    if (data.relative) return `${number(value)}×`;
    if (data.unit !== "s") return number(value, value < 1e4 ? "standard" : "compact");
    const [size, name] = timeUnit(value);
    return `${number(value / size)} ${name}`;
  }

  function commitText(x) {
    const [sha, subject, date] = data.commits[x];
    return `${sha.slice(0, 7)} ${date}<br>${short(subject, hoverWidth())}`;
  }

  function traces() {
    const isSparse = view[1] - view[0] <= 120;
    const band = (sign, more) => ({
      x: own.x,
      y: data.levels.map((level) => level && (level * Math.exp(2 * sign * data.noise)) / scaleOf(own)),
      mode: "lines", line: { width: 0, shape: "hvh" }, connectgaps: true, hoverinfo: "skip", showlegend: false, ...more,
    });
    const lines = data.lines.map((line, index) => ({
      name: short(line.name, 40),
      x: line.x,
      y: line.y.map((value) => value && value / scaleOf(line)),
      yaxis: hasPanel && isControl(index) ? "y2" : "y",
      text: line.y.map((value, at) => value !== null && `<b>${valueText(value)}</b> ${short(line.name, 40)}<br>${commitText(line.x[at])}`),
      hoverinfo: "text",
      mode: isSparse ? "lines+markers" : "lines",
      line: { width: 1.4, color: isControl(index) ? colour("muted") : hue(index), dash: isControl(index) ? "dot" : DASHES[index] },
      marker: { size: 5, symbol: isControl(index) ? "circle-open" : SYMBOLS[index] },
    }));
    const events = (found, text, marker) => ({
      x: found.map(([x]) => x), y: found.map(() => 0), yaxis: "y3", mode: "markers", showlegend: false, cliponaxis: false,
      text: found.map(([x, what]) => `${text(what)}<br>${commitText(x)}`), hoverinfo: "text", marker,
    });
    return [
      band(-1),
      band(1, { fill: "tonexty", fillcolor: faint(hue(0)) }),
      ...lines,
      events(data.versions, (changes) => changes.slice(0, 6).map((text) => short(text, hoverWidth())).join("<br>"), { symbol: "diamond-open", size: 9, color: colour("unsure") }),
      events(data.faults, (status) => `<b>${status}</b>`, { symbol: "x", size: 9, color: colour("bad") }),
    ];
  }

  // Fits what is in view, and spans at least 10%, so that noise does not look like a change.
  function valueAxis(lines, domain, decadesThatFit = 3) {
    const values = lines.flatMap((line) => line.y.filter((y, at) => y !== null && inView(line.x[at])).map((y) => y / scaleOf(line)));
    const [low, high] = values.length ? [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))] : [1, 1];
    const isLog = low > 0 && high / low > 5;
    const margin = Math.max(0.1 * (high - low), 0.05 * high - (high - low) / 2) || 1;
    const range = isLog ? [Math.log10(low) - 0.08, Math.log10(high) + 0.08] : [low - margin, high + margin];
    const hasPrefix = data.unit === "s" ? high < 100 : high >= 1e4; // "500m" is no way to write a ratio of 0.5.
    const unit = data.relative ? { tickformat: ".3~f", ticksuffix: "×" } : { tickformat: hasPrefix ? ".4~s" : ",.4~r", ticksuffix: data.unit === "s" ? "s" : "" };
    const title = data.unit === "s" || data.relative ? undefined : { text: short(data.unit, 30) };
    return axis({ domain, range, type: isLog ? "log" : "linear", fixedrange: true, title, ...(isLog ? logTicks(range, tickText, decadesThatFit) : unit) });
  }

  function layout() {
    const step = Math.ceil((view[1] - view[0] + 1) / Math.max(2, plot.clientWidth / 110));
    const ticks = shas.map((_, x) => x).filter((x) => inView(x) && (view[1] - x) % step === 0);
    const rule = (x, line) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, layer: "below" });
    const shifts = data.shifts
      .map((shift) => ({ ...shift, x: placeOf(shift.after), tone: colour(shift.verdict === "regressed" ? "bad" : "good") }))
      .filter(({ x }) => inView(x));
    // The largest change comes first, and so keeps its label. Labels point towards the middle.
    const isRight = (x) => x > (view[0] + view[1]) / 2;
    const labelled = [];
    function fits({ x, text }) {
      const width = 7 * text.length + 28;
      const left = ((x - view[0]) / (view[1] - view[0] + 1)) * (plot.clientWidth - 90) - (isRight(x) ? width : 0);
      return labelled.every(([start, end]) => left + width < start || left > end) && labelled.push([left, left + width]);
    }
    const commitLabel = (x) => [shas[x].slice(0, 7), data.commits[x][2]].filter(Boolean).join("<br>");
    const pad = Math.max(0.4, (view[1] - view[0]) / 100);
    return frame({
      hoverdistance: 40,
      xaxis: axis({ range: [view[0] - pad, view[1] + pad], tickvals: ticks, ticktext: ticks.map(commitLabel), tickangle: 0, showgrid: false, anchor: "y3" }),
      yaxis: valueAxis(data.lines.filter((_, index) => !(hasPanel && isControl(index))), [hasPanel ? 0.34 : 0.06, 1]),
      yaxis2: { ...valueAxis(data.lines.slice(-1), [0.06, 0.26], 1), nticks: 3, visible: hasPanel, title: { text: "torch", font: { size: 12 } } },
      yaxis3: { domain: [0, 0.05], range: [-1, 1], visible: false, fixedrange: true },
      shapes: [
        { type: "rect", visible: hasPanel, xref: "paper", x0: 0, x1: 1, yref: "paper", y0: 0.06, y1: 0.26, fillcolor: faint(colour("muted")), opacity: 0.5, line: { width: 0 }, layer: "below" },
        ...shifts.map(({ x, tone }) => rule(x - 0.5, { color: tone, width: 1, dash: "dash" })),
        ...(inView(selected) ? [rule(selected, { color: faint(hue(0)), width: 8 })] : []),
      ],
      annotations: shifts.filter(fits).map(({ x, tone, verdict, text }) => ({
        x: x - 0.5, yref: "paper", y: 1, yanchor: "bottom", xanchor: isRight(x) ? "right" : "left",
        showarrow: false, font: { color: tone }, text: `${verdict === "regressed" ? "▲" : "▼"} ${text}`,
      })),
    });
  }

  const steps = [
    { link: document.getElementById("older"), target: () => picked.x.findLast((x) => x < selected) },
    { link: document.getElementById("newer"), target: () => picked.x.find((x) => x > selected) },
  ];

  async function select(x, line) {
    [selected, picked] = [x, line];
    remember({ at: shas[x], line: line === own ? null : line.id });
    const focused = steps.find(({ link }) => link === document.activeElement);
    for (const { link, target } of steps) {
      link.hidden = target() === undefined;
      const url = new URL(link.href);
      url.searchParams.set("at", shas[target() ?? x]);
      link.href = url;
    }
    if (focused?.link.hidden) steps.find(({ link }) => !link.hidden)?.link.focus();
    draw();
    const panel = await samplesOf(x, line);
    if (selected !== x || picked !== line) return;
    document.getElementById("picked").textContent = line.title;
    document.getElementById("samples").outerHTML = panel;
  }

  async function samplesOf(x, line) {
    try {
      const reply = await fetch(`${document.querySelector("[data-samples]").dataset.samples}&id=${line.id}&head=${shas[x]}`);
      if (reply.ok) return await reply.text();
    } catch {
      // The server is out of reach, which the panel says as it does a refusal.
    }
    return `<div id="samples"><p class="tone failed" role="alert">✕ The samples of ${shas[x].slice(0, 7)} could not be loaded. Reload the page to try again.</p></div>`;
  }

  function listen() {
    // Two traces make the band, and the marks of versions and faults come after the lines.
    plot.on("plotly_click", ({ points: [{ x, curveNumber }] }) => select(x, data.lines[curveNumber - 2] ?? own));
    plot.on("plotly_relayout", (change) => {
      if (!Object.keys(change).some((name) => name.startsWith("xaxis"))) return draw();
      const [low, high] = plot.layout.xaxis.range;
      const asked = [Math.max(0, Math.ceil(low)), Math.min(whole[1], Math.floor(high))];
      view = change["xaxis.autorange"] ? whole : asked[1] > asked[0] ? asked : view;
      const [start, end] = view.join() === whole.join() ? [] : view.map((x) => shas[x].slice(0, 12));
      remember({ start, end });
      draw();
    });
    for (const { link, target } of steps) {
      link.addEventListener("click", (event) => {
        if (selected < 0 || target() === undefined) return; // It leads out of the chart, as a plain link.
        event.preventDefault();
        select(target(), picked);
      });
    }
  }

  return { traces, layout, listen };
}

const chart = { history: historyChart, bandwidth: bandwidthChart }[figure.dataset.kind]();
const draw = () => void Plotly.react(plot, chart.traces(), chart.layout(), CONFIG);

async function start() {
  plot.replaceChildren();
  await Plotly.newPlot(plot, chart.traces(), chart.layout(), CONFIG);
  chart.listen();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  figure.dataset.drawn = "";
}

requestAnimationFrame(() => {
  document.head.append(Object.assign(document.createElement("script"), { src: figure.dataset.plotly, onload: start }));
});
