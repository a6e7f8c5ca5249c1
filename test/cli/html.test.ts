/** `--html`, with no Python. test/browser/first-steps.test.ts opens such a file. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { expect, test } from 'vitest';
import { DATA_ELEMENT } from '../../extension/common/shared-report';
import type { MatrixPicture } from '../../extension/protocol/pictures';
import type { SharedReport } from '../../extension/protocol/shared-report';
import { unpackFloats } from '../../webview/heatmap/cells';
import { cutFrom } from '../../webview/standalone/cut';
import { attnscope, project } from '../support/cli';
import { ROOT } from '../support/files';

const CAPTURE = join(ROOT, 'examples', 'recorded', 'padded_prompts');
const NO_PYTHON = { PATH: '', ATTNSCOPE_ENGINE: 'cpu' };

test('the file holds the report and its pictures, which can be zoomed with no engine', async () => {
  const cwd = project();
  const args = ['report', CAPTURE, '--json', '--html', 'a report.html'];
  const { status, report } = await attnscope(args, cwd, NO_PYTHON);
  expect(status).toBe(1);
  const html = readFileSync(join(cwd, 'a report.html'), 'utf8');
  const data = new RegExp(`id="${DATA_ELEMENT}">([^<]+)`).exec(html)![1];
  const { content, pictures }: SharedReport = JSON.parse(
    String(gunzipSync(Buffer.from(data, 'base64'))),
  );
  expect(content).toMatchObject({ diagnosis: { report } });

  const whole = Object.values(pictures).find((each) => 'tiles' in each) as MatrixPicture;
  const part = { queries: { start: 16, end: 32, bin: 8 }, keys: { start: 0, end: 32, bin: 32 } };
  const { tiles } = cutFrom(whole, part)!;
  // The weights of each of 8 rows add up to 1.
  expect([...unpackFloats(tiles.mass)]).toEqual([expect.closeTo(8, 4), expect.closeTo(8, 4)]);
  const scores = unpackFloats(whole.tiles.score);
  expect(unpackFloats(tiles.score)[1]).toBe(Math.max(...scores.slice(24 * 32)));
  expect(cutFrom({ ...whole, view: part }, whole.view)).toBeUndefined();
});

test('a file that cannot be written is said, and the report is still printed', async () => {
  const args = ['report', CAPTURE, '--html', join('no folder', 'report.html')];
  const { status, stdout, stderr } = await attnscope(args, project(), NO_PYTHON);
  expect([status, stdout, stderr]).toEqual([
    2,
    expect.stringContaining('masked-row'),
    expect.stringContaining('The HTML report was not saved'),
  ]);
});

test('--html taken for a switch overwrites no script', async () => {
  const cwd = project({ 'train.py': 'print(1)\n' });
  const { status, stderr } = await attnscope(['check', '--html', 'train.py', 'a.yaml'], cwd);
  expect([status, stderr]).toEqual([2, expect.stringContaining('ends in .html')]);
  expect(readFileSync(join(cwd, 'train.py'), 'utf8')).toBe('print(1)\n');
});
