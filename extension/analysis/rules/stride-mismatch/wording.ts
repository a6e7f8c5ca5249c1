import { lastOf } from '../../../common/layouts';
import { listed, tuple } from '../../../model/format';
import { differingAxes } from '../../../model/strides';
import type { TracedTensor } from '../../../protocol/layouts';
import type { Figure, Finding } from '../../../protocol/report';
import { axisName, operationName, titleOf } from '../../../text/names';

export function strideFigure(tensor: TracedTensor): Figure {
  const { shape, strides } = lastOf(tensor);
  const label = `strides of ${titleOf(tensor.name)}, of shape ${tuple(shape)}`;
  return { label, value: tuple(strides), basis: 'measured' };
}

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
