/** What a rule sees and what it returns. docs/dev/add-a-cause.md walks through writing one. */
import type { Call, CallLayout, Capture, Failure, Process, Site } from '../../capture/capture';
import type { SourceLine } from '../../capture/schema';
import type { Gpu } from '../../model/gpus';
import type { Edit } from '../../protocol/edits';
import type { StepPoint } from '../../protocol/heatmap';
import type { LayoutFocus } from '../../protocol/layouts';
import type {
  Evidence,
  Figure,
  Finding,
  FindingCode,
  Proof,
  Severity,
  Spot,
  TileFocus,
} from '../../protocol/report';
import type { Tilings } from '../read/tiles/tilings';
import type { Fault, FaultGroup } from '../replay/fault';
import type { InspectedCall, InspectedLayout } from '../replay/inspected';
import type { PredictedFailure } from '../replay/prediction';
import type { WholeCall } from '../replay/whole-call';
import { symptom } from './shared/wording';

export type Rule = (context: Context) => Detection[];

export interface Context {
  capture: Capture;
  /** The GPU to predict for. */
  gpu: Gpu | undefined;
  /** The calls whose tensors were kept and replayed. */
  calls: InspectedCall[];
  /** The strides and offsets of calls, whose values may not have been kept. */
  layouts: InspectedLayout[];
  /** Numbers that were seen to be wrong, grouped by cause and line. */
  faults: FaultGroup[];
  /** The NaN and Inf among those that follow from no earlier one. */
  firstNonfinite: Fault[];
  /** The exceptions that ended a process, and concern attention. */
  crashes: (Failure & { process: Process })[];
  /** By site, its largest score and gradient norm at each step. */
  histories: StepPoint[][];
  /** What a backend that did not run would get wrong. */
  predictions: PredictedFailure[];
  tilings: Tilings;
  /** For a file of tensors, the replay of all its heads. */
  replayedFile?: WholeCall | undefined;
}

/** Something that is wrong. Those with the same code and line become one finding. */
export interface Detection {
  code: FindingCode;
  severity: Severity;
  title: string;
  /** Follows the module's name. It says what is wrong, and then the evidence. */
  message: string;
  fix: string;
  figures: Figure[];
  /** Set by the `forEach` functions below. */
  at?: Occurrence;
  /** The line to blame, where that is not the attention call's. */
  location?: SourceLine | undefined;
  /** A further line on which a comment silences it: where the kernel is defined. */
  definition?: SourceLine | undefined;
  related?: Finding['related'] | undefined;
  spot?: Partial<Spot> | undefined;
  /** The picture that the panel opens for a layout. */
  shows?: Omit<LayoutFocus, 'id'> | undefined;
  /** Codes that are its consequences at the same site, and so are not reported. */
  causes?: FindingCode[];
  /** Fields of the finding's evidence that only some codes have. */
  evidence?: Pick<Evidence, 'property' | 'kind' | 'reach'>;
  /** If one of these codes is found at the same attention, this becomes part of that finding. */
  isEvidenceFor?: { codes: FindingCode[]; sentence: string; isAtAnySite?: boolean };
  /** Its fix is to hide keys, which an experiment on the model may have tried. */
  isFixedByHiding?: boolean;
  /** It explains the exception that ended the script. */
  isCrash?: boolean;
  predicted?: Finding['predicted'];
  /** The fix, or part of it, as a change that an editor can make. */
  edit?: Edit | undefined;
  /** These three may be slow, and are called once for each finding. */
  findEdit?: (() => Edit | undefined) | undefined;
  prove?: (() => Proof | undefined) | undefined;
  refine?: () => Partial<Pick<Detection, 'message' | 'fix' | 'prove'>>;
}

/** Where in the run something was detected. */
export interface Occurrence {
  site: Site;
  step: number;
  /** Orders the detections of one step. */
  time: number;
  call?: Call | undefined;
  layout?: CallLayout;
  tiles?: TileFocus | undefined;
  /** The item of the context that it explains, which later rules of its group do not see. */
  subject?: object;
  faults?: FaultGroup;
  /** Such as "gradients are NaN at step 2". */
  symptom?: string;
  process?: Process;
}

/** For what happens outside any attention call. */
export function siteNamed(name: string, location: Site['location'], process?: Process): Site {
  return { id: -1, name, location, rank: process?.rank, test: process?.test };
}

type Check<Subject> = (subject: Subject) => Detection | undefined;

export function forEachCall(check: Check<InspectedCall>): Rule {
  return ({ calls }) =>
    oncePerSite(calls, check, ({ call }) => ({
      site: call.site,
      call,
      step: call.step,
      time: call.time,
    }));
}

export function forEachLayout(check: Check<InspectedLayout>): Rule {
  return ({ layouts }) =>
    oncePerSite(layouts, check, ({ layout, failure }) => {
      const { site, call, process, step, time } = layout;
      return { site, call, layout, process, step: failure?.step ?? step, time };
    });
}

export function forEachCrash(check: Check<Failure>): Rule {
  return ({ crashes }) =>
    crashes.flatMap((crash) => {
      const { site, call, step, process } = crash;
      const found = check(crash);
      return found
        ? { ...found, isCrash: true, at: { site, call, step, process, time: Infinity } }
        : [];
    });
}

/** Every fault that `explains` accepts is an error. */
export function forEachFault(
  explains: (fault: Fault) => boolean,
  describe: (faults: FaultGroup) => Omit<Detection, 'severity'>,
): Rule {
  return (context) =>
    context.faults
      .filter(({ first }) => explains(first))
      .map((faults) => {
        const { call, step, sample, head, row, role } = faults.first;
        const [found, { time }] = [describe(faults), faults.all[0]];
        return {
          ...found,
          severity: 'error',
          spot: { sample, head, row, tensor: role, ...found.spot },
          at: {
            site: call.site,
            call,
            step,
            time,
            subject: faults,
            faults,
            symptom: symptom(faults),
          },
        };
      });
}

/** A site's later calls are skipped once it has a warning or an error. */
function oncePerSite<Subject extends object>(
  subjects: Subject[],
  check: Check<Subject>,
  locate: (subject: Subject) => Occurrence,
): Detection[] {
  const reported = new Set<Site>();
  return subjects.flatMap((subject) => {
    const at = { ...locate(subject), subject };
    const found = reported.has(at.site) ? undefined : check(subject);
    if (found && found.severity !== 'note') reported.add(at.site);
    return found ? { ...found, at } : [];
  });
}
