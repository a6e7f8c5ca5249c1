import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { attnscope, project, PYTHON } from '../support/cli';
import { fromEnvironment } from '../support/files';

test('a check of the Trainer keeps the old checkpoints, and pushes nothing', async () => {
  const requests: string[] = [];
  const hub = createServer((request, response) => {
    requests.push(`${request.method} ${request.url}`);
    response.writeHead(404).end();
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void hub.close());
  await once(hub, 'listening');
  const cwd = project({ 'out/checkpoint-1/model.safetensors': 'trained' });
  const script = join(import.meta.dirname, 'publishing.py');
  const { report } = await attnscope(['check', '--json', '--python', PYTHON, script], cwd, {
    PYTHONPATH: fromEnvironment('ATTNSCOPE_TRANSFORMERS'),
    HF_ENDPOINT: `http://127.0.0.1:${(hub.address() as AddressInfo).port}`,
    HF_HOME: join(cwd, '.cache', 'huggingface'),
    HF_HUB_DISABLE_TELEMETRY: '1',
  });
  expect([report.problem, report.coverage.steps]).toEqual([undefined, 4]);
  expect(requests.filter((request) => !/^(GET|HEAD) /.test(request))).toEqual([]);
  expect(readdirSync(join(cwd, 'out'))).toEqual(['checkpoint-1']);
  expect(readFileSync(join(cwd, 'out/checkpoint-1/model.safetensors'), 'utf8')).toBe('trained');
  expect(report.setAside?.removed).toEqual([join(cwd, 'out', 'checkpoint-1')]);
  expect(report.setAside?.withheld.map((text) => /someone\/\w+/.exec(text)?.[0])).toEqual([
    'someone/model',
    'someone/other',
    'someone/third',
  ]);
});
