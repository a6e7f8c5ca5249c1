/** Later tests are not run, since they may be costly and assume that the earlier found nothing. */
export function firstFound<Given extends unknown[], Found>(
  tests: ((...given: Given) => Found | undefined)[],
  ...given: Given
): Found | undefined {
  return tests.reduce<Found | undefined>((found, test) => found ?? test(...given), undefined);
}
