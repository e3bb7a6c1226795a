
// Draws each chart with plotly.js when it first comes into view. reports/charts.py gives the data.
(() => {
  // Okabe and Ito's colours, which colour-blind readers can tell apart, on light and on dark.
  const COLOURS = ["#2b8cd6", "#d98a00", "#00a075", "#cc6fa7"];
  const SYMBOLS = ["circle", "square", "diamond", "triangle-up"];
  const GLYPHS = ["●", "■", "◆", "▲"];
  const ESTIMATE_DASHES = ["8px,5px", "2px,4px"];
  const GRID = "rgba(136,136,136,0.25)", GUIDE = "#888", ALARM = "#e5484d";
  const HEIGHT = 250, MARGIN = { l: 46, r: 56, t: 36, b: 38 }, NAME_WIDTH = 46, LABEL_HEIGHT = 14;
  const FEW_POINTS = 30; // up to so many, each is marked
  const PRINT_WIDTH = 320; // two charts side by side on A4 or Letter
  const MOST_PRINTED = 150; // about five seconds of drawing before the print dialog opens

  const short = value => String(Number(value.toPrecision(3)));

  // Running the library takes most of a second, so it waits until a chart is needed.
  function loadPlotly() {
    if (window.Plotly) return;
    const script = document.createElement("script");
    script.text = document.getElementById("plotly").text;
    document.head.append(script);
  }

  function traces(chart, isEstimate) {
    const lines = chart.lines.map((line, index) => ({
      x: line.x,
      y: line.y,
      name: isEstimate ? `${line.label} (estimate)` : line.label,
      mode: chart.dots ? "markers" : line.count <= FEW_POINTS ? "lines+markers" : "lines",
      line: { color: COLOURS[index % 4], width: 1.5, dash: isEstimate ? ESTIMATE_DASHES[index] : "solid" },
      marker: { color: COLOURS[index % 4], size: 5, symbol: SYMBOLS[index % 4] + (isEstimate ? "-open" : "") },
      hovertemplate: isEstimate ? "about %{y:.3~g}" : "%{y:.6~g}",
    }));
    const alarms = {
      x: chart.alarms?.flatMap(x => [x, x, null]),
      y: chart.alarms?.flatMap(() => [0, 1, null]),
      yaxis: "y2",
      mode: "lines",
      line: { color: ALARM, width: 1 },
      opacity: 0.6,
      hoverinfo: "skip",
    };
    return chart.alarms?.length ? [...lines, alarms] : lines;
  }

  function padded([low, high], share) {
    const padding = share * (high - low || Math.abs(high) || 1);
    return [low - padding, high + padding];
  }

  // The labels at the right, moved apart where they would overlap.
  function endLabels(chart, isEstimate, scale, [low, high]) {
    const key = (label, index) => (chart.lines.length > 1 || isEstimate
      ? `<span style="color:${COLOURS[index % 4]}">${GLYPHS[index % 4]}</span> ${label}${isEstimate ? " ≈" : ": "}`
      : "");
    const labels = chart.levels?.map(level => ({ xref: "paper", x: 1, y: scale(level.y), text: level.label }))
      ?? chart.lines.map(({ label, end: [x, y] }, index) => ({ x, y: scale(y), text: key(label, index) + short(y) }));
    let free = -Infinity;
    return labels.sort((a, b) => a.y - b.y).map(label => {
      const wanted = (label.y - low) / (high - low) * (HEIGHT - MARGIN.t - MARGIN.b);
      const given = Math.max(wanted, free);
      free = given + LABEL_HEIGHT;
      return { ...label, xanchor: "left", xshift: 4, yshift: given - wanted, showarrow: false };
    });
  }

  function layout(chart, isEstimate, width) {
    const scale = chart.log ? Math.log10 : value => value;
    const range = padded(chart.range.map(scale), 0.07);
    const [firstX, lastX] = chart.xRange;
    const third = (lastX - firstX) / 3;
    // With more than three ticks to a power of ten, plotly labels all nine digits, and they collide.
    const yTicks = chart.log ? Math.min(8, Math.max(3, Math.floor(3.2 * (range[1] - range[0])))) : 8;
    const marks = chart.marks ?? [];
    const guide = { type: "line", line: { color: GUIDE, width: 1.2 } };
    const axis = { gridcolor: GRID, zeroline: false };
    return {
      width,
      height: HEIGHT,
      margin: { ...MARGIN, r: MARGIN.r + (chart.lines.length > 1 || isEstimate ? NAME_WIDTH : 0) },
      font: { family: "system-ui, sans-serif", size: 11 },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      modebar: { bgcolor: "transparent" },
      showlegend: false,
      hovermode: "x unified",
      hoverdistance: -1, // the nearest point, however far
      hoverlabel: { bgcolor: "#fff", bordercolor: GUIDE, font: { color: "#1f2328" } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must scroll
      xaxis: {
        ...axis, title: { text: chart.xTitle, standoff: 4 }, nticks: width > 400 ? 9 : 5, hoverformat: ",d",
        range: padded(chart.xRange, 0.02), tickangle: 0, dtick: lastX - firstX <= 6 ? 1 : undefined,
       
      },
      yaxis: { ...axis, type: chart.log ? "log" : "linear", range, nticks: yTicks, tickformat: ".4~g", automargin: true },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      shapes: [
        ...marks.map(({ x }) => ({ ...guide, x0: x, x1: x, yref: "paper", y0: 0, y1: 1 })),
        ...(chart.levels ?? []).map(({ y }, index) => ({
          type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y,
          line: index ? { ...guide.line, dash: "dot" } : { color: ALARM, width: 1.5 },
        })),
      ],
      annotations: [
        ...endLabels(chart, isEstimate, scale, range),
        ...marks.map(({ x, label }, index) => ({
          x, text: label, yref: "paper", y: 1, yanchor: "bottom", yshift: index * LABEL_HEIGHT, showarrow: false,
          xanchor: x < firstX + third ? "left" : x > lastX - third ? "right" : "center",
        })),
      ],
    };
  }

  function draw(plot, width) {
    loadPlotly();
    if (plot.data) return Plotly.relayout(plot, { width });
    const chart = JSON.parse(plot.nextElementSibling.text);
    const isEstimate = plot.parentElement.classList.contains("estimate");
    Plotly.newPlot(plot, traces(chart, isEstimate), layout(chart, isEstimate, width), {
      displaylogo: false,
      displayModeBar: true,
      modeBarButtons: [["zoomIn2d", "zoomOut2d", "resetScale2d"]],
      doubleClick: "reset",
      showTips: false,
    });
  }

  const inView = new Set();
  function refresh() {
    for (const plot of inView) {
      const width = plot.clientWidth;
      if (width && width !== plot.layout?.width && !matchMedia("print").matches) draw(plot, width);
    }
  }
  const watcher = new IntersectionObserver(entries => {
    for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
    requestAnimationFrame(() => setTimeout(refresh)); // after the text has been painted
  }, { rootMargin: "200px" });
  addEventListener("unpacked", ({ target }) => target.querySelectorAll(".plot").forEach(plot => watcher.observe(plot)));
  addEventListener("resize", refresh);

  addEventListener("readytoprint", () => {
    const plots = [...document.querySelectorAll(".plot")];
    const ofOpenRuns = document.querySelectorAll(".open .plot");
    const wanted = new Set([...ofOpenRuns, ...plots.filter(plot => plot.data), ...plots.slice(0, MOST_PRINTED)]);
    wanted.forEach(plot => draw(plot, PRINT_WIDTH * (plot.closest(".charts") ? 1 : 2)));
  });
  addEventListener("afterprint", refresh);
})();
