/** Shapes, strides and dtypes, over the line of an attention call. */
import * as vscode from 'vscode';
import { counted } from '../../model/format';
import type { CallSite } from '../../protocol/report';
import { describeLayer } from '../../text/experiments';
import { sitesByLine } from '../../text/site-verdict';
import { describeSite, tabulateTensors } from '../../text/summary';
import type { Services } from '../feature';
import { PYTHON_DOCUMENTS } from '../notebooks/documents';
import { plainText } from '../plain-text';
import { codeOnLine } from '../results/diagnostics';
import type { Result } from '../results/result';
import { isSame } from '../results/results';

const TABLES_SHOWN = 3;

export function showHovers({ results }: Services): vscode.Disposable {
  return vscode.languages.registerHoverProvider(PYTHON_DOCUMENTS, {
    provideHover(document, position) {
      for (const result of results.all) {
        for (const sites of sitesByLine(result)) {
          const location = result.locate(sites[0]);
          const isHere =
            isSame(location.uri, document.uri) && location.range.start.line === position.line;
          const text =
            isHere && sites[0].file && result.marks(sites[0]) && describeSites(sites, result);
          if (text) return new vscode.Hover(text, codeOnLine(location));
        }
      }
      return undefined;
    },
  });
}

/** Layers with the same tensor layouts share a table. */
export function describeSites(
  sites: CallSite[],
  result: Result,
): vscode.MarkdownString | undefined {
  const tables = new Map<string, { sites: CallSite[]; step: number }>();
  for (const site of sites) {
    const { tensors = [], step = 0 } = result.overview.siteTensors.at(site.site) ?? {};
    const table = tabulateTensors(tensors).map(plainText).join('\n');
    if (tensors.length > 0)
      tables.set(table, { sites: [...(tables.get(table)?.sites ?? []), site], step });
  }
  if (tables.size === 0) return undefined;
  const text = new vscode.MarkdownString();
  text.appendMarkdown(`**Attnscope**${result.isStale ? ', before your edit' : ''}\n\n`);
  const layers = (result.report.coverage.layers ?? [])
    .filter((layer) => sites.some(({ site }) => layer.sites.includes(site)))
    .map((layer) => plainText(describeLayer(layer)));
  if (layers.length > 0) text.appendCodeblock(layers.join('\n'), 'text');
  for (const [table, { sites: alike, step }] of [...tables].slice(0, TABLES_SHOWN)) {
    const [first] = alike;
    const others = alike.length > 1 ? ` and ${alike.length - 1} more` : '';
    const calls = counted(
      alike.reduce((sum, { count }) => sum + count, 0),
      'call',
    );
    const backend = first.backend ? ` on the ${first.backend} backend` : '';
    // In a code block, nothing that a script has named can become a link.
    const heading = plainText(
      `${describeSite(first)}${others}: ${calls}${backend}. At step ${step}:`,
    );
    text.appendCodeblock(`${heading}\n${table}`, 'text');
  }
  if (tables.size > TABLES_SHOWN)
    text.appendText(
      `The Attnscope view has ${counted(tables.size - TABLES_SHOWN, 'more layout')}.`,
    );
  return text;
}
