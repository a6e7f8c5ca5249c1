import { expect, test } from 'vitest';
import { plainText } from '../../extension/editor/plain-text';
import { CONTROLS, MARKUP } from '../capture/fuzz/hostile';

test('a name makes no icon, link or second line in a lens or a notification', () => {
  const shown = plainText(`${MARKUP} $$((bug) ]](command:x) ${CONTROLS}`);
  expect(shown).not.toMatch(/\$\(|\]\(|\p{Cc}|\p{Bidi_Control}|\u2028/u);
  expect(shown.replaceAll('\u200b', '')).toContain(MARKUP);
});
