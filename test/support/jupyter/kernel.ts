/** A client of a real ipykernel, for the tests and for the stand-in extension. */
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';

export interface Message {
  type: string;
  content: {
    name?: string;
    text?: string;
    data?: Record<string, string>;
    ename?: string;
    evalue?: string;
    traceback?: string[];
    status?: string;
    execution_count?: number;
  };
}

export interface KernelLaunch {
  python: string;
  bridge: string;
  env: NodeJS.ProcessEnv;
}

export function startKernel({ python, bridge, env }: KernelLaunch, cwd: string) {
  const child = spawn(python, [bridge], {
    cwd,
    env: { ...process.env, ...env },
    stdio: ['pipe', 'pipe', 'ignore'],
  });
  const waiting: { onMessage: (message: Message) => void; end: (reply: Message) => void }[] = [];
  createInterface(child.stdout).on('line', (line) => {
    const message = JSON.parse(line) as Message;
    if (message.type === 'reply') waiting.shift()?.end(message);
    else waiting[0].onMessage(message);
  });
  const send = (request: object) => child.stdin.write(`${JSON.stringify(request)}\n`);
  return {
    /** Resolves to the kernel's reply. */
    execute: (code: string, history: boolean, onMessage: (message: Message) => void) =>
      new Promise<Message>((end) => {
        waiting.push({ onMessage, end });
        send({ code, history });
      }),
    interrupt: () => send({ interrupt: true }),
    close: () => new Promise((closed) => child.on('exit', closed).stdin!.end()),
  };
}
