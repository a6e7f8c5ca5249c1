/** The capture format, as docs/dev/capture-format.md describes it. Unknown fields are ignored. */
import * as z from 'zod';
import { FLOAT_DTYPES } from '../model/precision';
import { byAxis, count, event, list, location, name, slopes, text } from './common-schema';
import { experiment } from './experiment-schema';
import { declared, provenance, variant, written } from './intent-schema';
import { environment, layout } from './layout-schema';
import { operations, traced } from './operation-schema';
import { compared, cut, FEATURES, REDIRECTIONS, stepCounts } from './run-schema';
import { compilation, flex, triton } from './tile-schema';
import { traits } from './traits';

const MOST_RANKS = 2 ** 20;

export const FORMAT = 'attnscope-capture';
/** Each format has only added to the one before, so one schema reads them all. */
export const FORMAT_VERSION = 2;

export const manifestSchema = z.object({
  format: z.literal(FORMAT),
  version: z.int(),
  command: z.array(name),
  cwd: name,
  /** The probe wrote it, and nothing waits for the script, so there will be no `exit`. */
  standalone: z.boolean().optional(),
  /** The user ended a watch. */
  halted: z.boolean().optional(),
  /** Absent while the script runs, and after a cancelled check. */
  exit: z.object({ code: z.int().nullable(), signal: name.nullable() }).optional(),
  /** With `exit`: by process, how many lines its log had then. */
  lines: z.record(name, count).optional(),
});

/** Keeps the end of a long traceback, where the error is. */
const traceback = z.string().overwrite((value) => value.slice(-4096));

const exception = z.object({
  type: name,
  message: text,
  location: location.optional(),
  missingModule: name.optional(),
});

const tensor = z
  .object({
    dtype: z.enum([...FLOAT_DTYPES, 'bool']),
    shape: byAxis,
    strides: byAxis,
    storageOffset: count,
    largest: z.number().optional(),
    norm: z.number().optional(),
    nonfinite: z.object({ nan: count, inf: count, first: byAxis }).optional(),
  })
  .refine(({ shape, strides }) => shape.length === strides.length, 'one stride per axis');

export const TERM_ROLES = ['term0', 'term1', 'term2', 'term3'] as const;
export const ROLES = [
  'q',
  'k',
  'v',
  'mask',
  'keep',
  'out',
  'gradOut',
  'dq',
  'dk',
  'dv',
  'dbias',
  'sinks',
  'dsinks',
  'tokens',
  'weights',
  'sums',
  'leaks',
  'outIfContiguous',
  ...TERM_ROLES,
] as const;
const role = z.enum(ROLES);

/** Pairs each gradient with its input. */
export const GRADIENTS_OF = [
  ['dq', 'q'],
  ['dk', 'k'],
  ['dv', 'v'],
  ['dbias', 'mask'],
  ['dsinks', 'sinks'],
] as const;

const write = z.object({
  operation: name,
  location: location.optional(),
  inGraph: z.boolean().optional(),
});

const origin = event('origin', {
  step: count,
  call: count.optional(),
  of: z.enum(['input', 'gradOut', 'attention-weights', 'weights']),
  kind: z.enum(['birth', 'leaf', 'operand', 'result', 'backward', 'incoming']),
  operation: name,
  custom: z.boolean(),
  value: z.enum(['nan', 'inf']),
  dtype: name,
  location: location.optional(),
  parameter: name.optional(),
  lossScale: z.number().optional(),
});

