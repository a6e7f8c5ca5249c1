/** Later tests are not run, since they may be costly and assume that the earlier found nothing. */
export function firstFound<Subject, Found>(
  tests: ((subject: Subject) => Found | undefined)[],
  subject: Subject,
): Found | undefined {
  return tests.reduce<Found | undefined>((found, test) => found ?? test(subject), undefined);
}
