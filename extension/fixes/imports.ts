/** Writes a PyTorch name using the file's imports, and adds an import if needed. */
import type { SyntaxNode } from '@lezer/common';
import { partsOf } from '../python/nodes';
import { declineUnless } from './declined';
import type { Draft } from './draft';

/** What `import torch` is sure to have loaded. */
const LOADED = /^torch(\.nn\.functional)?$/;

/** How to write each of a module's `names` at a place. */
export function qualify(
  draft: Draft,
  at: SyntaxNode,
  module: string,
  ...names: string[]
): string[] {
  const spellings = names.map((name) => existing(draft, at, module, name));
  const missing = names.filter((_, each) => spellings[each] === undefined);
  if (missing.length === 0) return spellings as string[];
  const isTorch = module === 'torch';
  const taken = (isTorch ? [module] : missing).find((name) => draft.names.isTaken(name));
  declineUnless(!taken, `the name ${taken ?? ''} is needed, and means something else here`);
  const statement = isTorch ? 'import torch' : `from ${module} import ${missing.join(', ')}`;
  draft.insert(endOfImports(draft, at), `\n${statement}`);
  return names.map((name, each) => spellings[each] ?? (isTorch ? `torch.${name}` : name));
}

function existing(draft: Draft, at: SyntaxNode, module: string, name: string): string | undefined {
  const wanted = `${module}.${name}`;
  const spellings = draft.names.bindings.flatMap((binding) => {
    const { path, node } = binding;
    if (!path || !`${wanted}.`.startsWith(`${path}.`)) return [];
    if (path.length < module.length && !LOADED.test(module)) return [];
    // One under `if` or `try` may not have run.
    const hasRun =
      node.to < at.from && (node.parent?.parent?.name ?? 'Definition').endsWith('Definition');
    const sameName = draft.names.bindingsOf(binding.name, at);
    const isSure =
      hasRun && sameName.includes(binding) && sameName.every((each) => each.path === path);
    return isSure ? [binding.name + wanted.slice(path.length)] : [];
  });
  return spellings.sort((a, b) => a.length - b.length).at(0);
}

/**
 * Never before the first import of torch, since the script may set environment variables above it.
 */
function endOfImports(draft: Draft, at: SyntaxNode): number {
  const before = partsOf(draft.source.tree.topNode).filter(({ to }) => to <= at.from);
  const isImport = (node: SyntaxNode | undefined): boolean => node?.name === 'ImportStatement';
  const isOfTorch = (node: SyntaxNode): boolean =>
    /\b(import|from) +torch\b/.test(draft.textOf(node));
  let last = before.findIndex((node) => !node.name.endsWith('Definition') && isOfTorch(node));
  if (last < 0) last = before.findLastIndex(isImport);
  declineUnless(last >= 0, 'an import is needed, and the file has none to put it beside');
  while (isImport(before.at(last + 1)) && isOfTorch(before[last + 1])) last++;
  return draft.lineEnd(before[last].to - 1);
}
