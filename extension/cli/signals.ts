/** What a signal to the command does to its script. */
import type { EngineClient } from '../engine/client';

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
export const STOPPING =
  'attnscope: waiting for the script to stop, so that it can finish saving. Press Ctrl+C to kill it.';
/** Under npx or `timeout`, one request arrives twice. */
const SAME_REQUEST_MS = 200;

/** Only another Ctrl+C, or the same SIGTERM again, asks for a kill. */
export function haltOnSignals(engine: EngineClient): void {
  let last: { signal: string; at: number } | undefined;
  for (const signal of SIGNALS) {
    process.on(signal, () => {
      const at = performance.now();
      if (last && at - last.at < SAME_REQUEST_MS) return;
      const isRepeated = signal === 'SIGTERM' && last?.signal === signal;
      const mayKill = signal === 'SIGINT' || isRepeated;
      if (mayKill || !last) last = { signal, at };
      if (!mayKill && engine.isStopping) return;
      const hasReachedScript = process.platform === 'win32' && signal === 'SIGINT';
      void engine.halt(hasReachedScript ? 'console' : signal === 'SIGTERM' ? signal : 'SIGINT');
    });
  }
  // The terminal may have been closed, and the script must still be waited for.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);
}
