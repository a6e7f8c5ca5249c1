/** Damages a capture: mostly by putting hostile values in well-formed events, which get furthest. */
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { NUMBERS, OTHERS, STRINGS, TILE_OPTIONS } from './hostile';

/* eslint-disable @typescript-eslint/no-explicit-any */
type Json = any;
export type Files = Record<string, Buffer>;

export function filesOf(folder: string): Files {
  const names = readdirSync(folder, { recursive: true, encoding: 'utf8' }).sort();
  return Object.fromEntries(
    names
      .filter((name) => statSync(join(folder, name)).isFile())
      .map((name) => [name, readFileSync(join(folder, name))]),
  );
}

/** Every value within a JSON value, as its holder and key. */
export function slotsOf(value: Json): [Json, string][] {
  if (typeof value !== 'object' || value === null) return [];
  return Object.keys(value).flatMap((key) => [[value, key], ...slotsOf(value[key])]);
}

export function logOf(files: Files): string {
  const logs = Object.keys(files).filter((name) => name.endsWith('events.jsonl'));
  return logs.sort((a, b) => files[b].length - files[a].length)[0];
}

export function eventsOf(files: Files): Json[] {
  return JSON.parse(`[${String(files[logOf(files)]).trim().replaceAll('\n', ',')}]`);
}

export function withEvents(files: Files, events: Json[]): Files {
  const text = events.map((event) => `${JSON.stringify(event)}\n`).join('');
  return { ...files, [logOf(files)]: Buffer.from(text) };
}

