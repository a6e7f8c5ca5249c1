import type { Change } from '../../protocol/edits';
import type { Draft } from '../draft';

/** Makes its changes to the draft and returns their title, or throws `Declined`. */
export type Rewrite<Kind extends Change['kind']> = (
  draft: Draft,
  change: Change & { kind: Kind },
) => string;
