/** Paints the matrix and its strips. */
import { rgb } from 'd3-color';
import type { ValueSummary } from '../heatmap/cells';
import { colourScale, type Palette, type Position, positionScale } from '../heatmap/colours';
import type { Strip } from './strips';
import { type Layer, summariseLayer, type Tiles, worstOf } from './tiles';
import { extentOf, type Viewport } from './viewport';

export const STRIP = { width: 16, gap: 4 };

/** A picture as an image with a pixel per tile. */
export interface Painting {
  tiles: Tiles;
  image: OffscreenCanvas;
  summary: ValueSummary;
  position: Position;
}

export function paint(tiles: Tiles, layer: Layer, isLog: boolean, palette: Palette): Painting {
  const values = tiles.layer(layer);
  const summary = summariseLayer(layer, values);
  const position = positionScale(summary.largest, isLog);
  const [colourOf, hidden] = [colourScale(position, palette), rgb(palette.hidden)];
  const pixels = new ImageData(tiles.count.keys, tiles.count.queries);
  values.forEach((value, at) => {
    const { r, g, b } = value === undefined ? hidden : colourOf(value);
    pixels.data.set([r, g, b, 255], 4 * at);
  });
  const image = new OffscreenCanvas(pixels.width, pixels.height);
  image.getContext('2d')?.putImageData(pixels, 0, 0);
  return { tiles, image, summary, position };
}

/** Later paintings cover earlier ones, so a pan shows the coarse one until its detail arrives. */
export function drawMatrix(
  context: CanvasRenderingContext2D,
  paintings: Painting[],
  viewport: Viewport,
  width: number,
  height: number,
): void {
  const extent = extentOf(viewport);
  const [perKey, perQuery] = [width / extent.keys, height / extent.queries];
  context.save();
  context.beginPath();
  context.rect(0, 0, width, height);
  context.clip();
  context.imageSmoothingEnabled = false;
  for (const { tiles, image } of paintings) {
    const { queries, keys } = tiles.view;
    context.drawImage(
      image,
      (keys.start - viewport.start.keys) * perKey,
      (queries.start - viewport.start.queries) * perQuery,
      image.width * keys.bin * perKey,
      image.height * queries.bin * perQuery,
    );
  }
  context.restore();
}

export function stripLeft(index: number): number {
  return 2 * STRIP.gap + index * (STRIP.width + STRIP.gap);
}

/** Where rows outnumber pixels, a pixel shows its longest bar. */
export function drawStrips(
  context: CanvasRenderingContext2D,
  strips: Strip[],
  viewport: Viewport,
  left: number,
  height: number,
  palette: Palette,
): void {
  const perPixel = extentOf(viewport).queries / height;
  strips.forEach(({ lengths, isFault }, index) => {
    const x = left + stripLeft(index);
    context.fillStyle = palette.ramp[2];
    context.fillRect(x, 0, STRIP.width, height);
    for (let y = 0; y < height; y++) {
      const first = Math.floor(viewport.start.queries + y * perPixel);
      const end = Math.max(first + 1, Math.floor(viewport.start.queries + (y + 1) * perPixel));
      const length = worstOf(lengths.slice(first, end));
      const finiteColour = isFault ? palette.ramp[4] : palette.bar;
      context.fillStyle = Number.isFinite(length)
        ? finiteColour
        : Number.isNaN(length)
          ? palette.nan
          : palette.inf;
      context.fillRect(x, y, STRIP.width * (Number.isFinite(length) ? length : 1), 1);
    }
  });
}
