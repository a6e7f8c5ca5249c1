/** One tensor: its rows, its storage, and the sum that leads from one to the other. */
import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { counted, formatShape, grouped } from '../../extension/model/format';
import { addressOf, alignmentOf, indicesAt } from '../../extension/model/strides';
import { axisName } from '../../extension/text/names';
import { useWidth } from '../hooks';
import { cellAt } from './cells';
import { Grid } from './grid';
import { Storage } from './storage';
import { type Frame, indexIn, rowsOf } from './window';
import { addressSum, describeAddress, type Shown, traitsOf } from './wording';

/** From this width on, the storage is beside the rows and not under them. */
const TWO_COLUMNS = 560;

interface Props {
  tensor: Shown;
  frame: Frame;
  hovered: number[] | undefined;
  /** The tensor whose layout a kernel needs. */
  assumed?: Shown;
  showsAlignment: boolean;
  onHover: (index: number[] | undefined) => void;
  onPick: (index: number[]) => void;
}

export function TensorCard(props: Props): JSX.Element {
  const { tensor, frame, hovered, assumed, showsAlignment, onHover, onPick } = props;
  const [element, fullWidth] = useWidth();
  const [vacant, setVacant] = useState<number>();
  const width = fullWidth >= TWO_COLUMNS ? fullWidth / 2 - 4 : fullWidth;
  const rows = rowsOf(tensor, frame);
  const rowAxis = tensor.shape.length + frame.rowAxis;
  const nameOf = (row: number): string =>
    rowAxis < 0
      ? ''
      : `${axisName(tensor, rowAxis).replace(/^axis \d+/, 'row')} ${rows[row][0][rowAxis]}`;
  const active = indexIn(tensor, hovered ?? frame.cursor);
  const soughtAt = (index: number[]): number =>
    addressOf({ ...tensor, strides: (assumed ?? tensor).strides }, index);
  const isMisread = (index: number[]): boolean => soughtAt(index) !== addressOf(tensor, index);
  const isMisaligned = (row: number): boolean =>
    addressOf(tensor, rows[row][0].with(-1, 0)) % alignmentOf(tensor.dtype) !== 0;
  const grid = {
    width,
    rows,
    nameOf,
    active: vacant === undefined ? active : undefined,
    onHover,
    onPick,
  };
  return (
    <div class="tensor-card" ref={element}>
      <h2>{tensor.title}</h2>
      <p class="remark traits">
        {tensor.dtype} {formatShape(tensor.shape)}; {traitsOf(tensor).join('; ')}
      </p>
      {width > 0 && (
        <div class="pictures">
          <figure>
            {assumed && (
              <>
                <figcaption class={assumed === tensor ? undefined : 'fault'}>
                  Read with{' '}
                  {assumed === tensor ? 'its own strides' : `the strides of ${assumed.title}`}
                </figcaption>
                <Grid
                  {...grid}
                  label={`Read with the strides of ${assumed.title}`}
                  cellOf={(index) => cellAt(tensor, soughtAt(index), rows)}
                  strayName={(row) => strayName(tensor, soughtAt(rows[row][0]))}
                  isWrong={(row) => rows[row].some(isMisread)}
                />
              </>
            )}
            <figcaption>As the code sees it</figcaption>
            <Grid
              {...grid}
              label={`Rows of ${tensor.title}`}
              cellOf={(_, row) => ({ kind: 'own', rows: [row], isShared: false })}
              isWrong={showsAlignment ? isMisaligned : () => false}
            />
          </figure>
          <figure>
            <figcaption>In memory, within {counted(tensor.storageSize, 'element')}</figcaption>
            <Storage
              tensor={tensor}
              width={width}
              rows={rows}
              nameOf={nameOf}
              active={vacant ?? addressOf(tensor, active)}
              sought={vacant === undefined && isMisread(active) ? soughtAt(active) : undefined}
              alsoShown={rows.map(([first]) => soughtAt(first))}
              marksRowStarts={showsAlignment}
              onHover={(address) => {
                const index = address === undefined ? undefined : ownerOf(tensor, address, active);
                setVacant(index ? undefined : address);
                onHover(index);
              }}
              onPick={(address) => {
                const index = ownerOf(tensor, address, active);
                if (index) onPick(index);
              }}
            />
          </figure>
        </div>
      )}
      <p class="sum" aria-live="polite">
        {vacant === undefined
          ? addressSum(tensor, active)
          : `${grouped(vacant)} is ${describeAddress(tensor, vacant)}.`}
        {vacant === undefined && isMisread(active) && (
          <span class="fault">
            {' '}
            The other tensor's strides point to {grouped(soughtAt(active))}, which is{' '}
            {describeAddress(tensor, soughtAt(active))}.
          </span>
        )}
      </p>
    </div>
  );
}

/** For a row that is not among those shown. */
function strayName(tensor: Shown, address: number): string {
  const index = indicesAt(tensor, address, 1).at(0);
  if (index) return `from ${formatShape(index)}`;
  return address < tensor.storageSize ? "another tensor's numbers" : 'past the end of the storage';
}

/** Along a broadcast axis every index is there, so the current one stays. */
function ownerOf(tensor: Shown, address: number, current: number[]): number[] | undefined {
  const index = indicesAt(tensor, address, 1).at(0);
  return index?.map((at, axis) => (tensor.strides[axis] === 0 ? current[axis] : at));
}
