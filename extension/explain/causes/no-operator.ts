/** xformers lists the call's tensors, and every operator's reasons to refuse them. */
import { BIAS_STRIDE, NO_OPERATOR, OPERATOR_REFUSES } from '../../errors/xformers';
import type { CallForm } from '../../model/backends/types';
import { findGpu } from '../../model/gpus';
import { contiguousStrides, type TensorLayout } from '../../model/strides';
import type { ErrorView } from '../../protocol/explanation';
import type { Setup } from '../log/setup';
import { biasView, misalignedBias } from './bias';
import { type Cause, type KnownError, logged, numbersIn, type Reason } from './known-error';

const INPUT = /\b(?:query|key|value) ?: shape=\(([\d, ]{1,100})\) \(torch\.(\w{1,20})\)/g;

/** `cost` is the effort of the fix. The advice is for the operator with the lowest total. */
const REASONS: (Reason & { cost: number })[] = [
  {
    pattern: /xFormers wasn't buil[dt] with CUDA support|operator wasn't built/,
    fix: 'Install the xformers that was built for your PyTorch and CUDA: python -m xformers.info shows both.',
    cost: 3,
  },
  { pattern: /device=(?!cuda)\w+/, fix: 'Move q, k and v to the GPU.', cost: 1 },
  { pattern: /device=cuda/, fix: 'Move q, k and v to the CPU.', cost: 9 },
  {
    pattern: /dtype=torch\.\w+/,
    fix: 'Run the call under autocast, or cast q, k and v to float16.',
    cost: 1,
  },
  { pattern: /bf16 is only supported on A100\+ GPUs/, fix: 'Use float16.', cost: 1 },
  { pattern: BIAS_STRIDE, fix: 'Pad the bias to a multiple of 8, and slice it last.', cost: 1 },
  {
    pattern: /(?:query|key|value)\.shape\[-1\] % \d+ != 0/,
    fix: 'Pad the head dimension to a multiple of 8, and pass the original scale.',
    cost: 2,
  },
  {
    pattern: /(?:query|key|value)\.stride\(-2\) % \d+ != 0|\w+\.stride\(-1\) > 1/,
    fix: 'Call .contiguous() on that tensor.',
    cost: 1,
  },
  {
    pattern: /Broadcasting the `?attn_bias`? tensor is not supported/,
    fix: 'Expand the bias to (batch, head, queries, keys).',
    cost: 1,
  },
  {
    pattern: /operator does not support BMGHK format/,
    fix: 'Repeat the heads of k and v, and pass four axes.',
    cost: 2,
  },
  {
    pattern: /operator is non-deterministic/,
    fix: 'Turn torch.use_deterministic_algorithms off.',
    cost: 2,
  },
  { pattern: /dropout > 0\.0/, fix: "Set attention's dropout to 0.", cost: 4 },
  {
    pattern: /attn_bias type is <class '(?!NoneType)[\w.]{1,200}'>/,
    fix: "Use one of xformers' mask classes that this operator takes.",
    cost: 5,
  },
  {
    pattern:
      /(?:max|min)\(query\.shape\[-1\][^<>]{1,30}[<>] \d+|query\.shape\[-1\] != value\.shape\[-1\]|only head-dim [\d, or]{1,40} is supported|unsupported embed per head: \d+/,
    fix: 'Use another head dimension.',
    cost: 6,
  },
  {
    pattern: /your GPU has capability \(\d+, \d\) \(too \w+\)|requires (?:a )?(?:GPU with|A100)/,
    fix: 'Use a GPU that this xformers supports, or another release.',
    cost: 9,
  },
  { pattern: /attn_bias type is <class 'NoneType'>|triton is not available/, fix: '', cost: 20 },
];
const UNKNOWN_COST = 8;

const USE_SDPA = 'scaled_dot_product_attention, which falls back on the math backend.';

export const noOperator: KnownError = {
  signature: NO_OPERATOR,

  explain({ message }, setup) {
    const [inputs, ...rest] = message.split(OPERATOR_REFUSES);
    const operators = rest.flatMap((name, at) => {
      if (at % 2 === 1) return [];
      const reasons = REASONS.flatMap(({ pattern, ...reason }) => {
        const words = pattern.exec(rest[at + 1])?.[0];
        return words ? [{ ...reason, words }] : [];
      });
      const cost = reasons.reduce((sum, each) => sum + each.cost, 0) || UNKNOWN_COST;
      return [{ name, reasons, cost, text: rest[at + 1].trim() }];
    });
    const nearest = operators.toSorted((a, b) => a.cost - b.cost).at(0);
    const form = formOf(inputs, BIAS_STRIDE.exec(message));
    const table = form ? [tableOf(form, message, setup)] : [];
    const check = 'A check lists each operator against the real call.';
    if (!nearest) {
      const why = 'The reasons follow the error, and this text lacks them.';
      return { causes: [refusal(why, `Explain the whole error, or use ${USE_SDPA}`)], check };
    }
    const { name, reasons, text } = nearest;
    const bias = reasons.length === 1 && BIAS_STRIDE.exec(text);
    if (bias) {
      const mask = form?.tensors.mask;
      const strides = bias.at(2);
      const fact = strides ? `its strides are (${strides})` : 'its width is not';
      const cause = misalignedBias(Number(bias[1]), fact, form?.tensors.k.shape[2]);
      const remark = `The bias's ${strides ? 'shape and strides come' : 'shape comes'} from the error.`;
      return {
        causes: [
          { ...cause, figures: strides ? [logged("the bias's strides", `(${strides})`)] : [] },
        ],
        check: 'A check finds the operation that gave the bias its strides.',
        views: [...(mask ? [biasView(mask, remark)] : []), ...table],
      };
    }
    const said = reasons.map(({ words }) => words).join('; ') || text.slice(0, 200);
    const fixes = reasons.map(({ fix }) => fix).filter(Boolean);
    const fix = fixes.length > 0 ? `${fixes.join(' ')} Or use ${USE_SDPA}` : `Use ${USE_SDPA}`;
    return { causes: [refusal(`The nearest, ${name}, says: ${said}.`, fix)], views: table };
  },
};

function refusal(why: string, fix: string): Cause {
  const message = `Every operator of xformers refuses the call. ${why}`;
  return { code: 'no-backend', title: 'xformers has no operator for the call', message, fix };
}

/** xformers' axes are (batch, sequence, head, dim). Grouped heads, with five, are not read. */
function formOf(inputs: string, bias: RegExpExecArray | null): CallForm | undefined {
  const tensors = [...inputs.matchAll(INPUT)].flatMap(([, sizes, dtype]): TensorLayout[] => {
    const given = numbersIn(sizes);
    const shape = given.length === 3 ? given.toSpliced(2, 0, 1) : given;
    if (shape.length !== 4 || shape.includes(0)) return [];
    const transposed = (all: number[]): number[] => [all[0], all[2], all[1], all[3]];
    const strides = transposed(contiguousStrides(shape));
    return [{ dtype, shape: transposed(shape), strides, storageOffset: 0 }];
  });
  if (tensors.length !== 3) return undefined;
  const [q, k, v] = tensors;
  const shape = q.shape.with(3, k.shape[2]);
  const given = numbersIn(bias?.at(2) ?? '');
  const mask = {
    shape,
    storageOffset: 0,
    strides: given.length === 4 ? given : contiguousStrides(shape),
    // The multiple counts the bias's own elements.
    dtype: bias?.[1] === '8' && q.dtype === 'float32' ? 'float16' : q.dtype,
  };
  const type = /attn_bias ?: <class '([\w.]{1,200})'/.exec(inputs)?.[1] ?? '';
  return {
    tensors: { q, k, v, mask: /Tensor|Parameter/.test(type) ? mask : undefined },
    causal: /LowerTriangular|Causal/.test(type),
    dropout: Number(/\bp ?: (0\.\d+)/.exec(inputs)?.[1] ?? 0),
    learned: [],
  };
}

function tableOf(form: CallForm, message: string, { versions, gpu: named }: Setup): ErrorView {
  const capability = /has capability \((\d+), (\d)\)/.exec(message)?.slice(1).join('');
  const gpu = (capability ? findGpu(`sm_${capability}`) : undefined) ?? named;
  return {
    kind: 'backends',
    gpu,
    question: { form, versions, ranOn: gpu?.name ?? '' },
    remark: `The shapes, dtypes and dropout${capability ? ', and the GPU,' : ''} come from the error. Contiguous inputs on a GPU, and a working installation, are assumed.`,
  };
}
