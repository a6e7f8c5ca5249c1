/** The names of the files that a run leaves in its capture. docs/dev/capture-format.md describes them. */
export const MANIFEST_FILE = 'manifest.json';
export const IGNORE_FILE = '.gitignore';
export const JOURNAL_FILE = 'set-aside.jsonl';
export const SOURCES_FILE = 'sources.jsonl';
/** The edited sources of a trial, while it runs. */
export const COPIES_FILE = 'copies.json';
/** The probe polls for this file on Windows. */
export const INTERRUPT_FILE = '.interrupt';
/** What a kernel's sweep has in place of calls. */
export const SWEEP_FILE = 'sweep.json';
/** Where a sweep's worker was when it crashed or hung. */
export const TRACEBACK_FILE = 'traceback.txt';
const RUN_FILES = [
  SWEEP_FILE,
  TRACEBACK_FILE,
  MANIFEST_FILE,
  IGNORE_FILE,
  JOURNAL_FILE,
  SOURCES_FILE,
  COPIES_FILE,
  INTERRUPT_FILE,
];

export const EVENTS_FILE = 'events.jsonl';
export const HISTORY_FILE = 'history.json';
export const COUNTS_FILE = 'counts.json';
export const FLIGHT_FILE = 'flight.json';
export const HEADS_FILE = 'heads.jsonl';
const PROCESS_FILES = [HEADS_FILE, EVENTS_FILE, HISTORY_FILE, COUNTS_FILE, FLIGHT_FILE];

/** A file is replaced atomically by first writing it with the suffix `.new`. */
const whole = (name: string): string => name.replace(/\.new$/, '');

export function isRunFile(name: string): boolean {
  return RUN_FILES.includes(whole(name)) || /^input-\d+\.safetensors$/.test(name);
}

export function isProcessFile(name: string): boolean {
  return PROCESS_FILES.includes(whole(name)) || /^call-\d+-(\d+|steps)\.safetensors$/.test(name);
}

/** A store names each capture after the time at which it began. */
export const STORED_NAME = /^\d{8}T\d{9}Z-\w{6}$/;
