/** One head's scores, probabilities and dS, from the whole matrix down to single cells. */
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { NOT_MODELLED } from '../../extension/common/constants';
import { type Backend, BACKEND_NAMES, BACKENDS } from '../../extension/model/backend-choice';
import { counted, formatNumber } from '../../extension/model/format';
import { describeHead } from '../../extension/model/heads';
import type { HeadRequest, KeptCall } from '../../extension/protocol/heatmap';
import type { Overflow } from '../../extension/protocol/pictures';
import { Dropdown, LogCheckbox, optionsOf, Radios } from '../controls';
import { Failure } from '../failure';
import { unpackFloats } from '../heatmap/cells';
import { Legend } from '../heatmap/legend';
import { markIn, MarkLink } from '../heatmap/marks';
import { usePalette, useWidth } from '../hooks';
import { type Answer, usePicture } from '../pictures';
import { useKept } from '../kept';
import { paint, type Painting } from './draw';
import { ZoomButtons } from './pan-and-zoom';
import { Plot, plotWidth } from './plot';
import { type Layer, LAYERS, layersFor, Tiles } from './tiles';
import {
  CENTRE,
  deepestZoom,
  framing,
  placed,
  type Region,
  viewFor,
  viewportOf,
  wholeOf,
} from './viewport';

const OVERFLOWING: Record<Overflow['of'], string> = {
  score: 'A score',
  scoreGradient: 'dS',
  rebuilt: 'A rebuilt weight',
};

interface Props {
  call: KeptCall;
  request: HeadRequest;
  /** The part to open on, and to outline. */
  region: Region | undefined;
}

