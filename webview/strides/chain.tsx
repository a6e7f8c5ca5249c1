/** The operations that gave a tensor its layout. Choosing one draws the tensor as it was then. */
import type { JSX } from 'preact';
import { formatShape } from '../../extension/model/format';
import type { TracedTensor } from '../../extension/protocol/layouts';
import { operationName, titleOf } from '../../extension/text/names';
import { LineLink } from '../links';

interface Props {
  tensor: TracedTensor;
  current: number;
  blamed: number | undefined;
  onStep: (step: number) => void;
}

export function Chain({ tensor: { name, steps }, current, blamed, onStep }: Props): JSX.Element {
  const isGradient = name === 'gradOut';
  return (
    <div class="chain">
      <h2>
        How {titleOf(name)} got its strides
        {isGradient && <span class="quiet"> (backward, so from the loss towards the call)</span>}
      </h2>
      <ol>
        {steps.map((step, at) => (
          <li class={at === blamed ? 'blamed' : undefined}>
            <button
              aria-pressed={at === current}
              title="Draw the tensor as it was after this"
              onClick={() => {
                onStep(at);
              }}
            >
              {operationName(step)}
            </button>
            <span class="number">
              {formatShape(step.shape)} by ({step.strides.join(', ')})
            </span>
            <span class="quiet">{step.isView ? 'same memory' : at > 0 && 'new memory'}</span>
            {step.location && <LineLink place={step.location} />}
            {at === blamed && <code>{step.location?.text}</code>}
          </li>
        ))}
      </ol>
    </div>
  );
}
