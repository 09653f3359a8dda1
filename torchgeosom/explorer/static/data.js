// The content that page.py wrote, by column. Here a row is an index among the rows that the page holds.

const content = JSON.parse(document.getElementById("content").textContent)
const column = (index) => content.rows.map((record) => record[index])
const [sourceRows, labels, units, ranks, xs, ys, rowNames] = [0, 1, 2, 3, 4, 5, 6].map(column)
const allRows = sourceRows.map((_, row) => row)

const fields = content.fields.map((field, index) => ({ ...field, values: column(7 + index) }))
const imageField = fields.find((field) => field.kind === "image")
const textFields = fields.filter((field) => field.kind !== "image")
const keyFields = content.keyColumns.map((name) => fields.find((field) => field.name === name))
const captionFields = textFields.filter((field) => field.caption)

const clusters = content.clusters
const clusterByLabel = new Map(clusters.map((cluster) => [cluster.label, cluster]))
const clusterOf = (row) => clusterByLabel.get(labels[row])
const totalRows = clusters.reduce((sum, cluster) => sum + cluster.size, 0)
const cellRows = content.cells.xs.map(() => [])

for (const cluster of clusters) cluster.rows = []
// A cluster's rows go from the most typical to the least.
for (const row of [...allRows].sort((a, b) => ranks[a] - ranks[b])) clusterOf(row).rows.push(row)
for (const row of allRows) cellRows[units[row]].push(row)

const isNumeric = (field) => field.kind === "number" || field.kind === "time"
const isGap = (value) => value === null || value === ""
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`
const share = (cluster) => `${((100 * cluster.size) / totalRows).toFixed(1)}%`
const traitsOf = (cluster) => [cluster.words.join(", "), cluster.phrases.join("; ")].filter(Boolean)

function formatted(value, kind) {
  if (typeof value !== "number") return value ?? ""
  if (kind === "time")
    return (new Date(1000 * value).toJSON() ?? "").replace(/(T00:00:00)?\.\d+Z/, "").replace("T", " ")
  return String(Math.abs(value) >= 1000 ? +value.toFixed(2) : +value.toPrecision(5))
}

const textOf = (field, row) => formatted(field.values[row], field.kind)

/** One line that stands for a row. */
function captionOf(row) {
  const shown = captionFields.length ? captionFields : textFields
  return shown
    .slice(0, 8)
    .map((field) => textOf(field, row))
    .filter(Boolean)
    .join(" · ")
}

/** Each distinct value with the rows that have it, the commonest first. */
function grouped(values, rows) {
  const groups = new Map()
  for (const row of rows) {
    if (!groups.has(values[row])) groups.set(values[row], [])
    groups.get(values[row]).push(row)
  }
  return [...groups].sort((a, b) => b[1].length - a[1].length)
}

let searchTexts

/** The rows that have every word of the query, in any column and any letter case. */
function search(query) {
  searchTexts ??= allRows.map((row) =>
    textFields
      .map((field) => textOf(field, row))
      .join("\n")
      .toLowerCase(),
  )
  const words = query.toLowerCase().split(/\s+/)
  return allRows.filter((row) => words.every((word) => searchTexts[row].includes(word)))
}

/** A new element. Strings among its children become text, and are never parsed as HTML. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties)
  made.append(...children)
  return made
}

const byId = (id) => document.getElementById(id)
const thumbnail = (row, properties) =>
  element("img", { src: imageField.values[row] ?? "data:,", alt: "", title: captionOf(row), ...properties })
