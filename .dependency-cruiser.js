/** What each folder may import, besides itself. docs/dev/architecture.md gives the reasons. */
const SHARED = ['model', 'protocol', 'common', 'text'];
const CAPTURE_TYPES = 'capture/(capture|traits|[\\w-]*schema)\\.ts';
const PURE_KERNELS = '/kernels/[\\w-]+\\.ts';
const OVER_CAPTURES = [...SHARED, 'errors', CAPTURE_TYPES, PURE_KERNELS];
const ANALYSIS = ['read', 'replay', 'rules', 'report', 'pictures'].map(
  (name) => `analysis/${name}`,
);
const CLIENTS = [...SHARED, 'explain', 'python', 'fixes', 'sharing', 'engine/client\\.ts'];

/** Paths are under extension/, unless they start with a slash. These do no I/O. */
const PURE = {
  '/kernels': [],
  model: [],
  protocol: ['model'],
  common: ['model', 'protocol'],
  text: SHARED,
  errors: ['model'],
  explain: [...SHARED, 'errors'],
  python: ['model'],
  fixes: [...SHARED, 'python'],
  ...Object.fromEntries(
    ANALYSIS.map((layer, at) => [layer, [...OVER_CAPTURES, ...ANALYSIS.slice(0, at)]]),
  ),
  analysis: OVER_CAPTURES,
  'compare-runs': [...OVER_CAPTURES, 'analysis'],
  reproducer: [...OVER_CAPTURES, 'analysis', 'compare-runs'],
  'kernel-tests': [...OVER_CAPTURES, 'analysis'],
  '/webview': [...SHARED, '/kernels/attention\\.ts'],
};
const WITH_IO = {
  capture: ['model'],
  engine: [
    ...SHARED,
    '/kernels',
    'capture',
    'analysis',
    'compare-runs',
    'reproducer',
    'kernel-tests',
  ],
  sharing: [...SHARED, 'engine/client\\.ts'],
  editor: CLIENTS,
  cli: CLIENTS,
};

/** @param {string} name */
const pathOf = (name) => `^${name.startsWith('/') ? name.slice(1) : `extension/${name}`}(/|$)`;

export default {
  forbidden: [
    { name: 'no-cycle', from: {}, to: { circular: true } },
    ...Object.entries({ ...PURE, ...WITH_IO }).map(([layer, allowed]) => ({
      name: 'layers',
      from: { path: pathOf(layer) },
      to: { path: '^(extension|kernels|webview)/', pathNot: [layer, ...allowed].map(pathOf) },
    })),
    {
      name: 'no-io',
      from: { path: Object.keys(PURE).map(pathOf) },
      to: { dependencyTypes: ['core'] },
    },
    {
      name: 'a-rule-sees-no-other',
      from: { path: '^extension/analysis/rules/([^/]+)', pathNot: 'rules/index\\.ts' },
      to: {
        path: '^extension/analysis/rules/',
        pathNot: '^extension/analysis/rules/($1/|shared/|rule\\.ts)',
      },
    },
    {
      name: 'only-the-editor-imports-vscode',
      from: { pathNot: pathOf('editor') },
      to: { path: '^vscode$|@types/vscode' },
    },
    {
      name: 'toolkit-behind-one-module',
      from: { pathNot: 'webview/toolkit\\.ts' },
      to: { path: 'webview-ui-toolkit' },
    },
  ].map((rule) => ({ ...rule, severity: 'error' })),
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: 'node_modules' },
    exclude: '^extension/probe',
  },
};
