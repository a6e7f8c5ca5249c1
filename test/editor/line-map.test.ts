import fc from 'fast-check';
import { expect, test } from 'vitest';
import { lineMap } from '../../extension/fixes/line-map';

/** A letter is a line. An edited line's number has a star. */
function check(before: string, after: string): string {
  const map = lineMap([...before].join('\n'), [...after].join('\n'));
  return [...before]
    .map((_, at) => map(at + 1))
    .map(({ line, isEdited }) => `${line}${isEdited ? '*' : ''}`)
    .join(' ');
}

test.each([
  ['abc', 'abc', '1 2 3'],
  ['abc', 'xxabc', '3 4 5'],
  ['abc', 'axc', '1 2* 3'],
  ['abcd', 'ad', '1 2* 2* 2'],
  ['abcd', 'axyzd', '1 2* 3* 5'],
  ['abc', 'a', '1 1* 1*'],
])('%s becomes %s', (before, after, lines) => {
  expect(check(before, after)).toBe(lines);
});

test('a line that was wrapped in a block has moved, and is not edited', () => {
  expect(lineMap('a\nb', 'a\nwith x:\n    b')(2)).toEqual({ line: 3, isEdited: false });
});

test('in a file that was rewritten, every line counts as edited', () => {
  const text = (word: string) => Array.from({ length: 2000 }, (_, at) => `${word}${at}`).join('\n');
  expect(lineMap(text('a'), text('b'))(7)).toEqual({ line: 7, isEdited: true });
});

test('a line that is not edited has its old text, and every line is in the file', () => {
  const lines = fc.array(fc.constantFrom(...'abcde'), { minLength: 1, maxLength: 12 });
  fc.assert(
    fc.property(lines, lines, (before, after) => {
      const map = lineMap(before.join('\n'), after.join('\n'));
      before.forEach((text, at) => {
        const { line, isEdited } = map(at + 1);
        expect(after[line - 1]).toEqual(isEdited ? expect.any(String) : text);
      });
    }),
    { seed: 1 },
  );
});
