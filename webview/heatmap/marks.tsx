/** The row or column that a finding names, and the words for positions. */
import type { JSX } from 'preact';
import { truncated } from '../../extension/model/format';
import type { HeadIndex } from '../../extension/model/heads';
import type { KeptCall } from '../../extension/protocol/heatmap';
import { CENTRE, deepestZoom, placed, positionAt, type Viewport } from '../matrix/viewport';

export interface Mark {
  axis: 'queries' | 'keys';
  index: number;
}

const BY_KEY = ['k', 'v', 'dk', 'dv'];
const TOKEN_CHARACTERS = 10;

export function markIn({ spot }: KeptCall, { sample, head }: HeadIndex): Mark | undefined {
  if (spot?.sample !== sample || spot.head !== head) return undefined;
  return { axis: BY_KEY.includes(spot.tensor) ? 'keys' : 'queries', index: spot.row };
}

/** With its line breaks and tabs as escapes. */
export function quoted(token: string): string {
  return JSON.stringify(token);
}

export function tokenLabels(tokens: string[] | undefined): ((index: number) => string) | undefined {
  const short = (token: string): string =>
    truncated(quoted(token).slice(1, -1).trim() || '␣', TOKEN_CHARACTERS);
  return tokens && ((index) => `${short(tokens.at(index) ?? '')} ${index}`);
}

interface OutlineProps {
  isRow: boolean;
  /** In pixels: the mark's start and size, and the plot's. */
  at: number;
  size: number;
  width: number;
  height: number;
}

/** Arrows at both ends, and a line on each side that leaves the cells themselves uncovered. */
export function MarkOutline({ isRow, at, size, width, height }: OutlineProps): JSX.Element | null {
  const [along, across] = isRow ? [width, height] : [height, width];
  const [middle, half] = [at + size / 2, Math.max(size / 2, 2) + 1];
  if (middle < 0 || middle > across) return null;
  return (
    <g
      class="mark"
      transform={isRow ? `translate(0 ${middle})` : `translate(${middle} 0) rotate(90)`}
    >
      <path d={`M0 0l-6 -4v8zM${along} 0l6 -4v8z`} />
      <line x2={along} y1={-half} y2={-half} />
      <line x2={along} y1={half} y2={half} />
    </g>
  );
}

interface LinkProps {
  /** Such as "query 7". */
  name: string;
  mark: Mark;
  viewport: Viewport;
  onViewport: (viewport: Viewport) => void;
}

export function MarkLink({ name, mark, viewport, onViewport }: LinkProps): JSX.Element {
  const zoom = (): void => {
    const centre = { ...positionAt(viewport, CENTRE), [mark.axis]: mark.index + 0.5 };
    onViewport(placed(viewport, deepestZoom(viewport), centre, CENTRE));
  };
  return (
    <span class="marked">
      ▶ marks{' '}
      {deepestZoom(viewport) > 1 ? (
        <vscode-link href="#" title="Zoom to it" onClick={zoom}>
          {name}
        </vscode-link>
      ) : (
        name
      )}
      , where the fault shows.
    </span>
  );
}
