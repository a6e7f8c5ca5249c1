import { execFile } from 'node:child_process';
import { dirname, join } from 'node:path';
import { messageOf } from '../../model/format';
import { type DawnDevice, requestDawnDevice } from './dawn';
import { COULD_NOT_START } from './dawn-needs';
import { environmentFor, softwareDrivers } from './drivers';

export type OpenedDevice = DawnDevice | { reason: string };

const TRIAL_TIMEOUT_MS = 30_000;

/** The machine's own adapter, or else the first software driver that Dawn accepts. */
export async function openDevice(dist: string): Promise<OpenedDevice> {
  if (process.env.ATTNSCOPE_ENGINE === 'cpu') return { reason: 'it was asked for' };
  if (process.versions.electron) {
    return { reason: 'Dawn cannot read results back inside Electron, and no plain Node was found' };
  }
  // On other systems Dawn does not use Vulkan unless it is told to.
  const isVulkan = process.platform === 'linux' || process.env.DAWNNODE_BACKEND;
  const driverIsChosen = isVulkan && (process.env.VK_ICD_FILENAMES ?? process.env.VK_DRIVER_FILES);
  const fallbacks = (driverIsChosen ? [] : softwareDrivers(dirname(dist), process.env)).map(
    environmentFor,
  );
  let firstFailure: string | undefined;
  for (const env of [{}, ...fallbacks]) {
    let failure = await tryElsewhere(dist, env);
    if (failure === undefined) {
      Object.assign(process.env, env);
      try {
        return await requestDawnDevice();
      } catch (error) {
        failure = messageOf(error);
      }
    }
    firstFailure ??= failure;
  }
  return { reason: `${COULD_NOT_START}: ${firstFailure ?? ''}` };
}

/** A driver that Dawn rejects may crash, fills the terminal, and leaves libraries that break the next. */
function tryElsewhere(dist: string, env: NodeJS.ProcessEnv): Promise<string | undefined> {
  // Node reads these certificates as it starts, which would be a third of the trial.
  const own = { ...process.env, ...env, NODE_EXTRA_CA_CERTS: undefined };
  const options = { env: own, timeout: TRIAL_TIMEOUT_MS, windowsHide: true };
  return new Promise((resolve) => {
    execFile(process.execPath, [join(dist, 'try-adapter.js')], options, (error, stdout) => {
      resolve(error ? stdout || `its driver ended with ${error.signal ?? 'an error'}` : undefined);
    });
  });
}
