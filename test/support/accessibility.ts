import axe from 'axe-core';
import type { Locator } from 'playwright-core';

/** What axe finds serious or critical in the document that holds `element`. */
export async function seriousFaults(element: Locator): Promise<string[]> {
  // Evaluating is not subject to the page's content policy, as a script element would be.
  const frame = (await (await element.elementHandle())!.ownerFrame())!;
  if (!(await frame.evaluate(() => 'axe' in window))) await frame.evaluate(axe.source);
  const { violations } = await frame.evaluate(() =>
    (window as unknown as { axe: typeof axe }).axe.run(document, { resultTypes: ['violations'] }),
  );
  return violations
    .filter(({ impact }) => impact === 'serious' || impact === 'critical')
    .map(({ id, nodes }) => {
      const reasons = new Map(nodes.map(({ html, failureSummary }) => [failureSummary, html]));
      const examples = [...reasons].map(([why, html]) => `${html.slice(0, 160)} ${why}`);
      return `${id}, ${nodes.length} times: ${examples.join(' ').replace(/\s+/g, ' ')}`;
    });
}

/** How many pixels the page would have to be scrolled sideways. */
export function overflowOf(element: Locator): Promise<number> {
  return element.evaluate(
    ({ ownerDocument: { documentElement: page } }) => page.scrollWidth - page.clientWidth,
  );
}
