// The Bokeh plots: the rows as points, and the map's cells.

const MOST_LABELS = 40 // clusters that are named in the plots
const HOVER_FIELDS = 12
const { cells } = content
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length
const field = (name) => ({ field: name })

/** A plot without axes, whose two directions have one scale, with y downward as on a lattice. */
function newPlot(options) {
  const plot = Bokeh.Plotting.figure({
    tools: [],
    toolbar_location: "right",
    x_axis_type: null,
    y_axis_type: null,
    outline_line_color: null,
    sizing_mode: "stretch_both",
    match_aspect: true,
    min_border: 6,
    x_range: new Bokeh.DataRange1d({ range_padding: 0.05 }),
    y_range: new Bokeh.DataRange1d({ range_padding: 0.05, flipped: true }),
    ...options,
  })
  plot.toolbar.logo = null
  return plot
}

/** Add selection, zoom, and a tooltip with what `describe` gives for the points or cells under the pointer. */
function addTools(plot, renderer, describe) {
  const renderers = [renderer]
  const lasso = new Bokeh.LassoSelectTool({ renderers, continuous: false })
  const wheel = new Bokeh.WheelZoomTool()
  const style = "max-width: 340px; font: 13px/1.4 system-ui; color: #1b1f24; overflow-wrap: anywhere"
  const tooltips = (source, pointer) =>
    element("div", { className: "tip", style }, ...describe(source.inspected.indices, pointer))
  plot.add_tools(
    lasso,
    new Bokeh.BoxSelectTool({ renderers }),
    new Bokeh.PanTool(),
    wheel,
    new Bokeh.ResetTool(),
    new Bokeh.TapTool({ renderers, mode: "replace", visible: false }),
    new Bokeh.HoverTool({ renderers, tooltips, limit: 1, visible: false }),
  )
  plot.toolbar.setv({ active_drag: lasso, active_scroll: wheel })
}

/** Write each cluster's name at the place that `placeOf` gives for its rows. */
function addClusterLabels(plot, placeOf) {
  const shown = clusters
    .filter((cluster) => cluster.label !== -1 && cluster.rows.length)
    .sort((a, b) => b.size - a.size)
    .slice(0, MOST_LABELS)
  const places = shown.map((cluster) => placeOf(cluster.rows))
  const data = {
    x: places.map(([x]) => x),
    y: places.map(([, y]) => y),
    text: shown.map(({ name }) => name.slice(0, 16)),
  }
  return plot.text({
    x: field("x"),
    y: field("y"),
    text: field("text"),
    source: new Bokeh.ColumnDataSource({ data }),
    text_align: "center",
    text_baseline: "middle",
    text_color: "#1b1f24",
    text_font: "sans-serif",
    text_font_size: shown.length > 30 ? "10px" : "12px",
    text_font_style: "bold",
    background_fill_color: "white",
    background_fill_alpha: 0.7,
    padding: [1, 3],
    border_radius: 4,
  })
}

/** Of these places, the one nearest to their median, which lies on the cluster whatever its shape. */
function middleOf(places) {
  const [x, y] = [0, 1].map(
    (axis) => Float64Array.from(places, (place) => place[axis]).sort()[places.length >> 1],
  )
  const distance = (place) => Math.hypot(place[0] - x, place[1] - y)
  return places.reduce((best, place) => (distance(place) < distance(best) ? place : best))
}

const mutedText = (text) => element("span", { style: "color: #5d6672" }, text)

/** Of the points under the pointer, the nearest is described. */
function describeRow(hits, { x, y }) {
  const distance = (row) => Math.hypot(xs[row] - x, ys[row] - y)
  const row = [...hits].reduce((best, hit) => (distance(hit) < distance(best) ? hit : best))
  const shown = [
    ...new Set([...captionFields, ...(textFields.length > HOVER_FIELDS ? keyFields : []), ...textFields]),
  ]
  const lines = shown
    .slice(0, HOVER_FIELDS)
    .map((one) => element("div", {}, mutedText(`${one.name}: `), textOf(one, row)))
  const picture = imageField
    ? [thumbnail(row, { style: "width: 128px; height: 128px; object-fit: contain" })]
    : []
  return [
    element("div", {}, element("b", {}, `cluster ${clusterOf(row).name}`), mutedText(` · ${rowNames[row]}`)),
    ...picture,
    ...lines,
  ]
}

