import type { ComponentChildren, JSX, TargetedKeyboardEvent } from 'preact';
import { Guard } from './failure';

interface Props<T extends string> {
  value: T;
  tabs: { value: T; text: string }[];
  onChange: (value: T) => void;
  /** The chosen tab's content. */
  children: ComponentChildren;
}

export function Tabs<T extends string>({ value, tabs, onChange, children }: Props<T>): JSX.Element {
  const current = tabs.findIndex((tab) => tab.value === value);
  const onKeyDown = (event: TargetedKeyboardEvent<HTMLDivElement>): void => {
    const to = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    const at = (to + tabs.length) % tabs.length;
    onChange(tabs[at].value);
    event.currentTarget.querySelectorAll('button')[at].focus();
  };
  const content = <Guard key={value}>{children}</Guard>;
  if (tabs.length < 2) return content;
  return (
    <>
      <div class="tabs" role="tablist" aria-label="Views" onKeyDown={onKeyDown}>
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
      <div class="tab-panel" role="tabpanel" aria-label={tabs[current].text}>
        {content}
      </div>
    </>
  );
}
