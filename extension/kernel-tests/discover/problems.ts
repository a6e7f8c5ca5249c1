/** Why a kernel cannot be tested, and the wrapper or comment that would make it so. */
import { CheckProblem } from '../../common/problems';
import { formatError, listed, truncated } from '../../model/format';
import { groupBy } from '../../model/group-by';
import type { Kernel } from '../kernel';
import type { Raised } from '../worker';
import type { Misses } from './base';

type Known = Pick<Kernel, 'subject' | 'arguments'>;

/** Raised where the kernel may run once CUDA's calls are redirected to the CPU. */
export class NeedsCuda extends CheckProblem {}

export function mentionsCuda({ message }: Raised): boolean {
  return /cuda|nvidia/i.test(message);
}

export function describeRaised({ type, message }: Raised): string {
  return [type, truncated(message.split('\n')[0], 200)].filter(Boolean).join(': ');
}

function wrapperFor({ subject, arguments: all }: Known): string {
  const listFor = (owner: string): string =>
    all
      .filter((each) => each.owner === owner && each.default === undefined)
      .map(({ name, role, isPositional }) => {
        const value = role === 'q' || role === 'k' || role === 'v' ? role : '...';
        const isBare = isPositional || (subject.isPositional && owner === 'call');
        return isBare || value === name ? value : `${name}=${value}`;
      })
      .join(', ');
  const { callee, method, constructorParameters, isTritonKernel } = subject;
  const made = constructorParameters
    ? `(${listFor('constructor')})${method ? `.${method}` : ''}`
    : '';
  const body = isTritonKernel
    ? ['out = torch.empty_like(q)', `${callee}[grid](q, k, v, out, ...)`, 'return out']
    : [`return ${callee}${made}(${listFor('call')})`];
  const lines = ['def attend(q, k, v):', ...body.map((line) => `    ${line}`)];
  return `Write a wrapper that takes (batch, head, sequence, dim) tensors, and test that:\n${lines.map((line) => `    ${line}`).join('\n')}`;
}

export function cannotCall(known: Known, why: string, raised?: Raised): CheckProblem {
  const { file, line } = raised?.location ?? known.subject.definition;
  const unknown = known.arguments.filter((each) => !(each.role ?? each.default ?? each.value));
  const comment =
    raised && unknown.length > 0
      ? `It was given None for ${listed(unknown.map(({ name }) => name))}. Give values above it, as in # attnscope: kernel[${unknown.map(({ name }) => `${name}=...`).join(', ')}]. Or: `
      : '';
  const Kind = raised && mentionsCuda(raised) ? NeedsCuda : CheckProblem;
  return new Kind({
    code: 'not-callable',
    message: `${known.subject.callee} could not be called: ${why}.`,
    nextStep: comment + wrapperFor(known),
    file,
    line,
  });
}

export function problemFrom(kernel: Kernel, misses: Misses): CheckProblem {
  const { mixing, unusualSpan, closestFit, replies } = misses;
  const { callee, definition } = kernel.subject;
  if (mixing) {
    const seen =
      closestFit !== undefined
        ? `With the best scale, its output is off by ${closestFit < Infinity ? formatError(closestFit) : 'NaN'}.`
        : unusualSpan
          ? `Query ${unusualSpan.query} sees keys ${unusualSpan.first} to ${unusualSpan.last}, and the queries keep to no one window.`
          : 'With q = 0, its output is no mean of the values.';
    return new CheckProblem({
      code: 'not-attention',
      message: `${callee} is not softmax attention of its q, k and v at any round shape: it is another function, or wrong at all of them. ${seen}`,
      nextStep: `If it has projections or position encodings, test the function inside it. If it is meant to be plain attention, say so above it with # attnscope: kernel[axes=${mixing.axes}, causal=False, scale=usual], and it is swept as that.`,
      file: definition.file,
      line: definition.line,
    });
  }
  // The error that comes from furthest into the kernel says most.
  const errors = [
    ...groupBy(
      replies.flatMap(({ raised }) => raised ?? []),
      describeRaised,
    ).values(),
  ];
  const raised = errors
    .map(([first]) => first)
    .sort(
      (a, b) =>
        Number(mentionsCuda(b)) - Number(mentionsCuda(a)) ||
        (b.location?.line ?? 0) - (a.location?.line ?? 0),
    )
    .at(0);
  const ended = replies.find((each) => each.ended)?.ended;
  const shape = replies.find(({ tensors }) => tensors.out)?.tensors;
  if (ended)
    return cannotCall(kernel, `it ${ended.how === 'hang' ? 'hung' : 'crashed'} (${ended.detail})`);
  if (shape?.out && shape.q)
    return cannotCall(
      kernel,
      `for a q of [${shape.q.shape.join(', ')}] it returned [${shape.out.shape.join(', ')}], which is not the shape of attention's output`,
    );
  if (raised)
    return cannotCall(
      kernel,
      `every axis order, dtype and round shape raised, as in ${describeRaised(raised).replace(/\.$/, '')}`,
      raised,
    );
  return cannotCall(kernel, 'along no axis does it mix the values');
}
