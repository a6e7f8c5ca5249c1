/** What holds for every rule, on generated calls. */
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { contiguous, edited } from '../../extension/model/backends/edits';
import { faultOf } from '../../extension/model/backends/rule';
import { INPUTS, subjectOf } from '../../extension/model/backends/subject';
import { backendTable, KERNELS } from '../../extension/model/backends/table';
import type { CallForm } from '../../extension/model/backends/types';
import { findGpu } from '../../extension/model/gpus';
import { generateCalls, type Question } from '../backends/calls';
import { transposed } from '../backends/twists';

/** What no real library could be asked about. */
function withExtras({ call, capability }: Question, index: number): Question {
  const { q, k, v } = call.tensors;
  const plain = contiguous(q.dtype, q.shape);
  const out = transposed(plain, -3);
  const spaced = { ...out, strides: out.strides.with(0, 2 * out.strides[0]) };
  const tensors = { ...call.tensors, out, gradOut: [out, plain, spaced][index % 3] };
  if (index % 100 === 0)
    Object.assign(
      tensors,
      ...Object.entries({ q, k, v }).map(([role, each]) => ({
        [role]: { ...each, dtype: 'int32' },
      })),
    );
  return { call: { ...call, tensors }, capability };
}

function plainCall(shape: number[], more: Partial<CallForm> = {}, maskShape?: number[]): Question {
  const q = contiguous('float16', shape);
  const tensors = { q, k: q, v: q, mask: maskShape && contiguous('float16', maskShape) };
  return { call: { tensors, causal: false, dropout: 0, learned: [], ...more }, capability: 90 };
}

const QUESTIONS = [
  ...generateCalls(3, 3000).map(withExtras),
  plainCall([1, 1, 70_000, 64], {}, [70_000, 70_000]),
  plainCall([2, 4, 16, 264], {
    ragged: { layout: 'jagged', isContiguous: true, shortest: { query: 3, key: 3 } },
  }),
];

function subjectFor({ call, capability }: Question) {
  return subjectOf(call, { name: 'GPU', capability }, 'backward');
}

describe.each(KERNELS)('$name', ({ rules, checked }) => {
  const subjects = QUESTIONS.map(subjectFor);
  const trials = rules.map((rule) => {
    const release = rule.since ?? checked[0][0];
    const faults = subjects.map((subject) => faultOf(rule, subject, release));
    return { rule, release, faults, name: [rule.id, rule.effect, release].join(' ') };
  });

  test('each rule is broken by some calls and met by others', () => {
    const oneSided = trials.filter(({ faults }) => faults.every(Boolean) || !faults.some(Boolean));
    expect(oneSided.map(({ name }) => name)).toEqual([]);
  });

  test('each proposed edit meets its rule', () => {
    const unmet = trials.flatMap(({ rule, release, faults, name }) =>
      faults.flatMap((fault, index) => {
        if (!fault?.edit) return [];
        const call = edited(QUESTIONS[index].call, fault.edit);
        const after = faultOf(rule, subjectFor({ ...QUESTIONS[index], call }), release);
        return after ? [`${name}: ${fault.reason}. ${fault.change} Then ${after.reason}.`] : [];
      }),
    );
    expect([...new Set(unmet)].slice(0, 10)).toEqual([]);
  });

  test('each violation is put in words, with no figure missing', () => {
    const texts = trials.flatMap(({ faults }) =>
      faults.flatMap((fault) => (fault ? `${fault.reason}|${fault.change}` : [])),
    );
    const odd = [...new Set(texts)].filter(
      (text) => /NaN|undefined|Infinity|∞/.test(text) || !/[^.]\|[A-Z].*\.$/.test(text),
    );
    expect(odd).toEqual([]);
  });
});

test('any shapes give a table, in which a library picks at most one backend', () => {
  const tensor = fc
    .tuple(
      fc.constantFrom('float16', 'bool', 'odd'),
      fc.array(fc.constantFrom(0, 1, 3, 8, 2 ** 20), { maxLength: 6 }),
    )
    .map(([dtype, shape]) => contiguous(dtype, shape));
  const maybe = fc.option(tensor, { nil: undefined });
  const calls: fc.Arbitrary<CallForm> = fc.record({
    tensors: fc.record({
      q: tensor,
      k: tensor,
      v: tensor,
      mask: maybe,
      out: maybe,
      gradOut: maybe,
    }),
    causal: fc.boolean(),
    grouped: fc.boolean(),
    dropout: fc.constantFrom(0, 0.1),
    learned: fc.subarray([...INPUTS, 'mask' as const]),
  });
  const devices = fc.constantFrom(
    'cpu' as const,
    ...['t4', 'h100', 'mi300x'].map((name) => findGpu(name)!),
  );
  const version = fc.constantFrom(undefined, '', '2.0.4', '2.8.0', '0.0.34', '9.9');
  const versions = fc.record({ torch: version, flashAttn: version, xformers: version });
  fc.assert(
    fc.property(calls, devices, versions, (...question) => {
      const { rows } = backendTable(...question);
      const picks = rows.filter(({ isPicked }) => isPicked).map(({ library }) => library);
      expect(picks).toEqual([...new Set(picks)]);
      for (const { forward, backward } of rows)
        for (const { state, breaches, why } of [forward, backward])
          expect(state === 'takes' || Boolean(state === 'unknown' ? why : breaches[0])).toBe(true);
    }),
    { numRuns: 1000, seed: 1 },
  );
});
