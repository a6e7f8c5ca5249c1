/** Faults in which keys a kernel sees, and in its scale. */
import { formatNumber } from '../../../model/format';
import { powerOfTwo, roundedUp } from '../../../model/multiples';
import { groupsOf, groupWith, loadHeadGroup } from '../../read/head-group';
import { diagonalOf } from '../../read/masks/pattern';
import type { InspectedCall } from '../../replay/inspected';
import { prove } from '../../replay/proofs';
import { partialTile } from '../../replay/tile-sizes';
import { scoresOf } from '../../replay/weights';
import type { Detection } from '../rule';
import { FIRST, floorOf, sumsOf, wrongForward } from './measurements';

/** With q at zero, n keys that are not there leave the real ones count / (count + n). One is a sink. */
export function paddingKeys(subject: InspectedCall): Detection | undefined {
  const { call, source, mask } = subject;
  const { keys } = mask.shape;
  const { blank } = sumsOf(subject, FIRST);
  const counts = mask.pattern(FIRST).live.map(({ row, count }) => count / blank[row] - count);
  const extra = Math.round(counts.at(-1) ?? 0);
  const tolerance = Math.max(0.02, (floorOf(subject) / 8) * (keys + extra));
  const isConstant = counts.every((each) => Math.abs(each - extra) < tolerance);
  if (extra < 2 || !isConstant || (keys + extra) % 8 !== 0) return undefined;
  return wrongForward({
    title: `${extra} padding keys take weight`,
    message: `it pads the ${keys} keys to ${keys + extra}, and does not mask the last partial tile: the ${extra} keys that are not there take part in the softmax.`,
    fix: `Set the scores of keys past the end to -inf before the softmax. Loading zeros for them is not enough.`,
    row: 0,
    prove() {
      const headGroup = loadHeadGroup(call, source, groupWith(groupsOf(call), FIRST) ?? []);
      headGroup.results = headGroup.results.filter(({ role }) => role === 'out');
      return prove(
        'those keys taken out of the softmax',
        headGroup,
        ({ measured, members, columns }) => {
          const { head, index } = headGroup.heads[members[0]];
          const factors = Array.from({ length: head.queries }, (_, row) => {
            const bias = mask.row(index, row);
            const sum = scoresOf(head, row).reduce(
              (total, score, key) => total + Math.exp(score + bias[key]),
              0,
            );
            return 1 + extra / sum;
          });
          return measured.map((value, at) => value * factors[Math.floor(at / columns)]);
        },
      );
    },
  });
}

export function droppedTile({ call, mask }: InspectedCall): Detection | undefined {
  if (call.declared?.takesTensors) return undefined;
  const { queries, keys } = mask.shape;
  const { end, live } = mask.pattern(FIRST);
  const fix = 'Round the number of tiles up, and mask the last one.';
  const lastRow = (live.at(-1)?.row ?? -1) + 1;
  const isTriangle = diagonalOf(mask.pattern(FIRST)) !== undefined;
  const isStated = call.declared?.integers.some((each) => each === end || each === lastRow);
  if (isStated) return undefined;
  if (mask.shape.rows.length === queries && partialTile(lastRow, queries)) {
    const message = `queries ${lastRow} to ${queries - 1}, the last partial tile, get nothing from v.`;
    return wrongForward({
      title: 'the last partial tile of queries is skipped',
      message,
      fix,
      row: lastRow,
    });
  }
  if (!partialTile(end, keys) || (isTriangle && end >= queries)) return undefined;
  const message = `no query sees keys ${end} to ${keys - 1}, the last partial tile.`;
  return wrongForward({
    title: 'the last partial tile of keys is skipped',
    message,
    fix,
    row: queries - 1,
  });
}

/** The causal flag says one thing, and the weights another. */
export function contradictsCausalFlag({
  call: { declared },
  mask,
}: InspectedCall): Detection | undefined {
  const { queries, keys } = mask.shape;
  const pattern = mask.pattern(FIRST);
  const isAlone = !declared?.takesTensors && declared?.integers.length === 0;
  const fix =
    'Compare the positions in the whole sequence, not in the tile: key <= query is visible.';
  if (declared?.causal === false && isAlone && diagonalOf(pattern) !== undefined) {
    return wrongForward({
      title: 'it is causal although told not to be',
      message: 'it applies a causal triangle although its causal argument is False.',
      fix: 'Apply the triangle only if the flag is set.',
      row: 0,
    });
  }
  if (!declared?.causal) return undefined;
  const ahead = pattern.rows.find(({ row, end }) => end > row + Math.max(0, keys - queries) + 1);
  const isPrefix =
    pattern.rows[0].end > 1 &&
    pattern.rows.at(1)?.end === pattern.rows[0].end &&
    declared.integers.includes(pattern.rows[0].end);
  if (ahead && !declared.takesTensors && !isPrefix) {
    return wrongForward({
      title: 'a causal kernel sees the future',
      message: `although it is told to be causal, query ${ahead.row} sees key ${ahead.end - 1}.`,
      fix,
      row: ahead.row,
    });
  }
  const short = queries === keys && isAlone && pattern.rows.find(({ row, end }) => end <= row);
  return short
    ? wrongForward({
        title: 'a causal kernel hides the diagonal',
        message: `query ${short.row} does not see its own key.`,
        fix,
        row: short.row,
      })
    : undefined;
}

export function wrongScale(subject: InspectedCall): Detection | undefined {
  const { scale, declared, tensors, isOpaque } = subject.call;
  if (isOpaque || declared?.takesTensors) return undefined;
  const dim = tensors.q.shape.at(-1) ?? 1;
  const is = (value: number, other = scale): boolean =>
    Math.abs(other / value - 1) < Math.min(0.02, floorOf(subject));
  const usual = dim ** -0.5;
  const given = declared?.scale;
  const meant = given ?? usual;
  if (is(meant) || is(1 / meant)) return undefined;
  const padded = [powerOfTwo(dim), roundedUp(dim, 8), roundedUp(dim, 32)].find((each) =>
    is(each ** -0.5),
  );
  const reasons: [boolean, string][] = [
    [is(meant * Math.LN2) && is(usual, meant), 'as from exp2 without a factor of log2(e)'],
    [is(meant * Math.LOG2E), 'as from a factor of log2(e) without exp2'],
    [padded !== undefined && padded !== dim, `as for the padded head dimension, ${padded ?? 0}`],
    [
      given !== undefined && is(usual, given) && is(given ** 2),
      'which is that scale applied twice',
    ],
    [
      given !== undefined && (is(1) || is(usual)) && !is(1, given),
      'so its scale argument is ignored',
    ],
  ];
  const reason = reasons.find(([applies]) => applies)?.[1];
  return reason === undefined
    ? undefined
    : wrongForward({
        title: 'the softmax scale is wrong',
        message: `it scales the scores by ${formatNumber(scale, 4)}, not ${formatNumber(meant, 4)}, ${reason}.`,
        fix: `Scale the scores once, by ${given === undefined ? `1 / sqrt(${dim})` : 'the argument'}, and by log2(e) only together with exp2.`,
        row: 0,
      });
}
