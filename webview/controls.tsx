import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { grouped } from '../extension/model/format';
import './toolkit';

type Option<T> = { value: T; text: string; disabled?: boolean };

interface ChoiceProps<T extends string | number> {
  label: string;
  value: T;
  options: Option<T>[];
  onChange: (value: T) => void;
}

/** The toolkit also fires `change` while it sets itself up, with values that nobody chose. */
function changeHandler<T extends string | number>({ value, options, onChange }: ChoiceProps<T>) {
  return ({ currentTarget }: { currentTarget: HTMLElement & { value: string } }): void => {
    const chosen = options.find((option) => String(option.value) === currentTarget.value);
    if (chosen && chosen.value !== value && currentTarget.matches(':focus-within'))
      onChange(chosen.value);
  };
}

export function Dropdown<T extends string | number>(props: ChoiceProps<T>): JSX.Element {
  const { label, value, options } = props;
  return (
    <div class={`field field-${label.toLowerCase().replaceAll(' ', '-')}`}>
      <span class="field-label">{label}</span>
      {/* It keeps a stale selection when its options change, so new options make a new one. */}
      <vscode-dropdown
        key={options.map(({ text }) => text).join()}
        aria-label={label}
        value={String(value)}
        onChange={changeHandler(props)}
      >
        {options.map((option) => (
          <vscode-option value={String(option.value)} selected={option.value === value}>
            {option.text}
          </vscode-option>
        ))}
      </vscode-dropdown>
    </div>
  );
}

export function Radios<T extends string>(props: ChoiceProps<T>): JSX.Element {
  const { label, value, options } = props;
  return (
    <div class="field">
      <span class="field-label">{label}</span>
      <vscode-radio-group
        key={options.length}
        aria-label={label}
        value={value}
        onChange={changeHandler(props)}
      >
        {options.map((option) => (
          <vscode-radio
            key={option.value}
            value={option.value}
            checked={option.value === value}
            disabled={option.disabled}
          >
            {option.text}
          </vscode-radio>
        ))}
      </vscode-radio-group>
    </div>
  );
}

export function optionsOf<T extends string | number>(
  values: readonly T[],
  textOf: (value: T) => string = String,
  enabled = values,
): Option<T>[] {
  return values.map((value) => ({
    value,
    text: textOf(value),
    disabled: !enabled.includes(value),
  }));
}

/** Each option's value is the index of its item. */
export function indexOptions<T>(
  items: T[],
  textOf: (item: T, index: number) => string,
): Option<number>[] {
  return items.map((item, value) => ({ value, text: textOf(item, value) }));
}

/** The numbers from `first` to `last`. Each is shown with `offset` added. */
export function rangeOptions(first: number, last: number, offset = 0): Option<number>[] {
  const values = Array.from({ length: last - first + 1 }, (_, at) => first + at);
  return optionsOf(values, (value) => String(offset + value));
}

/** `setterFor(state, setState)('name')` is an `onChange` handler that sets that one field. */
export function setterFor<State>(state: State, setState: (state: State) => void) {
  return <Name extends keyof State>(name: Name) =>
    (value: State[Name]): void => {
      setState({ ...state, [name]: value });
    };
}

/** Adds the current value to the choices if it is missing. */
export function including(values: number[], value: number): number[] {
  return [...new Set([...values, value])].sort((a, b) => a - b);
}

interface NumberProps {
  label: string;
  value: number | undefined;
  least?: number;
  most: number;
  onChange: (value: number) => void;
  /** Lets the field be empty. */
  onClear?: () => void;
}

/**
 * Takes each valid value as it is typed. Any other stays, with what is allowed, and the style sheet
 * hides what follows the toolbar, since that answers an earlier value.
 */
export function NumberField(props: NumberProps): JSX.Element {
  const { label, value, least = 1, most, onChange, onClear } = props;
  const [typed, setTyped] = useState<{ text: string; value: number | undefined }>();
  // A value that was set from elsewhere replaces the text.
  if (typed && typed.value !== value) setTyped(undefined);
  return (
    <div class="field number-field">
      <span class="field-label">{label}</span>
      <input
        type="number"
        aria-label={label}
        min={least}
        max={most}
        required={!onClear}
        value={typed?.text ?? value ?? ''}
        onInput={({ currentTarget: { value: text, valueAsNumber, validity } }) => {
          const next = validity.valid ? (text ? valueAsNumber : undefined) : value;
          setTyped({ text, value: next });
          if (!validity.valid) return;
          if (next === undefined) onClear?.();
          else onChange(next);
        }}
      />
      <span class="allowed" role="alert">
        Enter a whole number from {grouped(least)} to {grouped(most)}.
      </span>
    </div>
  );
}

interface ButtonProps {
  title: string;
  disabled?: boolean;
  onClick: () => void;
  children: string;
}

export function Button({ title, disabled, onClick, children }: ButtonProps): JSX.Element {
  return (
    <vscode-button
      appearance="secondary"
      title={title}
      disabled={disabled}
      aria-label={children.length > 1 ? undefined : title}
      onClick={() => {
        if (!disabled) onClick();
      }}
    >
      {children}
    </vscode-button>
  );
}

interface CheckboxProps {
  label: string;
  title: string;
  checked: boolean;
  onChange: (checked: boolean) => void;
}

export function Checkbox({ label, title, checked, onChange }: CheckboxProps): JSX.Element {
  return (
    <vscode-checkbox
      title={title}
      checked={checked}
      onChange={({ currentTarget }) => {
        onChange(currentTarget.checked);
      }}
    >
      {label}
    </vscode-checkbox>
  );
}

export function LogCheckbox(props: Pick<CheckboxProps, 'checked' | 'onChange'>): JSX.Element {
  return <Checkbox label="Log" title="Logarithmic colour scale, over six decades" {...props} />;
}
