/** package.json against the files, the examples and the manual. */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { EXAMPLES } from '../../extension/editor/captures/examples';
import { ROOT } from '../support/files';
import manifest from '../../package.json';

const { commands, configuration, walkthroughs } = manifest.contributes;
const read = (path: string) => readFileSync(join(ROOT, path), 'utf8');
const all = (pattern: RegExp) => [...new Set(JSON.stringify(manifest).match(pattern))];

test('its pictures exist', () => {
  expect(all(/media\/[\w/.-]+/g).filter((path) => !existsSync(join(ROOT, path)))).toEqual([]);
});

test('menus and links name only its commands', () => {
  const named = all(/(?<="command":"|\(command:)attnscope\.\w+/g);
  expect(named.sort()).toEqual(commands.map(({ command }) => command).sort());
});

test('the manual has every command, under its title, and every setting', () => {
  const manual = read('docs/reference/editor.md').replace(/ +/g, ' ');
  const rows = [
    ...commands.map(({ command, title }) => `| ${title} | \`${command}\``),
    ...Object.keys(configuration.properties).map((name) => `| \`${name}\``),
  ];
  expect(rows.filter((row) => !manual.includes(row))).toEqual([]);
});

test.each(EXAMPLES)(
  'the example of $view has a step, and was recorded from its script',
  ({ view, script }) => {
    expect(walkthroughs[0].steps.find(({ id }) => id === view)?.description).toContain(
      encodeURIComponent(`["${view}"]`),
    );
    const lines = read(`examples/${script}.py`)
      .split('\n')
      .map((line) => line.trim());
    const recorded = read(`examples/recorded/${script}/processes/1/events.jsonl`);
    const places = [...recorded.matchAll(/"line": ?(\d+), ?"text": ?("(?:[^"\\]|\\.)*")/g)];
    expect(places.length).toBeGreaterThan(0);
    for (const [, line, text] of places) expect(lines[Number(line) - 1]).toBe(JSON.parse(text));
  },
);
