import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { alternativesFor } from '../../extension/model/tiles/advice';
import type { TileQuestion } from '../../extension/model/tiles/plan';
import type { KernelOptions } from '../../extension/model/tiles/types';
import {
  describeBriefly,
  describeRanking,
  describeTiles,
  formatOptions,
} from '../../extension/text/tiles/describe';
import { Button } from '../controls';
import { Copy } from './copy';

interface Props {
  question: TileQuestion;
  onOptions: (options: KernelOptions) => void;
}

export function Advice({ question, onOptions }: Props): JSX.Element | null {
  const alternatives = useMemo(() => alternativesFor(question, 3), [question]);
  if (alternatives.length === 0) return null;
  return (
    <figure class="advice">
      <h2>What fits in {question.direction}</h2>
      <ol>
        {alternatives.map(({ tiles, footprint, options }) => (
          <li>
            <div class="pasteable">
              <span>
                {describeTiles(tiles)}: <span class="quiet">{describeBriefly(footprint)}</span>
              </span>
              <Button
                title="Show this configuration"
                onClick={() => {
                  onOptions(options);
                }}
              >
                Try
              </Button>
            </div>
            <Copy text={formatOptions(options)} />
          </li>
        ))}
      </ol>
      <p class="remark">{describeRanking(alternatives)}</p>
    </figure>
  );
}
