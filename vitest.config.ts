import { defineConfig } from 'vitest/config';

/** Left to `npm test -- all`, which keeps CI under 20 minutes. */
const LONG = [
  'test/browser/{compare,hosts,kernel-tests,layouts,live-programs,matrix,tiles}.test.ts',
  'test/models/ports.test.ts',
];

const project = (name: string, include: string[], options = {}) => ({
  extends: true as const,
  test: { name, include, exclude: process.env.ATTNSCOPE_ALL ? [] : LONG, ...options },
});
const slow = { testTimeout: 180_000, hookTimeout: 240_000 };
/** Leaves out LLVM's optimiser, which is three quarters of the time that lavapipe takes to compile. */
const QUICK_SHADERS = { GALLIVM_PERF: 'nopt' };
const WIDE_KERNELS = 'test/kernels/wide.test.ts';

export default defineConfig({
  plugins: [
    {
      name: 'wgsl',
      transform: (source, id) =>
        id.endsWith('.wgsl') ? `export default ${JSON.stringify(source)};` : null,
    },
  ],
  test: {
    globalSetup: 'test/support/forking/setup.ts',
    projects: [
      project(
        'unit',
        ['test/{model,capture,analysis,explain,engine,editor,webview}/**/*.test.ts'],
        {
          testTimeout: 30_000,
          // Loading the modules again for each file takes longer than most of its tests.
          isolate: false,
        },
      ),
      // One process for all the files, so that they share compiled pipelines.
      project('kernels', ['test/kernels/*.test.ts'], {
        ...slow,
        exclude: [WIDE_KERNELS],
        isolate: false,
        fileParallelism: false,
      }),
      project('kernels-wide', [WIDE_KERNELS], { ...slow, env: QUICK_SHADERS }),
      project('backends', ['test/backends/*.test.ts'], slow),
      project('variants', ['test/{variants,layouts,watch}/*.test.ts'], slow),
      // The first run downloads the models.
      project('models', ['test/models/*.test.ts'], {
        ...slow,
        hookTimeout: 900_000,
        fileParallelism: false,
      }),
      project('release', ['test/release/*.test.ts'], { ...slow, testTimeout: 600_000 }),
      project('cli', ['test/cli/*.test.ts'], {
        ...slow,
        maxConcurrency: 2,
        // The files share their engines.
        isolate: false,
      }),
      // The first run installs the frameworks.
      project('stacks', ['test/stacks/*.test.ts'], { ...slow, fileParallelism: false }),
      project('gpu', ['test/gpu/*.test.ts'], { testTimeout: 600_000, hookTimeout: 600_000 }),
      project('browser', ['test/browser/*.test.ts'], {
        ...slow,
        fileParallelism: false,
        // The files share a window.
        isolate: false,
        // Each test starts from the last one's screen, and would wait out its own timeout.
        bail: 1,
        expect: { poll: { timeout: 90_000 } },
      }),
    ],
  },
});
