// The lists: of the clusters, of the selected rows, and the summaries below the plots.

const GALLERY_STEP = 200
const TABLE_STYLE = `
  .slick-header-column, .slick-cell { font: 13px/26px system-ui, sans-serif !important; padding-left: 14px !important }
  .slick-header-column { background: white !important; border-right-color: #e1e5ea !important; color: #5d6672; height: 26px !important; padding-block: 0 !important }
  .slick-column-name { font-weight: 600 }
  .slick-row.odd { background: #f8f9fb }
`

function clusterCard(cluster) {
  const [name, ...more] = traitsOf(cluster)
  const heading = element("b", {}, name ? `${cluster.name} · ${name}` : cluster.name)
  const size = element("small", { title: share(cluster) }, cluster.size.toLocaleString("en"))
  const line = (text) => element("small", { className: "line", title: text }, text)
  const typical = imageField
    ? cluster.rows.slice(0, 6).map((row) => thumbnail(row))
    : [...new Set(cluster.rows.slice(0, 6).map(captionOf))].slice(0, 3).map(line)
  const title = element("span", { className: "name" }, swatch(cluster.color), heading, size)
  return element(
    "button",
    {},
    title,
    ...more.map((text) => element("span", { className: "line", title: text }, text)),
    ...typical,
  )
}

/** Show Bokeh's table, and return a function that lists rows in it. `onPick` gets the rows that are clicked. */
async function rowTable(container, onPick) {
  const shown = [
    { name: "where", values: rowNames, kind: "category" },
    {
      name: "cluster",
      values: allRows.map((row) => (isNaN(clusterOf(row).name) ? clusterOf(row).name : labels[row])),
    },
    ...textFields,
  ]
  const cellsOf = (one, rows) =>
    rows.map((row) => (one.kind === "time" ? textOf(one, row) : (one.values[row] ?? "")))
  const widths = shown.map((one) => {
    const longest = Math.max(
      one.name.length + 2,
      ...cellsOf(one, allRows.slice(0, 200)).map((cell) => String(cell).length),
    )
    return Math.min(820, 36 + 7 * longest)
  })
  const stretch = Math.max(1, (container.clientWidth - 20) / widths.reduce((sum, width) => sum + width))
  // The table parses a column's title as HTML, but not its cells.
  const titleOf = (one) => element("span", {}, one.name).innerHTML
  const columns = shown.map(
    (one, index) =>
      new Bokeh.Tables.TableColumn({
        field: `c${index}`,
        title: titleOf(one),
        width: Math.floor(stretch * widths[index]),
      }),
  )
  const dataOf = (rows) =>
    Object.fromEntries([["row", rows], ...shown.map((one, index) => [`c${index}`, cellsOf(one, rows)])])
  const source = new Bokeh.ColumnDataSource({ data: dataOf([]) })
  source.selected.properties.indices.change.connect(() => {
    if (source.selected.indices.length)
      onPick([...source.selected.indices].map((index) => source.data.row[index]))
  })
  const options = {
    index_position: null,
    autosize_mode: "none",
    reorderable: false,
    row_height: 28,
    margin: 0,
  }
  const view = await Bokeh.Plotting.show(
    new Bokeh.Tables.DataTable({
      source,
      columns,
      sizing_mode: "stretch_both",
      stylesheets: [TABLE_STYLE],
      ...options,
    }),
    container,
  )
  return (rows) => {
    source.selected.indices = []
    source.data = dataOf(rows)
    view.shadow_el.querySelector(".slick-viewport")?.scrollTo({ top: 0 })
  }
}

/** As `rowTable`, for images. More of them are added as the list is scrolled. */
function rowGallery(container, onPick) {
  container.className = "gallery"
  const figure = (row) =>
    element(
      "figure",
      { onclick: () => onPick([row]) },
      thumbnail(row),
      element("figcaption", {}, captionFields.length ? textOf(captionFields[0], row) : rowNames[row]),
    )
  return (rows) => {
    const addMore = () =>
      container.append(...rows.slice(container.children.length).slice(0, GALLERY_STEP).map(figure))
    container.replaceChildren()
    container.onscroll = () =>
      container.scrollTop + 3 * container.clientHeight > container.scrollHeight && addMore()
    addMore()
  }
}

/** A plain table. Each line has its cells, and what to do when it is clicked. */
function summary(header, lines) {
  const cell = (value) => element("td", typeof value === "string" ? { title: value } : {}, ...[value].flat())
  const head = element("thead", {}, element("tr", {}, ...header.map((name) => element("th", {}, name))))
  return element(
    "table",
    {},
    head,
    element("tbody", {}, ...lines.map(([cells, onclick]) => element("tr", { onclick }, ...cells.map(cell)))),
  )
}

const clusterCell = (cluster) => [swatch(cluster.color), cluster.name]

function profileTable(onPick) {
  const lines = clusters.map((cluster) => [
    [
      clusterCell(cluster),
      cluster.size.toLocaleString("en"),
      share(cluster),
      traitsOf(cluster).join("; "),
      ...cluster.typical.map((value) => formatted(value)),
    ],
    () => onPick(cluster),
  ])
  return summary(["cluster", "rows", "share", "what sets it apart", ...content.keyColumns], lines)
}

function strangestTable(onPick) {
  const shown = [...new Set([...captionFields.slice(0, 12), ...keyFields])]
  const lines = content.strangest.map(({ row: sourceRow, score }) => {
    const row = sourceRows.indexOf(sourceRow)
    const cells = [rowNames[row], score?.toFixed(1) ?? "∞", clusterCell(clusterOf(row))]
    return [
      [...cells, ...(imageField ? [thumbnail(row)] : []), ...shown.map((one) => textOf(one, row))],
      () => onPick(row),
    ]
  })
  return summary(
    ["where", "score", "cluster", ...(imageField ? ["image"] : []), ...shown.map(({ name }) => name)],
    lines,
  )
}
