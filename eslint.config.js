import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

const LAYERS = [
  'kernels',
  'capture',
  'model',
  'analysis',
  'explain',
  'engine',
  'protocol',
  'sharing',
  'editor',
  'cli',
  'webview',
];

// What each folder may import. docs/architecture.md gives the reasons.
const RULES = {
  kernels: { layers: [], pure: true },
  'extension/model': { layers: [], pure: true },
  'extension/protocol': { layers: ['model'], pure: true },
  'extension/explain': { layers: ['model', 'protocol'], pure: true },
  'extension/capture': { layers: ['model'] },
  'extension/analysis': {
    layers: [
      'capture/(capture|schema|intent-schema|layout-schema|run-schema)',
      'model',
      'protocol',
      'kernels/(?!gpu/)[\\w-]+',
    ],
    pure: true,
  },
  'extension/engine': { layers: ['kernels', 'capture', 'model', 'analysis', 'protocol'] },
  'extension/sharing': { layers: ['protocol', 'model', 'engine/client'] },
  'extension/editor': { layers: ['protocol', 'model', 'explain', 'sharing', 'engine/client'] },
  'extension/cli': { layers: ['protocol', 'model', 'explain', 'sharing', 'engine/client'] },
  webview: { layers: ['protocol', 'model', 'kernels/attention'], pure: true },
};

const layering = Object.entries(RULES).map(([folder, { layers, pure }]) => {
  const allowed = [...layers, folder.split('/').at(-1)].join('|');
  const patterns = [
    {
      regex: `^(\\.\\./)+(extension/)?(?!(${allowed})(/|$))(${LAYERS.join('|')})/`,
      message: `${folder} may not import that layer.`,
    },
    ...(pure ? [{ regex: '^node:', message: `${folder} does no I/O.` }] : []),
    ...(folder === 'extension/editor'
      ? []
      : [{ regex: '^vscode$', message: 'Only the editor layer imports vscode.' }]),
    { regex: '^@vscode/webview-ui-toolkit', message: 'Import webview/toolkit.ts.' },
  ];
  return {
    files: [`${folder}/**`],
    ignores: ['webview/toolkit.ts', '**/*.{wgsl,css}'],
    rules: { 'no-restricted-imports': ['error', { patterns }] },
  };
});

export default defineConfig(
  { ignores: ['dist/', '.tools/'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['{kernels,extension,webview,scripts}/**/*.{ts,tsx}'],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
    },
  },
  { files: ['test/**/*.ts', '*.ts'], extends: [typescript.configs.recommended] },
  layering,
);
