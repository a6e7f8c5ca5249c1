/** Stands in for the editor and the engine in an HTML report. */
import { DATA_ELEMENT, pictureKey } from '../../extension/common/shared-report';
import { frameOf, type HeadReading, historyOfHead } from '../../extension/model/head-health';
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
  report: SharedReport,
  { id, kind, request }: FromWebview & { type: 'get-picture' },
): ToWebview {
  const { pictures } = report;
  const ofHeads = (kind === 'map' || kind === 'history') && fromReadings(report, request as never);
  if (ofHeads) return { type: 'picture', id, picture: ofHeads };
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

function fromReadings(
  { content, pictures }: SharedReport,
  request: Pictures['map' | 'history']['request'],
): Pictures['map' | 'history']['picture'] | undefined {
  const maps = content.type === 'diagnosis' ? (content.diagnosis.overview.maps ?? []) : [];
  const sites =
    'sites' in request ? request.sites : (maps.find((each) => each.includes(request.site)) ?? []);
  const readings = pictures[pictureKey('readings', { sites })] as HeadReading[][] | undefined;
  if (!readings) return undefined;
  return 'sites' in request
    ? frameOf(readings, request.measure, request.step)
    : historyOfHead(readings[sites.indexOf(request.site)], request.head);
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
