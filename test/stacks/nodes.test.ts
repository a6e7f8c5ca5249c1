import { chmodSync, mkdtempSync, rmSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { ensureDeepSpeed } from '../../scripts/tools/stacks';
import { attnscope, PYTHON, WITHOUT_DAWN } from '../support/cli';
import { writeFiles } from '../support/files';
import { expectGradientsCompared, SCRIPTS } from '../support/two-ranks';

/** Runs each node's command on this machine, with as little of the environment as ssh gives. */
const PDSH = `#!/bin/sh
shift 5
for node in 0 1; do
  command=$(printf '%s ' "$@" | sed "s/--node_rank=%n/--node_rank=$node/")
  env -i PATH=/usr/bin:/bin HOME="$HOME" DS_ACCELERATOR=cpu OMP_NUM_THREADS=1 sh -c "$command" &
done
wait
`;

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
