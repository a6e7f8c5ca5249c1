/**
 * test/variants/ on CUDA, with the faults that experiments on a whole model find. The messages'
 * figures differ there, but not the codes or the lines.
 */
import { readdirSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { test } from 'vitest';
import { diagnose } from '../../extension/analysis/diagnose';
import { referenceKernels } from '../../kernels/reference';
import { ROOT, writeFiles } from '../support/files';
import { captureOfFork } from '../support/forks';
import { alarmsOf, freshFolder, runVariants } from './runs';

/** These stand in for a device, or for a GPU's driver, compiler or library. */
const STAND_INS = [
  ...['shared_memory', 'no_kernel_config', 'launch_limit', 'bias_alignment'],
  ...['libraries', 'replacements', 'other_device'],
];
const CPU_ONLY = [
  'no_backend.faulty_backend_of_another_device',
  // It makes a mask during backward, where the default device does not hold.
  'forms.healthy_reentrant_checkpoint',
  // These fail only on a CPU: flex has a backward here, and the narrowed tensor survives forward.
  'no_derivative.faulty_flex_with_a_block_mask',
  'nested_offsets.faulty_narrow_from_the_start',
  // The process dies in as_nested_tensor of a dense tensor under a default device, before any call.
  'nested_offsets.faulty_slice_of_a_dense_tensor',
  'stride_mismatch.faulty_dense_tensor_nested',
  // The efficient backend saves a padded copy of this mask, and takes these jagged tensors.
  'inplace_modified.faulty_mask_reused',
  'no_backend.faulty_causal_jagged',
  'no_backend.faulty_jagged_slice_of_a_fused_projection',
];

const from = join(ROOT, 'test', 'variants');
const sources = Object.fromEntries(
  readdirSync(from)
    .filter((file) => file.endsWith('.py'))
    .map((file) => [file, readFileSync(join(from, file), 'utf8').replaceAll('"cpu"', '"cuda"')]),
);
const cwd = writeFiles(freshFolder('variants'), sources);

function variantsIn(module: string) {
  const source = sources[`${module}.py`];
  return [...source.matchAll(/^def ((faulty|healthy)_\w+)\(\):\n(?: .*\n|\n)*/gm)]
    .filter(([text, name]) => !text.includes('xformers') && !CPU_ONLY.includes(`${module}.${name}`))
    .map(({ 0: text, 1: name, 2: kind, index }) => {
      const code = /"""([a-z-]+): /.exec(text)?.[1] ?? module.replaceAll('_', '-');
      const line = source.slice(0, index + text.indexOf('# here')).split('\n').length;
      return { name: `${module}.${name}`, expected: kind === 'faulty' ? [[code, line]] : [] };
    });
}

const modules = Object.keys(sources)
  .map((file) => file.slice(0, -3))
  .filter((module) => !STAND_INS.includes(module) && variantsIn(module).length > 0);

test.concurrent.for(modules)('%s', async (module, { expect }) => {
  const variants = variantsIn(module);
  const folder = join(cwd, module + '.runs');
  const env = {
    PYTHONPATH: [join(ROOT, 'extension', 'probe'), cwd].join(delimiter),
    ATTNSCOPE_CAPTURE: folder,
  };
  const ran = await runVariants(
    variants.map(({ name }) => name),
    env,
  );
  for (const { name, expected } of variants) {
    const capture = captureOfFork(folder, name, ran[name]);
    const options = { kernels: referenceKernels, now: () => 0, budgetMs: 1 };
    const { report } = await diagnose(capture, options);
    const found = report.findings.map(({ code, line }) => [code, line]);
    const message = `${name}: ${alarmsOf(report).join()}`;
    expect.soft([found, report.problem], message).toEqual([expected, undefined]);
  }
});
