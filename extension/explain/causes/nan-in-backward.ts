/** Anomaly mode names the first node whose backward gives a NaN, and nothing about why. */
import { NAN_IN_BACKWARD } from '../../errors/pytorch';
import { callIn } from '../log/frames';
import { BY_HAND, type Cause, doubtOfPlace, type KnownError, mayBeAttention } from './known-error';

const FUSED = /Attention|Attn|fMHA/i;
/** Its weight gradient uses attention's output, so a NaN from forward appears there first. */
const OUTPUT_PROJECTION = /out_?proj|\b[oc]_proj|to_out|\bwo\(/;
const TAKES_NO_MASK = /^(?:ScaledDotProduct)?FlashAttentionBackward/;
const PYTORCHS = /^(?:ScaledDotProduct|FlashAttentionBackward|EfficientAttentionBackward)/;

const LARGE_SCORES: Cause = {
  code: 'logit-range',
  title: 'the scores are too large',
  message:
    'A fused kernel saves one float32 logsumexp for each query. From scores of about 1e8 that is too coarse, and backward rebuilds infinite weights although the output was finite. It happens as scores grow, or with inputs that are not normalised.',
  fix: "Normalise attention's input, or q and k, and lower the learning rate. The math backend is a temporary workaround.",
};
const LARGE_FOR_EXP: Cause = {
  ...LARGE_SCORES,
  message: "exp overflows past 88.7, or 11.1 in float16, unless each row's maximum is subtracted.",
  fix: "Subtract each row's maximum before exp, or call softmax.",
};
const EMPTY_ROW: Cause = {
  code: 'masked-row',
  title: 'a query sees no key',
  message:
    'Where the mask hides every key of a query, a softmax is 0 / 0, and some kernels fail on a finite fill too. Left padding under a causal mask does that, so only some batches fail.',
  fix: 'Let every query see a key: in self-attention, unmask the diagonal.',
};
const HALF_OVERFLOW: Cause = {
  code: 'half-overflow',
  title: 'a float16 value exceeds 65504',
  message: 'Only in float16: a score or a gradient exceeds 65504, and becomes Inf.',
  fix: 'Use bfloat16, or compute the scores and the softmax in float32.',
};
const BAD_INPUT: Cause = {
  code: 'nonfinite-input',
  title: 'NaN or Inf was already in the inputs',
  message:
    'Anomaly mode does not look at forward, so q, k, v or the bias may have held NaN or Inf already. The loss is then usually NaN too.',
  fix: 'Look upstream of the call: the data, and the weights after the last step.',
};
const BAD_GRADIENT: Cause = {
  code: 'nonfinite-grad',
  title: 'Inf arrived in the gradient',
  message:
    'Anomaly mode lets Inf pass, and attention turns an Inf in grad_output into NaN. A GradScaler causes such steps on purpose while it searches for a loss scale, and skips them.',
  fix: 'Look downstream of the call. Under a GradScaler, turn anomaly mode off and see whether the scale settles.',
};
const WRONG_KERNEL: Cause = {
  code: 'wrong-gradient',
  title: "the kernel's backward is wrong",
  message:
    'This backward is hand-written, and may read memory that it never wrote, as at a length that is not a multiple of its tile.',
  fix: 'Compare its gradients with those of scaled_dot_product_attention on the same inputs.',
};

function outsideAttention(node: string): Cause {
  return {
    code: 'nonfinite-grad',
    title: `${node} gives NaN`,
    message: `Either NaN or Inf reached ${node}, from forward or in the gradient, or its derivative is not finite at its input, as for sqrt, log, a norm or a division at 0.`,
    fix: 'Check that the loss is finite. If so, look at this operation and those after it, and keep any that divides or takes a root or a logarithm away from 0.',
  };
}

export const nanInBackward: KnownError = {
  signature: NAN_IN_BACKWARD,

  explain(occurrence) {
    const { match, frames, site } = occurrence;
    const [, node] = match;
    const isFused = FUSED.test(node);
    const isProjection =
      /^(?:Add)?mm/i.test(node) &&
      callIn(site).some(({ source }) => OUTPUT_PROJECTION.test(source));
    const isByHand =
      (node.includes('Softmax') && BY_HAND.test(node)) ||
      (mayBeAttention(occurrence) && (BY_HAND.test(node) || isProjection));
    if (!isFused && !isByHand)
      return {
        causes: [outsideAttention(node)],
        uncertainty: `The error says only that the first NaN of backward was in ${node}, which may be no part of attention.`,
        check: 'A check says whether attention made it, or only passed it on.',
      };
    const doubt = isFused ? undefined : doubtOfPlace(occurrence);
    const isScaled = frames.some(({ source }) => /scaler\.scale\(/i.test(source));
    const causes = [
      isScaled && BAD_GRADIENT,
      isFused && LARGE_SCORES,
      node.startsWith('Exp') && LARGE_FOR_EXP,
      !TAKES_NO_MASK.test(node) && EMPTY_ROW,
      BAD_INPUT,
      HALF_OVERFLOW,
      !isScaled && BAD_GRADIENT,
      isFused && !PYTORCHS.test(node) && WRONG_KERNEL,
    ].filter((cause) => cause !== false);
    const gradient =
      PYTORCHS.test(node) && ['dQ', 'dK', 'dV', "the bias's gradient"][Number(match[2])];
    return {
      causes,
      uncertainty:
        `The error says only that the first NaN of backward was in ${gradient || node}. Any of these causes can lead to that. ${doubt ?? ''}`.trim(),
      check:
        'A check decides it: it replays the first call that goes wrong, and names the sample, head and row. If that takes many steps, watch the run instead.',
    };
  },
};
