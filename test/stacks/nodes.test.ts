import { exec } from 'node:child_process';
import { chmodSync, mkdtempSync, rmSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { ensureDeepSpeed } from '../../scripts/tools/stacks';
import { attnscope, PYTHON, TEST_ENV, WITHOUT_DAWN } from '../support/cli';
import { writeFiles } from '../support/files';
import { expectGradientsCompared, SCRIPTS } from '../support/two-ranks';

/** Sends its command to `startNodes`, and waits for that to end. */
const PDSH = `#!${process.execPath}
require('node:net').connect('nodes.socket').end(process.argv.slice(7).join(' ')).resume();
`;

/** Runs a command once for each node, outside the launcher's processes and environment, as sshd does. */
function startNodes(folder: string): void {
  const env = { ...TEST_ENV, PATH: '/usr/bin:/bin', HOME: process.env.HOME, DS_ACCELERATOR: 'cpu' };
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    let command = '';
    socket.setEncoding('utf8').on('data', (part) => (command += part));
    socket.on('end', () => {
      const run = (node: string) => promisify(exec)(command.replace('%n', node), { env });
      void Promise.allSettled(['0', '1'].map(run)).then(() => socket.end());
    });
  });
  onTestFinished(() => void server.close());
  server.listen(join(folder, 'nodes.socket'));
}

async function freePort(): Promise<number> {
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(0, '127.0.0.1', resolve));
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

test.each(['check', 'watch'])(
  "%s reaches the nodes that DeepSpeed's launcher starts",
  async (mode) => {
    // The launcher does not quote its folder, so this one has no space.
    const cwd = writeFiles(mkdtempSync(join(tmpdir(), 'nodes-')), {
      ...SCRIPTS,
      hostfile: 'localhost slots=1\n127.0.0.1 slots=1\n',
      'bin/pdsh': PDSH,
    });
    onTestFinished(() => rmSync(cwd, { recursive: true }));
    startNodes(cwd);
    chmodSync(join(cwd, 'bin', 'pdsh'), 0o755);
    const launcher = [
      ...[PYTHON, '-c', 'from deepspeed.launcher.runner import main; main()'],
      ...['--hostfile=hostfile', '--no_ssh_check', '--master_addr=127.0.0.1'],
      `--master_port=${await freePort()}`,
      '--no_local_rank',
    ];
    const { status, report } = await attnscope(
      [mode, '--json', '--steps=3', '--', ...launcher, 'with_deepspeed.py', 'none', '2', 'fp32'],
      cwd,
      {
        ...WITHOUT_DAWN,
        DS_ACCELERATOR: 'cpu',
        PYTHONPATH: ensureDeepSpeed(PYTHON),
        PATH: [join(cwd, 'bin'), process.env.PATH].join(delimiter),
      },
    );
    expect([status, report.problem, report.coverage.steps]).toEqual([0, undefined, 3]);
    expectGradientsCompared(report);
  },
);
