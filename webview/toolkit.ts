/** The only module that imports the toolkit, which is archived upstream and may need swapping. */
import {
  provideVSCodeDesignSystem,
  vsCodeDropdown,
  vsCodeLink,
  vsCodeOption,
  vsCodeProgressRing,
  vsCodeRadio,
  vsCodeRadioGroup,
} from '@vscode/webview-ui-toolkit';
import type { HTMLAttributes } from 'preact';

provideVSCodeDesignSystem().register(
  vsCodeDropdown(),
  vsCodeLink(),
  vsCodeOption(),
  vsCodeProgressRing(),
  vsCodeRadio(),
  vsCodeRadioGroup(),
);

export type ValueElement = HTMLElement & { value: string };
type Control = HTMLAttributes<ValueElement> & {
  value?: string;
  checked?: boolean;
  selected?: boolean;
  disabled?: boolean;
  href?: string;
};

declare module 'preact' {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- how JSX's elements are extended
  namespace JSX {
    interface IntrinsicElements {
      'vscode-dropdown': Control;
      'vscode-option': Control;
      'vscode-radio-group': Control;
      'vscode-radio': Control;
      'vscode-link': Control;
      'vscode-progress-ring': Control;
    }
  }
}
