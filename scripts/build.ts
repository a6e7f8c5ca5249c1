import { cpSync, rmSync } from 'node:fs';
import { build, type BuildOptions } from 'esbuild';
import { writeNotices } from './tools/notices';

const shared: BuildOptions = {
  bundle: true,
  sourcemap: true,
  metafile: true,
  logLevel: 'warning',
  loader: { '.wgsl': 'text' },
};
const onNode: BuildOptions = { ...shared, platform: 'node', target: 'node20' };
// Bundled CommonJS libraries call require(), which an ES module lacks.
const withRequire =
  "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);";

rmSync('dist', { recursive: true, force: true });
cpSync('extension/probe', 'dist/probe', {
  recursive: true,
  filter: (path) => !path.includes('__pycache__'),
});
// The wheel is built from this copy.
cpSync('LICENSE', 'dist/probe/LICENSE');
const bundles = await Promise.all([
  build({
    ...onNode,
    entryPoints: {
      cli: 'extension/cli/main.ts',
      engine: 'extension/engine/main.ts',
      'try-adapter': 'extension/engine/try-adapter.ts',
    },
    outdir: 'dist',
    format: 'esm',
    // Dawn's loader finds its binary beside itself.
    external: ['webgpu'],
    banner: { js: `#!/usr/bin/env node\n${withRequire}` },
  }),
  build({
    ...onNode,
    entryPoints: ['extension/editor/extension.ts'],
    outfile: 'dist/extension.cjs',
    external: ['vscode'],
    // The editor logs an error whenever a library looks for it.
    define: { navigator: 'undefined' },
  }),
  build({
    ...shared,
    entryPoints: { webview: 'webview/main.tsx' },
    outdir: 'dist',
    target: 'es2022',
    minify: true,
  }),
]);
writeNotices(bundles);
