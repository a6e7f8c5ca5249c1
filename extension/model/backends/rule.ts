/** What a rule is, and how a backend's rules become its verdict. */
import { type Checked, describeRange, isWithin, type Range } from './releases';
import type { Subject } from './subject';
import type { BackendRow, KernelId, PassVerdict, Violation } from './types';

export type Fault = Pick<Violation, 'reason' | 'change' | 'edit' | 'limit'>;
export type Check = (subject: Subject) => Fault | false | undefined;

export interface Rule extends Range {
  id: string;
  check: Check;
  /** `refuses` by default. With `unknown` the library goes ahead, and the outcome is not known. */
  effect?: Violation['effect'] | 'unknown';
  /** Narrows the rule to some calls or devices. */
  when?: (subject: Subject) => boolean;
  /** Only where something needs a gradient. */
  inTraining?: true;
  /** The upstream file. */
  source: string;
}

export interface Kernel {
  id: KernelId;
  library: BackendRow['library'];
  name: string;
  checked: Checked[];
  rules: Rule[];
}

export const LIBRARY_NAMES = { torch: 'PyTorch', 'flash-attn': 'flash-attn', xformers: 'xformers' };

export type Row = Omit<Rule, 'source'>;

export function foundIn(source: string, rows: Row[]): Rule[] {
  return rows.map((row) => ({ ...row, source }));
}

/** Gives the rows what they have in common. */
export function all(shared: Partial<Row>, rows: Row[]): Row[] {
  return rows.map((row) => ({
    ...shared,
    ...row,
    when: (subject) => [shared, row].every(({ when }) => when?.(subject) !== false),
  }));
}

export function withRemark(check: Check, remark: string): Check {
  return (subject) => {
    const fault = check(subject);
    return fault && { ...fault, reason: `${fault.reason}, ${remark}` };
  };
}

export function faultOf(rule: Rule, subject: Subject, release: string): Fault | undefined {
  if (rule.inTraining && subject.learned.length === 0) return undefined;
  if (!isWithin(release, rule) || rule.when?.(subject) === false) return undefined;
  return rule.check(subject) || undefined;
}

export function judge(kernel: Kernel, subject: Subject, release: string): PassVerdict {
  const found: Violation[] = [];
  let why: string | undefined;
  for (const rule of kernel.rules) {
    const fault = faultOf(rule, subject, release);
    if (!fault) continue;
    const { id, effect = 'refuses' } = rule;
    const range = describeRange(rule, kernel.checked);
    const source = `${rule.source} (${LIBRARY_NAMES[kernel.library]} ${range})`;
    if (effect === 'unknown') why ??= `${fault.reason}, and what the kernel then does is not known`;
    else if (!found.some((other) => other.rule === id && other.effect === effect))
      found.push({ rule: id, effect, ...fault, source });
  }
  const [refusals, failures, copies] = (['refuses', 'fails', 'copies'] as const).map((effect) =>
    found.filter((violation) => violation.effect === effect),
  );
  // A refused call copies nothing. Failures are still listed, since they follow once it is
  // accepted.
  if (refusals.length > 0) return { state: 'refuses', breaches: [...refusals, ...failures] };
  if (failures.length > 0) return { state: 'fails', breaches: [...failures, ...copies] };
  return why ? { state: 'unknown', breaches: copies, why } : { state: 'takes', breaches: copies };
}
