import type { SyntaxNode } from '@lezer/common';
import { enclosing, itemsOf } from '../../python/nodes';
import { attentionCallOn } from '../attention-call';
import { callsOnLine } from '../calls';
import { declineUnless, only } from '../declined';
import type { Draft } from '../draft';
import type { Rewrite } from './rewrite';

const ALREADY = 'the call already depends on training mode';

export const dropoutInTraining: Rewrite<'dropout-in-training'> = (draft) => {
  const dropouts = callsOnLine(draft).filter(({ path }) => path === 'torch.nn.functional.dropout');
  if (dropouts.length > 0) {
    const call = only(dropouts, 'dropout').taking('input', 'p', 'training');
    requireModule(draft, call.node);
    declineUnless((call.given('training')?.name ?? 'Boolean') === 'Boolean', ALREADY);
    call.set('training', 'self.training');
  } else {
    const { call, kind } = attentionCallOn(draft);
    const share = call.required(kind === 'xformers' ? 'p' : 'dropout_p');
    requireModule(draft, call.node);
    declineUnless(!draft.textOf(share).includes('training'), ALREADY);
    const text =
      share.name === 'ConditionalExpression' ? draft.operand(share) : draft.textOf(share);
    draft.replace(share, `${text} if self.training else 0.0`);
  }
  return 'Apply dropout only in training';
};

function requireModule(draft: Draft, at: SyntaxNode): void {
  const self = draft.names.bindingsOf('self', at).at(0)?.node;
  const owner = self && enclosing(self, 'ClassDefinition');
  declineUnless(owner && isModule(draft, owner), 'the line is not in a method of an nn.Module');
}

/** A base from another file is unknown, but a class that reads `self.training` has one. */
function isModule(draft: Draft, definition: SyntaxNode): boolean {
  const isEarlierModule = ({ node: { parent } }: { node: SyntaxNode }): boolean =>
    parent?.name === 'ClassDefinition' && parent.to <= definition.from && isModule(draft, parent);
  return (
    /\bself\.training\b/.test(draft.textOf(definition)) ||
    itemsOf(definition.getChild('ArgList')).some(
      ([base]) =>
        /^torch\.nn\.|\.LightningModule$/.test(draft.names.pathOf(base) ?? '') ||
        draft.names.bindingsOf(draft.textOf(base), definition).some(isEarlierModule),
    )
  );
}
