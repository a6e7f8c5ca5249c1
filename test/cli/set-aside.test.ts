/** What a report says of a check's writes. test/probe has the ways of writing. */
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { test } from 'vitest';
import { writeManifest } from '../../extension/capture/folder';
import { JOURNAL_FILE } from '../../extension/capture/names';
import { createCaptureFolder } from '../../extension/engine/store/folders';
import { entriesIn } from '../../extension/engine/store/json-lines';
import { CAPTURES_KEPT } from '../../extension/engine/store/pruning';
import { formatReport } from '../../extension/text/report';
import {
  attnscope,
  project,
  PYTHON,
  QUICK_PYTHON,
  torchScript,
  WITHOUT_DAWN,
} from '../support/cli';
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
  const { folder } = entriesIn(report.capture!, JOURNAL_FILE).find((entry) => entry.folder)!;
  expect([report.setAside, existsSync(folder!)]).toEqual([undefined, false]);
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

const RUN_SH = `rm -rf out; mkdir -p out
"$1" prep.py && "$1" train.py 2>&1 | tee train.log
cp out/model.pt best.pt && ln -sfn best.pt last.pt
yes | head -1 >/dev/null; echo "yes ended with \${PIPESTATUS[0]}"
exit 3`;

test.concurrent('all of a shell script is set aside', async ({ expect }) => {
  const trained = { 'out/model.pt': 'trained', 'train.log': 'trained', 'best.pt': 'trained' };
  const vocabulary = 'import tempfile; path = tempfile.gettempdir() + "/vocab"';
  const cwd = project({
    ...trained,
    'run.sh': RUN_SH,
    'prep.py': `${vocabulary}; open(path, "w").write("words")`,
    'train.py': `${vocabulary}; print(open(path).read()); open("out/model.pt", "x").write("new")`,
  });
  const command = ['bash', 'run.sh', PYTHON];
  const { report, stderr } = await attnscope(
    ['check', '--json', '--', ...command],
    cwd,
    WITHOUT_DAWN,
  );
  const read = (folder: string) =>
    Object.keys(trained).map((name) => readFileSync(join(folder, name), 'utf8'));
  expect(read(cwd)).toEqual(Object.values(trained));
  expect(read(join(report.setAside!.folder, cwd))).toEqual(['new', 'words\n', 'new']);
  expect(stderr).toContain('words\nyes ended with 141');
  expect(report.problem?.message).toContain('status 3');
  expect(readdirSync(join(report.capture!, 'processes'))).toHaveLength(2);
});

test.concurrent("a shell's own write is refused, or else reported", async ({ expect }) => {
  const cwd = project({ log: 'old' });
  const command = ['sh', '-c', 'mkdir -p out; echo new > log', PYTHON];
  const { report } = await attnscope(['check', '--json', '--', ...command], cwd, WITHOUT_DAWN);
  const isKept = readFileSync(join(cwd, 'log'), 'utf8') === 'old';
  const text = formatReport(report, '.');
  expect([report.problem?.code, isKept]).toEqual(['no-python', report.setAside!.enforced]);
  expect(text.includes('as they were')).toBe(isKept);
  expect(text).toMatch(isKept ? /refuses what `sh .*> file[^]*--write/ : /Not protected.*`sh /);
});

test.concurrent('a command that could not be protected is named', async ({ expect }) => {
  const cwd = project({ 'run.sh': `"${PYTHON}" -c pass` });
  const args = ['check', '--json', '--', '/bin/sh', 'run.sh'];
  const text = formatReport((await attnscope(args, cwd, { PATH: cwd })).report, '.');
  expect(text).toMatch(/Not protected.*`\/bin\/sh run\.sh`/);
  expect(text).not.toContain('as they were');
});

test.concurrent('nothing is left after a spawned process', async ({ expect }) => {
  const script = `import multiprocessing
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process()
    worker.start(); worker.join()`;
  const cwd = project({ 'train.py': script, 'tmp/theirs': '' });
  const args = ['check', '--json', '--python', PYTHON, 'train.py'];
  const { report } = await attnscope(args, cwd, { TMPDIR: join(cwd, 'tmp') });
  const left = [join(cwd, 'tmp'), dirname(report.capture!)].flatMap((each) => readdirSync(each));
  expect(left.filter((name) => /^attnscope-|set-aside$/.test(name))).toEqual([]);
});

test.concurrent.for(['check', 'watch'])('all that a %s leaves is pruned', async (verb, t) => {
  const cwd = project({ 'train.py': TRAINING, 'old.pt': '' });
  const args = [verb, '--json', '--steps', '2', '--python', QUICK_PYTHON, 'train.py'];
  const capture = (await attnscope(args, cwd)).report.capture!;
  const store = dirname(capture);
  // Otherwise it stays, as the last capture of its command.
  writeManifest(capture, { command: [], cwd });
  for (let newer = 0; newer <= CAPTURES_KEPT; newer++) createCaptureFolder({ store });
  t.expect(readdirSync(store).filter((name) => name.startsWith(basename(capture)))).toEqual([]);
});
