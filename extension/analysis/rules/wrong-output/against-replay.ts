import { forEachFault } from '../rule';
import { isBeyondRounding, unexplained } from '../shared/unexplained';

export const wrongOutput = forEachFault(
  (fault) => fault.role === 'out' && isBeyondRounding(fault),
  (of) => ({ ...unexplained(of), code: 'wrong-output' }),
);
