/** Released formats are frozen. The reader ignores unknown fields, so a renamed one would fail nothing else. */
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { eventSchema } from '../../extension/capture/schema';
import { ROOT } from '../support/files';

const events = ['test/capture/fixtures', 'examples/recorded'].flatMap((folder) =>
  readdirSync(join(ROOT, folder), { recursive: true, encoding: 'utf8' })
    .filter((path) => path.endsWith('events.jsonl'))
    .flatMap((path) =>
      readFileSync(join(ROOT, folder, path), 'utf8')
        .trim()
        .split('\n'),
    )
    .map((line) => JSON.parse(line)),
);

function fieldsOf(value: unknown, path: string): string[] {
  if (Array.isArray(value)) return value.flatMap((item) => fieldsOf(item, path));
  if (typeof value !== 'object' || value === null) return [path];
  return Object.entries(value).flatMap(([name, inner]) => fieldsOf(inner, `${path}.${name}`));
}

test('every field of the committed captures is still read', () => {
  const fields = (all: { event: string }[]) =>
    new Set(all.flatMap((each) => fieldsOf(each, each.event)));
  // Reading adds the defaults of fields that are left out.
  const read = fields(events.map((each) => eventSchema.parse(each)));
  expect([...fields(events)].filter((field) => !read.has(field))).toEqual([]);
});

test('every kind of event is among them, and in the docs', () => {
  const page = readFileSync(join(ROOT, 'docs/dev/capture-format.md'), 'utf8');
  const described = [...page.matchAll(/^\| ([^|]+)\|/gm)].map((row) => row[1]).join();
  const kinds = eventSchema.options.map(({ shape }) => shape.event.value);
  expect(new Set(events.map(({ event }) => event))).toEqual(new Set(kinds));
  expect(kinds.filter((kind) => !described.includes(`\`${kind}\``))).toEqual([]);
});