function describeCell([cell]) {
  const rows = cellRows[cell]
  const heading = element("b", {}, counted(rows.length, "row"))
  if (!rows.length) return [heading]
  const style = "width: 64px; height: 64px; margin-right: 3px; object-fit: contain"
  const examples = imageField
    ? rows.slice(0, 4).map((row) => thumbnail(row, { style }))
    : rows.slice(0, 3).map((row) => element("div", {}, captionOf(row).slice(0, 160)))
  const { name } = clusterByLabel.get(grouped(labels, rows)[0][0])
  return [element("div", {}, heading, mutedText(` · mostly cluster ${name}`)), ...examples]
}

function pointsPlot() {
  const source = new Bokeh.ColumnDataSource({ data: { x: xs, y: ys, color: allRows.map(() => GAP) } })
  const plot = newPlot({ name: "points", lod_threshold: 5000, lod_factor: 4 })
  const size = Math.min(8, Math.max(2.5, 230 / Math.sqrt(xs.length)))
  const renderer = plot.scatter({
    x: field("x"),
    y: field("y"),
    source,
    size,
    hit_dilation: 1.5,
    fill_color: field("color"),
    fill_alpha: 0.8,
    line_color: null,
  })
  // Points are drawn in order, so the selected ones are made larger to show among the rest.
  renderer.selection_glyph = renderer.glyph.clone({ size: size + 2, fill_alpha: 1 })
  renderer.nonselection_glyph = renderer.glyph.clone({ fill_alpha: 0.1 })
  addTools(plot, renderer, describeRow)
  return {
    plot,
    source,
    names: addClusterLabels(plot, (rows) => middleOf(rows.map((row) => [xs[row], ys[row]]))),
  }
}

function addCells(plot, colors) {
  const source = new Bokeh.ColumnDataSource({ data: { xs: cells.xs, ys: cells.ys, color: colors } })
  const style = {
    fill_color: field("color"),
    line_color: "white",
    line_width: Math.min(1, 12 / Math.sqrt(colors.length)),
  }
  return plot.patches({ xs: field("xs"), ys: field("ys"), source, ...style })
}

function mapPlot() {
  const plot = newPlot({ name: "map" })
  const renderer = addCells(
    plot,
    cellRows.map(() => EMPTY),
  )
  renderer.nonselection_glyph = renderer.glyph.clone({ fill_alpha: 0.15 })
  addTools(plot, renderer, describeCell)
  const centres = cells.xs.map((corners, cell) => [mean(corners), mean(cells.ys[cell])])
  const names = addClusterLabels(plot, (rows) => middleOf(rows.map((row) => centres[units[row]])))
  return { plot, source: renderer.data_source, names }
}

async function showPlanes(container) {
  const uMatrix = byNumber({ values: cells.heights }, GREYS)
  const planes = keyFields
    .map(planeOf)
    .map(([name, coloring]) => [name, cellRows.map(coloring.ofRows), coloring.legend])
  for (const [name, colors, legend] of [
    ["U-matrix", cells.heights.map((_, cell) => uMatrix.ofRow(cell)), ["near", uMatrix.legend[1], "far"]],
    ...planes,
  ]) {
    const [plot, target] = [
      newPlot({ sizing_mode: "fixed", width: 200, height: 176, toolbar_location: null }),
      element("div"),
    ]
    addCells(plot, colors)
    container.append(element("figure", {}, element("h3", { title: name }, name), target, ...legend))
    await Bokeh.Plotting.show(plot, target)
  }
}