export const eventSchema = z.discriminatedUnion('event', [
  event('start', {
    python: name,
    pythonVersion: name,
    pid: count.optional(),
    watch: z.boolean().optional(),
    isFirst: z.boolean().optional(),
    recordsEnd: z.boolean().optional(),
    startedByTest: text.optional(),
  }),
  event('missing', { path: name, feature: z.enum(FEATURES) }),
  event('test', { name: text }),
  stepCounts.partial().extend({ event: z.literal('test-end'), exception: exception.optional() }),
  event('terminated', { pid: count }),
  event('rank', { rank: count, of: count.max(MOST_RANKS).optional() }),
  event('redirected', { kind: z.enum(REDIRECTIONS) }),
  event('torch', { version: name, unsupported: z.boolean().optional() }),
  event('compiled', { inductor: compilation.optional(), standIn: z.boolean().optional() }),
  compared,
  experiment,
  operations,
  traced,
  triton,
  event('site', { id: count, name, module: name.optional(), location: location.optional() }),
  event('unreadable', {
    site: count,
    reason: z.enum([
      'nested',
      'tensor-type',
      'placements',
      'empty',
      'scores',
      'kernel',
      'arguments',
      'unpaired',
      'gradient-edge',
      'operator',
      'fast-path',
      'state',
      'callable',
      'turned-off',
    ]),
    /** For `arguments`: those that the replay lacks. */
    names: name.optional(),
  }),
  /** A trial of what the script has put in the place of `scaled_dot_product_attention`. */
  event('replacement', {
    name,
    step: count,
    location: location.optional(),
    definition: location.optional(),
    isUntried: z.boolean().optional(),
    /** From PyTorch's output, if no argument explains it. */
    difference: z.number().optional(),
    /** One that it does not apply. */
    argument: z.enum(['attn_mask', 'is_causal', 'scale', 'dropout_p', 'enable_gqa']).optional(),
    /** A score that it hides, and that has weight. */
    cell: z.object({ query: count, key: count }).optional(),
    scale: z.object({ given: z.number(), used: z.number() }).optional(),
  }),
  event('call', {
    id: count,
    site: count,
    step: count,
    /** The reader's name. Only format 1 needs it, having no traits. */
    kind: name,
    traits: traits.optional(),
    device: name,
    scale: z.number(),
    causal: z.boolean(),
    dropout: z.number(),
    grouped: z.boolean().optional(),
    enabled: list(name).optional(),
    learned: list(z.enum(['q', 'k', 'v', 'mask', 'sinks'])).optional(),
    biasClass: name.optional(),
    deterministic: z.boolean().optional(),
    reducedMatmul: z.boolean(),
    evaluating: z.enum(['own', 'missed']).nullish(),
    variant: variant.optional(),
    written: written.optional(),
    declared: declared.optional(),
    flex: flex.optional(),
    cut: cut.optional(),
    inCompiledCode: z.boolean().optional(),
    tensors: z.object({
      q: tensor,
      k: tensor,
      v: tensor,
      mask: tensor.optional(),
      sinks: tensor.optional(),
    }),
    scores: z.object({ largest: z.number(), largestIn: count }).optional(),
  }),
  event('return', { call: count, backend: name.optional(), tensors: z.object({ out: tensor }) }),
  event('recovered', {
    call: count,
    tensors: z.partialRecord(role, tensor),
    scale: z.number().optional(),
    softCap: z.number().optional(),
    isOpaque: z.boolean().optional(),
  }),
  provenance,
  layout,
  environment,
  event('slopes', { call: count, roles: slopes }),
  event('failure', {
    site: count,
    call: count.optional(),
    step: count,
    phase: z.enum(['forward', 'backward']),
    exception,
    operation: name.optional(),
    location: location.optional(),
    write: write.optional(),
    onMath: z.object({ order: count }).optional(),
  }),
  event('backward', {
    call: count,
    step: count,
    lossScale: z.number().optional(),
    maskedRowsIn: count.optional(),
    /** A second result, such as the logsumexp, got a gradient too. */
    hasOtherGradients: z.boolean().optional(),
    overwritten: write.extend({ role: z.union([role, z.literal('saved')]) }).optional(),
    tensors: z.object({
      gradOut: tensor,
      dq: tensor.optional(),
      dk: tensor.optional(),
      dv: tensor.optional(),
      dbias: tensor.optional(),
      dsinks: tensor.optional(),
    }),
  }),
  event('raise', { call: count, phase: z.enum(['forward', 'backward']), exception }),
  event('stored', {
    call: count,
    reason: name,
    file: z
      .string()
      .regex(/^[\w-]{1,200}\.safetensors$/, 'should name a tensor file in the same folder'),
    tensors: z.partialRecord(role, z.object({ key: name, start: count })),
  }),
  event('over-budget', { call: count }),
  origin,
  event('step', { step: count, skipped: z.boolean(), discardedOverflow: z.boolean().optional() }),
  event('spoiled', { step: count.optional(), parameter: name.optional() }),
  event('retrace', {}),
  event('survived', { step: count }),
  event('received', { step: count }),
  event('backward-failed', { exception }),
  event('stop', { reason: z.enum(['steps', 'nonfinite']) }),
  event('probe-error', { message: traceback }),
  event('end', {
    exception: exception.optional(),
    status: z.int().optional(),
    /** What the script gave as the reason for its status. */
    reason: text.optional(),
  }),
]);

export type Manifest = z.infer<typeof manifestSchema>;
export type CaptureEvent = z.infer<typeof eventSchema>;
export type EventOf<Name> = Extract<CaptureEvent, { event: Name }>;
export type Role = z.infer<typeof role>;
export type TensorFacts = z.infer<typeof tensor>;
export type SourceLine = z.infer<typeof location>;
export type ScriptException = z.infer<typeof exception>;
export type Origin = z.infer<typeof origin>;
export type TritonKernel = z.infer<typeof triton>;
