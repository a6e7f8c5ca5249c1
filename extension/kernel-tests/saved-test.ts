/** Findings as a pytest file that needs only PyTorch, and Triton if the kernel does. */
import { groupBy } from '../model/group-by';
import type { KernelInput } from '../model/kernel-input';
import type { Finding } from '../protocol/report';
import { formOf, type Kernel, NO_LIMIT, scaleOf } from './kernel';
import { sourceOf } from './source';

export interface TestParts {
  kernel: Kernel;
  name: string;
  seed: number;
  /** From the test's folder, with forward slashes. */
  paths: { file: string; importRoot: string };
  /** The text of the worker's modules, and of `checks`, which only saved tests use. */
  modules: Record<'checks' | 'memory' | 'definitions' | 'triton_launches', string>;
}

const IMPORT = /^(?:import \w[\w.]*|from \w[\w.]* import .*)$/gm;
/** Far above rounding. A fault that is smaller is held to a third of its own error. */
const TOLERANCES = { float32: 2e-3, float16: 2e-2, bfloat16: 1e-1 };

export function savedTest(parts: TestParts, findings: Finding[]): string {
  const { kernel, name, paths, modules } = parts;
  const { subject, triton } = kernel;
  const root = name.split('.')[0];
  const copied = [
    modules.checks,
    modules.memory,
    ...(subject.isSafeToImport ? [] : [modules.definitions]),
    ...(triton ? [modules.triton_launches] : []),
  ].map((text) => text.replaceAll('\r\n', '\n').replace(/^"""[^]*?"""\n/, ''));
  const own = [
    'import importlib',
    'import math',
    'import os',
    'import sys',
    'from pathlib import Path',
    'import pytest',
    'import torch',
  ];
  const imports = merged([...own, ...copied.flatMap((text) => text.match(IMPORT) ?? [])])
    .filter(
      (line) => (triton !== undefined || line !== 'import os') && !line.includes('__future__'),
    )
    .sort(
      (a, b) =>
        Number(/torch|pytest/.test(a)) - Number(/torch|pytest/.test(b)) ||
        Number(a.startsWith('from')) - Number(b.startsWith('from')) ||
        a.localeCompare(b),
    );
  const loading = subject.isSafeToImport
    ? [
        `sys.path.insert(0, str((HERE / ${JSON.stringify(paths.importRoot)}).resolve()))`,
        `return importlib.import_module(${JSON.stringify(subject.importName)}).${root}`,
      ]
    : [
        `return load_definition((HERE / ${JSON.stringify(paths.file)}).resolve(), "${root}").${root}`,
      ];
  const blocks = [
    [
      `"""Inputs on which ${name} failed, from \`attnscope test\`. Run this file with pytest."""`,
      '',
      'from __future__ import annotations',
      '',
      ...imports,
    ].join('\n'),
    [
      'HERE = Path(__file__).parent',
      'device = "cuda" if torch.cuda.is_available() else "cpu"',
      ...(subject.isRedirected
        ? ['pytestmark = pytest.mark.skipif(device != "cuda", reason="the kernel needs CUDA")']
        : []),
    ].join('\n'),
    ...(triton ? [TRITON_FIXTURE] : []),
    [
      '@pytest.fixture(scope="module")',
      `def kernel(${triton ? 'launches' : ''}):`,
      ...loading.map((line) => `    ${line}`),
    ].join('\n'),
    ...findings.map((finding, at) => testFor(parts, finding, at, root)),
    '# What follows builds the inputs and checks the results.',
    ...copied.map((text) => text.replace(IMPORT, '').trim()),
  ];
  return `${blocks.join('\n\n\n')}\n`;
}

const TRITON_FIXTURE = `# This must be set before Triton is imported, which an earlier test may do.
if device == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="module")
def launches():
    launches = TritonLaunches()
    launches.install(interprets=device == "cpu")
    return launches`;

function testFor({ kernel, seed }: TestParts, finding: Finding, at: number, root: string): string {
  const { smallest, cause } = finding.evidence;
  if (!smallest) return '';
  const hasBackward = !kernel.withoutBackward;
  const { source, call } = sourceOf(kernel, smallest, seed, hasBackward);
  const { causal, corner, window, softCap, packing } = formOf(kernel, smallest);
  const side = (keys: number): string => (keys >= NO_LIMIT ? 'None' : String(keys));
  const expected = [
    `axes="${kernel.axes}"`,
    kernel.outAxes !== kernel.axes && `out_axes="${kernel.outAxes}"`,
    `dims=(${smallest.headDim}, ${smallest.valueDim})`,
    `scale=${scaleOf(kernel, smallest)}`,
    causal && 'causal=True',
    corner === 'bottom-right' && 'from_the_end=True',
    window && `window=(${side(window.before)}, ${side(window.after)})`,
    softCap && `soft_cap=${softCap}`,
    packing && `offsets=([${packing.queryOffsets.join(', ')}], [${packing.keyOffsets.join(', ')}])`,
    /^added = /m.test(source) && 'added=added',
  ].filter(Boolean);
  const inputs = [
    'q=q',
    'k=k',
    'v=v',
    ...(/^bias = .*requires_grad/m.test(source) ? ['bias=bias'] : []),
  ];
  const options = [
    `lambda: ${call.replace(root, 'kernel')}`,
    `dict(${inputs.join(', ')})`,
    hasBackward ? 'grad_out' : 'None',
    `Attention(${expected.join(', ')})`,
    'memory',
    `tolerance=${toleranceFor(kernel, smallest, finding)}`,
    ...(cause === 'varies' ? ['runs=5'] : []),
    ...(cause === 'hang' ? ['seconds=120'] : []),
  ];
  const body = [
    `"""${finding.title.replace(/["\\]/g, "'")}."""`,
    'memory = Memory(device)',
    ...(kernel.triton ? [`launches.start_over(${smallest.configuration}, memory.buffers)`] : []),
    ...source.split('\n'),
    'check(',
    ...options.map((each) => `    ${each},`),
    ')',
    ...(kernel.triton ? ['assert launches.outside == []'] : []),
  ];
  const title = `test_${finding.code.replaceAll('-', '_')}${at > 0 ? `_${at + 1}` : ''}`;
  return [
    `def ${title}(kernel${kernel.triton ? ', launches' : ''}):`,
    ...body.map((line) => `    ${line}`),
  ].join('\n');
}

function toleranceFor(
  { innerDtype, subject }: Kernel,
  { dtype }: KernelInput,
  { evidence }: Finding,
): number {
  const used = [dtype, innerDtype, subject.device === 'cuda' && 'float16'];
  const usual = Math.max(
    ...Object.entries(TOLERANCES).map(([each, most]) => (used.includes(each) ? most : 0)),
  );
  return Number(Math.min(usual, (evidence.error ?? Infinity) / 3).toPrecision(2));
}

/** One line for each module. */
function merged(imports: string[]): string[] {
  const byStart = groupBy(imports, (line) => /^from \S+ import /.exec(line)?.[0] ?? line);
  return [...byStart].map(([start, lines]) => {
    const names = lines.flatMap((line) => line.slice(start.length).split(', '));
    return start + [...new Set(names)].sort().join(', ');
  });
}
