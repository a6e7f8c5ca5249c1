/** Maps a version string to the PyTorch series whose FlexAttention tiles apply. */
import { type Checked, releaseOf } from '../backends/releases';

/** Each series with the Triton that it pins. The rules were checked on its last patch. */
const TRITON: Record<string, string> = {
  '2.5': '3.1',
  '2.6': '3.2',
  '2.7': '3.3',
  '2.8': '3.4',
  '2.9': '3.5',
  '2.10': '3.6',
  '2.11': '3.6',
  '2.12': '3.7',
  '2.13': '3.7',
  '2.14': '3.8',
  '2.15': '3.9',
  '2.16': '3.9',
};

export const FLEX_SERIES: string[] = Object.keys(TRITON);

/** A later patch of the newest series counts as that series, as it does for the older ones. */
const CHECKED: Checked[] = [[`${FLEX_SERIES[0]}.0`, `${FLEX_SERIES.at(-1)}.99`]];

export interface FlexRelease {
  /** The major and minor version, such as 2.6. */
  series: string;
  /** The series of Triton that it ships with, as in 3.2. */
  triton: string;
  /** A whole sentence, where the version is not one of these series' releases. */
  caveat?: string;
}

export function flexRelease(version: string | undefined): FlexRelease {
  const { number, caveat } = releaseOf('torch', version, CHECKED);
  const series = number.split('.', 2).map(Number).join('.');
  const release = { series, triton: TRITON[series] };
  return caveat
    ? { ...release, caveat: `${caveat}, so the tiles are those of ${series}.` }
    : release;
}
