import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { PackingFlaw } from '../../extension/model/packing';
import { Button } from '../controls';
import type { Span } from './spans';
import '../toolkit';

export const ZOOM = 4;

interface Props {
  view: Span;
  isWhole: boolean;
  flaws: PackingFlaw[];
  /** The size of an average item. */
  typical: number;
  moveTo: (centre: number, length: number) => void;
}

export function Zoom({ view, isWhole, flaws, typical, moveTo }: Props): JSX.Element {
  const [flaw, setFlaw] = useState(-1);
  const [centre, length] = [(view[0] + view[1]) / 2, view[1] - view[0]];
  const moves = [
    { text: '+', label: 'Zoom in', to: centre, size: length / ZOOM },
    { text: '−', label: 'Zoom out', to: centre, size: length * ZOOM },
    { text: '←', label: 'Move left', to: centre - length / 2, size: length },
    { text: '→', label: 'Move right', to: centre + length / 2, size: length },
    { text: 'Fit', label: 'Fit', to: centre, size: Infinity },
  ];
  const toNextFlaw = (): void => {
    const next = (flaw + 1) % flaws.length;
    const { start, end } = flaws[next];
    setFlaw(next);
    moveTo((start + end) / 2, Math.max(3 * (end - start), 6 * typical));
  };
  return (
    <div class="zoom">
      {moves.map(({ text, label, to, size }) => (
        <Button
          title={label}
          disabled={isWhole && size >= length}
          onClick={() => {
            moveTo(to, size);
          }}
        >
          {text}
        </Button>
      ))}
      {flaws.length > 0 && (
        <Button title="Zoom to the next fault" onClick={toNextFlaw}>
          Next fault
        </Button>
      )}
    </div>
  );
}
