import { ensureBrowser } from './browser';
import { ensureCodeServer } from './code-server';
import { OWN_TARGET, targetNamed } from './node';

/** The environment in which test/support can open an editor with the VSIX. Needs a build. */
export async function forBrowserTests(): Promise<NodeJS.ProcessEnv> {
  // vsce is slow to load, and most callers never get here.
  const { packVsix } = await import('./vsix');
  return {
    ...process.env,
    ATTNSCOPE_BROWSER: ensureBrowser(),
    ATTNSCOPE_CODE_SERVER: ensureCodeServer(),
    ATTNSCOPE_VSIX: await packVsix(targetNamed(OWN_TARGET)),
  };
}