export function mutated(seeds: Files[], random: () => number): { files: Files; changes: string[] } {
  const below = (count: number) => Math.floor(random() * count);
  const pick = <T>(items: T[]): T => items[below(items.length)];
  /** Each kind is as likely as another, however rare. */
  const pickByKind = <T>(items: T[], kindOf: (item: T) => string): T => {
    const kind = pick([...new Set(items.map(kindOf))]);
    return pick(items.filter((item) => kindOf(item) === kind));
  };
  const seed = below(seeds.length);
  const files = { ...seeds[seed] };
  const events = eventsOf(files);
  const anyEvent = (among = events) => pickByKind(among, ({ event }) => String(event));

  const hostileFor = (old: Json): Json => {
    if (random() < 0.04) return pick([undefined, ...OTHERS]);
    if (typeof old === 'number') return pick([pick(NUMBERS), pick(NUMBERS), old + 1, old - 1]);
    if (typeof old === 'boolean') return !old;
    if (typeof old === 'string') return pick(STRINGS);
    if (!Array.isArray(old)) return undefined;
    const long = old.length > 0 ? Array(pick([40, 250])).fill(old[0]) : [0];
    return structuredClone(pick([[], old.slice(1), [...old, old.at(-1)], old.toReversed(), long]));
  };
  const changeValueIn = (value: Json) => {
    const slots = slotsOf(value);
    if (slots.length === 0) return 'nothing';
    const [holder, key] = pickByKind(slots, ([, key]) => key);
    holder[key] = hostileFor(holder[key]);
    return `${key} = ${String(JSON.stringify(holder[key])).slice(0, 60)}`;
  };
  const anyFile = (ending: string) => pick(Object.keys(files).filter((n) => n.endsWith(ending)));
  const beside = (name: string) => join(logOf(files), '..', name);

  function value() {
    const event = anyEvent();
    return `${event.event}: ${changeValueIn(event)}`;
  }
  /** A valid word in the wrong place. */
  function borrowedValue() {
    const event = anyEvent();
    const others = eventsOf(pick(seeds)).filter((other) => other.event === event.event);
    if (others.length === 0) return value();
    const [from, key] = pickByKind(slotsOf(pick(others)), ([, key]) => key);
    const [to] = pick(slotsOf(event).filter(([, own]) => own === key)) ?? [event];
    to[key] = from[key];
    return `${event.event}: borrowed ${key}`;
  }
  /** In every shape at once, so that they still agree. */
  function size() {
    const tensors = slotsOf(events)
      .map(([holder, key]) => holder[key])
      .filter((each) => Array.isArray(each?.shape) && Array.isArray(each.strides));
    const [old, now] = [pick(pick(tensors)?.shape ?? []), pick(NUMBERS.slice(0, 16))];
    const stride = pick([0, 0, undefined]);
    for (const { shape, strides } of tensors) {
      for (const axis of shape.keys()) {
        if (shape[axis] === old) [shape[axis], strides[axis]] = [now, stride ?? strides[axis]];
      }
    }
    return `size ${old} = ${now}, stride ${stride}`;
  }
  function rank() {
    const dropped = pick([1, 2, 0]);
    for (const [holder, key] of slotsOf(events)) {
      if (!['shape', 'strides', 'first'].includes(key) || !Array.isArray(holder[key])) continue;
      holder[key] = dropped
        ? holder[key].slice(dropped)
        : [Number(key === 'shape'), ...holder[key]];
    }
    return `${dropped} axes fewer`;
  }
  function nonfinite() {
    const event = pick(events.filter(({ tensors }) => tensors && !Array.isArray(tensors)));
    const [role, facts] = pick(Object.entries<Json>(event?.tensors ?? {})) ?? [];
    if (!Array.isArray(facts?.shape)) return value();
    facts.nonfinite = { nan: below(2), inf: below(2), first: facts.shape.map(below) };
    return `${role} is not finite`;
  }
  function order() {
    const event = anyEvent(pick([events, events, eventsOf(pick(seeds))]));
    const [at, how] = [events.indexOf(event), pick(['dropped', 'moved', 'repeated'])];
    if (at >= 0 && how !== 'repeated' && events.length > 1) events.splice(at, 1);
    const to = pick([events.length, below(events.length)]);
    if (how !== 'dropped') events.splice(to, 0, structuredClone(event));
    return `${event.event} ${how}`;
  }
  function run() {
    const series = [0, 1].map((step) => [step, pick([1, null])]);
    const site = { site: 0, calls: 2, scores: series, gradients: series };
    const parts = {
      'history.json': { steps: 2, skippedSteps: 0, sites: [site] },
      'flight.json': { step: 1, site: 0, phase: 'backward' },
      '../../manifest.json': JSON.parse(String(seeds[seed]['manifest.json'])),
    };
    const [name, content] = pick(Object.entries(parts));
    const change = changeValueIn(content);
    files[beside(name)] = Buffer.from(JSON.stringify(content));
    return `${name}: ${change}`;
  }
  function tiles() {
    const event = pick(events.filter(({ flex, constants }) => flex?.options ?? constants));
    if (!event) return value();
    const [name, size] = [pick(TILE_OPTIONS), pick([...NUMBERS, 16, 2 ** 20, 2 ** 29, true, '64'])];
    (event.constants ?? event.flex.options)[name] = size;
    if (random() < 0.3 && event.flex) event.flex.blockSize = [pick(NUMBERS), pick(NUMBERS)];
    return `${event.event}: ${name} = ${size}, blocks ${event.flex?.blockSize}`;
  }
  function cut() {
    const call = events.findLast(({ event }) => event === 'call') ?? {};
    call.cut = { shape: [64, 128, 131072, 256], sample: 63, head: 127, of: pick([0, undefined]) };
    return `cut: ${changeValueIn(call.cut)}`;
  }
  /** Finite facts over values that are not, and the other way round. */
  function values() {
    const name = anyFile('.safetensors');
    if (!name) return value();
    const bytes = (files[name] = Buffer.from(files[name]));
    const start = 8 + bytes.readUInt32LE(0);
    const from = pick([start, start + below(bytes.length - start)]);
    const fill = pick([0x00, 0xff, 0x7f, 0x7e, 0x01]);
    bytes.fill(fill, from, Math.min(bytes.length, from + pick([4, 64, 1e6])));
    return `${name} has ${fill} from ${from}`;
  }
  function header() {
    const name = anyFile('.safetensors');
    if (!name || files[name] !== seeds[seed][name]) return value();
    const end = 8 + files[name].readUInt32LE(0);
    const entries = JSON.parse(files[name].toString('utf8', 8, end));
    const change = changeValueIn(entries);
    const text = Buffer.from(JSON.stringify(entries));
    const length = Buffer.from(BigUint64Array.of(BigInt(text.length)).buffer);
    files[name] = Buffer.concat([length, text, files[name].subarray(end)]);
    return `${name}: ${change}`;
  }

  const kinds = [value, value, value, value, value, borrowedValue, borrowedValue, size, size];
  kinds.push(rank, nonfinite, order, order, run, tiles, cut, values, values, header);
  const changes = Array.from({ length: pick([1, 1, 2, 3]) }, () => pick(kinds)());
  const result = withEvents(files, events);
  if (random() < 0.1) {
    const name = pick([logOf(files), pick(Object.keys(files))]);
    const bytes = Buffer.from(result[name]);
    const at = below(bytes.length);
    bytes[at] ^= 1 << below(8);
    result[name] = pick([bytes, bytes.subarray(0, at)]);
    changes.push(`${name} flipped or cut at ${at}`);
  }
  return { files: result, changes: [`seed ${seed}`, ...changes] };
}
