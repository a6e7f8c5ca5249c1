/** scaled_dot_product_attention gives its reasons in warnings, before the error. */
import { NO_KERNEL } from '../../errors/pytorch';
import { contiguous } from '../../model/backends/edits';
import { backendTable } from '../../model/backends/table';
import type { CallForm } from '../../model/backends/types';
import { listed } from '../../model/format';
import { COMMON_GPU, findGpu } from '../../model/gpus';
import { USUAL_LENGTH } from '../../model/tiles/types';
import type { ErrorView } from '../../protocol/explanation';
import type { Setup } from '../log/setup';
import { fixesFor, type KnownError, numbersIn, type Reason } from './known-error';

const WARNING =
  /UserWarning: ((?:(?!UserWarning).){1,600}?) ?\(Triggered internally at \S{0,400}sdp_utils/g;
/** For jagged tensors the choice is made in Python, which logs its reasons. */
const LOGGED =
  /(?:Nested tensors for|If inputs are nested tensors|For NestedTensor inputs)[^.]{1,200}\./g;
const DISABLED = /(flash|efficient|cudnn) attention has been runtime disabled/i;
const BACKENDS = { flash: 'flash', efficient: 'memory-efficient', cudnn: 'cuDNN' };
const DTYPES: Partial<Record<string, string>> = {
  float: 'float32',
  double: 'float64',
  half: 'float16',
  bfloat16: 'bfloat16',
};

const REASONS: Reason[] = [
  { pattern: /be of dtype/, fix: 'Run the call under autocast, or cast q, k and v to 16 bits.' },
  {
    pattern: /non-null attn_mask/,
    fix: 'Flash takes no mask: for a causal one, pass is_causal=True instead.',
  },
  { pattern: /non-zero dropout/, fix: "Set attention's dropout to 0." },
  {
    pattern: /divisible by|multiple of 8/,
    fix: 'Pad the head dimension to a multiple of 8, and pass the original scale.',
  },
  { pattern: /4 dimensional/, fix: 'Give q, k and v the axes (batch, head, sequence, dim).' },
  { pattern: /same num_heads/, fix: 'Pass enable_gqa=True, or repeat the heads of k and v.' },
  { pattern: /stride 1|be contiguous/, fix: 'Call .contiguous() on q, k, v and the mask.' },
];

const ALLOW =
  'Add SDPBackend.EFFICIENT_ATTENTION and SDPBackend.MATH to sdpa_kernel, or remove the restriction (also sdp_kernel or enable_math_sdp(False), perhaps inside a library).';

export const noAvailableKernel: KnownError = {
  signature: NO_KERNEL,

  explain({ match, earlier, message, site }, setup) {
    // Jagged tensors raise this from Python, and dense ones on a CPU from C++, with a second sentence.
    const isInNested = site.some(({ file }) => /nested[\\/]_internal/.test(file));
    const isUndecided = site.length === 0 && !/^[^.]+\. ?This is likely/.test(message);
    const isNested = match[0].includes('viable') && (isInNested || isUndecided);
    const isOnCpu = match[0].includes('viable') && !isNested;
    // pytest and notebooks print the warnings after the error.
    const warnings = [earlier, message].map(warningsIn).find(({ length }) => length > 0) ?? [];
    const off = warnings.flatMap((each) => DISABLED.exec(each)?.[1].toLowerCase() ?? []);
    const reasons = warnings.filter((each) => !DISABLED.test(each));
    const names = Object.entries(BACKENDS).filter(([id]) => off.includes(id));
    const opening = isNested
      ? 'Every backend refuses this call on nested tensors.'
      : `The math backend takes any dense call, so it was switched off${names.length > 0 ? `, and so ${names.length > 1 ? 'were' : 'was'} ${listed(names.map(([, name]) => name))}` : ''}. Those that are left refuse this one.`;
    const usual = isOnCpu
      ? 'A CPU has only the flash and math backends.'
      : 'The reasons are in warnings before the error, which this text lacks. Flash most often refuses float32, a mask, a GPU before sm_80, or a build without it, as on Windows.';
    const why = reasons.length > 0 ? `PyTorch says: ${reasons.join(' ')}` : usual;
    const changes = fixesFor(REASONS, reasons.join(' '));
    const first = isNested
      ? 'Pad the items into a dense batch with a mask, or run in 16 bits on a GPU whose flash kernel takes them.'
      : ALLOW;
    const fix = changes.length > 0 ? `${first} Or meet the rules: ${changes.join(' ')}` : first;
    const title = 'every allowed backend refuses the call';
    return {
      causes: [{ code: 'no-backend', title, message: `${opening} ${why}`, fix }],
      uncertainty:
        isNested && isUndecided && reasons.length === 0
          ? 'Dense tensors on a CPU give the same words, if the math backend is switched off.'
          : undefined,
      check:
        'A check lists each backend against the real call, with the least change that it needs.',
      views: isNested || reasons.length === 0 ? [] : tableFor(reasons.join(' '), off, setup),
    };
  },
};

function warningsIn(text: string): string[] {
  const found = [...text.matchAll(WARNING)].map(([, sentence]) => sentence);
  return [...new Set([...found, ...(text.match(LOGGED) ?? [])])].filter(
    (sentence) => !sentence.includes('not used because'),
  );
}

/** Empty if the backend rules would accept the call that the warnings describe. */
function tableFor(reasons: string, off: string[], setup: Setup): ErrorView[] {
  const dtype = DTYPES[/Query dtype: (?:\w+::)?(\w+)/.exec(reasons)?.[1].toLowerCase() ?? ''];
  const dims = numbersIn((reasons.match(/(?<=size\(-1\): )\d{1,9}/g) ?? []).join());
  const [q, k, v] = [0, 1, 2].map((at) =>
    contiguous(dtype ?? 'float16', [1, 8, USUAL_LENGTH, dims.at(at) ?? 64]),
  );
  const mask = reasons.includes('non-null attn_mask')
    ? contiguous(q.dtype, [USUAL_LENGTH, USUAL_LENGTH])
    : undefined;
  const form: CallForm = {
    tensors: { q, k, v, mask },
    causal: false,
    learned: [],
    dropout: reasons.includes('non-zero dropout') ? 0.1 : 0,
    enabled: Object.keys(BACKENDS).filter((id) => !off.includes(id)),
  };
  const capability = /on a sm (\d+)\.(\d)/.exec(reasons)?.slice(1).join('');
  const gpu = (capability ? findGpu(`sm_${capability}`) : undefined) ?? setup.gpu;
  // Only the CPU's kernel refuses dropout.
  const device = form.dropout > 0 ? 'cpu' : (gpu ?? COMMON_GPU);
  const { rows } = backendTable(form, device, setup.versions, 'torch');
  if (rows.some((row) => !row.isSwitchedOff && row.forward.state === 'takes')) return [];
  const known = [
    dtype && 'the dtype',
    dims.length > 0 && 'the head dimensions',
    mask && 'that there is a mask',
    form.dropout > 0 && 'that there is dropout',
    capability && 'the GPU',
    off.length > 0 && 'what is switched off',
  ].filter((each) => typeof each === 'string');
  const ranOn = device === 'cpu' ? device : device.name;
  return [
    {
      kind: 'backends',
      question: { form, versions: setup.versions, ranOn },
      gpu,
      remark: `The warnings give ${listed(known)}. Typical values are assumed for the rest.`,
    },
  ];
}
