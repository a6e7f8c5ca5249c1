/** The query-by-key grid as a kernel tiles it, and the order in which it visits the tiles. */
import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import {
  type Axis,
  gridOf,
  type GridTile,
  MASK_PATTERNS,
  type MaskPattern,
  type Phase,
  tileIn,
  unitOf,
  visibleUnder,
  visitsOf,
} from '../../extension/model/tiles/schedule';
import { isForward, LONGEST, type Tiles } from '../../extension/model/tiles/types';
import type { KeptCall } from '../../extension/protocol/heatmap';
import { Dropdown, NumberField, optionsOf, Radios, setterFor } from '../controls';
import { Failure } from '../failure';
import { unpackFloats } from '../heatmap/cells';
import { Legend } from '../heatmap/legend';
import { usePalette } from '../hooks';
import { paint } from '../matrix/draw';
import { type Layer, LAYERS, layersFor, Tiles as Statistics } from '../matrix/tiles';
import { byAxis, type Region } from '../matrix/viewport';
import { usePicture } from '../pictures';
import { type TileProps, type TileState, withCall } from '../tiles/state';
import { useKept } from '../kept';
import { Grid } from './grid';
import { Stepper } from './stepper';
import { TileCounts } from './tile-counts';
import { windowOf } from './window';

interface Props extends TileProps {
  tiles: Tiles;
  kept: KeptCall | undefined;
  onOpen: ((region: Region) => void) | undefined;
}

const PHASES: Record<TileState['kernel'], { value: Phase; text: string }[]> = {
  flex: [
    { value: 'keys', text: 'dK and dV' },
    { value: 'queries', text: 'dQ' },
  ],
  'flash-attn': [{ value: 'keys', text: 'dK, dV and dQ' }],
};
const FIRST: Record<Axis, string> = { queries: 'First query', keys: 'First key' };
const USUAL_SPAN = 300;

export function TilingView({ state, onChange, tiles, kept, onOpen }: Props): JSX.Element {
  const { call, kernel } = state;
  const [chosenPhase, setPhase] = useKept<Phase>('tiling phase', 'keys');
  const phase = isForward(tiles) ? 'forward' : kernel === 'flex' ? chosenPhase : 'keys';
  const isReal = kept?.queries === call.queries && kept.keys === call.keys;
  const cutAt = kept?.cutAt ?? { sample: 0, head: 0 };
  const [chosenHead, setHead] = useKept('tiling head', { sample: 0, head: 0 });
  const head = {
    sample: Math.min(chosenHead.sample, (kept?.samples ?? 1) - 1),
    head: Math.min(chosenHead.head, (kept?.heads ?? 1) - 1),
  };
  const [chosenPattern, setPattern] = useKept<MaskPattern>('tiling pattern', 'causal');
  const isMasked = kernel === 'flex' ? call.blockSize : call.causal;
  const pattern = isMasked ? chosenPattern : 'none';
  const [span, setSpan] = useKept('tiling span', USUAL_SPAN);
  const [overlay, setOverlay] = useKept<Layer | 'none'>('tiling overlay', 'none');
  const [first, setFirst] = useKept('tiling first', { queries: 0, keys: 0 });

  const tile = tileIn(phase, tiles);
  const unit = unitOf(kernel, tile, call.blockSize, Boolean(call.causal));
  const window = windowOf(call, tile, unit, first);
  const view = byAxis((axis) => ({
    start: window.start[axis],
    end: window.end[axis],
    bin: tile[axis],
  }));
  const answer = usePicture('matrix', isReal ? { call: kept.call, ...head, view } : undefined);
  const picture = isReal && !answer.isLoading ? answer.picture : undefined;
  const layout = JSON.stringify([window, unit, phase, kernel, isReal, pattern, span]);
  const grid = useMemo(() => {
    const real = picture && unpackFloats(picture.tiles.visible);
    const visible = isReal ? real : visibleUnder(pattern, span, window);
    return visible ? gridOf(window, visible, unit) : [];
  }, [layout, picture]);
  const visits = useMemo(() => visitsOf(grid, phase, kernel), [grid]);
  const [step, setStep] = useKept('tiling step', { layout, at: 0 });
  const at = step.layout === layout ? Math.min(step.at, visits.length - 1) : 0;
  const onStep = (to: number): void => {
    setStep({ layout, at: to });
  };
  const schedule = {
    kernel,
    call,
    window,
    unit,
    grid,
    visits,
    at,
    phase,
    stages: tiles.num_stages,
  };
  const palette = usePalette();
  const layer =
    overlay === 'none' || (overlay === 'scoreGradient' && !kept?.hasBackward) ? undefined : overlay;
  const painting = useMemo(
    () => picture && layer && paint(new Statistics(picture), layer, false, palette),
    [picture, layer, palette],
  );
  const onPick = (picked: GridTile): void => {
    if (isReal) onOpen?.({ call: kept.call, ...head, start: picked, size: tile });
    else if (visits.includes(picked)) onStep(visits.indexOf(picked));
  };

  return (
    <figure class="tiling" aria-busy={answer.isLoading}>
      <div class="toolbar">
        {phase !== 'forward' && (
          <Radios label="Phase" value={phase} options={PHASES[kernel]} onChange={setPhase} />
        )}
        {isReal ? (
          <>
            {(['sample', 'head'] as const).map((name) => (
              <NumberField
                label={name === 'head' ? 'Head' : 'Sample'}
                value={cutAt[name] + head[name]}
                least={cutAt[name]}
                most={cutAt[name] + kept[`${name}s`] - 1}
                onChange={(value) => {
                  setHead({ ...head, [name]: value - cutAt[name] });
                }}
              />
            ))}
            <Dropdown
              label="Overlay"
              value={layer ?? 'none'}
              options={[
                { value: 'none', text: 'none' },
                ...optionsOf(layersFor(kept.hasBackward), (each) => LAYERS[each].name),
              ]}
              onChange={setOverlay}
            />
          </>
        ) : (
          <>
            <Dropdown
              label="Example mask"
              value={pattern}
              options={optionsOf(Object.keys(MASK_PATTERNS) as MaskPattern[])}
              onChange={(chosen) => {
                const blockSize = chosen === 'none' ? undefined : (call.blockSize ?? [128, 128]);
                setPattern(chosen === 'none' ? 'causal' : chosen);
                onChange(withCall(state, { blockSize, causal: chosen !== 'none' }));
              }}
            />
            {MASK_PATTERNS[pattern].length > 1 && (
              <NumberField label="Length" value={span} most={LONGEST} onChange={setSpan} />
            )}
          </>
        )}
        {(['queries', 'keys'] as const)
          .filter((axis) => window.end[axis] - window.start[axis] < call[axis])
          .map((axis) => (
            <NumberField
              key={axis}
              label={FIRST[axis]}
              value={first[axis]}
              least={0}
              most={call[axis] - 1}
              onChange={setterFor(first, setFirst)(axis)}
            />
          ))}
      </div>
      {isReal && <Failure {...answer} />}
      <Stepper {...schedule} onStep={onStep} />
      <Grid
        {...schedule}
        painting={painting}
        layer={layer}
        onPick={onPick}
        action={isReal ? 'open it in the heatmap' : 'step to it'}
      />
      {painting && layer && (
        <Legend scale={painting} isSigned={LAYERS[layer].isSigned}>
          Each tile shows {LAYERS[layer].ofTile}.
        </Legend>
      )}
      <TileCounts {...schedule} isReal={isReal} />
    </figure>
  );
}
