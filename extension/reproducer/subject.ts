/** Which call to reproduce, and whether a script with nothing else in it could show its fault. */
import { type Call, type Capture, fatalFailureOf, type TensorSource } from '../capture/capture';
import type { ScriptException } from '../capture/schema';
import { CheckProblem, usage } from '../common/problems';
import { FORWARD_MODE, missingDerivativeIn } from '../errors/derivatives';
import { shortPlace } from '../model/format';
import { GRADIENT_ROLES } from '../model/roles';
import type { Finding, FindingCode } from '../protocol/report';

export type Symptom =
  | { kind: 'raises'; in: Derivative; exception: ScriptException }
  | { kind: 'nonfinite'; tensor: 'out' | (typeof GRADIENT_ROLES)[number] }
  | { kind: 'wrong' }
  | { kind: 'none' };

/** How far the call was differentiated when it raised. */
export type Derivative = 'forward' | 'backward' | 'second-backward' | 'forward-mode';

const INPUTS = ['q', 'k', 'v', 'mask', 'sinks'] as const;
export type Input = (typeof INPUTS)[number];

export interface Subject {
  call: Call;
  finding: Finding | undefined;
  symptom: Symptom;
  source: TensorSource;
}

const AS_ASKED = 'PyTorch computed just what it was asked to, so the call alone would pass';
const IN_COMPILER = "it is the compiler's, and a capture does not hold the code that was compiled";

/** Faults that are not in the call. */
const ELSEWHERE: Partial<Record<FindingCode, string>> = {
  'mask-meaning': AS_ASKED,
  'causal-alignment': AS_ASKED,
  'axis-order': AS_ASKED,
  'softmax-axis': AS_ASKED,
  'dropout-in-eval': AS_ASKED,
  'nonfinite-input': 'the NaN or Inf was made before the call',
  'nonfinite-grad': 'the NaN or Inf was made after the call, and came back in its gradient',
  'inplace-modified': 'the write happens outside the call',
  'shared-memory': IN_COMPILER,
  'no-kernel-config': IN_COMPILER,
};

const WRONG_NUMBERS: FindingCode[] = [
  'logit-range',
  'masked-row',
  'half-overflow',
  'wrong-output',
  'wrong-gradient',
  'stride-mismatch',
];

export function cannotReproduce(what: string, reason: string): CheckProblem {
  return new CheckProblem({
    code: 'not-reproducible',
    message: `${what} cannot be reproduced alone: ${reason}.`,
    nextStep: 'Share the capture or the report instead.',
  });
}

/** A capture holds no code, so the user has to add the call of a kernel that is not PyTorch's. */
export function needsKernel({ traits }: Call): boolean {
  return traits.mayAssumeStrides;
}

export function subjectOf(capture: Capture, findings: Finding[], id?: number): Subject {
  if (id !== undefined) return subjectAt(capture, findings, id);
  if (findings.length === 0) {
    throw usage(
      'The run has no finding to reproduce.',
      `To get a script anyway, name a call. ${keptCallsIn(capture)}`,
    );
  }
  const outcomes = findings.map((finding) => examine(callOf(finding, capture), finding, capture));
  const subjects = outcomes.filter((outcome) => typeof outcome !== 'string');
  const subject = subjects.find(({ call }) => !needsKernel(call)) ?? subjects.at(0);
  if (subject) return subject;
  const [{ code, ...place }] = findings;
  const what = `The ${code} finding${place.file && ` at ${shortPlace(place)}`}`;
  throw cannotReproduce(what, outcomes[0] as string);
}

function subjectAt(capture: Capture, findings: Finding[], id: number): Subject {
  const call = capture.calls.at(id);
  if (!call) throw usage(`The capture has no call ${id}.`, keptCallsIn(capture));
  if (!hasInputs(call))
    throw usage(`The tensors of call ${id} were not kept.`, keptCallsIn(capture));
  const finding = findings.find((each) => hasHappened(each) && callOf(each, capture) === call);
  const outcome = examine(call, finding, capture);
  if (typeof outcome === 'string') throw cannotReproduce(`Call ${id}`, outcome);
  return outcome;
}

/** Returns the call to reproduce, or the reason why it cannot be. */
function examine(
  call: Call | undefined,
  finding: Finding | undefined,
  { source }: Capture,
): Subject | string {
  const elsewhere = finding && ELSEWHERE[finding.code];
  if (elsewhere) return elsewhere;
  if (finding && !hasHappened(finding))
    return 'it did not go wrong in this run, and is only predicted for another GPU or backend';
  if (!call) return 'it is not within one recorded call';
  const symptom = symptomOf(call, finding);
  const obstacle = obstacleIn(call) ?? obstacleTo(symptom, call, finding);
  return obstacle ?? { call, finding, symptom, source };
}

