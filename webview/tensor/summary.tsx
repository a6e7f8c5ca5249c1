/** What the whole tensor holds, with links to the places that matter. */
import type { JSX } from 'preact';
import { formatNumber, formatShape, grouped } from '../../extension/model/format';
import type { PausedTensor } from '../../extension/protocol/paused';

interface Props {
  tensor: PausedTensor;
  onIndex: (index: number[]) => void;
}

export function Summary({ tensor: { summary, dtype }, onIndex }: Props): JSX.Element {
  if (!summary)
    return (
      <p class="remark">
        It is too large to search for NaN and Inf. Only the matrix shown was read.
      </p>
    );
  const { nan, inf, range, firstNan, firstInf, peak } = summary;
  const at = (index: number[] | undefined, words: string): JSX.Element | null =>
    index?.length ? (
      <>
        , {words} at{' '}
        <button
          class="tensor-index"
          title="Show the matrix that has it"
          onClick={() => {
            onIndex(index);
          }}
        >
          {formatShape(index)}
        </button>
      </>
    ) : null;
  return (
    <ul class="tensor-summary">
      {nan > 0 && (
        <li>
          <strong class="tensor-fault">{grouped(nan)} NaN</strong>
          {at(firstNan, 'the first')}
        </li>
      )}
      {inf > 0 && (
        <li>
          <strong>{grouped(inf)} ±Inf</strong>
          {at(firstInf, 'the first')}
        </li>
      )}
      {nan + inf === 0 && <li>No NaN or Inf</li>}
      {range && (
        <li>
          {dtype.startsWith('complex') ? 'Magnitudes' : 'Finite values'} from{' '}
          {formatNumber(range[0], 4)} to {formatNumber(range[1], 4)}
          {at(peak, 'the largest in size')}
        </li>
      )}
    </ul>
  );
}
