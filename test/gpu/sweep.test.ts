/** `attnscope test` on a Triton kernel that is compiled for the GPU. */
import { test } from 'vitest';
import { FLASH, mistakesIn, plant, PLANTED } from '../kernel-tests/planted';
import { alarmsOf, runAs } from './runs';

function swept(name: string, source: string) {
  const args = ['--seconds=500', '--inputs=30', 'flash.py:FlashAttention'];
  return runAs(`sweep ${name}`, 'test', args, { files: { 'flash.py': source } });
}

test.concurrent('a right kernel is clean', async ({ expect }) => {
  const { report } = await swept('right', FLASH);
  expect([report.verdict, alarmsOf(report)]).toEqual(['clean', []]);
  expect(report.kernel?.isInterpreted).toBe(false);
});

// Blaming a load or a store takes the interpreter, so those faults are left to `npm test`.
test.concurrent.for([
  'dK and dV take one query head of each group',
  "grad_output is read with the output's strides",
  'the backward pass takes the default scale',
])('%s', async (name, { expect }) => {
  const { report } = await swept(name, plant(PLANTED[name]).source);
  expect(mistakesIn(report.findings, PLANTED[name])).toEqual([]);
});
