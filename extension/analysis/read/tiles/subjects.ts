/** A capture's calls, as the tile model takes them. */
import type { Capture } from '../../../capture/capture';
import { callsBySite } from '../places';
import { markCrash } from './crash';
import { addHidden, fromException } from './hidden-calls';
import { formsAt } from './seen-calls';
import { attach, formKey, mayBeOf, type Tiled } from './tiled';

export function tiledOf(capture: Capture): Tiled[] {
  const seen = callsBySite(capture).flatMap(formsAt);
  return capture.processes.flatMap((process) => {
    const own = seen.filter((each) => each.process === process);
    const flex = own.filter(({ isFlex }) => isFlex);
    const hidden: Tiled[] = [];
    for (const kernel of process.kernels.filter((each) => each.flex)) {
      const owners = flex.filter(({ subject }) => mayBeOf(kernel, subject.call));
      // Calls that differ only in their mask functions cannot be told apart by the kernel.
      const forms = new Set(owners.map(({ subject }) => formKey(subject.call)));
      if (forms.size === 1) for (const owner of owners) attach(kernel, owner);
      if (forms.size === 0) addHidden(kernel, process, hidden);
    }
    hidden.push(...fromException(process, [...flex, ...hidden]));
    markCrash(process, [...flex, ...hidden]);
    return [...own, ...hidden];
  });
}
