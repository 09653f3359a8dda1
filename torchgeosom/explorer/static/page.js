// Puts the page together, and keeps the plots and the lists on one selection.

Bokeh.set_log_level("warn")
const [points, map] = [pointsPlot(), mapPlot()]
let listRows = () => {}
let updating = false // The plots report the selections that this script makes, as well as the user's.

function highlight(rows) {
  updating = true
  points.source.selected.indices = rows
  map.source.selected.indices = [...new Set(rows.map((row) => units[row]))]
  updating = false
}

/** Highlight and list these rows, or all rows if null. `where` says how they were chosen. */
function select(rows, where, { card, query = "" } = {}) {
  highlight(rows ?? [])
  listRows(rows ?? allRows)
  byId("selection").textContent = rows
    ? `${counted(rows.length, "row")} ${where}`
    : `All ${counted(allRows.length, "row")}`
  if (allRows.length < totalRows) byId("selection").append(element("small", {}, "of the sample"))
  byId("clear").hidden = !rows
  byId("search").value = query
  for (const other of byId("clusters").children) other.classList.toggle("chosen", other === card)
}

const selectCluster = (cluster) => select(cluster.rows, `in cluster ${cluster.name}`, { card: cluster.card })

function onSelection({ plot, source }, action) {
  plot.on_event("selectiongeometry", ({ final }) => {
    if (final && source.selected.indices.length) action([...source.selected.indices])
  })
  // A click on nothing, the Escape key and the reset button each empty the selection.
  source.selected.properties.indices.change.connect(() => {
    if (!updating && !source.selected.indices.length) select(null)
  })
}

function colorBy(field) {
  const coloring = field ? byField(field, select) : byCluster()
  points.source.data = { ...points.source.data, color: allRows.map(coloring.ofRow) }
  map.source.data = { ...map.source.data, color: cellRows.map(coloring.ofRows) }
  points.names.visible = map.names.visible = !field
  byId("legend").replaceChildren(...coloring.legend)
}

const found = `${counted(totalRows, imageField ? "image" : "row")} in ${counted(clusters.filter(({ label }) => label !== -1).length, "cluster")}`
document.title = document.querySelector("h1").textContent = content.title
  ? `${content.title}: ${found}`
  : found
if (allRows.length < totalRows) {
  byId("sample").textContent =
    `The page shows a sample of ${counted(allRows.length, "row")}. The clusters' sizes count all rows.`
}

for (const cluster of clusters)
  cluster.card = Object.assign(clusterCard(cluster), { onclick: () => selectCluster(cluster) })
byId("clusters").append(...clusters.map((cluster) => cluster.card))
byId("color").append(new Option("cluster"), ...textFields.map(({ name }) => new Option(name)))
byId("color").onchange = ({ target }) => colorBy(textFields[target.selectedIndex - 1])
byId("search").oninput = ({ target: { value: query } }) =>
  select(query.trim() ? search(query) : null, `with “${query.trim()}”`, { query })
byId("clear").onclick = () => select(null)
onSelection(points, (rows) => select(rows, "selected"))
onSelection(map, (chosen) =>
  select(
    chosen.flatMap((cell) => cellRows[cell]),
    `in ${counted(chosen.length, "cell")}`,
  ),
)

const andScrollUp = (action) => (chosen) => {
  action(chosen)
  scrollTo({ top: 0, behavior: "smooth" })
}
byId("profiles").append(profileTable(andScrollUp(selectCluster)))
byId("strangest").append(strangestTable(andScrollUp((row) => select([row], "among the strangest"))))
byId("notes").append(...content.notes.map((note) => element("li", {}, note)))
byId("notes-panel").hidden = !content.notes.length

colorBy(null)
await Promise.all([
  Bokeh.Plotting.show(points.plot, byId("points")),
  Bokeh.Plotting.show(map.plot, byId("map")),
])
listRows = await (imageField ? rowGallery : rowTable)(byId("rows"), highlight)
select(null)
document.body.dataset.state = "ready"

// The planes take a while to draw, so they wait until they come into view.
new IntersectionObserver((entries, observer) => {
  if (!entries.some((entry) => entry.isIntersecting)) return
  observer.disconnect()
  showPlanes(byId("planes"))
}).observe(byId("planes"))
