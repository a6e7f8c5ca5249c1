/** Walks through a kernel's tiles, and says what is in shared memory at each. */
import type { JSX } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { counted, grouped } from '../../extension/model/format';
import { type Axis, type GridTile, heldIn, otherAxis } from '../../extension/model/tiles/schedule';
import { Button } from '../controls';
import { aheadOf, operandsOf, rowsOf, type Schedule } from './operands';

const PLAY_MS = 350;

export function Stepper(props: Schedule & { onStep: (at: number) => void }): JSX.Element {
  const { visits, at, onStep, phase, call } = props;
  const { tile } = props.window;
  const [isPlaying, setIsPlaying] = useState(false);
  const isLast = at >= visits.length - 1;
  useEffect(() => {
    if (isLast) setIsPlaying(false);
    if (!isPlaying || isLast) return undefined;
    const timer = setTimeout(onStep, PLAY_MS, at + 1);
    return () => {
      clearTimeout(timer);
    };
  }, [isPlaying, at, visits]);
  const current = visits.at(at);
  const held = heldIn(phase);
  const nextProgram = visits.findIndex(
    (each, index) => index > at && each[held] !== current?.[held],
  );
  const move = (text: string, title: string, to: number): JSX.Element => (
    <Button
      title={title}
      disabled={to < 0 || to >= visits.length}
      onClick={() => {
        onStep(to);
      }}
    >
      {text}
    </Button>
  );
  const rows = (axis: Axis, of: GridTile): string =>
    `${operandsOf(axis, phase).join(' and ')}, rows ${rowsOf(of[axis], tile[axis], call[axis])}`;
  const ahead = aheadOf(props).length;
  return (
    <div class="stepper">
      <div class="zoom">
        {move('←', 'Previous tile', at - 1)}
        {move('→', 'Next tile', at + 1)}
        {move('Next program', 'Next program', nextProgram)}
        <Button
          title="Step through the tiles"
          disabled={isLast}
          onClick={() => {
            setIsPlaying(!isPlaying);
          }}
        >
          {isPlaying ? 'Pause' : 'Play'}
        </Button>
      </div>
      <p class="resident" aria-live="polite">
        {current && (
          <>
            Tile {at + 1} of {grouped(visits.length)}. <strong>Held:</strong> {rows(held, current)}.{' '}
            <strong>Streamed:</strong> {rows(otherAxis(held), current)}
            {ahead > 0 && `, with ${counted(ahead, 'more tile')} on the way`}.
          </>
        )}
      </p>
    </div>
  );
}
