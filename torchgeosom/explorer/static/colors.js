// A colouring gives a colour to each row (`ofRow`) and to a cell's rows (`ofRows`), and has a legend.

const GAP = "#b9bfc7"
const EMPTY = "#f1f3f5"
const PALETTE = [
  "#4269d0",
  "#efb118",
  "#ff725c",
  "#3ca951",
  "#a463f2",
  "#6cc5b0",
  "#ff8ab7",
  "#9c6b4e",
  "#97bbf5",
  "#b5305f",
]
const VIRIDIS = Bokeh.Palettes.viridis(256).map((rgba) => `#${(rgba >>> 8).toString(16).padStart(6, "0")}`)
const GREYS = VIRIDIS.map((_, step) => `hsl(215, 20%, ${96 - 0.32 * step}%)`)
const MOST_CATEGORIES = 200

/** Beyond the palette, hues advance by the golden angle, so that each differs from those just before it. */
const classColor = (index) =>
  PALETTE[index] ??
  `hsl(${Math.round(index * 137.5) % 360}, ${[62, 48][index % 2]}%, ${[42, 56, 68][index % 3]}%)`
const swatch = (color) => element("i", { style: `background: ${color}` })

clusters
  .filter((cluster) => cluster.label !== -1)
  .forEach((cluster, index) => (cluster.color = classColor(index)))
for (const cluster of clusters) cluster.color ??= GAP

/** A cell has the colour of most of its rows. */
function byMajority(colors, legend) {
  return { ofRow: (row) => colors[row], ofRows: (rows) => grouped(colors, rows)[0]?.[0] ?? EMPTY, legend }
}

const byCluster = () =>
  byMajority(
    allRows.map((row) => clusterOf(row).color),
    [],
  )

function byCategory(field, select) {
  const groups = grouped(field.values, allRows)
    .filter(([value]) => !isGap(value))
    .slice(0, MOST_CATEGORIES)
  groups.sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }))
  const colors = allRows.map(() => GAP)
  const legend = groups.map(([text, rows], index) => {
    const color = classColor(index)
    for (const row of rows) colors[row] = color
    return element(
      "button",
      { title: text, onclick: () => select(rows, `where ${field.name} is ${text}`) },
      swatch(color),
      text,
    )
  })
  return byMajority(colors, colors.includes(GAP) ? [...legend, swatch(GAP), "other or missing"] : legend)
}

/** The scale spans the central 98% of the values, so that a few outliers do not flatten it. */
function byNumber({ values, kind }, palette = VIRIDIS) {
  const sorted = Float64Array.from(values.filter((value) => value !== null)).sort()
  let tail = Math.floor(0.01 * sorted.length)
  if (sorted[tail] === sorted.at(-1 - tail)) tail = 0
  const [low, high] = [sorted[tail] ?? 0, sorted.at(-1 - tail) ?? 0]
  const level = (row) => Math.min(1, Math.max(0, (values[row] - low) / (high - low || 1)))
  const ofRows = (rows) => {
    const present = rows.filter((row) => values[row] !== null)
    const mean = present.reduce((sum, row) => sum + level(row), 0) / present.length
    return present.length ? palette[Math.round(255 * mean)] : rows.length ? GAP : EMPTY
  }
  const stops = palette.filter((_, step) => step % 51 === 0)
  const ramp = element("span", {
    className: "ramp",
    style: `background: linear-gradient(to right, ${stops})`,
  })
  return {
    ofRow: (row) => ofRows([row]),
    ofRows,
    legend: [formatted(low, kind), ramp, formatted(high, kind)],
  }
}

const byField = (field, select) => (isNumeric(field) ? byNumber(field) : byCategory(field, select))

/** A component plane: a column's mean, or the share of the category that best marks a cluster. */
function planeOf(field, index) {
  if (isNumeric(field)) return [field.name, byNumber(field)]
  const marked = clusters.find((cluster) =>
    cluster.phrases.some((phrase) => phrase.startsWith(`${field.name} is `)),
  )
  const category = (marked ?? clusters[0]).typical[index]
  const values = field.values.map((value) => +((value?.trim() || "(missing)") === category))
  return [`${field.name} = ${category}`, byNumber({ values })]
}
