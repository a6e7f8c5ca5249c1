/** The rules of flex_attention that Inductor does name, under pages of arguments. */
import { FLEX_RULES } from '../../errors/compiler';
import { loweredIn, loweringView, refusalsOf } from '../tiles/lowering';
import type { KnownError } from './known-error';

const RULES = [
  {
    pattern: FLEX_RULES.blockSize,
    stated: /must divide/,
    rule: "Each side of a tile must divide the block mask's BLOCK_SIZE.",
    fix: 'Create the block mask with BLOCK_SIZE=128, or pass tiles that divide it in kernel_options.',
  },
  {
    pattern: FLEX_RULES.smallHeadDim,
    stated: /at least 16/,
    rule: 'Head dimensions must be at least 16.',
    fix: 'Pad the heads to 16 with zeros, and pass the original scale.',
  },
  {
    pattern: FLEX_RULES.oddHeadDim,
    stated: /powers of two/,
    rule: 'Before 2.7, flex_attention takes only head dimensions that are powers of two.',
    fix: 'Pad the heads to a power of two, or use torch 2.7 or later.',
  },
];

export const flexOptions: KnownError = {
  signature: new RegExp(RULES.map(({ pattern }) => pattern.source).join('|')),

  explain({ match, message }, setup) {
    const [general] = RULES.filter(({ pattern }) => pattern.test(match[0]));
    const lowered = loweredIn(message, setup);
    const refused = (lowered ? refusalsOf(lowered, setup.gpu) : []).find(({ refusal }) =>
      general.stated.test(refusal.rule),
    );
    const { rule, fix } = refused?.refusal ?? general;
    const title = 'the call breaks a rule of the compiler';
    return {
      causes: [{ code: 'no-kernel-config', title, message: rule, fix }],
      views: refused ? [loweringView(refused.question, setup)] : [],
    };
  },
};
