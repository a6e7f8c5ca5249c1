/** The only module that imports the toolkit, which is archived upstream and may need swapping. */
import {
  provideVSCodeDesignSystem,
  vsCodeButton,
  vsCodeCheckbox,
  vsCodeDropdown,
  vsCodeLink,
  vsCodeOption,
  vsCodeProgressRing,
  vsCodeRadio,
  vsCodeRadioGroup,
} from '@vscode/webview-ui-toolkit';
import type { HTMLAttributes } from 'preact';

provideVSCodeDesignSystem().register(
  vsCodeButton(),
  vsCodeCheckbox(),
  vsCodeDropdown(),
  vsCodeLink(),
  vsCodeOption(),
  vsCodeProgressRing(),
  vsCodeRadio(),
  vsCodeRadioGroup(),
);

type ValueElement = HTMLElement & { value: string; checked: boolean };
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
      'vscode-button': Control & { appearance?: string };
      'vscode-checkbox': Control;
      'vscode-dropdown': Control;
      'vscode-option': Control;
      'vscode-radio-group': Control;
      'vscode-radio': Control;
      'vscode-link': Control;
      'vscode-progress-ring': Control;
    }
  }
}