function obstacleIn(call: Call): string | undefined {
  const { flex, tensors, written, isOpaque, inCompiledCode, variant = {} } = call;
  if (flex) return "it runs the script's own score and mask functions, and a capture holds no code";
  if (needsKernel(call) && (variant.packing ?? variant.window ?? variant.alibiSlopes))
    return "a reproducer cannot express a kernel's offsets, window or ALiBi slopes";
  if (inCompiledCode) return 'it ran within compiled code, which a capture does not hold';
  if (!hasInputs(call)) return 'its tensors were not kept, which a larger budget would change';
  if ([tensors.q, tensors.k, tensors.v, tensors.mask].some((facts) => facts?.nonfinite))
    return ELSEWHERE['nonfinite-input'];
  if (isOpaque || written?.alteredBy !== undefined || (written && written.over !== 'keys'))
    return 'its scores pass through steps that a capture does not hold';
  return undefined;
}

function obstacleTo(
  symptom: Symptom,
  call: Call,
  finding: Finding | undefined,
): string | undefined {
  const inScript = 'the fault is in the operations around the call, which a capture does not hold';
  switch (symptom.kind) {
    case 'raises':
      if (call.backward?.overwritten) return ELSEWHERE['inplace-modified'];
      // A nested tensor's views fail as the gradient leaves the call.
      return call.written || (symptom.in === 'backward' && call.variant?.packing)
        ? inScript
        : undefined;
    case 'wrong':
      if (call.written) return 'it is in how the steps were written, which a capture does not hold';
      if (needsKernel(call) && finding && isInMeasuredForm(finding))
        return "it is in the mask or scale that was measured from the kernel, so the script's reference would share it";
      return call.dropout > 0 && finding?.code.startsWith('wrong-')
        ? "it may depend on dropout's random mask, which cannot be passed to the kernel again"
        : undefined;
    case 'none':
      if (finding)
        return finding.severity === 'error'
          ? inScript
          : 'it is a warning, and the call need not fail';
      return needsKernel(call)
        ? 'no finding names it, and a kernel may rightly differ from plain attention'
        : undefined;
    case 'nonfinite':
      return undefined;
  }
}

/** The output agrees with its replay, so the fault is in the measured mask or scale. */
function isInMeasuredForm({ code, evidence }: Finding): boolean {
  return code === 'wrong-output' && evidence.figures.every(({ basis }) => basis !== 'replayed');
}

function symptomOf(call: Call, finding: Finding | undefined): Symptom {
  const { raised, tensors, process, site } = call;
  const failure = fatalFailureOf(process);
  if (raised) {
    const { phase, exception } = raised;
    const isForwardMode = FORWARD_MODE.test(exception.message);
    return { kind: 'raises', in: isForwardMode ? 'forward-mode' : phase, exception };
  }
  if (finding?.code === 'no-derivative' && failure?.site === site && lacksSecond(failure.exception))
    return { kind: 'raises', in: 'second-backward', exception: failure.exception };
  const made = tensors.gradOut?.nonfinite
    ? (['out'] as const)
    : (['out', ...GRADIENT_ROLES] as const);
  const tensor = made.find((role) => tensors[role]?.nonfinite);
  if (tensor) return { kind: 'nonfinite', tensor };
  const isWrong =
    finding?.severity === 'error' &&
    (WRONG_NUMBERS.includes(finding.code) ||
      (finding.code === 'no-gradient' && dropsGradientOfSinks(call)));
  return { kind: isWrong ? 'wrong' : 'none' };
}

function dropsGradientOfSinks(call: Call): boolean {
  return (
    needsKernel(call) && call.learned?.includes('sinks') === true && !call.tensors.dsinks?.norm
  );
}

function lacksSecond({ message }: ScriptException): boolean {
  return missingDerivativeIn(message)?.order === 2;
}

/** A second derivative fails after its call is over, and any call from that site shows it. */
function callOf({ code, evidence }: Finding, capture: Capture): Call | undefined {
  if (evidence.call !== undefined) return capture.calls.at(evidence.call);
  if (code !== 'no-derivative') return undefined;
  const sites = capture.processes.map((process) => fatalFailureOf(process)?.site);
  return capture.calls.findLast(
    (call) => sites.includes(call.site) && call.backward && hasInputs(call),
  );
}

function hasHappened({ predicted, severity }: Finding): boolean {
  return !predicted && severity !== 'note';
}

export function inputsOf({ tensors }: Call): Input[] {
  return INPUTS.filter((name) => tensors[name]);
}

function hasInputs(call: Call): boolean {
  return inputsOf(call).every((name) => call.stored[name]);
}

function keptCallsIn({ calls }: Capture): string {
  const ids = calls.filter(hasInputs).map(({ id }) => id);
  if (ids.length === 0) return "No call's tensors were kept.";
  return `These were kept: ${ids.slice(0, 20).join(', ')}${ids.length > 20 ? ', …' : '.'}`;
}
