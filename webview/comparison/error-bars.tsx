import type { JSX } from 'preact';
import { formatError } from '../../extension/model/format';

/** The logarithmic axis starts here, at about float32's rounding. */
const SMALLEST = 1e-7;

interface Props {
  title: string;
  errors: number[];
  nameOf: (index: number) => string;
  isLog?: boolean;
  marked?: number;
  onChoose?: (index: number) => void;
}

/** One bar for each relative error. */
export function ErrorBars({ title, errors, nameOf, isLog, marked, onChoose }: Props): JSX.Element {
  const largest = errors.reduce((most, each) => Math.max(most, each), 0);
  const top = isLog ? Math.max(1, Math.min(largest, 10)) : largest;
  const heightOf = (error: number): number =>
    Math.min(
      1,
      isLog
        ? Math.log(Math.max(error, SMALLEST) / SMALLEST) / Math.log(top / SMALLEST)
        : error / top || 0,
    );
  const worst = errors.indexOf(largest);
  const width = errors.length > 48 ? 1 : 0.8;
  return (
    <figure class="error-bars">
      <figcaption>{title}</figcaption>
      <div class="axis quiet" aria-hidden="true">
        <span>{formatError(top)}</span>
        <span>{isLog ? formatError(SMALLEST) : 0}</span>
      </div>
      <svg
        viewBox={`0 0 ${errors.length} 1`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`${title}: at most ${formatError(largest)}, in ${nameOf(worst)}`}
      >
        {errors.map((error, index) => (
          <g
            class={`${index === marked ? 'marked' : ''} ${onChoose ? 'choosable' : ''}`}
            onClick={() => onChoose?.(index)}
          >
            <title>{`${nameOf(index)}: ${formatError(error)}`}</title>
            <rect class="column" x={index} y={0} width={1} height={1} />
            <rect
              class="bar"
              x={index + (1 - width) / 2}
              y={1 - heightOf(error)}
              width={width}
              height={heightOf(error)}
            />
          </g>
        ))}
      </svg>
      <div class="ends quiet" aria-hidden="true">
        <span>{nameOf(0)}</span>
        {errors.length > 1 && <span>{nameOf(errors.length - 1)}</span>}
      </div>
    </figure>
  );
}
