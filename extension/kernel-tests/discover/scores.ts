/** Finds the scale and the soft cap that explain an output. */
import { misfit, type Output } from './observe';

export interface ScoreFit {
  scale: number;
  softCap?: number;
  error: number;
}

/** A freer explanation is taken only if it leaves this many times less error. */
const GAIN = 3;
const FLOAT32_FIT = 1e-5;
const GRID = 12;
const NARROWINGS = 24;

export function fitScores(output: Output, likely: number[]): ScoreFit {
  const at = (scale: number, softCap = output.head.softCap): ScoreFit => ({
    scale,
    softCap,
    error: misfit(output, { scale, softCap }),
  });
  const usual = output.head.headDim ** -0.5;
  let best = likely.map((scale) => at(scale)).reduce((a, b) => (b.error < a.error ? b : a));
  if (best.error < FLOAT32_FIT || best.error === Infinity) return best;
  const { scale } = best;
  const free = [
    minimise((each) => at(each), usual / 64, usual * 64),
    ...[...new Set([scale, likely[0]])].map((one) => minimise((cap) => at(one, cap), 0.5, 500)),
  ];
  for (const each of free) if (each.error * GAIN < best.error) best = each;
  return best;
}

/** On a logarithmic grid and then by golden sections. It ends on the roundest number that fits. */
function minimise(at: (value: number) => ScoreFit, least: number, most: number): ScoreFit {
  const errorAt = (exponent: number): number => at(Math.exp(exponent)).error;
  const step = Math.log(most / least) / GRID;
  const errors = Array.from({ length: GRID + 1 }, (_, n) => errorAt(Math.log(least) + n * step));
  const centre = Math.log(least) + errors.indexOf(Math.min(...errors)) * step;
  const ratio = (Math.sqrt(5) - 1) / 2;
  let [outer, inner] = [centre - step, centre + step];
  let point = outer + ratio * (inner - outer);
  let error = errorAt(point);
  for (let round = 0; round < NARROWINGS; round++) {
    const other = outer + ratio * (point - outer);
    const otherError = errorAt(other);
    if (otherError < error) [inner, point, error] = [point, other, otherError];
    else [outer, inner] = [inner, other];
  }
  const rounded = [1, 2, 3, 4, 5].map((digits) => at(Number(Math.exp(point).toPrecision(digits))));
  return rounded.find((each) => each.error <= 1.1 * error) ?? at(Math.exp(point));
}
