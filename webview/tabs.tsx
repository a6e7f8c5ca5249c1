import type { JSX, TargetedKeyboardEvent } from 'preact';

interface Props<T extends string> {
  value: T;
  tabs: { value: T; text: string }[];
  onChange: (value: T) => void;
}

export function Tabs<T extends string>({ value, tabs, onChange }: Props<T>): JSX.Element {
  const onKeyDown = (event: TargetedKeyboardEvent<HTMLDivElement>): void => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    const at = (tabs.findIndex((tab) => tab.value === value) + move + tabs.length) % tabs.length;
    onChange(tabs[at].value);
    event.currentTarget.querySelectorAll('button')[at].focus();
  };
  return (
    <div class="tabs" role="tablist" onKeyDown={onKeyDown}>
      {tabs.map((tab) => (
        <button
          role="tab"
          aria-selected={tab.value === value}
          tabIndex={tab.value === value ? 0 : -1}
          onClick={() => {
            onChange(tab.value);
          }}
        >
          {tab.text}
        </button>
      ))}
    </div>
  );
}
