/** The rows of the tree: runs, and in each its findings, ranks, call sites and kept calls. */
import * as vscode from 'vscode';
import { counted, shortPlace } from '../../model/format';
import type { KeptCall } from '../../protocol/heatmap';
import type { CallSite, Finding, Place } from '../../protocol/report';
import type { Opening } from '../../protocol/webview-messages';
import { type SiteVerdict, verdictOn } from '../../text/site-verdict';
import { describeOutcome } from '../../text/summary';
import { describeSites } from '../lenses/hovers';
import { ICONS, overallVerdict } from '../lenses/verdict-lenses';
import { plainText } from '../plain-text';
import type { Result } from './result';

type Item = Partial<Omit<vscode.TreeItem, 'id' | 'collapsibleState'>>;

export interface TreeNode {
  /** Unique among its siblings. */
  key: string;
  item: Item;
  children?: () => TreeNode[];
  isExpanded?: boolean;
  /** What its menu's commands get. */
  uri?: vscode.Uri;
}

type Mark = SiteVerdict['mark'];

const COLOURS: Record<Mark, string> = {
  error: 'problemsErrorIcon.foreground',
  warning: 'problemsWarningIcon.foreground',
  note: 'problemsInfoIcon.foreground',
  pass: 'testing.iconPassed',
};
const WORST_FIRST: Mark[] = ['error', 'warning', 'note', 'pass'];
const CALL_MARKS: Record<KeptCall['state'], Mark> = {
  nonfinite: 'error',
  wrong: 'error',
  agrees: 'pass',
  'not-compared': 'note',
};

function itemOf(label: string, description: string, mark: Mark, rest: Item = {}): Item {
  return {
    label: plainText(label),
    description: plainText(description),
    tooltip: `${label}\n${description}`,
    iconPath: new vscode.ThemeIcon(ICONS[mark], new vscode.ThemeColor(COLOURS[mark])),
    accessibilityInformation: { label: `${label}, ${mark}: ${description}` },
    ...rest,
  };
}

function opens(result: Result, opening?: Opening, place?: Place): vscode.Command {
  return {
    title: 'Show',
    command: 'attnscope.showResults',
    arguments: [result.uri, { ...opening, place }],
  };
}

export function runNode(result: Result, isLatest: boolean): TreeNode {
  const { report, subject, origin, source, uri, when, isStale } = result;
  const { mark, text } = overallVerdict(result);
  const description = `${when}${isStale && isLatest ? ', before your edit' : ''} · ${text}`;
  const traits = [
    origin.kind,
    source && origin.kind !== 'kernel' && 'pictures',
    source && 'capture' in source && 'stored',
    report.findings.length > 0 && 'findings',
    report.coverage.stoppedAt !== 'running' && 'ended',
  ];
  const { ranks } = report.coverage;
  return {
    key: `${subject.toString()} ${uri.toString()}`,
    uri,
    item: itemOf(result.name, description, mark, {
      ...(isStale && isLatest && { iconPath: new vscode.ThemeIcon('history') }),
      contextValue: `run ${traits.filter(Boolean).join(' ')}`,
      command: opens(result),
    }),
    children:
      report.findings.length + report.calls.length === 0
        ? undefined
        : () => [
            ...report.findings.map((finding, at) => findingNode(finding, at, result)),
            ...(ranks?.map((rank) => rankNode(rank, result)) ?? []),
            ...report.calls
              .filter(({ rank }) => !ranks || rank === undefined)
              .map((site) => siteNode(site, result)),
          ],
  };
}

function findingNode(finding: Finding, at: number, result: Result): TreeNode {
  const { code, severity, file, predicted, evidence, message } = finding;
  const where = [
    file && shortPlace({ file, line: result.locate(finding).range.start.line + 1 }),
    evidence.when ?? `step ${evidence.step}`,
    evidence.rank !== undefined && `rank ${evidence.rank}`,
  ];
  return {
    key: `finding ${at}`,
    item: itemOf(
      `${code}${predicted ? ' (predicted)' : ''}`,
      where.filter(Boolean).join(', '),
      severity,
      {
        tooltip: message,
        command: opens(result, { finding: at }, finding),
      },
    ),
  };
}

function rankNode(rank: number, result: Result): TreeNode {
  const { calls, findings } = result.report;
  const sites = calls.filter((site) => site.rank === rank);
  const began = findings.find(({ evidence }) => evidence.rank === rank);
  const hasReceived = findings.some(({ evidence }) => evidence.receivedBy?.includes(rank));
  const marks = new Set([
    began?.severity,
    hasReceived && 'note',
    ...sites.map((site) => verdictOn([site], result).mark),
  ]);
  const usual = hasReceived
    ? 'got NaN or Inf from another rank'
    : counted(sites.length, 'call site');
  return {
    key: `rank ${rank}`,
    isExpanded: began !== undefined,
    item: itemOf(
      `Rank ${rank}`,
      began ? `${began.code} began here` : usual,
      WORST_FIRST.find((mark) => marks.has(mark)) ?? 'note',
    ),
    children: sites.length === 0 ? undefined : () => sites.map((site) => siteNode(site, result)),
  };
}

function siteNode(site: CallSite, result: Result): TreeNode {
  const { mark, text, figures, opening } = verdictOn([site], result);
  const kept = result.overview.calls.filter((call) => call.site === site.site);
  return {
    key: `site ${site.site}`,
    item: itemOf(site.module ?? site.name, [text, ...figures].join(' · '), mark, {
      tooltip: describeSites([site], result),
      command: opens(result, { ...opening, site: site.site }, site),
    }),
    children: kept.length === 0 ? undefined : () => kept.map((call) => callNode(call, result)),
  };
}

function callNode(kept: KeptCall, result: Result): TreeNode {
  const { call, step, state } = kept;
  return {
    key: `call ${call}`,
    item: itemOf(`Step ${step}`, describeOutcome(kept, result.report), CALL_MARKS[state], {
      command: opens(result, { call, view: 'heatmap' }),
    }),
  };
}
