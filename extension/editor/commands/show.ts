/** The commands that show or clear what is known. */
import * as vscode from 'vscode';
import { type Place, usage } from '../../protocol/report';
import { type Feature, registerCommands } from '../feature';
import { gpuChoices } from '../gpus';
import { saveCapture } from '../save-capture';
import { tileSubjectAt } from '../tile-subjects';

export const showCommands: Feature = ({ results, resultPanel, output, createPanel }) => {
  const planner = createPanel('tiles');
  return registerCommands({
    async showHeatmap(uri?: vscode.Uri) {
      const result = uri ? results.of(uri) : results.all.at(0);
      if (!result)
        throw usage(
          'There is no result to show yet.',
          'Click "Check backward pass" in a training script.',
        );
      await resultPanel.show(result);
    },
    async showTiles(uri?: vscode.Uri, options?: { offset?: number }) {
      const subject = await tileSubjectAt(uri, options?.offset);
      // A run knows what the source leaves open.
      for (const result of results.all.filter(({ isStale }) => !isStale)) {
        const at = result.overview.tilings.findIndex(({ place }) =>
          isSamePlace(place, subject.place),
        );
        if (at >= 0) return resultPanel.show(result, { subject: at, direction: 'backward' });
      }
      const gpus = await gpuChoices(uri);
      planner.show({ title: 'Tiles', content: { type: 'tiles', subject, gpus } });
    },
    saveCapture: (uri?: vscode.Uri) => saveCapture(results.all.at(0), uri),
    showOutput() {
      output.show(true);
    },
    clear() {
      results.clear();
      resultPanel.dispose();
    },
  });
};

function isSamePlace(one: Place | undefined, other: Place | undefined): boolean {
  return (
    one !== undefined && one.line === other?.line && vscode.Uri.file(one.file).fsPath === other.file
  );
}
