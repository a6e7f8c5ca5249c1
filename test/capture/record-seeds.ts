/**
 * Records the fuzzer's seeds from scripts in test/variants/, with no paths of this machine:
 * ATTNSCOPE_PYTHON=... ATTNSCOPE_TRITON=... npx tsx test/capture/record-seeds.ts
 */
import { execFileSync } from 'node:child_process';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { writeManifest } from '../../extension/capture/folder';
import { fromEnvironment, ROOT, scratchFolder } from '../support/files';

/** With the format's own fixture, they have every kind of call but xformers'. */
const VARIANTS = [
  'forms.faulty_flex_mask',
  'half_overflow.faulty_einsum_in_half',
  'nested_offsets.faulty_flash_attn_past_the_end',
  'nested_offsets.faulty_offsets_without_a_zero',
  'no_backend.faulty_groups_that_math_refuses_too',
  'no_backend.faulty_transposed_nested_tensor',
  'replacements.faulty_wrapper_of_sdpa_that_drops_is_causal',
  'shared_memory.faulty_too_many_stages',
  'stride_mismatch.faulty_gradient_of_a_sum_is_one_number',
];

const scratch = scratchFolder();
const modules = new Set(VARIANTS.map((name) => name.split('.')[0]));
const output = execFileSync(
  fromEnvironment('ATTNSCOPE_PYTHON'),
  [join(ROOT, 'test', 'variants', 'run.py'), ...modules],
  {
    env: {
      ...process.env,
      PYTHONPATH: join(ROOT, 'extension', 'probe'),
      ATTNSCOPE_CAPTURE: scratch.path,
      OMP_NUM_THREADS: '1',
    },
    stdio: ['ignore', 'pipe', 'ignore'],
  },
);
const ran = JSON.parse(String(output)) as Record<string, { pid: number; status: number }>;

const seeds = join(import.meta.dirname, 'fixtures', 'seeds');
rmSync(seeds, { recursive: true, force: true });
for (const name of VARIANTS) {
  const { pid, status: code } = ran[name];
  const folder = join(seeds, name, 'processes', '1');
  cpSync(join(scratch.path, 'processes', String(pid)), folder, { recursive: true });
  const log = join(folder, 'events.jsonl');
  writeFileSync(log, readFileSync(log, 'utf8').replace(/(?<![\w.])\/(?:[\w.-]+\/)+/g, ''));
  writeManifest(join(seeds, name), { command: ['python'], cwd: '.', exit: { code, signal: null } });
}
scratch.remove();
