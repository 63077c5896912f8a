// Parses a CSV inventory. A skipped row would release its cluster, so a skipped line that may be a cluster is an error.
import { DNS_LABEL, suggestKey } from "../../config/schema.ts";
import { throwError } from "../../lib/diagnostics.ts";
import { throwFileError } from "../../lib/text-file.ts";

const LIST_COLUMNS = ["urls", "taints", "conditions", "addOns", "manifests", "without"];
const COLUMNS = ["name", "clusterSet", "agent", "caBundle", "labels", ...LIST_COLUMNS];
/** Stands for each column whose cells are ignored. */
const NOTES = "notes";
const NAME_HEADING = /(^|[,;\t])[ "]*(name|cluster([ _-]?name)?)[ "]*([,;\t]|$)/i;
const OPTIONS = { comment: "#", comment_no_infix: true, trim: true, relax_column_count: true, skip_empty_lines: true };

/** Returns the first `maxRows` clusters, or undefined if the file has only a header. */
export async function parseCsvInventory(text: string, path: string, maxRows: number): Promise<unknown[] | undefined> {
  // Concatenated files have one BOM and one header each.
  const lines = text.split(/(?:\r\n?|\n)\uFEFF?/);
  const header = lines.find((line) => NAME_HEADING.test(line) && !/^\s*#(?![,;\t])/.test(line));
  if (!header) throwFileError(path, "has no header with the column name", "Start with a line such as name,clusterSet.");
  const headerIndex = lines.indexOf(header);
  const delimiter = /[,;\t]/.exec(header)?.[0] ?? ",";
  // Skipped lines become empty, which keeps the line numbers. csv-parse is slow for other rows of the wrong width.
  const isSkipped = (line: string): boolean => line === header || !/[^\s,;]/.test(line.replace(/"\s*"/g, ""));
  const csvLines = lines.map((line, index) => (index < headerIndex || isSkipped(line) ? "" : line));
  csvLines[headerIndex] = header.replace(/^\s*#/, NOTES);

  const { parse } = await import("csv-parse/sync");
  const records: [cells: string[], line: number][] = [];
  try {
    const addRecord = (cells: string[], info: { lines: number }): undefined => void records.push([cells, info.lines]);
    parse(csvLines.join("\n"), { ...OPTIONS, delimiter, to: maxRows + 1, on_record: addRecord });
  } catch (error) {
    // The parser's message is not used, because it quotes the cell.
    throwFileError(path, `has a misplaced or unclosed quote, at or before line ${(error as { lines: number }).lines}`);
  }
  const [[headings] = [[]], ...rows] = records;
  const columns = headings.map((heading) => parseHeading(heading.trim(), path));
  const duplicate = columns.find((column, index) => column && column !== NOTES && columns.indexOf(column) < index);
  if (duplicate) throwFileError(path, `has the column ${duplicate} twice`);

  const index = lines.findIndex(
    (line, i) => line !== header && mayBeCluster(line, i < headerIndex, delimiter, columns),
  );
  if (index >= 0) {
    const cause = index < headerIndex ? "is above the header" : "starts with #";
    const hint =
      "Put the header first, and start titles with #. Below it, delete a # row or put its first cell in quotes.";
    throwError("fleet/ambiguous-row", `${path}, line ${index + 1} ${cause}, but may be a cluster.`, hint, path);
  }
  return rows.length > 0 ? rows.map(([cells, line]) => parseRow(cells, columns, `${path}, line ${line}`)) : undefined;
}

/** Returns one of `COLUMNS`, `label.KEY`, `NOTES` or "". Letter case, separators and a plural s are ignored. */
function parseHeading(heading: string, path: string): string {
  if (!heading) return "";
  if (NAME_HEADING.test(heading)) return "name";
  if (/^(#|(remark|note|comment|description)s?$)/i.test(heading)) return NOTES;
  const key = /^labels?\s*[.:]\s*(.+)$/i.exec(heading)?.[1];
  // Label keys are case-sensitive, but a spreadsheet may have capitalized the whole heading.
  if (key && heading.startsWith("L") && /[A-Z]/.test(key))
    throwFileError(path, `has ambiguous letter case in ${heading}`, `Use label.${key.toLowerCase()} or label.${key}.`);
  if (key) return `label.${key}`;
  const normalizeColumnName = (word: string): string => word.toLowerCase().replace(/[\s_-]|s$/g, "");
  const column = COLUMNS.find((name) => normalizeColumnName(name) === normalizeColumnName(heading));
  const hint = `${suggestKey(heading, COLUMNS)} For a label, write label.${heading}. To skip it, write #${heading}.`;
  return column ?? throwFileError(path, `has the unknown column ${heading}`, hint);
}

/** Whether `line` is a title or a comment that may be a cluster, as in a sorted file or a row that starts with `#12`. */
function mayBeCluster(line: string, isAboveHeader: boolean, delimiter: string, columns: string[]): boolean {
  if (isAboveHeader ? /^\s*#/.test(line) : !/^ *#/.test(line)) return false;
  // A skipped line need not be valid CSV, so csv-parse cannot split it.
  const cells = line.replace(/"([^"]*)"/g, (_, text: string) => text.replaceAll(delimiter, " ")).split(delimiter);
  const [firstCell = "", name = ""] = [cells[0]?.trim(), cells[columns.indexOf("name")]?.trim()];
  const mayBeRow = isAboveHeader || !columns[0] || columns[0] === NOTES || /^#\d/.test(firstCell);
  const isSpreadsheetError = /^#(N\/A|[A-Z/0]+[!?])$/.test(firstCell);
  return isSpreadsheetError || (mayBeRow && DNS_LABEL.test(name));
}

function parseRow(cells: string[], columns: string[], source: string): Record<string, unknown> {
  const settings: Record<string, unknown> = {};
  const labels: string[][] = [];
  for (const [index, cell] of cells.map((text) => text.trim()).entries()) {
    const column = columns[index];
    if (!cell || column === NOTES) continue;
    if (!column) throwFileError(source, "has a cell without a heading", "Put lists in quotes.");
    const items = cell.split(/[\s,;|]+/).filter(Boolean);
    if (column.startsWith("label.")) labels.push([column.slice("label.".length), cell]);
    else if (column === "labels") labels.push(...items.map((item) => /^([^=]+)=(.*)$/.exec(item)?.slice(1) ?? []));
    else settings[column] = LIST_COLUMNS.includes(column) ? items : cell;
  }
  if (!settings.name) throwFileError(source, "has no name");
  if (labels.some(({ length }) => length === 0)) throwFileError(source, "has a label that is not key=value");
  if (new Set(labels.map(([key]) => key)).size < labels.length) throwFileError(source, "has a label twice");
  return labels.length > 0 ? { ...settings, labels: Object.fromEntries(labels) as object } : settings;
}
