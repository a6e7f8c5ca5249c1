/** Which Node runs the engine. Dawn's read-back does not work in Electron. */
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import which from 'which';
import { usage } from '../common/problems';

const OLDEST_NODE = 20;

export interface Runtime {
  executable: string;
  source: 'setting' | 'host' | 'shipped' | 'PATH' | 'electron';
}

export interface RuntimeHost {
  setting?: string;
  execPath: string;
  isElectron: boolean;
  dist: string;
}

export function chooseRuntime({ setting, execPath, isElectron, dist }: RuntimeHost): Runtime {
  if (setting) {
    if (runsEngine(setting)) return { executable: setting, source: 'setting' };
    throw usage(
      `${setting} does not run as Node ${OLDEST_NODE} or newer.`,
      'Correct or clear the setting attnscope.nodePath.',
    );
  }
  if (!isElectron) return { executable: execPath, source: 'host' };
  const shipped = join(dist, 'runtime', process.platform === 'win32' ? 'node.exe' : 'node');
  if (runsEngine(shipped)) return { executable: shipped, source: 'shipped' };
  const onPath = which.sync('node', { nothrow: true });
  if (onPath && runsEngine(onPath)) return { executable: onPath, source: 'PATH' };
  return { executable: execPath, source: 'electron' };
}

function runsEngine(executable: string): boolean {
  const { status, stdout } = spawnSync(executable, ['--version'], {
    encoding: 'utf8',
    timeout: 10_000,
    windowsHide: true,
  });
  return status === 0 && Number(/^v(\d+)\./.exec(stdout)?.[1]) >= OLDEST_NODE;
}
