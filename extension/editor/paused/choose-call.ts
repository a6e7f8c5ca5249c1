/** Asks which tensors make the call, where the paused line does not say. */
import * as vscode from 'vscode';
import { formatShape } from '../../model/format';
import { askReplayOptions, type ReplayOptions } from '../captures/replay-options';
import { plainText } from '../plain-text';
import type { Axes, Variable } from './questions';

export interface ChosenCall {
  expressions: Record<string, string>;
  axes: Axes;
  options: ReplayOptions;
}

/** Each with the names that are listed first. */
const ROLES = {
  q: /^(x?q|quer)/i,
  k: /^(x?k$|k_|key)/i,
  v: /^(x?v$|v_|value)/i,
  mask: /mask|bias/i,
};
const AXES: (vscode.QuickPickItem & { axes: Axes })[] = [
  {
    label: '(batch, head, sequence, dim)',
    description: 'as in scaled_dot_product_attention',
    axes: 'heads-first',
  },
  {
    label: '(batch, sequence, head, dim)',
    description: 'as in flash-attn and xformers',
    axes: 'sequence-first',
  },
];
const NONE = { label: 'No mask' };
const OTHER = { label: 'Another expression…' };

/** `why` says why the line's own call was not taken. */
export async function chooseCall(
  variables: Variable[],
  why: string,
): Promise<ChosenCall | undefined> {
  const expressions: Record<string, string> = {};
  for (const [role, usual] of Object.entries(ROLES)) {
    const items = variables
      .filter(({ shape }) => shape.length > 1)
      .toSorted((a, b) => Number(usual.test(b.name)) - Number(usual.test(a.name)))
      .map(({ name, dtype, shape }) => ({
        label: name,
        description: `${dtype} ${formatShape(shape)}`,
      }));
    const isMask = role === 'mask';
    const title = isMask
      ? 'Replay: the mask, which is added to the scores or is True where a key takes part'
      : `Replay: which tensor is ${role}?`;
    const chosen = await vscode.window.showQuickPick([...(isMask ? [NONE] : []), ...items, OTHER], {
      title,
      placeHolder: plainText(why),
    });
    if (chosen === NONE) continue;
    const expression =
      chosen === OTHER ? await vscode.window.showInputBox({ title }) : chosen?.label;
    if (!expression?.trim()) return undefined;
    expressions[role] = expression;
  }
  const order = await vscode.window.showQuickPick(AXES, {
    title: 'Replay: the order of four axes',
  });
  const options = order && (await askReplayOptions());
  return order && options && { expressions, axes: order.axes, options };
}
