/** The mouse, keys and buttons that move a viewport. */
import type { HTMLAttributes, JSX } from 'preact';
import { useRef } from 'preact/hooks';
import { Button } from '../controls';
import { type ByAxis, placed, positionAt, type Viewport, wholeOf, zoomedBy } from './viewport';

export const ARROWS: Partial<Record<string, [number, number]>> = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
};
const ZOOM_KEYS: Partial<Record<string, number>> = { '+': 2, '=': 2, '-': 0.5 };
/** A press that moves less is a click. */
const DRAG_PIXELS = 4;

interface Props {
  viewport: Viewport;
  onViewport: (viewport: Viewport) => void;
}

interface Pointer extends Props {
  pixels: ByAxis<number>;
  /** These take a point as shares of the plot. There is none during a drag. */
  onHover: (point: ByAxis<number> | undefined) => void;
  onPick?: (point: ByAxis<number>) => void;
}

export function usePanAndZoom(props: Pointer): HTMLAttributes<HTMLCanvasElement> {
  const { viewport, onViewport, pixels, onHover, onPick } = props;
  const grabbed = useRef<{ position: ByAxis<number>; x: number; y: number; isDrag: boolean }>();
  const pointOf = ({ offsetX, offsetY }: MouseEvent): ByAxis<number> => ({
    queries: offsetY / pixels.queries,
    keys: offsetX / pixels.keys,
  });
  return {
    class: viewport.zoom > 1 ? 'pannable' : '',
    onPointerDown(event) {
      if (event.button !== 0) return;
      const position = positionAt(viewport, pointOf(event));
      grabbed.current = { position, x: event.clientX, y: event.clientY, isDrag: false };
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    onPointerUp(event) {
      if (grabbed.current && !grabbed.current.isDrag) onPick?.(pointOf(event));
    },
    onLostPointerCapture: () => (grabbed.current = undefined),
    onPointerMove(event) {
      const held = grabbed.current;
      if (held)
        held.isDrag ||= Math.hypot(event.clientX - held.x, event.clientY - held.y) > DRAG_PIXELS;
      if (held?.isDrag) onViewport(placed(viewport, viewport.zoom, held.position, pointOf(event)));
      onHover(held?.isDrag ? undefined : pointOf(event));
    },
    onWheel(event) {
      // A wheel that merely passes over the plot should still scroll the page.
      const isMeant = document.activeElement === event.currentTarget && !onPick;
      if (!event.ctrlKey && !event.metaKey && !isMeant) return;
      const zoomed = zoomedBy(viewport, 2 ** (-event.deltaY / 200), pointOf(event));
      if (zoomed.zoom === 1 && viewport.zoom === 1) return;
      event.preventDefault();
      event.stopPropagation();
      onViewport(zoomed);
    },
    onDblClick(event) {
      onViewport(zoomedBy(viewport, event.shiftKey ? 0.25 : 4, pointOf(event)));
    },
    onPointerLeave() {
      onHover(undefined);
    },
    onBlur() {
      onHover(undefined);
    },
  };
}

/** Undefined for a key that does not zoom. */
export function zoomedByKey(
  viewport: Viewport,
  key: string,
  point: ByAxis<number> | undefined,
): Viewport | undefined {
  const factor = ZOOM_KEYS[key];
  if (factor) return zoomedBy(viewport, factor, point);
  return key === '0' ? wholeOf(viewport.size, viewport.fewest) : undefined;
}

export function ZoomButtons({ viewport, onViewport }: Props): JSX.Element {
  const button = (text: string, title: string, to: Viewport): JSX.Element => (
    <Button
      title={title}
      onClick={() => {
        onViewport(to);
      }}
    >
      {text}
    </Button>
  );
  return (
    <div class="zoom">
      {button('+', 'Zoom in', zoomedBy(viewport, 2))}
      {button('−', 'Zoom out', zoomedBy(viewport, 0.5))}
      {button('Fit', 'Show it whole', wholeOf(viewport.size, viewport.fewest))}
    </div>
  );
}
