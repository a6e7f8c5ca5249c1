/** One HTML file with the panel's page, a diagnosis and its pictures. It loads nothing else. */
import { createHash } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { usage } from '../common/problems';
import { DATA_ELEMENT } from '../common/shared-report';
import type { EngineClient } from '../engine/client';
import { messageOf } from '../model/format';
import type { Diagnosis } from '../protocol/engine-messages';
import type { SharedReport } from '../protocol/shared-report';
import type { GpuChoices } from '../protocol/tiles';
import type { Opening, ResultStatus } from '../protocol/webview-messages';
import { formatReport } from '../text/report';
import { drawPictures } from './pictures';

export interface ReportParts {
  title: string;
  diagnosis: Diagnosis;
  gpus: GpuChoices;
  /** What the sender was looking at. */
  opening?: Opening;
  diffs?: ResultStatus['diffs'];
  /** Where the page's code is. */
  dist: string;
  /** Called before each picture, since an idle engine is stopped. */
  engine: () => EngineClient;
}

export async function writeHtmlReport(file: string, parts: ReportParts): Promise<void> {
  const { title, diagnosis, gpus, opening, diffs, dist, engine } = parts;
  const { report, overview } = diagnosis;
  const shared: SharedReport = {
    content: {
      type: 'diagnosis',
      diagnosis: { report, overview },
      gpus,
      opening,
      status: { buttons: [], diffs },
    },
    pictures: await drawPictures(diagnosis, engine, opening),
  };
  const [script, style] = await Promise.all(
    ['webview.js', 'webview.css'].map(async (name) =>
      (await readFile(join(dist, name), 'utf8')).replace(/\/[/*]# sourceMappingURL=.*/, ''),
    ),
  );
  // The toolkit tests the browser with an empty style element.
  const styles = `'${hashOf(style)}' '${hashOf('')}'`;
  const policy = `default-src 'none'; script-src '${hashOf(script)}'; style-src ${styles}`;
  const html = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="${policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Attnscope: ${escaped(title)}</title>
<style>${style}</style>
</head>
<body>
<header><h1>Attnscope: ${escaped(title)}</h1></header>
<noscript><pre>${escaped(formatReport(report, '.'))}</pre></noscript>
<script type="text/plain" id="${DATA_ELEMENT}">${gzipSync(JSON.stringify(shared)).toString('base64')}</script>
<script>${script}</script>
</body>
</html>
`;
  await writeFile(file, html).catch((error: unknown) => {
    throw usage(`The HTML report was not saved: ${messageOf(error)}.`, 'Choose another file.');
  });
}

function hashOf(text: string): string {
  return `sha256-${createHash('sha256').update(text).digest('base64')}`;
}

function escaped(text: string): string {
  return text.replaceAll('&', '&amp;').replaceAll('<', '&lt;');
}
