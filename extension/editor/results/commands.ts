/** The commands that show or clear what is known. */
import * as vscode from 'vscode';
import type { Place } from '../../protocol/report';
import type { Opening } from '../../protocol/webview-messages';
import { readIfNeeded } from '../captures/reading';
import { type Feature, registerCommands } from '../feature';
import { gpuChoices } from '../gpus';
import { reveal } from '../reveal';

export const showCommands: Feature = (services) => {
  const { results, resultPanel, output, createPanel } = services;
  const planner = createPanel('tiles');
  return registerCommands({
    /** With a `place`, the source comes up beside the panel. */
    async showResults(uri?: vscode.Uri, given?: Opening & { place?: Place }) {
      const result = await readIfNeeded(services, results.required(uri));
      const { place, ...opening } = given ?? {};
      if (place?.file) await reveal(result.locate(place), true);
      await resultPanel.show(result, given && opening);
    },
    async showTiles(uri?: vscode.Uri, options?: { offset?: number }) {
      const { tileSubjectAt } = await import('../panel/tile-subjects');
      const subject = await tileSubjectAt(uri, options?.offset);
      // Prefer a recorded run, which has the real dtype and sizes.
      for (const result of results.all.filter(({ isStale }) => !isStale)) {
        const at = result.overview.tilings.findIndex(({ place }) =>
          isSamePlace(place, subject.place),
        );
        if (at >= 0)
          return resultPanel.show(result, { tiles: { subject: at, direction: 'backward' } });
      }
      const gpus = await gpuChoices(uri);
      planner.show({ title: 'Tiles', content: { type: 'tiles', subject, gpus } });
    },
    showOutput() {
      output.show(true);
    },
    clear() {
      results.clear();
      if (!results.listed.some((each) => each === resultPanel.result)) resultPanel.close();
    },
  });
};

function isSamePlace(one: Place | undefined, other: Place | undefined): boolean {
  return (
    one !== undefined && one.line === other?.line && vscode.Uri.file(one.file).fsPath === other.file
  );
}
