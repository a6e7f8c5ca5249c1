/** What may become a finding. */
import type { Site } from '../../capture/capture';
import type { LayoutFocus } from '../../protocol/layouts';
import type { TileFocus } from '../../protocol/tiles';
import { ignores } from '../read/places';
import type { Fault } from '../replay/fault';
import type { Claim, Insight } from './cause';

export interface Candidate extends Claim {
  site: Site;
  alsoAt?: Site[];
  call: number | undefined;
  /** The call that shows it at its worst. */
  focus: number | undefined;
  layout?: LayoutFocus;
  tiles?: TileFocus | undefined;
  step: number;
  time: number;
  /** For a fault in the numbers: "gradients are NaN at step 2". */
  symptom?: string;
  /** The NaN or Inf that it accounts for. */
  nonfinite?: Fault | undefined;
  investigate: () => Insight;
}

type Occasion = Pick<Candidate, 'site' | 'call' | 'step' | 'time'>;

export function asCandidate(
  claim: Claim | undefined,
  at: Occasion & Partial<Candidate>,
): Candidate[] {
  if (!claim) return [];
  const investigate = (): Insight => ({ proof: claim.prove?.(), edit: claim.findEdit?.() });
  return [{ ...claim, ...at, focus: at.call, investigate }];
}

export function isSilenced({
  code,
  site,
  location,
  definition,
}: Pick<Candidate, 'code' | 'site' | 'location' | 'definition'>): boolean {
  return [site.location, location, definition].some((line) => ignores(line, code));
}
