/**
 * `npx tsx test/backends/record.ts [FOLDER]`: asks PyPI's CUDA builds about the generated calls, on
 * a mock GPU, and stores their answers. It needs Linux on x86-64, a C compiler and Python 3.13. A
 * release is taken from FOLDER/torch-VERSION if it is there, or else installed and removed again.
 */
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { basename, delimiter, join, resolve } from 'node:path';
import { installOnce } from '../../scripts/tools/install';
import { ensurePython, installXformers, pipInstall } from '../../scripts/tools/python';
import { announce, run, TOOLS } from '../../scripts/tools/run';
import { type Answers, ask, compare } from './answers';
import { digestOf, questionsOf, saveRecording, type Survey, SURVEYS } from './recording';

/** Releases of PyTorch, each with the release of xformers that is built on it. */
const RELEASES: [torch: string, ...xformers: string[]][] = [
  ['2.5.0'],
  ['2.5.1', '0.0.28.post3'],
  ['2.6.0', '0.0.29.post3'],
  ['2.7.0', '0.0.30'],
  ['2.7.1', '0.0.31.post1'],
  ['2.8.0', '0.0.32.post2'],

  ['2.9.1', '0.0.33.post2'],
  ['2.10.0', '0.0.34', '0.0.35'],
  ['2.11.0'],

  ['2.12.1'],
  ['2.13.0'],

  ['2.14.1'],
  ['2.15.0'],
  ['2.16.0'],
];

const python = ensurePython();
const folder = resolve(process.argv[2] ?? join(TOOLS, 'releases'));
/** So that an interrupted run need not ask again. */
const progress = join(folder, 'answers');
const recorded: Record<Survey, Answers[]> = {
  'torch-cuda': [],
  'torch-cpu': [],
  'xformers-cuda': [],
};

function withPackage(name: string, install: (target: string) => void, use: (path: string) => void) {
  const path = join(folder, name);
  if (existsSync(path)) return use(path);
  try {
    install(path);
    use(path);
  } finally {
    rmSync(path, { recursive: true, force: true });
  }
}

/** Against the release's own headers, since the layout of a device's properties changes. */
function buildMock(torch: string): string {
  const compilerHeaders = installOnce('cuda-headers', (target) => {
    pipInstall(python, target, ['nvidia-cuda-nvcc-cu12']);
  });
  const includes = [
    join(torch, 'nvidia/cu13'),
    join(torch, 'nvidia/cuda_runtime'),
    join(compilerHeaders, 'nvidia/cuda_nvcc'),
  ].map((path) => `-I${path}/include`);
  const mock = join(folder, 'mock_cuda.so');
  const source = join(import.meta.dirname, 'mock_cuda.c');
  run('cc', ['-shared', '-fPIC', '-Wl,-soname,libcuda.so.1', ...includes, '-o', mock, source]);
  return mock;
}

function record(check: Survey, paths: string[], mock?: string): void {
  const { library, device } = SURVEYS[check];
  const questions = questionsOf(check);
  // -S hides the interpreter's own torch.
  const env = { PYTHONPATH: paths.join(delimiter), LD_PRELOAD: mock };
  const kept = join(progress, [check, basename(paths.at(-1)!), digestOf(questions)].join('-'));
  if (!existsSync(kept))
    writeFileSync(
      kept,
      JSON.stringify(ask(library, device, questions, { python: [python, '-S'], env })),
    );
  const answers: Answers = JSON.parse(readFileSync(kept, 'utf8'));
  recorded[check].push(answers);
  const { disagreements, ...counts } = compare(library, questions, answers, { onCpu: !mock });
  console.log(check, answers.version, { ...counts, disagreements: disagreements.length });
}

mkdirSync(progress, { recursive: true });
for (const [version, ...xformersVersions] of RELEASES) {
  announce(`PyTorch ${version}`);
  const installTorch = (target: string) =>
    pipInstall(python, target, [`torch==${version}`, 'numpy']);
  withPackage(`torch-${version}`, installTorch, (torch) => {
    const mock = buildMock(torch);
    record('torch-cuda', [torch], mock);
    record('torch-cpu', [torch]);
    for (const each of xformersVersions)
      withPackage(
        `xformers-${each}`,
        (target) => installXformers(python, target, each),
        (xformers) => record('xformers-cuda', [torch, xformers], mock),
      );
  });
}
for (const check of Object.keys(recorded) as Survey[]) saveRecording(check, recorded[check]);
rmSync(progress, { recursive: true });
