import { AS_CONTIGUOUS, lastOf } from '../../../common/layouts';
import { listed, tuple } from '../../../model/format';
import {
  contiguousStrides,
  differingAxes,
  HOOK_LIKE_OUTPUT,
  isContiguous,
} from '../../../model/strides';
import type { TracedTensor } from '../../../protocol/layouts';
import type { Finding } from '../../../protocol/report';
import { axisName, operationName, titleOf } from '../../../text/names';
import { onsetIn, tensorIn } from '../../read/layouts';
import type { InspectedLayout } from '../../replay/inspected';
import type { Detection } from '../rule';
import { EFFECTS_OF_MISREAD_MEMORY } from '../shared/advice';
import { editAt } from '../shared/edits';
import { related, strideFigure } from '../shared/wording';

/** "its token stride is 96 and not 48" */
export function describeDifference(tensor: TracedTensor, expected: number[]): string {
  const { strides } = lastOf(tensor);
  return listed(
    differingAxes(lastOf(tensor), expected).map(
      (axis) => `its ${axisName(tensor, axis)} stride is ${strides[axis]} (not ${expected[axis]})`,
    ),
  );
}

/** For each line, the strides that its last operation left. */
export function relatedSteps({ name, steps }: TracedTensor, from: number): Finding['related'] {
  const byLine = new Map<string, Finding['related'][number]>();
  for (const step of steps.slice(from)) {
    if (!step.location) continue;
    const { file, line } = step.location;
    const message = `After ${name === 'gradOut' ? 'the backward of ' : ''}${operationName(step)}: shape ${tuple(step.shape)}, strides ${tuple(step.strides)}.`;
    byLine.set(JSON.stringify([file, line]), { file, line, message });
  }
  return [...byLine.values()];
}

/** "transpose and reshape on line 48, then view on line 47" */
export function describeSteps(steps: TracedTensor['steps']): string {
  const byLine = new Map<number, Set<string>>();
  for (const step of steps) {
    // Autograd hands a clone's gradient on as it is.
    if (step.location && !(step.operation === 'clone' && step.isView))
      byLine.set(
        step.location.line,
        new Set(byLine.get(step.location.line)).add(operationName(step)),
      );
  }
  return [...byLine]
    .map(([line, names]) => `${listed([...names])} on line ${line}`)
    .join(', then ');
}

export function describeGradient(
  { call }: InspectedLayout,
  gradient: TracedTensor,
  out: TracedTensor | undefined,
  likeOutput: boolean,
  outcome: string,
): Detection | undefined {
  const [arrived, made] = [lastOf(gradient), out && lastOf(out)];
  const isBesideOutput = made && (likeOutput || isContiguous(made));
  const expected = isBesideOutput ? made.strides : contiguousStrides(arrived.shape);
  if (differingAxes(arrived, expected).length === 0) return undefined;
  const step = onsetIn(gradient.steps, (each) => !isContiguous(each));
  const after = describeSteps(gradient.steps.slice(step ?? Infinity).reverse());
  return {
    code: 'stride-mismatch',
    severity: 'error',
    title: `grad_output's strides are not ${isBesideOutput ? "the output's" : 'contiguous'}`,
    message:
      `${outcome}. It arrives with strides ${tuple(arrived.strides)}${made ? `, and the output has ${tuple(made.strides)}` : ''}: ${describeDifference(gradient, expected)}.` +
      (after && ` It gets them from the code after the call: ${after}.`),
    fix: likeOutput
      ? `Begin the kernel's backward with grad = torch.empty_like(out).copy_(grad), or put ${HOOK_LIKE_OUTPUT} after the call.`
      : "Begin the kernel's backward with grad = grad.contiguous(), or put out.register_hook(lambda grad: grad.contiguous()) after the call. Calling .contiguous() on the output does not help, because its gradient passes through uncopied.",
    edit: likeOutput
      ? undefined
      : editAt(call?.declared?.backward, { kind: 'contiguous-gradient' }),
    location: step === undefined ? undefined : gradient.steps[step].location,
    related: [
      ...relatedSteps(gradient, step ?? Infinity),
      ...related(call?.declared?.backward, "The kernel's backward pass."),
    ],
    figures: (out ? [gradient, out] : [gradient]).map(strideFigure),
    shows: {
      view: 'strides',
      tensor: 'gradOut',
      step,
      beside: isBesideOutput ? 'out' : AS_CONTIGUOUS,
    },
  };
}

export function describeInputs(
  { layout, call }: InspectedLayout,
  names: string[],
  outcome: string,
  pass: 'forward' | 'backward',
): Detection | undefined {
  const tensors = names.flatMap((name) => tensorIn(layout, name) ?? []);
  const first = tensors.at(0);
  if (!first) return undefined;
  const { shape, strides } = lastOf(first);
  const step = onsetIn(first.steps, (each) => !isContiguous(each));
  const before = describeSteps(first.steps.slice(step ?? Infinity));
  const all = listed(names.map(titleOf));
  return {
    code: 'stride-mismatch',
    severity: 'error',
    title: `its ${pass} pass needs ${all} contiguous`,
    message:
      `${outcome}: its ${pass} pass works only with ${all} contiguous. ${titleOf(first.name)} has strides ${tuple(strides)}: ${describeDifference(first, contiguousStrides(shape))}.` +
      (before && ` It gets them from ${before}.`),
    fix: `Pass ${listed(names.map((name) => `${name}.contiguous()`))}, or make the kernel use each tensor's own strides.`,
    edit: editAt(call?.declared?.forward, { kind: 'contiguous-inputs', tensors: names }),
    location: step === undefined ? undefined : first.steps[step].location,
    related: [
      ...relatedSteps(first, step ?? Infinity),
      ...related(call?.declared?.[pass], `The kernel's ${pass} pass.`),
    ],
    figures: tensors.map(strideFigure),
    causes: EFFECTS_OF_MISREAD_MEMORY,
    shows: { view: 'strides', tensor: first.name, step, beside: AS_CONTIGUOUS, isMisread: true },
  };
}
