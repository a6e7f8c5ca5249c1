/** What the engine does for each request: one row for each of `EngineMethods`. */
import { join, resolve } from 'node:path';
import { pictureOf } from '../analysis/pictures/gradients';
import { headHistoryOf, mapPictureOf, someReadingsOf } from '../analysis/pictures/heads';
import { layoutPictureOf } from '../analysis/pictures/layouts';
import { matrixPictureOf, rebuiltPictureOf } from '../analysis/pictures/matrix';
import { backendReportOf } from '../analysis/report/backend-report';
import { readCapture } from '../capture/folder';
import { both } from '../compare-runs/aligned';
import { differencePictureOf } from '../compare-runs/picture';
import type { EngineMethods, FromEngine, Method } from '../protocol/engine-messages';
import type { ReproducerRequest } from '../protocol/reproducer';
import { type Script, scriptFor } from '../reproducer/script';
import { subjectOf } from '../reproducer/subject';
import { compare } from './comparer';
import { Diagnoser } from './diagnoser';
import { runDoctor } from './doctor';
import { openDevice } from './gpu/device';
import { Replayer } from './gpu/replayer';
import { workgroupReportOf } from './gpu/workgroups';
import { saveTest } from './kernel-tests/sweep-folder';
import { KernelTester } from './kernel-tests/tester';
import { replayFile } from './replay';
import { saveReproducer } from './reproducer';
import { storedRuns } from './store/folders';
import { OpenCaptures } from './store/open-captures';
import { deleteStored } from './store/pruning';
import { scriptOf } from './store/sources';

export type Methods = {
  [M in Method]: (
    params: EngineMethods[M]['params'],
  ) => EngineMethods[M]['result'] | Promise<EngineMethods[M]['result']>;
};

function lazily<T>(make: () => Promise<T>): () => Promise<T> {
  let made: Promise<T> | undefined;
  return () => (made ??= make());
}

export function createMethods(dist: string, send: (message: FromEngine) => void): Methods {
  // Copied before a fallback driver is written into the environment, which the script must not see.
  const env = {
    ...process.env,
    ELECTRON_RUN_AS_NODE: undefined,
    ATTNSCOPE_FIRST_PROCESS: undefined,
  };
  // Listing runs, or drawing strides, needs no device.
  const device = lazily(() => openDevice(dist));
  const replayer = lazily(async () => new Replayer(await device()));
  const captures = new OpenCaptures();
  const probeFolder = join(dist, 'probe');
  const host = { replayer, captures, probeFolder, env, send };
  const diagnoser = new Diagnoser(host);
  const tester = new KernelTester(host);

  async function reproducerFor(request: ReproducerRequest): Promise<Script> {
    const capture = captures.of({ capture: resolve(request.capture) });
    const findings = request.findings ?? (await diagnoser.report(capture, {})).report.findings;
    return scriptFor(subjectOf(capture, findings, request.call));
  }

  return {
    check: (request) => diagnoser.check(request),
    async halt({ how }) {
      await Promise.all([diagnoser.halt(how), tester.halt()]);
      return null;
    },
    async report(request) {
      const { capture, edited } = captures.read(request.capture, request.roots);
      const script = scriptOf(capture, request.roots);
      return { ...(await diagnoser.report(capture, request)), edited, script };
    },
    replay: async (request) => replayFile(request, await diagnoser.replayOptions()),
    test: (request) => tester.test(request),
    saveTest(request) {
      saveTest(request, probeFolder);
      return null;
    },
    compare: (request) => compare(request, diagnoser, captures),
    reproducible: async (request) => ({ code: (await reproducerFor(request)).code }),
    reproduce: async (request) => saveReproducer(await reproducerFor(request), request.out),
    stored: ({ store }) => storedRuns(store),
    delete: ({ folder }) => ({ kept: deleteStored(folder) }),
    backends: (request) => backendReportOf(readCapture(resolve(request.capture)), request),
    doctor: async ({ python }) => runDoctor(python, await replayer(), env),

    map: (request) => mapPictureOf(captures.of(request.source), request),
    history: (request) => headHistoryOf(captures.of(request.source), request),
    readings: (request) => someReadingsOf(captures.of(request.source), request),
    gradients: async (request) => pictureOf(captures.of(request.source), request, await replayer()),
    matrix: async (request) =>
      matrixPictureOf(captures.of(request.source), request, await replayer()),
    rebuilt: async (request) =>
      rebuiltPictureOf(captures.of(request.source), request, await replayer()),
    layout: ({ source, layout }) => layoutPictureOf(captures.of(source), layout),
    difference: (request) =>
      differencePictureOf(
        both(request.captures, (capture) => captures.of({ capture })),
        request,
      ),
    workgroups: async () => workgroupReportOf(await device()),
  };
}
