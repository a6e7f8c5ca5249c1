/** The map of the model: every layer and head at one step, and the history of the picked one. */
import type { JSX } from 'preact';
import { useEffect, useMemo, useState } from 'preact/hooks';
import type { MapFrame } from '../../extension/model/head-health';
import type { MapMeasure } from '../../extension/protocol/webview-messages';
import { describeMovement, describeStandout } from '../../extension/text/heads';
import { Dropdown, indexOptions, optionsOf } from '../controls';
import { Failure } from '../failure';
import { isInEditor } from '../host';
import { usePicture } from '../pictures';
import { Prose } from '../prose';
import type { View, ViewProps } from '../view';
import { placeOnMap } from './cells';
import { HeadHistory } from './head-history';
import { MapPlot } from './map-plot';
import { errorFrameOf, MEASURES } from './measures';

const REFRESH_MS = 1500;

export const mapTab: View = {
  id: 'model',
  title: 'Model',
  isAvailable: ({ maps = [] }) => maps.length > 0,
  Component: MapView,
};

function MapView(props: ViewProps): JSX.Element {
  const { report, overview, selection, select } = props;
  const { cell, measure, step } = selection;
  const maps = overview.maps ?? [];
  const ids = maps.find((each) => each.includes(cell?.site ?? selection.site)) ?? maps[0];
  const sites = useMemo(() => ids.map((id) => report.calls[id]), [ids]);
  const isLive = report.coverage.stoppedAt === 'running' && isInEditor;
  const revision = useRevision(isLive);
  const asked = measure === 'error' ? undefined : { sites: ids, measure, step, revision };
  const answer = usePicture('map', asked);
  const errors = useMemo(
    () => (asked ? undefined : errorFrameOf(overview.calls, ids, step)),
    [measure, ids, step],
  );
  // The last frame stays until the next has come, and is named for what it is.
  const isOfThisMap = answer.request?.sites[0] === ids[0];
  const frame = errors ?? (isOfThisMap ? answer.picture : undefined);
  const shown = errors ? 'error' : (answer.request?.measure ?? measure);
  const findings = report.findings.flatMap((finding) => {
    const place = finding.severity === 'note' ? undefined : placeOnMap(finding, props);
    return place && ids.includes(place.site) ? { finding, ...place } : [];
  });
  const isSummarised = ids.includes(report.heads?.largest.site ?? -1);
  const summary = isSummarised && (describeMovement(report) ?? describeStandout(report));

  return (
    <section class="model" aria-label="Map of the model" aria-busy={!frame || shown !== measure}>
      {summary && (
        <p class="summary">
          <Prose text={summary} />
        </p>
      )}
      <div>
        <div class="toolbar">
          {maps.length > 1 && (
            <Dropdown
              label="Of"
              value={maps.indexOf(ids)}
              options={indexOptions(maps, ([first], at) => {
                const { test, rank } = report.calls[first];
                return test ?? (rank === undefined ? `Process ${at + 1}` : `Rank ${rank}`);
              })}
              onChange={(at) => {
                select({ cell: { site: maps[at][0], head: 0 } });
              }}
            />
          )}
          <Dropdown
            label="Colour by"
            value={measure}
            options={optionsOf(
              Object.keys(MEASURES) as MapMeasure[],
              (each) => MEASURES[each].name,
            )}
            onChange={(value) => {
              select({ measure: value });
            }}
          />
          {frame && <StepSlider frame={frame} step={step} isLive={isLive} select={select} />}
        </div>
        {asked && <Failure {...answer} />}
        {!frame && answer.isLoading && <vscode-progress-ring aria-label="Reading the capture" />}
        {frame?.rows.some(Boolean) ? (
          <MapPlot
            {...{ sites, frame, findings, cell }}
            measure={shown}
            onCell={(picked) => {
              select({ cell: picked });
            }}
          />
        ) : (
          frame && <p class="remark">{MEASURES[shown].absence}</p>
        )}
      </div>
      {cell && <HeadHistory {...props} cell={cell} step={step} revision={revision} />}
    </section>
  );
}

function useRevision(isLive: boolean): number {
  const [revision, setRevision] = useState(0);
  useEffect(() => {
    if (!isLive) return undefined;
    const timer = setInterval(() => {
      if (!document.hidden) setRevision((last) => last + 1);
    }, REFRESH_MS);
    return () => {
      clearInterval(timer);
    };
  }, [isLive]);
  return revision;
}

interface SliderProps extends Pick<ViewProps, 'select'> {
  frame: MapFrame;
  step: number | undefined;
  isLive: boolean;
}

/** At its right end it follows the latest step. */
function StepSlider({ frame, step, isLive, select }: SliderProps): JSX.Element {
  const { steps } = frame;
  const at = steps.findLastIndex((each) => each <= (step ?? Infinity));
  const text = `Step ${frame.step}${isLive && step === undefined ? ', live' : ''}`;
  return (
    <label class="field field-step">
      <span class="field-label">{text}</span>
      <input
        type="range"
        max={Math.max(0, steps.length - 1)}
        value={Math.max(0, at)}
        disabled={steps.length < 2 && at >= 0}
        aria-valuetext={text}
        onInput={({ currentTarget: { valueAsNumber } }) => {
          select({ step: valueAsNumber < steps.length - 1 ? steps[valueAsNumber] : undefined });
        }}
      />
    </label>
  );
}
