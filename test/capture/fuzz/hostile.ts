/** Values that a careless reader, analysis or view would trip over. */
export const NUMBERS = [
  ...[0, 1, 2, 3, 7, 64, 255, 1000, 4096, 65536, 1e6, 2 ** 31, 2 ** 32, 1e12, 1e15, 2 ** 53 - 1],
  ...[-1, -1e9, 0.5, 1e-320, 1e308, -1e308],
];

export const MARKUP =
  '<img src=x onerror=alert(1)> [run](command:workbench.action.quit) $(bug) `id`; $HOME | &';
export const CONTROLS = '\u001b[2J\u009b31m\u202e\r\nforged.py:1: error\u2028';

export const STRINGS = [
  ...['', MARKUP, CONTROLS, '__proto__', 'constructor', 'toString', '../../outside', '\ud800'],
  ...['q', 'mask', 'gradOut', 'bool', 'float64', 'float16', 'cuda:0', 'sm_0', 'gfx942', '99.0'],
  ...[' ', '9', 'args[0]:', 'out of resource: '].map((piece) => piece.repeat(50_000)),
  'target: flex_attention args[0]: torch.float16, size=[1, 1, 0, 99999999999999999999]',
  'target: flex_attention_backward args[0]: torch.float32, size=[1, 1, s0, 0]',
  'out of resource: shared memory, Required: 0, Hardware limit: 0',
];

export const OTHERS = [null, true, [], {}, [[]], 'text', 1];

export const TILE_OPTIONS = [
  ...['BLOCK_M', 'BLOCK_N', 'BLOCK_M1', 'BLOCK_N1', 'BLOCK_M2', 'BLOCK_N2', 'SPLIT_KV'],
  ...['num_stages', 'num_warps', 'fwd_num_stages', 'bwd_num_stages', 'USE_TMA', 'BACKEND'],
  ...['QK_HEAD_DIM', 'V_HEAD_DIM', 'SPARSE_Q_BLOCK_SIZE', 'SPARSE_KV_BLOCK_SIZE'],
];
