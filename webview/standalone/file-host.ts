/** Stands in for the editor and the engine in an HTML report. */
import { DATA_ELEMENT, pictureKey } from '../../extension/common/shared-report';
import type { MatrixPicture, Pictures } from '../../extension/protocol/pictures';
import type { SharedReport } from '../../extension/protocol/shared-report';
import type { FromWebview, ToWebview } from '../../extension/protocol/webview-messages';
import { unpackBytes } from '../heatmap/cells';
import { cutFrom } from './cut';
import './theme.css';

const IN_THE_EDITOR = 'Open the capture in Attnscope for the rest.';

export function fileHost(deliver: (message: ToWebview) => void): (message: FromWebview) => void {
  followSystemTheme();
  const loading = readReport();
  return (message) => {
    if (message.type === 'copy') void navigator.clipboard.writeText(message.text);
    void loading.then((report) => {
      if (message.type === 'ready') deliver(report.content);
      if (message.type === 'get-picture') deliver(answer(report, message));
    });
  };
}

function answer(
  { pictures }: SharedReport,
  { id, kind, request }: FromWebview & { type: 'get-picture' },
): ToWebview {
  const stored = new Map(Object.entries(pictures)).get(pictureKey(kind, request));
  if (!stored) {
    const message = `To stay small, this report holds only the heads that matter most. ${IN_THE_EDITOR}`;
    return { type: 'picture-failed', id, message };
  }
  if (kind !== 'matrix') return { type: 'picture', id, picture: stored };
  const whole = stored as MatrixPicture;
  const picture = cutFrom(whole, (request as Pictures['matrix']['request']).view);
  const { queries, keys } = whole.view;
  const message = `This report holds the matrix in tiles of ${queries.bin} × ${keys.bin}. ${IN_THE_EDITOR}`;
  return picture ? { type: 'picture', id, picture } : { type: 'picture-failed', id, message };
}

function readReport(): Promise<SharedReport> {
  const bytes = unpackBytes(document.getElementById(DATA_ELEMENT)?.textContent ?? '');
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip'));
  return new Response(json).json() as Promise<SharedReport>;
}

/** With the classes that the editor would set. */
function followSystemTheme(): void {
  const dark = matchMedia('(prefers-color-scheme: dark)');
  const apply = (): void => {
    document.body.className = `standalone ${dark.matches ? 'vscode-dark' : 'vscode-light'}`;
  };
  dark.addEventListener('change', apply);
  apply();
}
