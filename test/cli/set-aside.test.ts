/** What a report says of a check's writes. test/probe has the ways of writing. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'vitest';
import { formatReport } from '../../extension/protocol/text';
import { attnscope, project, PYTHON, QUICK_PYTHON, torchScript } from '../support/cli';
import { checked, reported } from '../support/engine';

const TRAINING = torchScript(`
import os
q = nn.Parameter(torch.randn(1, 2, 8, 8))
try:
    while True:
        attend(q, q, q).sin().sum().backward()
finally:
    torch.save(q, "model.tmp")
    os.replace("model.tmp", "model.pt")
    os.remove("old.pt")
`);

test.concurrent('the report says what was set aside, and where', async ({ expect }) => {
  const cwd = project({ 'train.py': TRAINING, 'model.pt': 'trained', 'old.pt': '' });
  const args = ['check', '--json', '--steps', '3', '--python', QUICK_PYTHON, 'train.py'];
  const { status, report } = await attnscope(args, cwd);
  const { folder, written, removed } = report.setAside!;
  expect([status, written, removed]).toEqual([0, [join(cwd, 'model.pt')], [join(cwd, 'old.pt')]]);
  expect(readFileSync(written[0], 'utf8')).toBe('trained');
  expect(readFileSync(join(folder, written[0]), 'latin1')).toMatch(/^PK/);
  expect(folder.startsWith(`${report.capture}/`)).toBe(false);
  expect(formatReport(report, '.')).toMatch(/Written: model\.pt, in .*\n.*\n.*old\.pt[^]*--write/);
  expect((await reported(report.capture!)).report.setAside).toEqual(report.setAside);
});

test.concurrent('nothing is said or left where nothing was written', async ({ expect }) => {
  const { report } = await checked(
    torchScript('\nimport tempfile; tempfile.mkdtemp(); q = torch.ones(1, 4, 8); attend(q, q, q)'),
  );
  expect([report.setAside, existsSync(`${report.capture}.set-aside`)]).toEqual([undefined, false]);
});

test.concurrent(
  'a cancelled check says it too, and leaves no temporary file',
  async ({ expect }) => {
    const script = `import tempfile, time
open("model.pt", "w").write("half")
print(tempfile.mkdtemp())
time.sleep(300)`;
    const cwd = project({ 'train.py': script, 'model.pt': 'trained', 'tmp/theirs': '' });
    const args = ['check', '--json', '--python', PYTHON, 'train.py'];
    const running = attnscope(args, cwd, { TMPDIR: join(cwd, 'tmp') });
    running.child.stderr!.on('data', (text) => {
      if (text.includes('attnscope-')) running.child.kill('SIGINT');
    });
    const { problem, setAside } = (await running).report;
    expect([problem?.code, setAside?.written]).toEqual(['cancelled', [join(cwd, 'model.pt')]]);
    expect(readFileSync(join(cwd, 'model.pt'), 'utf8')).toBe('trained');
    expect(readdirSync(join(cwd, 'tmp')).filter((name) => !name.includes('inductor'))).toEqual([
      'theirs',
    ]);
  },
);