export function MatrixView({ call, request, region }: Props): JSX.Element {
  const [frame, frameWidth] = useWidth();
  const palette = usePalette();
  const [chosenLayer, setLayer] = useKept<Layer>('matrix layer', 'score');
  const layer = chosenLayer === 'scoreGradient' && !call.hasBackward ? 'score' : chosenLayer;
  const [isLog, setIsLog] = useKept('matrix log', false);
  const [chosenBackend, setBackend] = useKept<Backend | undefined>('matrix backend', undefined);
  const backend = chosenBackend ?? call.backend;
  // The zoom stays from head to head, and from call to call while the size does.
  const everything = useMemo(
    () => wholeOf({ queries: call.queries, keys: call.keys }),
    [call.queries, call.keys],
  );
  const [moved, setViewport] = useKept(
    `matrix zoom ${JSON.stringify(region)}`,
    region ? framing(everything, region) : everything,
  );
  const viewport = viewportOf(moved, everything);

  const most = plotWidth(frameWidth, undefined) < 256 ? 128 : 256;
  const [wholeView, view] = [everything, viewport].map((each) => viewFor(each, most));
  const isFiner = view.queries.bin < wholeView.queries.bin || view.keys.bin < wholeView.keys.bin;
  const whole = usePicture('matrix', frameWidth ? { ...request, view: wholeView } : undefined);
  const tokens = whole.picture?.tokens;
  const width = plotWidth(frameWidth, tokens);
  const detail = usePicture(
    'matrix',
    isFiner && !whole.isLoading ? { ...request, view } : undefined,
  );
  const rebuilt = usePicture(
    'rebuilt',
    whole.picture && !whole.isLoading ? { ...request, backend } : undefined,
  );
  const isOfThisHead = (answer: Answer<'matrix' | 'rebuilt'>): boolean =>
    (['call', 'sample', 'head'] as const).every((name) => answer.request?.[name] === request[name]);

  const usePainting = (picture: typeof whole.picture): Painting | undefined => {
    const tiles = useMemo(() => picture && new Tiles(picture), [picture]);
    return useMemo(
      () => tiles && paint(tiles, layer, isLog, palette),
      [tiles, layer, isLog, palette],
    );
  };
  const hasThisSize =
    whole.picture?.view.queries.end === call.queries && whole.picture.view.keys.end === call.keys;
  const coarse = usePainting(hasThisSize ? whole.picture : undefined);
  const fine = usePainting(isFiner && isOfThisHead(detail) ? detail.picture : undefined);
  const paintings = useMemo(
    () => [coarse, fine].filter((each) => each !== undefined),
    [coarse, fine],
  );
  const sums = isOfThisHead(rebuilt) && !rebuilt.isLoading ? rebuilt.picture : undefined;
  const rebuiltSums = useMemo(() => sums && unpackFloats(sums.sums), [sums]);
  const overflow = whole.picture?.firstOverflow ?? sums?.firstOverflow;
  const top = fine ?? coarse;
  const failed = [whole, rebuilt, ...(isFiner ? [detail] : [])].find(({ failure }) => failure);
  const isLoading = whole.isLoading || detail.isLoading || rebuilt.isLoading;

  const mark = markIn(call, request);
  return (
    <div ref={frame} class="matrix" aria-busy={isLoading}>
      <div class="toolbar">
        <Radios
          label="Show"
          value={layer}
          options={optionsOf(
            layersFor(true),
            (each) => LAYERS[each].name,
            layersFor(call.hasBackward),
          )}
          onChange={setLayer}
        />
        <LogCheckbox checked={isLog} onChange={setIsLog} />
        <ZoomButtons viewport={viewport} onViewport={setViewport} />
        {isLoading && <vscode-progress-ring aria-label="Replaying" />}
      </div>
      {coarse && top && (
        <figure class={whole.isLoading ? 'stale' : ''}>
          <p class="caption">
            {describeTiles(top.tiles, layer, describeHead(request, call.cutAt))}{' '}
            {overflow && (
              <>
                {OVERFLOWING[overflow.of]} first leaves the range of {overflow.dtype} at{' '}
                <vscode-link
                  href="#"
                  onClick={() => {
                    const cell = { queries: overflow.query + 0.5, keys: overflow.key + 0.5 };
                    setViewport(placed(viewport, deepestZoom(viewport) / 2, cell, CENTRE));
                  }}
                >
                  query {overflow.query}, key {overflow.key}
                </vscode-link>
                , where it is {overflow.value}.
              </>
            )}
          </p>
          <Plot
            label={`${LAYERS[layer].name}: ${call.queries} queries by ${call.keys} keys`}
            width={width}
            paintings={paintings}
            rebuiltSums={rebuiltSums}
            overflow={overflow}
            region={region}
            mark={mark}
            tokens={tokens}
            viewport={viewport}
            onViewport={setViewport}
          />
          <Legend scale={top} isSigned={LAYERS[layer].isSigned}>
            {layer !== 'masked' && (
              <span class="swatch">
                <i style={{ background: palette.hidden }} /> Hidden
              </span>
            )}
          </Legend>
          <div class="rebuilt">
            <Dropdown
              label="Rebuilt by"
              value={backend}
              options={optionsOf(BACKENDS)}
              onChange={setBackend}
            />
            <p>{rebuiltSums && describeRebuilt(rebuiltSums, coarse.tiles, backend)}</p>
          </div>
          <p class="remark">
            {mark && (
              <MarkLink
                name={`${mark.axis === 'keys' ? 'key' : 'query'} ${mark.index}`}
                mark={mark}
                viewport={viewport}
                onViewport={setViewport}
              />
            )}{' '}
            Double-click or Ctrl+scroll to zoom, and drag to pan. The bars summarise whole rows:
            hover for their figures. {coarse.tiles.picture.remarks.join(' ')}
          </p>
        </figure>
      )}
      {/* Below, so that it does not move the plot under the pointer. */}
      {failed && <Failure {...failed} />}
    </div>
  );
}

function describeTiles({ view: { queries, keys } }: Tiles, layer: Layer, head: string): string {
  const subject = `${LAYERS[layer].name} of ${head}, replayed`;
  if (queries.bin * keys.bin === 1) return `${subject} cell by cell.`;
  return `${subject} in tiles of ${queries.bin} × ${keys.bin}: each shows ${LAYERS[layer].ofTile}.`;
}

function describeRebuilt(sums: Float64Array, whole: Tiles, backend: Backend): string {
  const modelled = sums.filter((sum) => sum !== NOT_MODELLED).length;
  const live = sums
    .filter((sum, query) => sum !== NOT_MODELLED && !whole.row(query).isHidden)
    .sort();
  if (live.length === 0) return '';
  const finite = live.filter(Number.isFinite);
  const ends = [finite.at(0), finite.at(-1)].filter((sum) => sum !== undefined);
  const range = [
    [...new Set(ends.map((sum) => formatNumber(sum, 3)))].join(' to '),
    finite.length < live.length && `NaN or Inf in ${counted(live.length - finite.length, 'row')}`,
  ]
    .filter(Boolean)
    .join(', and to ');
  const scope =
    modelled < sums.length ? ` in the ${counted(modelled, 'row')} with the largest scores` : '';
  return `A row's weights should add up to 1; as ${BACKEND_NAMES[backend]} would rebuild them, they add up to ${range}${scope}.`;
}
