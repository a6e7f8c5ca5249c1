/** What the strides, nested offsets and backend tabs share: a choice of call, and its layout. */
import type { JSX } from 'preact';
import type { LayoutPicture, LayoutView } from '../extension/protocol/layouts';
import type { Finding } from '../extension/protocol/report';
import { Dropdown } from './controls';
import { Failure } from './failure';
import { KeptScope } from './kept';
import { usePicture } from './pictures';
import type { View, ViewProps } from './view';

export interface LayoutProps extends Pick<ViewProps, 'overview'> {
  picture: LayoutPicture;
  /** The finding that this view shows for this call, if any. */
  finding: Finding | undefined;
  callChoice: JSX.Element;
}

export function layoutTab(
  id: LayoutView,
  title: string,
  Drawing: (props: LayoutProps) => JSX.Element | null,
): View {
  function Component({ report, overview, selection, select }: ViewProps): JSX.Element {
    const layouts = overview.layouts.filter(({ views }) => views.includes(id));
    const current =
      layouts.find((each) => each.id === selection.layout) ??
      layouts.find(({ call }) => call !== undefined && call === selection.call?.call) ??
      layouts.find(({ site }) => site === (selection.call ?? selection).site) ??
      layouts[0];
    const answer = usePicture('layout', { layout: current.id });
    const { request, picture, isLoading } = answer;
    const finding = [selection.finding, ...report.findings].find(
      (each) => each?.evidence.layout?.id === request?.layout && each?.evidence.layout?.view === id,
    );
    const key = `${request?.layout ?? ''} ${finding ? report.findings.indexOf(finding) : ''}`;
    const callChoice = (
      <Dropdown
        label="Call"
        value={current.id}
        options={layouts.map((each) => {
          const { module, name, line } = report.calls[each.site];
          const code = report.findings.find(
            ({ evidence }) => evidence.layout?.id === each.id,
          )?.code;
          const text = `Step ${each.step}${code ? `: ${code}` : ''} (${module ?? name}, line ${line})`;
          return { value: each.id, text };
        })}
        onChange={(layout) => {
          select({ layout });
        }}
      />
    );
    return (
      <section class={isLoading ? 'layout stale' : 'layout'} aria-busy={isLoading}>
        <Failure {...answer} />
        {isLoading && !picture && <vscode-progress-ring aria-label="Reading the capture" />}
        {picture && (
          <KeptScope.Provider key={key} value={key}>
            <Drawing
              overview={overview}
              picture={picture}
              finding={finding}
              callChoice={callChoice}
            />
          </KeptScope.Provider>
        )}
      </section>
    );
  }
  return {
    id,
    title,
    Component,
    isAvailable: ({ layouts }) => layouts.some(({ views }) => views.includes(id)),
    shows: ({ layout, tiles }) => layout?.view === id && !tiles,
  };
}
