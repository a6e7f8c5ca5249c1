/** The sides, stages and warps, which become the call's kernel_options. */
import type { JSX } from 'preact';
import { SIDE_ROWS, STAGES } from '../../extension/model/tiles/advice';
import { PREFIXES } from '../../extension/model/tiles/options';
import { planTiles } from '../../extension/model/tiles/plan';
import type { Tiles } from '../../extension/model/tiles/types';
import { Button, Dropdown, including, optionsOf } from '../controls';
import { type TileProps, type TileState, withCall, withTiles } from './state';

const CHOICES: Partial<Record<string, [label: string, values: number[]]>> = {
  num_stages: ['Stages', STAGES],
  num_warps: ['Warps', [2, 4, 8]],
};

/** Invalid options are still shown, so that the user can correct them. */
function asWritten(state: TileState): Tiles | undefined {
  const { call, direction } = state;
  const defaults = planTiles(withCall(state, { options: {} })).tiles;
  const written = Object.keys(defaults ?? {})
    .map((name) => [name, call.options[PREFIXES[direction] + name] ?? call.options[name]] as const)
    .filter(([, value]) => typeof value === 'number');
  return defaults && { ...defaults, ...Object.fromEntries(written) };
}

export function TileControls({ state, onChange, plan }: TileProps): JSX.Element {
  const tiles = plan.tiles ?? asWritten(state);
  const settings = Object.entries(tiles ?? {}) as [keyof Tiles, number][];
  return (
    <div class="toolbar">
      {tiles &&
        settings.map(([name, value]) => {
          const [label, values] = CHOICES[name] ?? [name, SIDE_ROWS];
          return (
            <Dropdown
              key={name}
              label={label}
              value={value}
              options={optionsOf(including(values, value))}
              onChange={(chosen) => {
                onChange(withTiles(state, tiles, { [name]: chosen }));
              }}
            />
          );
        })}
      {Object.keys(state.call.options).length > 0 && (
        <Button
          title="Remove all kernel options"
          onClick={() => {
            onChange(withCall(state, { options: {} }));
          }}
        >
          Default tiles
        </Button>
      )}
    </div>
  );
}
